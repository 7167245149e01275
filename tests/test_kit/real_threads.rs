//! The clock and work that takes real time.

use std::sync::mpsc;
use std::thread::{self, sleep};

use coscope::test::{IgnoredByClock, Test, advance_time_by, current_time, hold_clock, real};
use coscope::{
    Context, Dispatcher, Name, ThreadPool, channel, delay, scope, with_dispatcher, with_timeout,
};

use crate::support::{Log, ms};
use crate::{HOUR, assert_fails};

#[coscope::test]
async fn the_clock_waits_for_real_threads() {
    let pool = ThreadPool::new("own", 1).unwrap();
    let view = Dispatcher::io().limited_parallelism(1);
    for threads in [real(Dispatcher::io()), real(Dispatcher::cpu()), real(view), pool.dispatcher()]
    {
        let work = with_dispatcher(threads, async {
            sleep(ms(20));
            thread::current().id()
        });
        assert_ne!(with_timeout(ms(1), work).await.unwrap(), thread::current().id());
    }
    assert_eq!(current_time(), ms(0));
}

#[coscope::test]
async fn the_clock_never_slips_between_a_real_thread_and_its_caller() {
    let threads = real(Dispatcher::cpu());
    for _ in 0..2000 {
        with_timeout(ms(2), with_dispatcher(threads.clone(), delay(ms(1)))).await.unwrap();
    }
    assert_eq!(current_time(), ms(2000));
}

#[coscope::test]
async fn children_on_real_threads_are_awaited_and_delay_in_virtual_time() {
    let log = Log::new();
    scope(async |s| {
        s.with(real(Dispatcher::io())).launch(log.after(3_600_000, "child"));
    })
    .await;
    assert_eq!(log.timed(), ["child@3600000"]);
}

#[coscope::test]
async fn a_held_clock_moves_only_when_it_is_stepped() {
    let (sender, receiver) = channel::rendezvous();
    let hold = hold_clock();
    thread::spawn(move || {
        sleep(ms(20));
        sender.send_blocking(7).unwrap();
    });
    assert_eq!(with_timeout(ms(1), receiver.recv()).await.unwrap().unwrap(), 7);
    advance_time_by(ms(5)).await;
    assert_eq!(current_time(), ms(5));
    drop(hold);
    delay(HOUR).await;
}

/// Sleeps for 10 ms beside a job that blocks until then.
async fn sleep_beside_a_blocked_job(context: Context) {
    let (release, blocked) = mpsc::channel::<()>();
    scope(async |s| {
        let context = real(Dispatcher::io()) + context;
        s.with(context).launch(async move { assert!(blocked.recv().is_err()) });
        delay(ms(10)).await;
        drop(release);
    })
    .await;
}

#[coscope::test]
async fn a_job_can_be_exempt_from_holding_the_clock() {
    sleep_beside_a_blocked_job(Context::of(IgnoredByClock)).await;
    assert_eq!(current_time(), ms(10));
}

#[test]
fn a_stalled_clock_names_what_holds_it() {
    let test = Test::new().time_limit(ms(300));
    assert_fails(&["the clock is waiting for", "reader", "IgnoredByClock"], || {
        test.run(sleep_beside_a_blocked_job(Name::new("reader").into()));
    });
    assert_fails(&["held by `hold_clock` at", file!()], || {
        test.run(async {
            let _hold = hold_clock();
            delay(ms(1)).await;
        });
    });
}
