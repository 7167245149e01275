//! Ordinary programs that are idle for a while, and get no warning.

use std::sync::Arc;
use std::time::Duration;

use coscope::channel::{self, OneshotSender, Receiver, Sender, oneshot};
use coscope::select::{on_timeout, select};
use coscope::sync::{Mutex, Semaphore};
use coscope::{CompletableDeferred, delay, scope, with_timeout};
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::sleep;

use crate::deadlocked::exchange;
use crate::{Program, ms, programs};

/// Many times what the warnings wait for.
const LULL: Duration = ms(400);

async fn worker_pool() {
    let ((jobs, queue), (report, results)) = (channel::bounded(2), channel::bounded(2));
    scope(async |s| {
        for (queue, report) in std::iter::repeat_n((queue, report), 3) {
            s.launch(async move {
                while let Ok(pause) = queue.recv().await {
                    sleep(pause).await;
                    report.send(()).await.unwrap();
                }
            });
        }
        s.launch(async move {
            for pause in [ms(0), LULL, ms(0)] {
                jobs.send(pause).await.unwrap();
                results.recv().await.unwrap();
            }
        });
    })
    .await;
}

async fn stage(input: Receiver<()>, output: Sender<()>) {
    while input.recv().await.is_ok() && output.send(()).await.is_ok() {}
}

/// Its source is a plain thread, and its sink is slow once.
async fn pipeline() {
    let [(to_a, of_a), (to_b, of_b), (to_c, of_c)] = [(); 3].map(|()| channel::bounded(1));
    std::thread::spawn(move || {
        (0..9).for_each(|_| to_a.send_blocking(()).unwrap());
        std::thread::sleep(LULL);
    });
    scope(async |s| {
        s.launch(stage(of_a, to_b));
        s.launch(stage(of_b, to_c));
        of_c.recv().await.unwrap();
        delay(LULL / 2).await;
        while of_c.recv().await.is_ok() {}
    })
    .await;
}

async fn actor_whose_reply_comes_from_tokio() {
    scope(async |s| {
        let actor = s.actor(1, async |requests: Receiver<OneshotSender<()>>| {
            while let Ok(reply) = requests.recv().await {
                tokio::spawn(async { (sleep(LULL).await, reply.send(())) });
            }
        });
        let (reply, answer) = oneshot();
        actor.send(reply).await.unwrap();
        answer.await.unwrap();
    })
    .await;
}

async fn ring_that_keeps_turning() {
    let ((to_a, of_a), (to_b, of_b)) = (channel::rendezvous(), channel::rendezvous());
    let began = std::time::Instant::now();
    scope(async |s| {
        s.launch(stage(of_b, to_a));
        s.launch(async move {
            while began.elapsed() < LULL {
                to_b.send(()).await.unwrap();
                of_a.recv().await.unwrap();
            }
        });
    })
    .await;
}

async fn ways_out_of_a_select() {
    let ((_sender, receiver), (_reply, mut answer)) = (channel::bounded::<()>(1), oneshot::<()>());
    let one = || select((receiver.on_recv(),));
    select((receiver.on_recv(), on_timeout(LULL / 2))).await;
    select((receiver.on_recv(), sleep(LULL / 2))).await;
    _ = with_timeout(LULL / 2, one()).await;
    tokio::select! { biased; () = sleep(LULL / 2) => {}, _ = one() => {} }
    tokio::select! { biased; _ = one() => {}, () = async {} => {} }
    sleep(LULL / 2).await;
    tokio::select! { biased; () = sleep(LULL / 2) => {}, _ = &mut answer => {} }
}

async fn ways_out_of_a_oneshot() {
    let [(_first, lost), (_second, in_a_set)] = [(); 2].map(|()| oneshot::<()>());
    tokio::select! { biased; _ = lost => {}, () = async {} => {} }
    sleep(LULL / 2).await;
    _ = tokio::time::timeout(LULL / 2, FuturesUnordered::from_iter([in_a_set]).next()).await;
}

async fn promise_from_a_thread() {
    let promise = CompletableDeferred::new();
    let kept = promise.clone();
    std::thread::spawn(move || (std::thread::sleep(LULL), kept.complete(())));
    promise.deferred().await.ok().unwrap();
}

/// The guard's new owner waits for a sender that a sibling has.
async fn guard_lent_to_a_borrowed_child() {
    let (sender, receiver) = channel::bounded::<()>(1);
    let lend = async move {
        let mutex = Arc::new(Mutex::new(()));
        let (guard, wanted) = (mutex.lock().await, mutex.clone());
        scope(async |s| {
            s.launch_borrowed(async move { drop((receiver.recv().await, guard)) });
            s.launch(async move { drop(wanted.lock().await) }).join().await;
        })
        .await;
    };
    scope(async |s| {
        s.launch(lend);
        delay(LULL).await;
        drop(sender);
    })
    .await;
}

async fn permit_behind_a_waiter_that_gives_up() {
    let semaphore = Arc::new(Semaphore::new(2));
    let greedy = semaphore.clone();
    let work = scope(async move |s| {
        let _first = semaphore.acquire().await;
        s.launch(async move { _ = with_timeout(LULL, greedy.acquire_many(2)).await });
        delay(ms(50)).await;
        drop(semaphore.acquire().await);
    });
    scope(async |s| drop(s.launch(work))).await;
}

async fn guards_inside_other_crates_combinators() {
    let work = async {
        let (mutex, semaphore) = (Arc::new(Mutex::new(())), Semaphore::new(1));
        let (wanted, guard) = (mutex.clone(), mutex.lock().await);
        let child = scope(async |s| drop(s.launch(async move { drop(wanted.lock().await) })));
        tokio::join!(async { drop((sleep(LULL / 2).await, guard)) }, child);
        let turns = [(); 3].map(|()| semaphore.with_permit(async { sleep(LULL / 3).await }));
        FuturesUnordered::from_iter(turns).count().await;
    };
    scope(async |s| drop(s.launch(work))).await;
}

async fn ways_out_that_only_another_crate_knows_of() {
    exchange(async |mailbox| {
        tokio::select! { biased; () = sleep(LULL / 2) => {}, _ = mailbox.recv() => {} }
        tokio::select! { biased; _ = mailbox.recv() => {}, () = async {} => {} }
        sleep(LULL / 2).await;
        let both = [sleep(LULL / 2).boxed(), mailbox.recv().map(drop).boxed()];
        FuturesUnordered::from_iter(both).next().await;
    })
    .await;
}

/// The main job and a client share one handle.
async fn shared_sender() {
    let ((sender, receiver), (done, finished)) = (channel::rendezvous(), channel::rendezvous());
    let sender = Arc::new(sender);
    scope(async |s| {
        s.launch(stage(receiver, done));
        sender.send(()).await.unwrap();
        delay(LULL / 4).await;
        let shared = sender.clone();
        s.launch(async move {
            finished.recv().await.unwrap();
            shared.send(()).await.unwrap();
            drop(shared);
            while finished.recv().await.is_ok() {}
        });
        delay(LULL).await;
        drop(sender);
    })
    .await;
}

pub(crate) fn all() -> Vec<Program> {
    programs![&[];
        ways_out_that_only_another_crate_knows_of,
        worker_pool,
        shared_sender,
        pipeline,
        actor_whose_reply_comes_from_tokio,
        ring_that_keeps_turning,
        ways_out_of_a_select,
        ways_out_of_a_oneshot,
        promise_from_a_thread,
        guard_lent_to_a_borrowed_child,
        permit_behind_a_waiter_that_gives_up,
        guards_inside_other_crates_combinators,
    ]
}
