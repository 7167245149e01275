//! Another executor's waker panics: whoever woke it goes on, and so do the waiters behind it.

use std::future::pending;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use coscope::sync::{Mutex, Semaphore};
use coscope::{CompletableDeferred, OwnedScope, channel, delay, run_blocking, scope, with_timeout};

use crate::support::{ms, within_time_limit};

struct Panicking(mpsc::Sender<()>);

impl Wake for Panicking {
    fn wake(self: Arc<Self>) {
        self.0.send(()).unwrap();
        panic!("a faulty waker");
    }
}

/// Leaves both futures waiting with wakers that panic. After `trigger`, each must be woken in turn.
fn both_are_woken<F: Future>(futures: [F; 2], trigger: impl FnOnce()) {
    let poll = |future: Pin<&mut F>| {
        let (woken, wake) = mpsc::channel();
        let waker = Waker::from(Arc::new(Panicking(woken)));
        future.poll(&mut Context::from_waker(&waker)).is_pending().then_some(wake)
    };
    let waiting = futures.map(Box::pin).map(|mut future| {
        let wake = poll(future.as_mut()).expect("it should wait");
        (future, wake)
    });
    trigger();
    for (mut future, first_wake) in waiting {
        let mut next = Some(first_wake);
        while let Some(wake) = next {
            wake.recv_timeout(ms(60_000)).expect("it should be woken");
            next = poll(future.as_mut());
        }
    }
}

#[test]
fn timers_keep_firing() {
    within_time_limit(|| {
        both_are_woken([delay(ms(5)), delay(ms(5))], || ());
        both_are_woken([(); 2].map(|()| with_timeout(ms(200), pending::<()>())), || ());
        run_blocking(delay(ms(1)));
    });
}

#[test]
fn a_job_that_ends_wakes_every_waiter() {
    let owner = OwnedScope::new();
    let job = owner.launch(pending::<()>());
    both_are_woken([job.join(), job.join()], || job.cancel());

    let result = CompletableDeferred::new();
    let waiters = [(); 2].map(|()| result.deferred().into_future());
    both_are_woken(waiters, || assert!(result.complete(7)));
}

#[test]
fn a_scope_survives_the_waker_of_its_owner() {
    let (sender, receiver) = channel::rendezvous::<()>();
    let scopes = [receiver.clone(), receiver].map(|receiver| {
        scope(async |s| {
            s.launch(async move { assert!(receiver.recv().await.is_err()) });
        })
    });
    both_are_woken(scopes, || drop(sender));
}

#[test]
fn a_channel_serves_every_waiter() {
    let (sender, receiver) = channel::bounded(2);
    let fill = || (0..2).for_each(|n| sender.try_send(n).unwrap());
    both_are_woken([receiver.recv(), receiver.recv()], fill);
    fill();
    both_are_woken([sender.send(2), sender.send(3)], || receiver.cancel());
}

#[test]
fn a_lock_and_a_permit_pass_down_the_line() {
    let (mutex, semaphore) = (Mutex::new(()), Semaphore::new(1));
    let (guard, permit) = (mutex.try_lock(), semaphore.try_acquire());
    both_are_woken([mutex.lock(), mutex.lock()], || drop(guard));
    both_are_woken([semaphore.acquire(), semaphore.acquire()], || drop(permit));
    assert_eq!((mutex.is_locked(), semaphore.available_permits()), (false, 1));
}

#[test]
fn a_continuation_is_resumed_or_dropped() {
    let (registered, continuations) = mpsc::channel();
    let waiters = [registered.clone(), registered].map(|registered| {
        coscope::suspend_cancellable(move |continuation| {
            registered.send(continuation).unwrap();
            || ()
        })
    });
    both_are_woken(waiters, || {
        continuations.recv().unwrap().resume(7).unwrap();
        drop(continuations.recv().unwrap());
    });
}

struct PanicsWhenDropped;

impl Wake for PanicsWhenDropped {
    fn wake(self: Arc<Self>) {}
}

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("a faulty waker");
    }
}

#[test]
fn a_child_ends_once_if_a_waker_that_it_used_panics_when_dropped() {
    async fn child(_counted: Arc<()>) {
        let waker = Waker::from(Arc::new(PanicsWhenDropped));
        let mut block = Box::pin(coscope::finally(coscope::yield_now(), async {}));
        while block.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {}
    }

    within_time_limit(|| {
        let counted = Arc::new(());
        run_blocking(scope(async |s| {
            s.launch(child(counted.clone()));
            s.launch_borrowed(child(counted.clone()));
        }));
        assert_eq!(Arc::strong_count(&counted), 1);
    });
}
