//! One operation is one value through a new one-shot channel, or one end of a channel that is awaited.

use coscope::channel;
use futures_util::future::join;
use tokio::sync::{mpsc, oneshot};

use super::{Feature, each};

/// The receiver waits first, and is woken.
macro_rules! reply {
    ($oneshot:path) => {
        |n| {
            each(n, |number| async move {
                let (reply, answer) = $oneshot();
                join(answer, async move { assert!(reply.send(number).is_ok()) }).await.0.unwrap()
            })
        }
    };
}

/// The sender waits first, and is woken.
macro_rules! hang_up {
    ($bounded:path) => {
        |n| {
            each(n, |number| async move {
                let (sender, receiver) = $bounded(1);
                join(sender.closed(), async move { drop(receiver) }).await;
                sender.try_send(number).map_or(number, |()| 0)
            })
        }
    };
}

pub(super) const FEATURES: &[Feature] = &[
    Feature::repeated(
        "oneshot",
        |run| run.time(reply!(channel::oneshot)),
        "oneshot",
        |run| run.time(reply!(oneshot::channel)),
    ),
    Feature::repeated(
        "sender_closed",
        |run| run.time(hang_up!(channel::bounded)),
        "mpsc closed",
        |run| run.time(hang_up!(mpsc::channel)),
    ),
];
