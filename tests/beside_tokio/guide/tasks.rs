//! The table of tasks.

use std::rc::Rc;

use coscope::children::ChildSet;
use coscope::{
    Context, OwnedScope, blocking, draining, in_parallel, run_blocking, scope, try_scope,
    with_context,
};
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, block_in_place, spawn_blocking};

use super::{NEVER, PLANNED, Run, rows};
use crate::Idiom::{Coscope, Tokio};
use crate::hosts::Host;

rows! {
    "`JoinSet`": first_error_stops_the_rest => r#"Err("planned")"#,
    "`JoinSet::join_next`": set_grows => "[3, 2, 1]",
    "`spawn`, awaited": awaited => "3",
    "`spawn`, detached; `TaskTracker`": detached => "6",
    "A heartbeat task that is aborted at the end": heartbeat_is_stopped => "(7, None)",
    "`spawn_local`": local => "7",
    "`JoinHandle::abort`": aborted => "Err(Closed)",
    "`CancellationToken`": tree_is_cancelled => "None",
    "A token for graceful shutdown": drained => "[1, 1]",
    "`spawn_blocking`": blocking_calls_meet => "(7, ())",
    "`block_on`": sync_code_awaits => "7",
    "`task_local!`": value_reaches_a_callee => "Some(7)",
}

async fn first_error_stops_the_rest(run: Run) -> Result<(), &'static str> {
    let children =
        [run.work(Ok(())).boxed(), run.endless().boxed(), run.work(Err(PLANNED)).boxed()];
    if run.idiom == Coscope {
        return try_scope(async |s| Ok(_ = children.map(|child| s.launch(child)))).await;
    }
    let mut set = JoinSet::from_iter(children);
    while let Some(ended) = set.join_next().await {
        if let Err(error) = ended.unwrap() {
            set.shutdown().await;
            return Err(error);
        }
    }
    Ok(())
}

async fn set_grows(run: Run) -> Vec<u8> {
    let mut seen = Vec::new();
    let mut next = |page: u8| (seen.push(page), (page > 1).then(|| run.work(page - 1))).1;
    match run.idiom {
        Tokio => {
            let mut set = JoinSet::from_iter([run.work(3)]);
            while let Some(Ok(page)) = set.join_next().await {
                next(page).map(|visit| set.spawn(visit));
            }
        }
        Coscope => {
            scope(async |s| {
                let mut set = ChildSet::from_iter([s.spawn(run.work(3))]);
                while let Some(page) = set.join_next().await {
                    next(page).into_iter().for_each(|visit| set.push(s.spawn(visit)));
                }
            })
            .await
        }
    }
    seen
}

async fn awaited(run: Run) -> u8 {
    let (first, second) = (run.work(1), run.work(2));
    match run.idiom {
        Tokio => {
            let first = tokio::spawn(first);
            tokio::spawn(second).await.unwrap() + first.await.unwrap()
        }
        Coscope => {
            scope(async |s| {
                let first = s.spawn(first);
                in_parallel(second).await + first.await
            })
            .await
        }
    }
}

async fn detached(run: Run) -> u8 {
    let (owner, (sender, mut results)) = (OwnedScope::new(), mpsc::unbounded_channel());
    for (value, sender) in (1..).zip(vec![sender; 3]) {
        let task = run.work(value).map(move |value| _ = sender.send(value));
        match run.idiom {
            Tokio => _ = tokio::spawn(task),
            Coscope => _ = owner.launch(task),
        }
    }
    let mut total = 0;
    while let Some(value) = results.recv().await {
        total += value;
    }
    total
}

async fn heartbeat_is_stopped(run: Run) -> (u8, Option<()>) {
    let (sender, mut beats) = mpsc::channel(1);
    let heartbeat = run.endless().map(move |()| drop(sender));
    let value = match run.idiom {
        Tokio => (JoinSet::from_iter([heartbeat]), run.work(7).await).1,
        Coscope => scope(|s| (s.launch_background(heartbeat), s.spawn(run.work(7))).1).await,
    };
    (value, beats.recv().await)
}

async fn local(run: Run) -> u8 {
    let child = || run.work(Rc::new(7)).map(|value| *value);
    match run.idiom {
        Tokio => tokio::task::spawn_local(child()).map(Result::unwrap).await,
        Coscope => scope(|s| s.spawn_local(child())).await,
    }
}

async fn aborted(run: Run) -> Result<(), oneshot::error::TryRecvError> {
    let (sender, mut receiver) = oneshot::channel();
    let task = run.endless().map(move |()| _ = sender.send(()));
    match run.idiom {
        Tokio => {
            let mut set = JoinSet::new();
            let task = set.spawn(task);
            run.work(()).await;
            task.abort();
            set.join_next().await;
        }
        Coscope => {
            scope(async |s| {
                let job = s.launch(task);
                run.work(()).await;
                job.cancel_and_join().await;
            })
            .await
        }
    }
    receiver.try_recv()
}

/// The closing of a `watch` channel does what a token does.
async fn tree_is_cancelled(run: Run) -> Option<()> {
    let (sender, mut receiver) = mpsc::channel(1);
    let leaves = [sender.clone(), sender].map(|sender| run.endless().map(move |()| drop(sender)));
    match run.idiom {
        Tokio => {
            let (cancel, token) = watch::channel(());
            tokio::spawn(async move {
                for leaf in leaves {
                    let mut token = token.clone();
                    tokio::spawn(async move {
                        tokio::select!(() = leaf => {}, _ = token.changed() => {})
                    });
                }
            });
            run.work(()).await;
            drop(cancel);
        }
        Coscope => {
            let owner = OwnedScope::new();
            owner.launch(scope(async |s| _ = leaves.map(|leaf| s.launch(leaf))));
            run.work(()).await;
            owner.cancel();
        }
    }
    receiver.recv().await
}

async fn drained(run: Run) -> Vec<u8> {
    let (sender, mut finished) = mpsc::unbounded_channel();
    let finish = || {
        let (run, sender) = (run.clone(), sender.clone());
        async move { _ = sender.send(run.work(1).await) }
    };
    match run.idiom {
        Tokio => {
            let (stop, token) = watch::channel(());
            let worker = |(mut token, finish): (watch::Receiver<()>, _)| async move {
                let _ = token.changed().await;
                Box::pin(finish).await
            };
            let workers =
                JoinSet::from_iter([(token.clone(), finish()), (token, finish())].map(worker));
            drop(stop);
            workers.join_all().await;
        }
        Coscope => {
            let owner = OwnedScope::new();
            for finish in [finish(), finish()] {
                owner.launch(async { (draining().await, finish.await).1 });
            }
            owner.shutdown(NEVER, NEVER).await.unwrap();
        }
    }
    std::iter::from_fn(|| finished.try_recv().ok()).collect()
}

async fn blocking_calls_meet(run: Run) -> (u8, ()) {
    let ((sender, receiver), held) = (std::sync::mpsc::sync_channel(0), run.clone());
    let receive = move || (receiver.recv().unwrap_or(0), drop(held)).0;
    let send = move || _ = sender.send(7);
    match run.idiom {
        Tokio => tokio::try_join!(spawn_blocking(receive), spawn_blocking(send)).unwrap(),
        Coscope => coscope::join((blocking(receive), blocking(send))).await,
    }
}

async fn sync_code_awaits(run: Run) -> u8 {
    let (task, idiom) = (tokio::spawn(async { 7 }).map(|ended| ended.unwrap_or(0)), run.idiom);
    let wait = move || match idiom {
        Tokio => block_in_place(|| Handle::current().block_on(task)),
        Coscope => run_blocking(task),
    };
    if run.host == Host::MultiThread { wait() } else { spawn_blocking(wait).await.unwrap_or(0) }
}

async fn value_reaches_a_callee(run: Run) -> Option<u8> {
    tokio::task_local!(static REQUEST: u8);
    match run.idiom {
        Tokio => REQUEST.scope(7, run.work(()).map(|()| REQUEST.try_get().ok())).await,
        Coscope => {
            let callee = run.work(()).map(|()| Context::current().get().copied());
            with_context(Context::of(7_u8), callee).await
        }
    }
}
