//! Very large trees, and the memory of finished children.

use std::alloc::{GlobalAlloc, Layout, System};
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use coscope::{race, scope};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Notify;

use crate::Host;

const JOBS: usize = 1_000_000;

#[derive(Default)]
struct Tree {
    /// Whether the leaves wait to be cancelled.
    waits: bool,
    started: AtomicUsize,
    grown: Notify,
}

/// A job that keeps `tree` alive, with `width` children on each of `depth` levels below it.
fn grow(tree: Arc<Tree>, depth: usize, width: usize) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        if tree.started.fetch_add(1, SeqCst) == JOBS {
            tree.grown.notify_one();
        }
        if depth > 0 {
            scope(async |s| {
                for _ in 0..width {
                    s.launch(grow(tree.clone(), depth - 1, width));
                }
            })
            .await;
        } else if tree.waits {
            pending::<()>().await;
        }
    })
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Finish,
    Cancel,
    Drop,
}

fn every_job_is_dropped(depth: usize, width: usize, end: End) {
    Host::RunBlocking.run(async move {
        let tree = Arc::new(Tree { waits: end != End::Finish, ..Tree::default() });
        let (root, grown) = (grow(tree.clone(), depth, width), tree.grown.notified().boxed());
        match end {
            End::Finish => root.await,
            End::Cancel => race((root, grown)).await,
            End::Drop => {
                scope(async |_| drop(futures_util::future::select(root, grown).await)).await;
            }
        }
        assert_eq!((tree.started.load(SeqCst), Arc::strong_count(&tree)), (JOBS + 1, 1));
    });
}

#[test]
fn a_tree_a_million_deep_finishes() {
    every_job_is_dropped(JOBS, 1, End::Finish);
}

#[test]
fn a_tree_a_million_deep_is_cancelled() {
    every_job_is_dropped(JOBS, 1, End::Cancel);
}

#[test]
fn a_tree_a_million_deep_is_dropped() {
    every_job_is_dropped(JOBS, 1, End::Drop);
}

#[test]
fn a_tree_a_million_wide_finishes() {
    every_job_is_dropped(1, JOBS, End::Finish);
}

#[test]
fn a_tree_a_million_wide_is_cancelled() {
    every_job_is_dropped(1, JOBS, End::Cancel);
}

#[test]
fn a_tree_a_million_wide_is_dropped() {
    every_job_is_dropped(1, JOBS, End::Drop);
}

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every call is passed on to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), SeqCst);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), SeqCst);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn finished_children_free_their_memory_while_the_scope_lives() {
    const CHILDREN: usize = 30_000;
    for host in [Host::RunBlocking, Host::MultiThread] {
        host.run(scope(async move |s| {
            let before = LIVE_BYTES.load(SeqCst);
            for _ in 0..CHILDREN / 3 {
                let cancelled = s.launch(coscope::delay(std::time::Duration::from_secs(3600)));
                s.launch_borrowed(async {}).join().await;
                s.spawn(async {}).await;
                cancelled.cancel_and_join().await;
            }
            // Less than a pointer for each child.
            let growth = LIVE_BYTES.load(SeqCst).saturating_sub(before);
            assert!(growth < CHILDREN * 8, "{host:?} kept {growth} bytes");
        }));
    }
}
