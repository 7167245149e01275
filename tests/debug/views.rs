//! Text, JSON and HTML.

use coscope::children::restarting;
use coscope::debug::Dump;
use coscope::retry::Backoff;
use coscope::test::{run_current, run_test};
use coscope::{Name, delay, scope, with_context};
use serde_json::{Value, json};

use crate::support::{Log, ms};

const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!--{{dump}}\"\\\n\0\x1b[2J\u{202e}";

/// Two coroutines called `name`, the second of which waits for the first.
fn dump_with(name: &'static str) -> Dump {
    run_test(scope(async |s| {
        let job = s.with(Name::new(name)).launch(scope(async |s| {
            s.launch(delay(ms(50))).join().await;
        }));
        run_current().await;
        job.dump()
    }))
}

#[test]
fn a_name_cannot_add_lines_or_escapes_to_the_text() {
    let text = dump_with(HOSTILE).to_string();
    assert_eq!(text.lines().count(), 3);
    assert_eq!(text.matches(r"\n\0\u{1b}[2J\u{202e}#").count(), 3, "{text}");
}

#[test]
fn a_name_cannot_add_markup_to_the_page() {
    let (dump, plain) = (dump_with(HOSTILE), dump_with("plain").to_html());
    let page = dump.to_html();
    assert_eq!(page.matches('<').count(), plain.matches('<').count());
    assert!(!plain.contains("{{dump}}") && plain.contains("default-src 'none'"));
    let data = page.split_once("id=\"dump\">").unwrap().1.split_once("</script>").unwrap().0;
    let data: Value = serde_json::from_str(data).unwrap();
    assert_eq!(data, serde_json::from_str::<Value>(&dump.to_json()).unwrap());
    assert_eq!(data["coroutines"][0]["name"], HOSTILE);
}

#[test]
fn the_json_has_a_version_and_fixed_fields() {
    let dump = dump_with("order");
    let mut streamed = Vec::new();
    dump.write_json(&mut streamed).unwrap();
    assert_eq!(streamed, dump.to_json().as_bytes());
    let data: Value = serde_json::from_slice(&streamed).unwrap();
    let [parent, child] = dump.coroutines() else { panic!("{dump}") };
    assert_eq!(data["version"], 1);
    assert_eq!(data["coroutines"][0]["waits"], json!([{"kind": "job", "job": child.id().get()}]));
    let expected = json!({
        "id": child.id().get(), "parent": parent.id().get(), "name": "order",
        "launch_site": child.launch_site().to_string(), "dispatcher": child.dispatcher(),
        "state": "suspended", "cancelled": false, "time_left_ms": null,
        "waits": [{"kind": "delay", "remaining_ms": 50}], "calls": [],
    });
    assert_eq!(data["coroutines"][1], expected);
}

#[test]
fn a_background_child_and_its_restarts_are_in_each_view() {
    let dump = run_test(scope(async |s| {
        let failing = restarting(Backoff::fixed(9, ms(10)), async || Err::<(), _>("no\ndisk"));
        let worker =
            s.launch_background(async { _ = with_context(Log::new().handler(), failing).await });
        delay(ms(25)).await;
        worker.dump()
    }));
    let (worker, text) = (&dump.coroutines()[0], dump.to_string());
    assert_eq!((worker.is_background(), worker.restarts()), (true, 3));
    assert!(text.contains("in the background") && text.contains("restarted 3 times"), "{text}");
    assert!(worker.last_failure().unwrap().contains("disk") && text.contains("disk"), "{text}");
    let data = &serde_json::from_str::<Value>(&dump.to_json()).unwrap()["coroutines"][0];
    let fields = json!([data["background"], data["restarts"], data["last_failure"]]);
    assert_eq!(fields, json!([true, 3, worker.last_failure()]));
}

#[test]
fn a_writer_that_fails_is_reported() {
    assert!(dump_with("order").write_json(&mut [0; 16][..]).is_err());
}
