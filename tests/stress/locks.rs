//! Locks whose waiters and holders are interrupted.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use coscope::select::select;
use coscope::sync::{Mutex, RwLock, Semaphore};
use fastrand::Rng;
use futures_util::FutureExt;

use crate::{Interruption, run_all, yields};

/// Counts those who hold a permit.
#[derive(Default)]
struct Section(AtomicUsize);

struct Inside<'a>(&'a Section);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

impl Section {
    /// `permit` may also be the lack of one.
    async fn visit<P>(&self, limit: usize, permit: Option<P>) {
        if permit.is_some() {
            let _inside = Inside(self);
            assert!(self.0.fetch_add(1, Relaxed) < limit, "too many holders");
            yields(1).await;
        }
    }
}

async fn contend<L: Send + Sync + 'static, F: Future<Output = ()> + Send + 'static>(
    mut rng: Rng,
    lock: &Arc<L>,
    visit: fn(Arc<L>, Arc<Section>, u8) -> F,
) {
    let section = Arc::new(Section::default());
    let mut workers = Vec::new();
    for _ in 0..6 {
        let (mut rng, lock, section) = (rng.fork(), lock.clone(), section.clone());
        workers.push(FutureExt::boxed(async move {
            for _ in 0..60 {
                let visit = visit(lock.clone(), section.clone(), rng.u8(..4));
                Interruption::any(&mut rng).race(&mut rng, visit.boxed()).await;
            }
        }));
    }
    run_all(workers).await;
}

pub(crate) async fn mutex_round(rng: Rng) {
    let mutex = Arc::new(Mutex::new(()));
    contend(rng, &mutex, |mutex, section, way| async move {
        match way {
            0 => section.visit(1, Some(mutex.lock().await)).await,
            1 => section.visit(1, Some(mutex.lock_owned().await)).await,
            2 => section.visit(1, mutex.try_lock()).await,
            _ => drop(select((yields(2), mutex.lock())).await),
        }
    })
    .await;
    assert!(!mutex.is_locked());
}

pub(crate) async fn semaphore_round(rng: Rng) {
    const PERMITS: usize = 2;
    let semaphore = Arc::new(Semaphore::new(PERMITS));
    contend(rng, &semaphore, |semaphore, section, way| async move {
        match way {
            0 => section.visit(PERMITS, Some(semaphore.acquire().await)).await,
            1 => section.visit(1, Some(semaphore.acquire_many_owned(PERMITS).await)).await,
            2 => section.visit(PERMITS, semaphore.try_acquire()).await,
            _ => drop(select((yields(2), semaphore.acquire())).await),
        }
    })
    .await;
    assert_eq!(semaphore.available_permits(), PERMITS);
}

pub(crate) async fn rw_lock_round(rng: Rng) {
    let lock = Arc::new(RwLock::new(()));
    contend(rng, &lock, |lock, section, way| async move {
        match way {
            0 => section.visit(1, Some(lock.write().await)).await,
            1 => section.visit(usize::MAX, Some(lock.read_owned().await)).await,
            2 => section.visit(usize::MAX, lock.try_read()).await,
            _ => drop(select((yields(2), lock.write(), lock.read())).await),
        }
    })
    .await;
    assert!(lock.try_write().is_some());
}
