//! Deadlocks through channels.

use coscope::channel::{self, Receiver, Sender, oneshot};
use coscope::select::select;
use coscope::{Name, OwnedScope, delay, join, scope};

use crate::{Expected, Program, hosted, ms, programs, standalone};

/// Answers its first message with two.
async fn actor(mailbox: Receiver<()>, peer: Sender<()>) {
    while mailbox.recv().await.is_ok() && peer.send(()).await.is_ok() {
        _ = peer.send(()).await;
    }
}

async fn full_mailboxes() {
    let ((to_a, of_a), (to_b, of_b)) = (channel::bounded(1), channel::bounded(1));
    scope(async |s| {
        s.launch(actor(of_a, to_b));
        s.with(Name::new("other")).launch(actor(of_b, to_a.clone()));
        delay(ms(100)).await;
        to_a.send(()).await.unwrap();
    })
    .await;
}

async fn beside_a_sleeping_main() {
    let owner = OwnedScope::new();
    owner.launch(full_mailboxes());
    delay(ms(100_000)).await;
}

async fn once_a_bystander_has_ended() {
    std::thread::spawn(|| std::thread::sleep(ms(400)));
    full_mailboxes().await;
}

async fn empty_mailboxes() {
    exchange(async |mailbox| _ = mailbox.recv().await).await;
}

/// Each of two coroutines has used its ends and waits for the other. The second does so in `last`.
pub(crate) async fn exchange<F: Future<Output = ()> + Send>(
    last: impl FnOnce(Receiver<()>) -> F + Send + 'static,
) {
    let ((to_a, of_a), (to_b, of_b)) = (channel::rendezvous(), channel::rendezvous());
    scope(async |s| {
        s.launch(async move {
            to_b.send(()).await.unwrap();
            while of_a.recv().await.is_ok() {}
        });
        s.launch(async move {
            of_b.recv().await.unwrap();
            to_a.send(()).await.unwrap();
            last(of_b).await;
        });
    })
    .await;
}

async fn unused_ends() {
    let ((to_a, of_a), (to_b, of_b)) = (channel::bounded(1), channel::bounded(1));
    scope(async |s| (s.launch(actor(of_a, to_b)), s.launch(actor(of_b, to_a)))).await;
}

async fn forgotten_sender() {
    let (sender, receiver) = channel::unbounded();
    scope(async |s| {
        for sender in std::iter::repeat_n(sender.clone(), 2) {
            s.launch(async move { _ = (delay(ms(200)).await, sender.try_send(())) });
        }
        while receiver.recv().await.is_ok() {}
    })
    .await;
}

async fn replies() {
    let [(to_a, of_a), (to_b, of_b)] = [(); 2].map(|()| oneshot::<()>());
    scope(async |s| {
        s.launch(async { _ = of_a.await.map(|()| to_b.send(())) });
        s.launch(async { _ = of_b.await.map(|()| to_a.send(())) });
    })
    .await;
}

async fn selects() {
    let [(_a, first), (_b, second)] = [(); 2].map(|()| channel::bounded::<()>(1));
    let (_reply, answer) = oneshot::<()>();
    let both = async || select((first.on_recv(), second.on_recv())).await;
    _ = join((both(), select((first.on_recv(), answer)))).await;
}

pub(crate) fn all() -> Vec<Program> {
    const FULL: Expected = &["a cycle", "room in channel", "depends on other#"];
    const STANDSTILL: Expected = &["a cycle", "every coroutine waits", "launched at"];
    let mut all =
        programs![FULL; full_mailboxes, beside_a_sleeping_main, once_a_bystander_has_ended];
    all.extend(programs![&["a cycle", "a value from channel", "depends on"]; empty_mailboxes]);
    all.extend([
        hosted("spawned", FULL, || tokio::spawn(full_mailboxes())),
        standalone("unused ends", STANDSTILL, unused_ends),
        standalone("forgotten sender", STANDSTILL, forgotten_sender),
        standalone("replies", STANDSTILL, replies),
        standalone("selects", STANDSTILL, selects),
    ]);
    all
}
