//! `join`, `try_join`, `race` and `race_ok`, on tuples, arrays and `Vec`s.

use std::future::Ready;

use coscope::{join, race, race_ok, scope, try_join, with_context, with_timeout};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::support::work::{Fallible, after, fail_after, failing_cleanup, lingering, ok};
use crate::support::{Log, ms, panic_message};

/// Combines the futures in each shape, and checks the log, which ends with the result.
macro_rules! each_shape {
    ($combine:expr, |$log:pat_param| [$($branch:expr),+], $expected:expr) => {
        each_shape!(@one $combine, $log, ($($branch),+), $expected);
        each_shape!(@one $combine, $log, [$($branch.boxed()),+], $expected);
        each_shape!(@one $combine, $log, vec![$($branch.boxed()),+], $expected);
    };
    (@one $combine:expr, $log:pat_param, $branches:expr, $expected:expr) => {{
        let log = Log::new();
        let $log = &log;
        let result = with_context(log.handler(), $combine($branches)).await;
        // Without brackets, every shape of the same values reads the same.
        let text = format!("{result:?}").replace(['(', ')', '[', ']', '"'], " ");
        log.push(text.split_whitespace().collect::<Vec<_>>().join(" "));
        assert_eq!(log.timed(), $expected, "{}", stringify!($branches));
    }};
}

#[coscope::test]
async fn join_gives_values_in_the_order_given() {
    each_shape!(join, |_| [after(30, 1), after(10, 2), after(20, 3)], ["1, 2, 3@30"]);
    each_shape!(try_join, |_| [ok(after(30, 1)), ok(after(0, 2))], ["Ok 1, 2@30"]);
}

#[coscope::test]
async fn lists_of_any_length_keep_their_order_and_wait_for_cleanup() {
    for length in [2, 16, 17, 40] {
        let late_first = || Vec::from_iter((0..length).map(|it| after(length - it, it)));
        assert_eq!(join(late_first()).await, Vec::from_iter(0..length));
        assert_eq!(race(late_first()).await, length - 1);
        let log = Log::new();
        let branch = |it| coscope::finally(fail_after(10 + 100 * it, "e"), log.after(5, "cleaned"));
        assert_eq!(try_join(Vec::from_iter((0..length).map(branch))).await, Err("e"));
        assert_eq!((log.texts().len() as u64, log.elapsed_ms()), (length, 20));
    }
}

#[coscope::test]
async fn join_treats_an_error_as_a_value() {
    each_shape!(join, |_| [fail_after(10, "e"), ok(after(20, ()))], ["Err e , Ok@20"]);
}

#[coscope::test]
async fn join_takes_up_to_eight_branches_of_any_type_that_may_borrow() {
    let (mut count, shared) = (0, std::rc::Rc::new(8));
    let [a, b, c, d, e] = [50, 40, 30, 20, 10].map(|millis| after(millis, millis));
    let all = join((a, b, c, d, e, after(5, "six"), async { count += 7 }, async { *shared }));
    assert_eq!(all.await, (50, 40, 30, 20, 10, "six", (), 8));
    assert_eq!(count, 7);
}

#[coscope::test]
async fn try_join_returns_the_first_error_once_the_rest_have_unwound() {
    each_shape!(
        try_join,
        |log| [ok(lingering(log, 20, "a")), fail_after(10, "first"), failing_cleanup(5, "second")],
        ["handled second@15", "a@30", "Err first@30"]
    );
}

#[coscope::test]
async fn an_immediate_ending_keeps_later_branches_from_starting() {
    each_shape!(try_join, |log| [fail_after(0, "e"), ok(log.after(0, "ran"))], ["Err e@0"]);
    each_shape!(race, |log| [after(0, 1), log.after(0, "ran").map(|()| 2)], ["1@0"]);
}

#[coscope::test]
async fn the_fastest_mirror_wins_and_the_first_listed_breaks_a_tie() {
    each_shape!(race, |_| [after(800, 1), after(300, 2), after(600, 3)], ["2@300"]);
    each_shape!(race, |_| [after(20, 1), after(10, 2), after(10, 3)], ["2@10"]);
    each_shape!(race, |_| [ok(after(20, ())), fail_after(10, "e")], ["Err e@10"]);
}

#[coscope::test]
async fn a_race_returns_once_the_losers_have_unwound() {
    each_shape!(
        race,
        |log| [lingering(log, 50, "a").map(|()| 1), after(300, 2), log.after(310, "c").map(|()| 3)],
        ["a@350", "2@350"]
    );
}

#[coscope::test]
async fn race_ok_waits_for_a_success_and_tolerates_the_errors() {
    each_shape!(
        race_ok,
        |log| [fail_after(100, "down"), ok(after(300, ())), ok(lingering(log, 0, "loser"))],
        ["loser@300", "Ok@300"]
    );
}

#[coscope::test]
async fn race_ok_gives_the_earliest_error_if_every_branch_fails() {
    each_shape!(
        race_ok,
        |_| [fail_after(30, "c"), fail_after(10, "a"), fail_after(20, "b")],
        ["handled b@30", "handled c@30", "Err a@30"]
    );
}

#[coscope::test]
async fn a_dropped_race_ok_reports_the_error_of_a_branch_that_was_waiting_for_its_children() {
    async fn fail_leaving(cleanup: impl Future<Output = ()>) -> Fallible {
        assert!(cleanup.now_or_never().is_none());
        Err("down")
    }
    let dropped_after_a_poll = |race: BoxFuture<'static, Fallible>| {
        scope(async |_| assert!(race.now_or_never().is_none())).map(|()| "ended")
    };
    each_shape!(
        |branches| dropped_after_a_poll(race_ok(branches).boxed()),
        |log| [fail_leaving(lingering(log, 50, "cleaned")), fail_after(10, "not reached")],
        ["handled down@0", "cleaned@50", "ended@50"]
    );
}

#[coscope::test]
async fn cancellation_stops_each_branch_without_waiting_for_its_siblings() {
    macro_rules! check {
        ($($combine:ident),+) => {$(
            each_shape!(
                |branches| with_timeout(ms(10), $combine(branches)).map(|ended| ended.is_err()),
                |log| [ok(lingering(log, 50, "cleaned")), ok(log.after(20, "went on"))],
                ["cleaned@60", "true@60"]
            );
        )+};
    }
    check!(join, try_join, race, race_ok);
}

const NONE: [Ready<Fallible<u8>>; 0] = [];

#[coscope::test]
async fn joining_nothing_gives_nothing_at_once() {
    assert_eq!(join(NONE).now_or_never(), Some([]));
    assert_eq!(join(Vec::from(NONE)).now_or_never(), Some(Vec::new()));
    assert_eq!(try_join(NONE).now_or_never(), Some(Ok([])));
    assert_eq!(try_join(Vec::from(NONE)).now_or_never(), Some(Ok(Vec::new())));
}

#[coscope::test]
async fn racing_nothing_is_rejected() {
    let messages = [
        panic_message(async { race(NONE).await }).await,
        panic_message(async { race(Vec::from(NONE)).await }).await,
        panic_message(async { race_ok(NONE).await }).await,
        panic_message(async { race_ok(Vec::from(NONE)).await }).await,
    ];
    assert_eq!(messages, ["a race needs at least one branch"; 4]);
}
