//! How often each block allocates, on its own thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::ready;
use std::pin::pin;
use std::time::Duration;

use coscope::select::{on_timeout, select, select_unbiased};
use coscope::{
    CompletableJob, Context, Dispatcher, Name, blocking, channel, defer_cancellation, finally,
    join, non_cancellable, race, race_ok, resumable, scope, try_join, unwind_on_drop, using,
    with_context, with_dispatcher, with_timeout, yield_now,
};
use futures_util::FutureExt;

use crate::support::within_time_limit;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });
thread_local!(static BYTES: Cell<isize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

const HOUR: Duration = Duration::from_secs(3600);

/// The fewest of several runs, since the first also starts threads and fills caches.
async fn allocations<F: Future>(mut block: impl FnMut() -> F) -> u64 {
    let mut fewest = u64::MAX;
    for _ in 0..20 {
        let before = ALLOCATIONS.get();
        drop(block().await);
        fewest = fewest.min(ALLOCATIONS.get() - before);
    }
    fewest
}

async fn check_every_block() {
    macro_rules! check {
        ($($count:literal: $block:expr;)*) => {$(
            assert_eq!(allocations(|| $block).await, $count, "{}", stringify!($block));
        )*};
    }
    let value = || async { 1 };
    let result = || async { Ok::<_, ()>(1) };
    let context = Context::of(7_u8);
    let (_sender, receiver) = channel::bounded::<u8>(1);
    check! {
        0: with_timeout(HOUR, value());
        0: async { with_timeout(HOUR, pin!(value())).await };
        0: with_timeout(HOUR, with_timeout(HOUR / 2, yield_now().then(|()| value())));
        0: with_context(context.clone(), value());
        0: join((value(), value(), yield_now()));
        0: join([value(), value(), value()]);
        3: join(Vec::from_iter((0..8).map(|_| yield_now())));
        0: try_join((result(), result()));
        0: race((value(), value()));
        0: race([value(), value()]);
        0: race_ok((result(), result()));
        0: select((receiver.on_recv(), value(), on_timeout(HOUR)));
        0: select_unbiased((receiver.on_recv(), value()));
        0: defer_cancellation(value());
        0: resumable(value());
        0: ready(with_timeout(HOUR, value()).now_or_never());
        1: finally(value(), async {});
        1: finally(yield_now(), yield_now());
        1: non_cancellable(value());
        1: unwind_on_drop(value());
        1: scope(async |_| {});
        2: scope(async |s| drop(s.launch_borrowed(yield_now())));
        3: scope(async |s| s.spawn_borrowed(value()).await + s.spawn_borrowed(value()).await);
        1: blocking(|| 1);
        1: coscope::in_parallel(value());
        1: with_dispatcher(Dispatcher::cpu(), value());
        3: using(result(), async |_| Ok(()), async |_, _| Ok(()));
    }
}

#[test]
fn in_a_bare_tokio_task() {
    within_time_limit(|| tokio::runtime::Runtime::new().unwrap().block_on(check_every_block()));
}

#[test]
fn in_a_coroutine() {
    within_time_limit(|| coscope::run_blocking(check_every_block()));
}

#[coscope::test]
async fn the_children_of_one_handle_share_its_context() {
    scope(async |s| {
        let workers = s.with(Name::new("worker") + Context::of(7_u8));
        let plain = allocations(|| s.spawn(async {})).await;
        assert_eq!(allocations(|| workers.spawn(async {})).await, plain);
    })
    .await;
}

#[coscope::test]
async fn a_reply_allocates_little() {
    let by_oneshot = async || {
        let (reply, answer) = channel::oneshot();
        join((answer, async { reply.send(()) })).await
    };
    let by_job = async || {
        let reply = CompletableJob::new();
        join((reply.deferred(), async { reply.complete(()) })).await
    };
    assert_eq!([allocations(by_oneshot).await, allocations(by_job).await], [1, 4]);
}

#[coscope::test]
async fn a_completable_job_is_freed_however_it_ends() {
    const JOBS: isize = 10_000;
    let endings: [fn(&CompletableJob); 3] =
        [|job| assert!(job.complete(())), |job| job.cancel(), |job| drop(job.clone())];
    for (index, end) in endings.into_iter().enumerate() {
        let before = BYTES.get();
        (0..JOBS).for_each(|_| end(&CompletableJob::new()));
        assert_eq!((BYTES.get() - before) / JOBS, 0, "bytes for each job, with ending {index}");
    }
}

#[coscope::test]
async fn a_long_poll_keeps_nothing_for_the_senders_that_it_has_dropped() {
    const ROUNDS: isize = 10_000;
    let (sender, _receiver) = channel::bounded::<u8>(1);
    let each = coscope::try_scope(async |_| {
        let before = BYTES.get();
        for _ in 0..ROUNDS {
            drop((sender.clone(), channel::oneshot::<u8>(), channel::bounded::<u8>(1)));
        }
        Ok::<_, ()>((BYTES.get() - before) / ROUNDS)
    });
    assert_eq!(each.await, Ok(0));
}

#[coscope::test]
async fn a_result_that_is_kept_does_not_keep_a_large_future() {
    const RESULTS: isize = 1000;
    let load = async || {
        let buffer = [1_u8; 4096];
        yield_now().await;
        std::hint::black_box(&buffer).len()
    };
    let before = BYTES.get();
    let kept =
        scope(async |s| Vec::from_iter((0..RESULTS).map(|_| s.spawn(load()).shared()))).await;
    let each = (BYTES.get() - before) / RESULTS;
    assert!(each < 500, "{each} bytes");
    assert!(kept.iter().all(|result| result.get().unwrap().is_completed()));
}
