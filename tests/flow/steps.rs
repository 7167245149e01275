//! Sources, operators and terminals that run in lockstep with the collector.

use std::collections::{BTreeSet, HashMap};

use coscope::flow::{self, Flow, flow};
use coscope::{Job, delay};

use crate::fixtures::{after, breaking, sensor, timetable, trace};
use crate::support::{Log, ms, panic_message};

#[coscope::test]
async fn each_collection_runs_the_block_in_lockstep_and_in_the_collectors_job() {
    let log = &Log::new();
    let numbers = flow(async |out| {
        for number in 1..=2 {
            out.emit(number).await;
            log.push(format!("emitted {number}"));
        }
    });
    assert!(log.timed().is_empty());
    let own = Job::current().map(|job| job.id());
    for numbers in [numbers.clone(), numbers] {
        let collect = async |_| {
            assert_eq!(Job::current().map(|job| job.id()), own);
            delay(ms(10)).await;
        };
        numbers.for_each_async(collect).await;
    }
    assert_eq!(log.timed(), ["emitted 1@10", "emitted 2@20", "emitted 1@30", "emitted 2@40"]);
}

#[coscope::test]
async fn sources_give_their_values_or_their_failure() {
    assert_eq!(flow::empty::<u8>().count().await, 0);
    assert_eq!(flow::fail::<u8, _>("broken").to_vec().await, Err("broken"));
    assert_eq!(trace(flow::from_async(|| after(10, 1)), 5).await, "1@10 end@15");
    for result in [Ok(1), Err("broken")] {
        assert_eq!(flow::try_from_async(|| after(10, result)).last().await, result.map(Some));
    }
    assert_eq!(flow::from_stream(futures_util::stream::iter(1..3)).to_vec().await, [1, 2]);
}

#[coscope::test]
async fn values_are_changed_and_filtered() {
    let numbers = || flow::iter(1..=4);
    let halve = |n: u64| n.is_multiple_of(2).then_some(n / 2);
    assert_eq!(numbers().map(|n| n * 10).filter(|&n| n > 20).to_vec().await, [30, 40]);
    assert_eq!(numbers().filter_map(halve).enumerate().to_vec().await, [(0, 1), (1, 2)]);
    assert_eq!(trace(numbers().take(2).map_async(|n| after(10, n)), 5).await, "1@10 2@25 end@30");
    assert_eq!(trace(numbers().filter_async(|n| after(10, n == 3)), 0).await, "3@30 end@40");
    let halves = numbers().filter_map_async(|n| after(10, halve(n)));
    assert_eq!(trace(halves, 0).await, "1@20 2@40 end@40");
    let copies = numbers().take(3).transform(async |n, out| {
        for _ in 1..n {
            out.emit(n).await;
        }
    });
    assert_eq!(trace(copies, 10).await, "2@0 3@10 3@20 end@30");
}

#[coscope::test]
async fn an_error_from_any_closure_ends_the_flow_there() {
    let numbers = || flow::iter(1..);
    let check = |n| if n < 3 { Ok(()) } else { Err("too big") };
    let keep = |n| check(n).map(|()| n);
    assert_eq!(trace(numbers().try_map(keep), 0).await, "1@0 2@0 failed@0");
    assert_eq!(trace(numbers().on_each(|&n| check(n)), 0).await, "1@0 2@0 failed@0");
    let slowly = "1@10 2@20 failed@30";
    assert_eq!(trace(numbers().try_map_async(|n| after(10, keep(n))), 0).await, slowly);
    assert_eq!(trace(numbers().on_each_async(|n| after(10, check(n))), 0).await, slowly);
    let checked = numbers().transform(async |n, out| {
        out.emit(after(10, keep(n)).await?).await;
        check(n)
    });
    assert_eq!(trace(checked, 0).await, slowly);
    assert_eq!(numbers().for_each(check).await, Err("too big"));
    assert_eq!(numbers().for_each_async(|n| after(10, check(n))).await, Err("too big"));
    assert_eq!(numbers().try_map(keep).map_err(str::len).count().await, Err(7));
}

#[coscope::test]
async fn a_part_is_taken_or_skipped() {
    let numbers = || flow::iter([1, 2, 3, 1]);
    assert_eq!(numbers().take_while(|&n| n < 3).to_vec().await, [1, 2]);
    assert_eq!(numbers().take_while_inclusive(|&n| n < 3).to_vec().await, [1, 2, 3]);
    assert_eq!(numbers().skip_while(|&n| n < 3).to_vec().await, [3, 1]);
    assert_eq!(numbers().skip(3).to_vec().await, [1]);
    assert_eq!((numbers().skip(0).count().await, numbers().skip(9).count().await), (4, 0));
    assert_eq!(numbers().take(9).count().await, 4);
}

#[coscope::test]
async fn take_ends_once_the_last_value_is_handled_and_the_upstream_has_cleaned_up() {
    let log = Log::new();
    let even = sensor(&log).filter(|n| n % 2 == 0).take(4);
    assert_eq!(trace(even.clone(), 0).await, "2@400 4@800 6@1200 8@1600 end@1650");
    assert_eq!(trace(even, 10).await, "2@400 4@810 6@1220 8@1630 end@1690");
    assert_eq!(log.timed(), ["off@1650", "off@3340"]);
}

#[coscope::test]
async fn taking_nothing_never_starts_the_upstream() {
    let log = Log::new();
    assert_eq!(trace(sensor(&log).take(0), 0).await, "end@0");
    delay(ms(1000)).await;
    assert!(log.timed().is_empty());
}

#[coscope::test]
async fn running_totals_are_emitted() {
    let add = |total, n| total + n;
    assert_eq!(trace(flow::iter(1..=3).scan(0, add), 10).await, "0@0 1@10 3@20 6@30 end@40");
    assert_eq!(flow::iter(1..=3).running_reduce(add).to_vec().await, [1, 3, 6]);
    assert_eq!(flow::empty().scan(0, add).to_vec().await, [0]);
    assert_eq!(flow::empty().running_reduce(add).count().await, 0);
}

#[coscope::test]
async fn repeats_are_judged_against_the_last_value_emitted() {
    assert_eq!(flow::iter([1, 1, 2, 1]).distinct_until_changed().to_vec().await, [1, 2, 1]);
    assert_eq!(flow::iter(1..=5).distinct_until_changed_by(|n| n / 2).to_vec().await, [1, 2, 4]);
    let far_apart = flow::iter(1..=5).distinct_until_changed_with(|last, n| n - last < 2);
    assert_eq!(far_apart.to_vec().await, [1, 3, 5]);
}

#[coscope::test]
async fn a_partial_chunk_is_emitted_at_the_end_and_dropped_by_a_failure() {
    assert_eq!(trace(flow::iter(1..=5).chunked(2), 10).await, "[1,2]@0 [3,4]@10 [5]@20 end@30");
    let values = [(1, 0), (2, 0), (3, 0)];
    assert_eq!(trace(breaking(&values, 10).chunked(2), 0).await, "[1,2]@0 failed@10");
    assert_eq!(flow::iter(1..=2).chunked(usize::MAX).to_vec().await, [[1, 2]]);
    let message = panic_message(async { flow::iter([1]).chunked(0) }).await;
    assert_eq!(message, "`chunked` needs a size of at least 1");
}

#[coscope::test]
async fn terminals_have_an_answer_for_an_empty_flow() {
    let none = flow::empty::<u8>;
    let ends = [none().first().await, none().last().await, none().single().await];
    assert_eq!((ends, none().reduce(u8::max).await), ([None; 3], None));
    assert_eq!((none().any(|_| true).await, none().all(|_| false).await), (false, true));
    assert_eq!(none().fold(7, u8::max).await, 7);
}

#[coscope::test]
async fn terminals_stop_the_upstream_once_they_know() {
    let log = Log::new();
    assert_eq!(sensor(&log).filter(|&n| n > 2).first().await, Some(3));
    assert!(sensor(&log).any(|n| n == 2).await);
    assert!(!sensor(&log).all(|n| n < 2).await);
    assert_eq!(sensor(&log).single().await, None);
    assert_eq!(log.timed(), ["off@650", "off@1100", "off@1550", "off@2000"]);
}

#[coscope::test]
async fn terminals_gather_and_add_up() {
    let words = || flow::iter(["b", "aa", "c", "b"]);
    assert_eq!(words().collect::<BTreeSet<_>>().await, ["aa", "b", "c"].into());
    let by_length: HashMap<_, _> = words().map(|word| (word.len(), word)).skip(1).collect().await;
    assert_eq!(by_length, [(1, "b"), (2, "aa")].into());
    let groups = [(1, vec!["b", "c", "b"]), (2, vec!["aa"])];
    assert_eq!(words().group_by(|word| word.len()).await, groups.into());
    assert_eq!(words().fold(String::new(), |text, word| text + word).await, "baacb");
    assert_eq!((words().reduce(Ord::min).await, words().last().await), (Some("aa"), Some("b")));
    assert_eq!(timetable(&[(1, 0)], 10).single().await, Some(1));
    assert_eq!(breaking(&[(1, 0)], 10).single().await, Err("broken"));
}

#[coscope::test]
async fn awaiting_closures_take_scan_and_fold_one_call_at_a_time() {
    let numbers = || flow::iter([1, 2, 3, 1]);
    assert_eq!(
        trace(numbers().take_while_async(|n| after(10, n < 3)), 0).await,
        "1@10 2@20 end@30"
    );
    let totals = numbers().scan_async(0, |sum, n| after(10, sum + n));
    assert_eq!(trace(totals.clone(), 1).await, "0@0 1@11 3@22 6@33 7@44 end@45");
    assert_eq!(trace(totals.take(2), 0).await, "0@0 1@10 end@10");
    assert_eq!(numbers().fold_async(0, |sum, n| after(10, sum + n)).await, 7);
    assert_eq!(flow::empty::<u8>().fold_async(5, async |sum, n| sum + n).await, 5);
    assert_eq!(breaking(&[(1, 0)], 0).fold_async(0, async |sum, n| sum + n).await, Err("broken"));
}

#[coscope::test]
async fn a_block_or_a_test_ends_the_flow_once_it_has_seen_enough() {
    let log = Log::new();
    let head = sensor(&log).transform_while(async |n, out| {
        out.emit(n * 10).await;
        after(5, n < 2).await
    });
    assert_eq!(trace(head, 0).await, "10@200 20@405 end@460");
    assert_eq!(sensor(&log).find(|&n| n > 1).await, Some(2));
    assert_eq!(log.timed(), ["off@460", "off@910"]);
}
