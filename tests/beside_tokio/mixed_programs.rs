//! Seeded random programs, each step of which uses one library or the other.
//!
//! A program's value does not depend on timing. So on any host it must be what tokio's idiom alone gives,
//! and on a paused clock so must the time that it takes. `COSCOPE_PROGRAMS` sets how many there are.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};
use std::time::Duration;

use coscope::flow::{self, Flow};
use coscope::{
    Dispatcher, await_all, blocking, channel, delay, fan_out, finally, join, race, scope,
    with_context, with_dispatcher, with_timeout, yield_now,
};
use fastrand::Rng;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::Idiom::{self, Coscope, Tokio};
use crate::floods::flood;
use crate::hosts::Host;
use crate::support::{Log, ms, within_time_limit};

type Program = BoxFuture<'static, u64>;

/// Counts a resource as open until it is dropped.
struct Open(Arc<AtomicIsize>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

struct Builder {
    /// Decides the program, and `idioms` only how it is written.
    shape: Rng,
    idioms: Rng,
    share: f32,
    host: Host,
    open: Arc<AtomicIsize>,
    text: String,
}

fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().sum()
}

impl Builder {
    /// Writes `step` down, and chooses its idiom.
    fn idiom(&mut self, depth: usize, step: &str) -> Idiom {
        let idiom = if self.idioms.f32() < self.share { Coscope } else { Tokio };
        self.text += &format!("{:1$}{step}: {idiom:?}\n", "", 2 * (DEPTH - depth));
        idiom
    }

    fn leaf(&mut self, depth: usize, ends: bool) -> Program {
        let (value, wait) = (self.shape.u64(1..1000), ms(self.shape.u64(..3)));
        let step = match (ends, self.shape.u8(..3)) {
            (true, 0) => "yield",
            (true, 1) => "blocking",
            (true, _) => "sleep",
            // A paused clock stands still beside a flood.
            (false, 0) if self.host != Host::Paused => "flood",
            (false, _) => "wait for ever",
        };
        let waited: BoxFuture<'_, ()> = match (step, self.idiom(depth, step)) {
            ("yield", Tokio) => tokio::task::yield_now().boxed(),
            ("yield", Coscope) => yield_now().boxed(),
            ("blocking", Tokio) => async { _ = tokio::task::spawn_blocking(|| ()).await }.boxed(),
            ("blocking", Coscope) => blocking(|| ()).boxed(),
            ("sleep", Tokio) => async move { sleep(wait).await }.boxed(),
            ("sleep", Coscope) => delay(wait).boxed(),
            ("flood", Tokio) => flood().boxed(),
            ("flood", Coscope) => flow::iter(0_u64..).for_each(drop).boxed(),
            (_, Tokio) => pending().boxed(),
            (_, Coscope) => delay(Duration::MAX).boxed(),
        };
        waited.map(move |()| value).boxed()
    }

    /// The last one ends if the whole does.
    fn parts(&mut self, depth: usize, ends: bool) -> Vec<Program> {
        let count = self.shape.usize(1..=3);
        (1..=count).map(|place| self.program(depth - 1, ends || place < count)).collect()
    }

    fn program(&mut self, depth: usize, ends: bool) -> Program {
        const STEPS: [&str; 13] = [
            "sequence", "join", "set", "spawn", "stream", "channel", "lock", "race", "timeout",
            "resume", "cleanup", "cpu", "share",
        ];
        if depth == 0 || self.shape.u8(..6) == 0 {
            return self.leaf(depth, ends);
        }
        let step = STEPS[self.shape.usize(..STEPS.len())];
        let idiom = self.idiom(depth, step);
        match step {
            "race" => self.race(idiom, depth, ends),
            "timeout" if ends => {
                let (limit, endless) = (ms(self.shape.u64(1..4)), self.program(depth - 1, false));
                match idiom {
                    Tokio => async move { timeout(limit, endless).await.unwrap_or(1) }.boxed(),
                    Coscope => {
                        async move { with_timeout(limit, endless).await.unwrap_or(1) }.boxed()
                    }
                }
            }
            "timeout" | "resume" | "cleanup" | "cpu" | "share" => {
                let inner = self.program(depth - 1, ends);
                around(step, idiom, inner, self.open.clone())
            }
            _ => together(step, idiom, self.parts(depth, ends)),
        }
    }

    fn race(&mut self, idiom: Idiom, depth: usize, ends: bool) -> Program {
        let (rival_ends, winner_is_first) = (ends && self.shape.bool(), self.shape.bool());
        let mut pair = [self.program(depth - 1, ends), self.program(depth - 1, rival_ends)];
        pair.rotate_left(winner_is_first.into());
        let [first, second] = pair;
        let winner = match idiom {
            Tokio => async { tokio::select!(it = first => it, it = second => it) }.boxed(),
            Coscope => race((first, second)).boxed(),
        };
        winner.map(move |value| if rival_ends { 1 } else { value }).boxed()
    }
}

fn around(step: &str, idiom: Idiom, mut inner: Program, open: Arc<AtomicIsize>) -> Program {
    let open = move || (open.fetch_add(1, SeqCst), Open(open)).1;
    match (step, idiom) {
        ("resume", _) => Box::pin(async move {
            loop {
                let ended = match idiom {
                    Tokio => timeout(ms(1), &mut inner).await.ok(),
                    Coscope => with_timeout(ms(1), &mut inner).await.ok(),
                };
                if let Some(value) = ended {
                    return value;
                }
            }
        }),
        ("cleanup", Tokio) => async { (open(), inner.await).1 }.boxed(),
        ("cleanup", Coscope) => Box::pin(async {
            // Only the cleanup closes it.
            let resource = std::mem::ManuallyDrop::new(open());
            let close =
                yield_now().map(move |()| drop(std::mem::ManuallyDrop::into_inner(resource)));
            finally(inner, close).await
        }),
        ("cpu", Tokio) => together("spawn", Tokio, vec![inner]),
        ("cpu", Coscope) => with_dispatcher(Dispatcher::cpu(), inner).boxed(),
        ("share", Tokio) => together(
            "join",
            Tokio,
            vec![inner.shared(); 2].into_iter().map(FutureExt::boxed).collect(),
        ),
        ("share", Coscope) => Box::pin(scope(async |s| {
            let shared = s.spawn(inner).shared();
            sum(join([shared.clone(), shared].map(|it| async { it.await.ok().unwrap_or(0) })).await)
        })),
        _ => inner,
    }
}

fn together(step: &str, idiom: Idiom, parts: Vec<Program>) -> Program {
    match (step, idiom) {
        ("sequence", _) => {
            stream::iter(parts).then(|part| part).collect::<Vec<_>>().map(sum).boxed()
        }
        ("join", Tokio) => join_all(parts).map(sum).boxed(),
        ("join", Coscope) => join(parts).map(sum).boxed(),
        ("set", Tokio) => FuturesUnordered::from_iter(parts).collect::<Vec<_>>().map(sum).boxed(),
        ("set", Coscope) => fan_out(parts, 3, |part| part).to_vec().map(sum).boxed(),
        ("spawn", Tokio) => Box::pin(async {
            // A task that the end of the runtime has cancelled gives nothing.
            let mut set = JoinSet::from_iter(parts);
            let ended = stream::poll_fn(|cx| set.poll_join_next(cx));
            sum(ended.map(|ended| ended.unwrap_or(0)).collect::<Vec<_>>().await)
        }),
        ("spawn", Coscope) => {
            scope(|s| await_all(parts.into_iter().map(|part| s.spawn(part))).map(sum)).boxed()
        }
        ("stream", Tokio) => {
            stream::iter(parts).buffer_unordered(2).collect::<Vec<_>>().map(sum).boxed()
        }
        ("stream", Coscope) => {
            flow::iter(parts).map_unordered(2, |part| part).to_vec().map(sum).boxed()
        }
        ("channel", Tokio) => Box::pin(async {
            let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
            let send = async move {
                for part in parts {
                    let _ = sender.send(part.await).await;
                }
            };
            sum(tokio::join!(
                send,
                stream::poll_fn(|cx| receiver.poll_recv(cx)).collect::<Vec<_>>()
            )
            .1)
        }),
        ("channel", Coscope) => Box::pin(scope(async |s| {
            let (sender, receiver) = channel::rendezvous();
            s.launch_borrowed(async move {
                for part in parts {
                    let _ = sender.send(part.await).await;
                }
            });
            let mut total = 0;
            while let Ok(value) = receiver.recv().await {
                total += value;
            }
            total
        })),
        (_, Tokio) => {
            let lock = Arc::new(tokio::sync::Mutex::new(()));
            let locked = |part: Program| {
                lock.clone().lock_owned().then(|guard| part.map(|it| (it, drop(guard)).0))
            };
            join_all(parts.into_iter().map(locked)).map(sum).boxed()
        }
        (_, Coscope) => {
            let lock = Arc::new(coscope::sync::Mutex::new(()));
            let locked = |part: Program| {
                lock.clone().lock_owned().then(|guard| part.map(|it| (it, drop(guard)).0))
            };
            join(parts.into_iter().map(locked).collect::<Vec<_>>()).map(sum).boxed()
        }
    }
}

const DEPTH: usize = 4;

/// Gives `run` the program of `seed`, each step of which is coscope's with the probability `share`. Afterwards
/// every resource must be closed, and no failure reported. Also gives the program's text.
fn with_program<T: Send + 'static>(
    (seed, host, share): (u64, Host, f32),
    run: impl FnOnce(Program) -> T + Send + 'static,
) -> (T, String) {
    let (shape, idioms, log) = (Rng::with_seed(seed), Rng::with_seed(!seed), Log::new());
    let mut builder =
        Builder { shape, idioms, share, host, open: Arc::default(), text: String::new() };
    let (program, handler) = (builder.program(DEPTH, true), log.handler());
    let outcome = within_time_limit(|| run(with_context(handler, program).boxed()));
    assert_eq!((builder.open.load(SeqCst), log.texts()), (0, Vec::new()), "\n{}", builder.text);
    (outcome, builder.text)
}

fn agree_on(host: Host) {
    let to_its_end = move |program: Program| {
        host.run(async move {
            let began = Instant::now();
            (program.await, (host == Host::Paused).then(|| began.elapsed()))
        })
    };
    let until_its_runtime_ends =
        move |program: Program| host.run_beside(program.map(drop), async { sleep(ms(1)).await });
    let programs = std::env::var("COSCOPE_PROGRAMS").map_or(100, |count| count.parse().unwrap());
    for seed in 0..programs {
        println!("seed {seed}");
        let (expected, _) = with_program((seed, host, 0.0), to_its_end);
        for share in [0.5, 1.0] {
            let (outcome, text) = with_program((seed, host, share), to_its_end);
            assert_eq!(outcome, expected, "\n{text}");
            with_program((seed, host, share), until_its_runtime_ends);
        }
    }
}

#[test]
fn on_a_multi_thread_runtime() {
    agree_on(Host::MultiThread);
}

#[test]
fn on_a_current_thread_runtime() {
    agree_on(Host::CurrentThread);
}

#[test]
fn on_a_paused_clock() {
    agree_on(Host::Paused);
}

#[test]
fn in_a_local_set() {
    agree_on(Host::LocalSet);
}
