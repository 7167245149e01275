//! Launches into a scope that is ending. Each runs or is reported, and one from inside runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use coscope::policy::Supervised;
use coscope::{FailureHandler, OwnedScope, Spawner, non_cancellable, supervisor_scope};
use futures_util::FutureExt;

use crate::place::Place;
use crate::program::Launcher;
use crate::steps::{Running, yields};

pub(crate) fn race_the_end(
    drains: bool,
    ends_after: u8,
    launchers: &[Launcher],
    place: &Place,
) -> Running {
    let launchers = Vec::from_iter(
        launchers.iter().map(|it| (place.dispatcher(it.threads), it.is_inside, it.after)),
    );
    let (ledger, refused) = (place.ledger.clone(), Arc::new(AtomicUsize::new(0)));
    let never_ran = Arc::new(AtomicUsize::new(launchers.len()));
    let (for_handler, for_children, for_launchers) =
        (refused.clone(), never_ran.clone(), ledger.clone());
    let handler = FailureHandler::new(move |_| _ = for_handler.fetch_add(1, SeqCst));

    let race = supervisor_scope(move |outside| async move {
        let start = |inside: &Spawner<Supervised>| {
            for (dispatcher, is_inside, after) in launchers {
                let (target, never_ran) = (inside.with(handler.clone()), for_children.clone());
                let (home, ledger) =
                    (if is_inside { inside } else { &outside }, for_launchers.clone());
                home.with(dispatcher).launch(async move {
                    yields(after).await;
                    let child = target.launch(async move { _ = never_ran.fetch_sub(1, SeqCst) });
                    child.join().await;
                    ledger.check(!is_inside || !child.is_cancelled(), || {
                        "a follow-up was refused".into()
                    });
                });
            }
            yields(ends_after)
        };
        if drains {
            let owner = OwnedScope::new();
            start(&owner).await;
            // An outsider's child may be attached, and not yet refused, when the drain ends.
            let _ = owner.shutdown(Duration::MAX, Duration::MAX).await;
        } else {
            supervisor_scope(|inside| start(&inside.spawner())).await;
        }
    });
    let checked = race.boxed().map(move |()| {
        let (never_ran, refused) = (never_ran.load(SeqCst), refused.load(SeqCst));
        ledger.check(never_ran == refused, || {
            format!("{never_ran} never ran, {refused} were reported")
        });
        Ok(())
    });
    non_cancellable(checked).boxed()
}
