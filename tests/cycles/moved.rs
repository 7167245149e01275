//! A coroutine uses a guard or an end, and then waits for one that needs it. That is a cycle only if it has
//! kept it.

use std::any::Any;
use std::sync::Arc;

use coscope::sync::{Mutex, RwLock, Semaphore};
use coscope::{OwnedScope, channel, delay, scope};
use futures_util::future::BoxFuture;

use crate::{Expected, Program, hosted, ms, standalone};

/// Dropping it lets the waiter end.
type Needed = Box<dyn Any + Send>;
type Waiter = BoxFuture<'static, ()>;

const THINGS: [&str; 7] =
    ["sender", "receiver", "permit", "owned permit", "guard", "owned guard", "reader"];

const TAKERS: [&str; 10] = [
    "nobody",
    "child",
    "borrowed child",
    "coroutine",
    "older coroutine",
    "tokio task",
    "older tokio task",
    "blocking call",
    "thread",
    "older thread",
];

/// Launches the waiter, and gives what that needs.
async fn take(thing: &str, launch: impl FnOnce(Waiter)) -> Needed {
    static SEMAPHORE: Semaphore = Semaphore::new(1);
    static MUTEX: Mutex<()> = Mutex::new(());
    static RW_LOCK: RwLock<()> = RwLock::new(());
    let (sender, receiver) = channel::rendezvous();
    let (semaphore, mutex) = (Arc::new(Semaphore::new(1)), Arc::new(Mutex::new(())));
    let (needed, waiter): (Needed, Waiter) = match thing {
        "sender" => {
            launch(Box::pin(async move { while receiver.recv().await.is_ok() {} }));
            sender.send(()).await.unwrap();
            return Box::new(sender);
        }
        "receiver" => {
            launch(Box::pin(async move { while sender.send(()).await.is_ok() {} }));
            receiver.recv().await.unwrap();
            return Box::new(receiver);
        }
        "permit" => {
            (Box::new(SEMAPHORE.acquire().await), Box::pin(async { _ = SEMAPHORE.acquire().await }))
        }
        "owned permit" => (
            Box::new(semaphore.clone().acquire_owned().await),
            Box::pin(async move { _ = semaphore.acquire().await }),
        ),
        "guard" => (Box::new(MUTEX.lock().await), Box::pin(async { _ = MUTEX.lock().await })),
        "owned guard" => (
            Box::new(mutex.clone().lock_owned().await),
            Box::pin(async move { _ = mutex.lock().await }),
        ),
        _ => (Box::new(RW_LOCK.read().await), Box::pin(async { _ = RW_LOCK.write().await })),
    };
    launch(waiter);
    needed
}

async fn keep_a_while(needed: Needed) {
    delay(ms(400)).await;
    drop(needed);
}

fn block_a_while(needed: Needed) {
    std::thread::sleep(ms(400));
    drop(needed);
}

/// Gives `thing` to `taker`, which was there before if it is "older".
async fn program(thing: &'static str, taker: &'static str) {
    let (unrelated, (hand_over, handed)) = (OwnedScope::new(), tokio::sync::oneshot::channel());
    match taker {
        "older coroutine" => {
            _ = unrelated.launch(async { keep_a_while(handed.await.unwrap()).await })
        }
        "older tokio task" => _ = tokio::spawn(async { keep_a_while(handed.await.unwrap()).await }),
        "older thread" => _ = std::thread::spawn(|| block_a_while(handed.blocking_recv().unwrap())),
        _ => {}
    }
    let user = scope(async move |s| {
        let mut waiter = None;
        let (needed, mut _kept) = (take(thing, |it| waiter = Some(s.launch(it))).await, None);
        match taker {
            "nobody" => _kept = Some(needed),
            "child" => _ = s.launch(keep_a_while(needed)),
            "borrowed child" => _ = s.launch_borrowed(keep_a_while(needed)),
            "coroutine" => _ = unrelated.launch(keep_a_while(needed)),
            "tokio task" => _ = tokio::spawn(keep_a_while(needed)),
            "blocking call" => _ = tokio::task::spawn_blocking(|| block_a_while(needed)),
            "thread" => _ = std::thread::spawn(|| block_a_while(needed)),
            _ => hand_over.send(needed).unwrap(),
        }
        waiter.unwrap().join().await;
    });
    scope(async |s| drop(s.launch(user))).await;
}

pub(crate) fn all() -> Vec<Program> {
    const KEPT: Expected = &["a cycle of waits: coroutine#", "the end of"];
    let both = |(thing, taker)| {
        let (name, run) = (format!("{thing} to {taker}"), move || program(thing, taker));
        let expected = if taker == "nobody" { KEPT } else { &[] };
        [standalone(&name, expected, run), hosted(&name, expected, run)]
    };
    TAKERS.into_iter().flat_map(|taker| THINGS.map(|thing| (thing, taker))).flat_map(both).collect()
}
