//! Runs a program's steps.

use std::future::pending;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use coscope::children::restarting;
use coscope::select::{any, select};
use coscope::{
    defer_cancellation, delay, fan_out, finally, join, non_cancellable, race, race_ok, try_join,
    unwind_on_drop, using, with_context, with_dispatcher, with_timeout, yield_now,
};
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture, Either};

use crate::ledger::{Due, Fault};
use crate::place::{OuterLocal, PERMITS, Place};
use crate::program::{BlockKind, GroupKind, Op, Step};
use crate::support::ms;
use crate::{channels, flows, kept, launches, scopes};

pub(crate) type Ending = Result<(), Fault>;
pub(crate) type Running = BoxFuture<'static, Ending>;

/// Gives the promises that were broken.
pub(crate) async fn run_program(program: Step) -> Vec<String> {
    let place = Place::new();
    with_context(place.ledger.handler(), catch(run(&program, &place), &place)).await;
    place.check_empty("the program ended");
    let commons = &place.commons;
    let are_free = commons.mutexes.iter().all(|mutex| !mutex.is_locked())
        && commons.semaphore.available_permits() == PERMITS;
    place.ledger.check(are_free, || "a lock was left taken".into());
    place.ledger.audit()
}

pub(crate) fn run(step: &Step, place: &Place) -> Running {
    let (step, occupant, place) = (step.clone(), place.occupy(), place.inner());
    Box::pin(async move {
        let (_occupant, _local) = (occupant, place.ledger.value());
        let is_block = !matches!(
            *step,
            Op::Then(..)
                | Op::Catch(_)
                | Op::Lock(..)
                | Op::ForeignDrop(..)
                | Op::Kept(..)
                | Op::Shared(..)
        );
        let _outer = is_block.then(|| OuterLocal(place.clone()));
        begin(&step, &place).await
    })
}

/// Each kind is boxed on its own, which keeps the stack of an unoptimized build shallow.
fn begin<'a>(op: &'a Op, place: &'a Place) -> BoxFuture<'a, Ending> {
    match op {
        Op::Yield(times) => yields(*times).map(Ok).boxed(),
        Op::Spin => future::lazy(|_| spin()).map(Ok).boxed(),
        Op::Delay => delay(ms(1)).map(Ok).boxed(),
        Op::Park => pending().boxed(),
        Op::Fail => future::err(place.ledger.fault()).boxed(),
        Op::Panic => place.ledger.fault().panic(),
        Op::Then(first, second) => Box::pin(async {
            run(first, place).await?;
            run(second, place).await
        }),
        Op::Catch(step) => catch(run(step, place), place).map(Ok).boxed(),
        Op::Lock(lock, step) => locked(*lock, step, place).boxed(),
        Op::Scope(kind, children, body) => scopes::run_scope(*kind, children, body, place),
        Op::Group(kind, branches) => group(*kind, branches, place),
        Op::Block(kind, step) => block(*kind, step, place),
        Op::Finally { body, cleanup } => {
            let (inside, due) = (place.inner(), place.ledger.expect("a cleanup began"));
            finally(run(body, &inside), clean_up(cleanup, inside, place, Some(due))).boxed()
        }
        Op::Using { acquire, body, release } => borrow_resource(acquire, body, release, place),
        Op::ForeignDrop(patience, step) => Box::pin(async {
            let mut running = run(step, place);
            let ending = give_up_after(*patience, &mut running).await;
            place.note_foreign_drop();
            ending.unwrap_or(Ok(()))
        }),
        Op::Kept(lending, gives_up, step) => kept::lend(*lending, *gives_up, step, place).boxed(),
        Op::Shared(awaiters, step) => kept::share(awaiters, step, place).boxed(),
        Op::Channel { capacity, senders, receivers } => {
            channels::exchange(*capacity, senders, receivers, place).boxed()
        }
        Op::LateLaunches { drains, ends_after, launchers } => {
            launches::race_the_end(*drains, *ends_after, launchers, place)
        }
        Op::Collect(pipe, terminal) => flows::collect(pipe, terminal, place).boxed(),
        Op::Share(pipe, sharing, subscribers) => {
            flows::share(pipe, *sharing, subscribers, place).boxed()
        }
    }
}

pub(crate) async fn yields(times: u8) {
    for _ in 0..times {
        yield_now().await;
    }
}

fn spin() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(40) {}
}

/// Another crate's select, which drops its loser. With odd `patience` it gives up without a last poll,
/// so the work may have been handed something that it has not yet taken.
pub(crate) async fn give_up_after<T>(patience: u8, work: impl Future<Output = T>) -> Option<T> {
    let (work, impatience) = (pin!(work.map(Some)), pin!(yields(patience).map(|()| None)));
    match patience % 2 {
        0 => future::select(work, impatience).await.factor_first().0,
        _ => future::select(impatience, work).await.factor_first().0,
    }
}

pub(crate) async fn catch(running: Running, place: &Place) {
    match AssertUnwindSafe(running).catch_unwind().await {
        Ok(ending) => ending.unwrap_or_else(|fault| fault.see()),
        Err(payload) => place.ledger.see_panic(payload),
    }
}

/// For code that keeps an `Err` as a value while it waits for something else, and so may drop it.
pub(crate) fn or_panic<T>(result: Result<T, Fault>) -> T {
    result.unwrap_or_else(|fault| fault.panic())
}

/// Cancellation must not stop `running`, though it may fail or panic.
async fn to_its_end(running: Running, due: Due) -> Ending {
    let ending = AssertUnwindSafe(running).catch_unwind().await;
    due.happen();
    ending.unwrap_or_else(|payload| resume_unwind(payload))
}

fn shielded(step: &Step, place: &Place) -> Running {
    let (running, ledger) = (run(step, &place.sheltered()), place.ledger.clone());
    Box::pin(async move {
        to_its_end(running, ledger.expect("a cleanup or a shield reached its end")).await
    })
}

/// The cleanup of the work in `inside`. Without `due`, it is owed only once it has started.
pub(crate) fn clean_up(step: &Step, inside: Place, place: &Place, due: Option<Due>) -> Running {
    let running = shielded(step, place);
    Box::pin(async move {
        inside.check_empty("the cleanup around them began");
        due.inspect(Due::happen);
        running.await
    })
}

async fn locked(lock: usize, step: &Step, place: &Place) -> Ending {
    struct Leave<'a>(&'a AtomicUsize);
    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, SeqCst);
        }
    }

    let (_guard, room) = match place.commons.mutexes.get(lock) {
        Some(mutex) => (Either::Left(mutex.lock().await), 1),
        None => (Either::Right(place.commons.semaphore.acquire().await), PERMITS),
    };
    let holders = &place.commons.holders[lock];
    let (others, _leave) = (holders.fetch_add(1, SeqCst), Leave(holders));
    place.ledger.check(others < room, || format!("lock {lock} let too many in"));
    run(step, place).await
}

fn group<'a>(kind: GroupKind, branches: &'a [Step], place: &'a Place) -> BoxFuture<'a, Ending> {
    let fallible = || Vec::from_iter(branches.iter().map(|branch| run(branch, place)));
    let valued = || {
        let with_value = |running: Running| async {
            or_panic(running.await);
            place.ledger.value()
        };
        Vec::from_iter(fallible().into_iter().map(with_value))
    };
    // Each branch of a long list has a waker of its own.
    let lengthened = |filler: fn() -> Running| {
        let fillers = std::iter::repeat_with(filler).take(branches.len() % 2 * 16);
        Vec::from_iter(fallible().into_iter().chain(fillers))
    };
    match kind {
        GroupKind::Join => join(valued()).map(|_| Ok(())).boxed(),
        GroupKind::Race => race(lengthened(|| std::future::pending().boxed())).boxed(),
        GroupKind::Select => select(any(valued())).map(|_| Ok(())).boxed(),
        GroupKind::TryJoin => try_join(lengthened(|| std::future::ready(Ok(())).boxed()))
            .map(|all| all.map(drop))
            .boxed(),
        GroupKind::RaceOk => {
            let has_succeeded = Arc::new(AtomicBool::new(false));
            let tolerant = |running: Running| {
                let has_succeeded = has_succeeded.clone();
                running.map(|mut ending| {
                    match &mut ending {
                        Ok(()) => has_succeeded.store(true, SeqCst),
                        Err(fault) => fault.is_tolerated = Some(has_succeeded),
                    }
                    ending
                })
            };
            race_ok(Vec::from_iter(fallible().into_iter().map(tolerant))).boxed()
        }
        GroupKind::FanOut => {
            fan_out(fallible(), 2, std::convert::identity).try_for_each(drop).boxed()
        }
    }
}

fn block(kind: BlockKind, step: &Step, place: &Place) -> Running {
    let owned = || run(step, &place.sheltered());
    match kind {
        BlockKind::Hop(threads) => with_dispatcher(place.dispatcher(threads), owned()).boxed(),
        BlockKind::Timeout { millis } => {
            with_timeout(ms(millis), run(step, place)).map(|ended| ended.unwrap_or(Ok(()))).boxed()
        }
        BlockKind::NonCancellable => non_cancellable(shielded(step, place)).boxed(),
        BlockKind::DeferCancellation => defer_cancellation(run(step, place)).boxed(),
        BlockKind::UnwindOnDrop => unwind_on_drop(owned()).boxed(),
        BlockKind::Restarting => {
            let (step, place) = (step.clone(), place.inner());
            let start = move || {
                place.check_empty("a restart began");
                run(&step, &place)
            };
            restarting(1, start).boxed()
        }
    }
}

fn borrow_resource(acquire: &Step, body: &Step, release: &Step, place: &Place) -> Running {
    let inside = place.inner();
    let (acquiring, ledger) = (shielded(acquire, &inside), place.ledger.clone());
    let (body, release) = (run(body, &inside), clean_up(release, inside, place, None));
    Box::pin(using(
        async move { acquiring.await.map(|()| ledger.expect("a resource was released")) },
        async |lease| {
            let _lease = lease;
            body.await
        },
        async |resource: Due, _| {
            resource.happen();
            release.await
        },
    ))
}
