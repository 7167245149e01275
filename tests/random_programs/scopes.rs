//! Runs scopes and their children.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};

use coscope::policy::Supervised;
use coscope::{
    Context, Deferred, Job, Outcome, OwnedScope, Scope, Spawner, SupervisedDeferred,
    SupervisorScope, TryScope, finally, scope, supervisor_scope, try_scope, try_supervisor_scope,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::ledger::{Fault, Value};
use crate::place::Place;
use crate::program::{Child, Handle, Home, ScopeKind, Step};
use crate::steps::{Ending, or_panic, run, yields};

enum Parent<'env> {
    Plain(Scope<'env>),
    Try(TryScope<'env, Fault>),
    Supervisor(SupervisorScope<'env>),
    Owner(Spawner<Supervised>),
}

enum Started {
    Launched(Job),
    Spawned(Deferred<Value>),
    Supervised(SupervisedDeferred<Value, Fault>),
}

pub(crate) fn run_scope<'a>(
    kind: ScopeKind,
    children: &'a [Child],
    body: &'a Step,
    place: &'a Place,
) -> BoxFuture<'a, Ending> {
    let inside = move |parent| run_body(parent, children, body, place);
    match kind {
        ScopeKind::Plain => scope(move |s| inside(Parent::Plain(s)).map(or_panic)).map(Ok).boxed(),
        ScopeKind::Try => try_scope(move |s| inside(Parent::Try(s))).boxed(),
        ScopeKind::Supervisor => {
            supervisor_scope(move |s| inside(Parent::Supervisor(s)).map(or_panic)).map(Ok).boxed()
        }
        ScopeKind::TrySupervisor => {
            try_supervisor_scope(move |s| inside(Parent::Supervisor(s))).boxed()
        }
        ScopeKind::Owned => {
            let owner = OwnedScope::with_context(Context::current());
            let body = inside(Parent::Owner(Spawner::clone(&owner)));
            finally(body, async move { owner.cancel_and_join().map(Ok).await }).boxed()
        }
    }
}

fn run_body<'a>(
    parent: Parent<'a>,
    children: &'a [Child],
    body: &'a Step,
    place: &'a Place,
) -> BoxFuture<'a, Ending> {
    Box::pin(async move {
        let started = Vec::from_iter(children.iter().map(|child| parent.start(child, place)));
        for (child, started) in
            children.iter().zip(started.iter().map(Started::job).collect::<Vec<_>>())
        {
            if let Some(patience) = child.cancel_after {
                yields(patience).await;
                started.cancel();
            }
        }
        run(body, place).await?;
        for (child, started) in children.iter().zip(started) {
            if child.handle == Handle::Awaited {
                started.read(place).await;
            }
        }
        Ok(())
    })
}

impl<'env> Parent<'env> {
    fn start(&self, child: &Child, place: &'env Place) -> Started {
        let is_borrowed = matches!(child.home, Home::Borrowed) && !matches!(self, Self::Owner(_));
        let running =
            run(&child.step, &if is_borrowed { place.inner() } else { place.sheltered() });
        let context = match child.home {
            Home::On(threads) => place.dispatcher(threads).into(),
            Home::Borrowed | Home::Inherited => Context::default(),
        };
        let value = place.ledger.value();

        // The policies share these method names, but no bound.
        macro_rules! start {
            ($s:expr, $launch:ident, $background:ident, $spawn:ident, $work:expr, $shape:expr, $started:path) => {{
                let s = $s.with(context).starting(child.start);
                match child.handle {
                    Handle::Launched if child.is_background => {
                        Started::Launched(s.$background($work.map($shape)))
                    }
                    Handle::Launched => Started::Launched(s.$launch($work.map($shape))),
                    _ => $started(s.$spawn($work.map(|ending| ending.map(|()| value)).map($shape))),
                }
            }};
            ($s:expr, $shape:expr, $started:path) => {
                if is_borrowed {
                    let work = running.inspect(move |_| _ = black_box(place.clone()));
                    start!(
                        $s,
                        launch_borrowed,
                        launch_background_borrowed,
                        spawn_borrowed,
                        work,
                        $shape,
                        $started
                    )
                } else {
                    start!($s, launch, launch_background, spawn, running, $shape, $started)
                }
            };
        }
        use std::convert::identity;
        match self {
            Self::Plain(s) => start!(s, or_panic, Started::Spawned),
            Self::Try(s) => start!(s, identity, Started::Spawned),
            Self::Supervisor(s) => start!(s, identity, Started::Supervised),
            Self::Owner(s) => {
                start!(s, launch, launch_background, spawn, running, identity, Started::Supervised)
            }
        }
    }
}

impl Started {
    fn job(&self) -> Job {
        match self {
            Self::Launched(job) => job.clone(),
            Self::Spawned(deferred) => Job::clone(deferred),
            Self::Supervised(deferred) => Job::clone(deferred),
        }
    }

    async fn read(self, place: &Place) {
        match self {
            Self::Launched(job) => job.join().await,
            Self::Spawned(deferred) => drop(deferred.outcome().await),
            Self::Supervised(deferred) => match deferred.await {
                Outcome::Failed(fault) => fault.see(),
                Outcome::Panicked(panic) => {
                    let Err(payload) = catch_unwind(AssertUnwindSafe(|| panic.resume()));
                    place.ledger.see_panic(payload);
                }
                Outcome::Completed(_) | Outcome::Cancelled(_) => {}
            },
        }
    }
}
