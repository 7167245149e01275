//! Channels, select, locks and callbacks, with values that are not `Send`.

use std::rc::Rc;

use coscope::channel::{Builder, rendezvous};
use coscope::select::{Selected, on_timeout, select};
use coscope::sync::{Mutex, RateLimiter, RwLock, Semaphore, SingleFlight};
use coscope::{join, race, scope, suspend_cancellable, with_timeout};
use futures_util::FutureExt;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;

use crate::{Log, forever, ms, promise};

#[wasm_bindgen]
pub async fn a_producer_feeds_a_channel_and_select_takes_the_first() {
    scope(async |s| {
        let numbers = s.produce(Builder::new(0), async |out| {
            for number in 1..=2 {
                promise(2).await;
                out.send(Rc::new(number)).await.unwrap();
            }
        });
        let (_sender, silent) = rendezvous::<()>();
        let idle = select((silent.on_recv(), forever(), on_timeout(ms(20)))).await;
        assert!(matches!(idle, Selected::Third(())));
        let first = select((silent.on_recv(), numbers.on_recv())).await;
        assert!(matches!(first, Selected::Second(Ok(number)) if *number == 1));
        assert_eq!(*numbers.recv().await.unwrap(), 2);
        assert!(numbers.recv().await.is_err());
    })
    .await;
}

#[wasm_bindgen]
pub async fn a_channels_hooks_are_called() {
    let log = Log::default();
    let (lost, closed) = (log.clone(), log.clone());
    let (sender, receiver) = Builder::new(1).on_undelivered(move |left| lost.note(left)).build();
    sender.on_close(move |_| closed.note("closed"));
    sender.send(Rc::new("left")).await.unwrap();
    drop(receiver);
    log.0.borrow_mut().sort();
    log.is(&["closed", "left"]);
}

#[wasm_bindgen]
pub async fn locks_are_held_across_promises() {
    let log = Log::default();
    let (mutex, rw_lock, permits) = (Mutex::new(()), RwLock::new(()), Semaphore::new(1));
    let alone = async || {
        log.note("in");
        log.note_later("out").await;
    };
    let locked = async || mutex.lock().then(async |_guard| alone().await).await;
    let written = async || rw_lock.write().then(async |_guard| alone().await).await;
    join((locked(), locked())).await;
    join((written(), written())).await;
    join((permits.with_permit(alone()), permits.with_permit(alone()))).await;
    log.is(&["in", "out"].repeat(6));

    let held = mutex.lock().await;
    assert!(with_timeout(ms(5), mutex.lock()).await.is_err());
    drop(held);
    drop(mutex.lock().await);
}

#[wasm_bindgen]
pub async fn a_rate_limiter_spaces_its_callers() {
    let (began, limiter) = (coscope::time::now(), RateLimiter::new(1, ms(20)));
    for _ in 0..3 {
        limiter.acquire().await;
    }
    assert!(began.elapsed() >= ms(40));
}

#[wasm_bindgen]
pub async fn two_callers_share_one_load() {
    let (log, cache) = (Log::default(), SingleFlight::<_, _, JsValue>::new());
    let get = || {
        let load = log.note_later("loaded");
        cache.get("key", || load.map(|()| Ok(Rc::new(7))))
    };
    let (first, second) = join((get(), get())).await;
    assert!(Rc::ptr_eq(&first.unwrap(), &second.unwrap()));
    log.is(&["loaded"]);
}

#[wasm_bindgen]
pub async fn a_callback_resumes_or_is_unregistered() {
    let log = Log::default();
    let resumed = suspend_cancellable(|continuation| {
        let rescuer = log.clone();
        spawn_local(
            promise(1).map(|()| continuation.resume_or(Rc::new(7), move |it| rescuer.note(it))),
        );
        || {}
    });
    let silent = suspend_cancellable(|continuation| {
        || {
            drop(continuation);
            log.note("unregistered");
        }
    });
    assert_eq!(race((resumed, silent)).await, Ok(Rc::new(7)));
    log.is(&["unregistered"]);
}
