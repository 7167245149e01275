//! Recordings, which are of the whole process.

use std::collections::HashMap;

use coscope::debug::{self, Recording, Warnings};
use coscope::test::run_test;
use coscope::{Name, blocking, join, run_blocking, scope, yield_now};
use serde_json::Value;

use crate::support::{ms, own_process};

fn events(recording: &Recording) -> Vec<Value> {
    let mut json = Vec::new();
    recording.write_json(&mut json).unwrap();
    serde_json::from_slice::<Value>(&json).unwrap()["traceEvents"].as_array().unwrap().clone()
}

/// In nanoseconds.
fn span(slice: &Value) -> (i64, i64) {
    let [start, length] =
        ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1e3).round() as i64);
    (start, start + length)
}

fn contains(outer: &Value, inner: &Value) -> bool {
    span(outer).0 <= span(inner).0 && span(inner).1 <= span(outer).1
}

#[test]
fn slices_and_tracks_nest_as_the_tree_does() {
    own_process::run(|| {
        Warnings::none().install();
        let work = scope(async |s| {
            for _ in 0..3 {
                let request = scope(async |s| {
                    for _ in 0..2 {
                        s.with(Name::new("\"query\""))
                            .launch(blocking(|| std::thread::sleep(ms(20))));
                    }
                });
                s.with(Name::new("request")).launch(request).join().await;
            }
        });
        // The test's clock stands still while there is work.
        let events = events(&run_test(join((debug::record(ms(1)), work))).0);
        let of_kind = |kind: &'static str| events.iter().filter(move |event| event["cat"] == kind);
        let lives = of_kind("coroutine").chain(of_kind("hop"));
        let lives: HashMap<_, _> = lives.map(|life| (life["args"]["id"].as_u64(), life)).collect();
        let track = |life: &Value| {
            let is_own = |it: &&Value| it["name"] == "thread_name" && it["tid"] == life["tid"];
            events.iter().find(is_own).unwrap()["args"]["name"].as_str().unwrap()
        };

        for slice in of_kind("poll").chain(of_kind("ready")) {
            let life = lives[&slice["args"]["id"].as_u64()];
            assert!(slice["tid"] == life["tid"] && contains(life, slice), "{slice} in {life}");
        }
        assert_eq!(of_kind("hop").count(), 6);
        for hop in of_kind("hop") {
            assert!(
                of_kind("poll")
                    .any(|it| it["tid"] == hop["tid"] && it["dur"].as_f64() >= Some(2e4))
            );
            let mut inner = hop;
            for title in ["· · \"query\" (", "· request (", "coroutine ("] {
                let outer = lives[&inner["args"]["parent"].as_u64()];
                assert!(contains(outer, inner), "{inner} in {outer}");
                assert!(outer["tid"].as_u64() < inner["tid"].as_u64());
                assert!(track(outer).starts_with(title), "{}", track(outer));
                inner = outer;
            }
        }
        // The requests come one after another, and so share their tracks.
        assert_eq!(events.iter().filter(|it| it["name"] == "thread_name").count(), 6);
        assert!(debug::dump().sites().is_empty());
    });
}

#[test]
fn a_recording_stops_at_its_cap_short_of_a_million_polls() {
    own_process::run(|| {
        let work = scope(async |s| {
            s.launch(async {
                for _ in 0..700_000 {
                    yield_now().await;
                }
            });
        });
        let (recording, ()) = run_test(join((debug::record(ms(1)), work)));
        assert!(recording.is_truncated());
        assert!(recording.write_json(&mut [0; 4096][..]).is_err());
        assert!(!run_blocking(debug::record(ms(1))).is_truncated());
    });
}

#[test]
fn a_recording_that_is_cancelled_stops_watching() {
    own_process::run(|| {
        run_test(async {
            assert!(coscope::with_timeout(ms(1), debug::record(ms(2))).await.is_err());
            assert!(debug::dump().sites().is_empty());
        });
    });
}
