//! A request and its one-shot reply. The actor selects over its requests and a channel of commands, which
//! stays quiet; 16 clients make 20,000 requests each.

use coscope::channel::{self, OneshotSender};
use coscope::select::{Selected, select};
use futures_util::future::Either;
use tokio::sync::{mpsc, oneshot};

use super::load::{loops, work};
use super::sides;
use crate::libraries::{Child, Library};
use crate::measure::{Scale, timed};
use crate::workloads::Workload;

pub(in crate::workloads) const ACTOR: Workload =
    Workload::timed("actor", 2.0, sides!(run, Ours, Tokio))
        .per("A request to an actor that selects, and its one-shot reply")
        .with_calls(1);

const MAILBOX: usize = 64;

/// A handle to an actor that doubles numbers.
trait Doubler: Clone + Send + 'static {
    /// The actor ends with its last handle, and gives how many requests it served.
    fn new() -> (Self, impl Child<u64>);

    fn double(&self, number: u64) -> impl Future<Output = u64> + Send;
}

async fn run<L: Library, D: Doubler>(scale: Scale) -> f64 {
    let (count, rounds, (doubler, actor)) = (loops(16), scale.of(20_000), D::new());
    let clients = std::iter::repeat_n(doubler, count as usize).map(move |doubler| async move {
        for number in 0..rounds {
            work();
            assert_eq!(doubler.double(number).await, 2 * number);
        }
        0
    });
    let all = L::sum(std::iter::once(Either::Left(actor)).chain(clients.map(Either::Right)));
    timed(count * rounds, async { assert_eq!(all.await, count * rounds) }).await
}

#[derive(Clone)]
struct Ours(channel::Sender<(u64, OneshotSender<u64>)>);

impl Doubler for Ours {
    fn new() -> (Self, impl Child<u64>) {
        let ((handle, requests), (stop, commands)) =
            (channel::bounded(MAILBOX), channel::bounded::<()>(1));
        (Self(handle), async move {
            let (_open, mut served) = (stop, 0);
            while let Selected::Second(Ok((number, reply))) =
                select((commands.on_recv(), requests.on_recv())).await
            {
                served += u64::from(reply.send(2 * number).is_ok());
            }
            served
        })
    }

    async fn double(&self, number: u64) -> u64 {
        let (reply, answer) = channel::oneshot();
        self.0.send((number, reply)).await.expect("the actor runs");
        answer.await.expect("the actor replies")
    }
}

#[derive(Clone)]
struct Tokio(mpsc::Sender<(u64, oneshot::Sender<u64>)>);

impl Doubler for Tokio {
    fn new() -> (Self, impl Child<u64>) {
        let ((handle, mut requests), (stop, mut commands)) =
            (mpsc::channel(MAILBOX), mpsc::channel::<()>(1));
        (Self(handle), async move {
            let (_open, mut served) = (stop, 0);
            while let Some((number, reply)) = tokio::select! {
                biased;
                _ = commands.recv() => None,
                request = requests.recv() => request,
            } {
                served += u64::from(reply.send(2 * number).is_ok());
            }
            served
        })
    }

    async fn double(&self, number: u64) -> u64 {
        let (reply, answer) = oneshot::channel();
        self.0.send((number, reply)).await.expect("the actor runs");
        answer.await.expect("the actor replies")
    }
}
