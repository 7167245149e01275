//! A chat room. Each of 16 members selects over the room and its own next line, and speaks again once it has
//! heard itself, so nobody lags. Each says 2000 lines.

use std::sync::Arc;

use coscope::flow::{MutableSharedFlow, Subscription};
use coscope::select::{Selected, select};
use tokio::sync::{broadcast, mpsc};

use super::load::{loops, work};
use super::sides;
use crate::libraries::{Child, Library};
use crate::measure::{Scale, timed};
use crate::workloads::Workload;

pub(in crate::workloads) const CHAT: Workload =
    Workload::timed("chat", 2.0, sides!(run, Ours, Tokio))
        .per("A line delivered to a member of a room, which selects over that and its own input")
        .with_calls(1);

/// Who said it, and what.
type Line = (u64, Arc<str>);

trait Room: 'static {
    /// Each member gives how many lines it has heard.
    fn members(count: u64, lines: u64) -> Vec<impl Child<u64>>;
}

async fn run<L: Library, R: Room>(scale: Scale) -> f64 {
    let (count, lines) = (loops(16), scale.of(2000));
    let all = L::sum(R::members(count, lines).into_iter());
    timed(count * count * lines, async { assert_eq!(all.await, count * count * lines) }).await
}

struct Ours;

impl Room for Ours {
    fn members(count: u64, lines: u64) -> Vec<impl Child<u64>> {
        // It has room for all, since a member that waits to speak does not listen.
        let room = MutableSharedFlow::<Line>::new((count * lines) as usize);
        let member = |(me, mut heard): (u64, Subscription<Line>)| {
            let (room, (keyboard, typed)) = (room.clone(), coscope::channel::bounded(1));
            async move {
                let (mut said, mut total) = (0, 0);
                keyboard.try_send("hello").expect("it is empty");
                while total < count * lines {
                    match select((typed.on_recv(), heard.next())).await {
                        Selected::First(text) => {
                            said += 1;
                            room.emit((me, text.expect("it is open").into())).await;
                        }
                        Selected::Second(line) => {
                            work();
                            total += 1;
                            if line.expect("the room is open").0 == me && said < lines {
                                keyboard.try_send("hello").expect("it is empty");
                            }
                        }
                    }
                }
                total
            }
        };
        (0..count).map(|me| (me, room.subscribe())).map(member).collect()
    }
}

struct Tokio;

impl Room for Tokio {
    fn members(count: u64, lines: u64) -> Vec<impl Child<u64>> {
        let room = broadcast::Sender::<Line>::new((count * lines) as usize);
        let member = |(me, mut heard): (u64, broadcast::Receiver<Line>)| {
            let (room, (keyboard, mut typed)) = (room.clone(), mpsc::channel(1));
            async move {
                let (mut said, mut total) = (0, 0);
                keyboard.try_send("hello").expect("it is empty");
                while total < count * lines {
                    tokio::select! {
                        biased;
                        text = typed.recv() => {
                            said += 1;
                            room.send((me, text.expect("it is open").into())).expect("we listen");
                        }
                        line = heard.recv() => {
                            work();
                            total += 1;
                            if line.expect("nobody lags").0 == me && said < lines {
                                keyboard.try_send("hello").expect("it is empty");
                            }
                        }
                    }
                }
                total
            }
        };
        (0..count).map(|me| (me, room.subscribe())).map(member).collect()
    }
}
