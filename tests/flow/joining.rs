//! Several flows in one: zip, combine, merge, and inner flows.

use coscope::finally;
use coscope::flow::{self, Flow, combine_all, flow, merge_all};

use crate::fixtures::{after, breaking, holder, sensor, timetable, trace};
use crate::support::{Log, ms};

#[coscope::test]
async fn zip_pairs_in_order_and_ends_with_either_side() {
    let letters = timetable(&[('x', 50), ('y', 120)], 120);
    assert_eq!(trace(flow::iter(1..=3).zip(letters), 0).await, "(1,x)@50 (2,y)@120 end@120");
    let (log, short) = (Log::new(), || timetable(&[('x', 0)], 300));
    assert_eq!(trace(sensor(&log).zip(short()), 0).await, "(1,x)@200 end@350");
    assert_eq!(trace(short().zip(sensor(&log)), 0).await, "(x,1)@200 end@350");
    assert_eq!(log.timed(), ["off@350", "off@700"]);
}

#[coscope::test]
async fn the_second_side_of_a_zip_is_at_most_one_value_ahead() {
    let log = Log::new();
    let second = flow::iter(1..).on_each(|n| log.push(n.to_string()));
    timetable(&[('x', 100), ('y', 200)], 300).zip(second).count().await;
    assert_eq!(log.timed(), ["1@0", "2@100", "3@200"]);
}

#[coscope::test]
async fn combine_pairs_the_latest_values_until_both_have_ended() {
    let letters = || timetable(&[('x', 50), ('y', 150)], 200);
    let combined = timetable(&[(1, 0), (2, 100)], 100).combine(letters());
    assert_eq!(trace(combined, 0).await, "(1,x)@50 (2,x)@100 (2,y)@150 end@200");
    assert_eq!(trace(flow::empty::<u8>().combine(letters()), 0).await, "end@200");
    let all = combine_all([timetable(&[('a', 100)], 100), letters()]);
    assert_eq!(trace(all, 0).await, "[a,x]@100 [a,y]@150 end@200");
}

#[coscope::test]
async fn combine_folds_updates_that_are_ready_together() {
    let combined = flow::iter(['a', 'b', 'c']).combine(flow::iter(1..=3));
    assert_eq!(combined.to_vec().await, [('a', 1), ('b', 2), ('c', 3)]);
}

#[coscope::test]
async fn joining_no_flows_ends_at_once() {
    let none = || Vec::from_iter(None.map(|()| flow::iter([1])));
    assert_eq!(trace(combine_all(none()), 0).await, "end@0");
    assert_eq!(trace(merge_all(none()), 0).await, "end@0");
}

#[coscope::test]
async fn one_sides_failure_cancels_the_other_and_waits_for_it() {
    let (log, bad) = (Log::new(), || breaking::<u32>(&[], 100));
    assert_eq!(sensor(&log).zip(bad()).count().await, Err("broken"));
    assert_eq!(bad().zip(sensor(&log)).count().await, Err("broken"));
    assert_eq!(sensor(&log).combine(bad()).count().await, Err("broken"));
    assert_eq!(bad().combine(sensor(&log)).count().await, Err("broken"));
    assert_eq!(sensor(&log).merge(bad()).count().await, Err("broken"));
    assert_eq!(bad().merge(sensor(&log)).count().await, Err("broken"));
    assert_eq!(log.timed().join(" "), "off@150 off@300 off@450 off@600 off@750 off@900");
}

#[coscope::test]
async fn merge_emits_values_as_they_come() {
    let merged = timetable(&[('a', 10), ('b', 30)], 30).merge(timetable(&[('x', 20)], 50));
    assert_eq!(trace(merged, 0).await, "a@10 x@20 b@30 end@50");
    let log = Log::new();
    assert_eq!(merge_all((0..500).map(|n| timetable(&[(n, 10)], 10))).count().await, 500);
    assert_eq!(log.elapsed_ms(), 10);
}

#[coscope::test]
async fn inner_flows_run_up_to_the_limit() {
    let inner = |n| flow::from_async(move || after(if n == 1 { 300 } else { 100 }, n));
    let in_turn = "1@300 2@400 3@500 end@500";
    assert_eq!(trace(flow::iter(1..=3).flat_map(inner), 0).await, in_turn);
    for limit in [0, 1] {
        assert_eq!(trace(flow::iter(1..=3).flat_map_merge(limit, inner), 0).await, in_turn);
    }
    let log = &Log::new();
    let outer = flow(async |out| {
        for n in 1..=3 {
            out.emit(n).await;
            log.push(n.to_string());
        }
    });
    assert_eq!(trace(outer.flat_map_merge(2, inner), 0).await, "2@100 3@200 1@300 end@300");
    assert_eq!(log.timed(), ["1@0", "2@0", "3@100"]);
}

#[coscope::test]
async fn a_new_value_cancels_the_call_for_the_one_before() {
    let keys = || timetable(&[('a', 0), ('b', 100), ('c', 400)], 400);
    assert_eq!(trace(keys().map_latest(|key| after(200, key)), 0).await, "b@300 c@600 end@600");
    let log = Log::new();
    keys().for_each_latest(|key| log.after(200, &key.to_string())).await;
    assert_eq!((log.timed().join(" "), log.elapsed_ms()), ("b@300 c@600".into(), 600));
    assert_eq!(keys().for_each_latest(|key| after(200, Err(key))).await, Err('b'));
}

#[coscope::test]
async fn the_next_inner_flow_and_the_outer_emit_wait_for_the_old_ones_cleanup() {
    let log = &Log::new();
    let keys = flow(async |out| {
        out.emit('a').await;
        out.emit(after(100, 'b').await).await;
        log.push("emitted");
    });
    let latest = keys.flat_map_latest(|key| {
        flow(async move |out| {
            out.emit(key).await;
            if key == 'a' {
                holder(log, 50, "left").await
            }
        })
    });
    assert_eq!(trace(latest, 0).await, "a@0 b@150 end@150");
    assert_eq!(log.timed(), ["left@150", "emitted@150"]);
}

#[coscope::test]
async fn each_latest_flow_starts_at_once_and_its_buffered_values_survive() {
    let latest = flow::iter(1..=3).flat_map_latest(|n| flow::iter([n, n * 10]));
    assert_eq!(trace(latest, 1).await, "1@0 10@1 2@2 20@3 3@4 30@5 end@6");
}

#[coscope::test]
async fn typing_cancels_the_stale_search() {
    let log = &Log::new();
    let typed = timetable(&[("r", 0), ("ru", 50), ("rus", 200), ("rust", 350)], 360);
    let search = |text| finally(after(300, text), log.after(20, text));
    let results = typed.debounce(ms(100)).map_latest(search);
    assert_eq!(trace(results, 0).await, "rust@700 end@700");
    assert_eq!(log.timed(), ["ru@320", "rus@380", "rust@700"]);
}

#[coscope::test]
async fn five_flows_of_different_types_combine() {
    let all = flow::combine((
        timetable(&[(1, 0), (2, 50)], 50),
        timetable(&[('a', 10)], 10),
        timetable(&[("x", 0), ("y", 50)], 60),
        breaking(&[(true, 20)], 90),
        timetable(&[((), 0)], 500),
    ));
    assert_eq!(trace(all, 0).await, "(1,a,x,true,())@20 (2,a,y,true,())@50 failed@90");
    let ready = flow::combine((flow::iter(1..=2), flow::iter(['a', 'b']), flow::iter([7, 8])));
    assert_eq!(ready.to_vec().await, [(1, 'a', 7), (2, 'b', 8)]);
}

#[coscope::test]
async fn only_a_call_that_is_not_overtaken_can_fail_the_flow() {
    let typed = timetable(&[("bad", 0), ("good", 50), ("bad", 200)], 900);
    let found =
        typed.try_map_latest(|word| after(100, (word != "bad").then_some(word).ok_or("no")));
    assert_eq!(trace(found, 0).await, "good@150 failed@300");
}

#[coscope::test]
async fn a_new_value_cancels_the_block_for_the_one_before() {
    let shown = timetable(&[(1, 0), (2, 50)], 900).transform_latest(async |n, out| {
        out.emit(n).await;
        out.emit(after(100, n * 10).await).await;
        Err("broken")
    });
    assert_eq!(trace(shown, 0).await, "1@0 2@50 20@150 failed@150");
}
