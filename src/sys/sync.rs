//! The one source of atomics, locks and thread-locals, so that loom models run the shipped code.

#[cfg(coscope_loom)]
use loom::sync as imp;
#[cfg(not(coscope_loom))]
use std::sync as imp;

pub(crate) use imp::atomic::{
    AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering, fence,
};

#[cfg(coscope_loom)]
pub(crate) use modelled::*;
#[cfg(not(coscope_loom))]
pub(crate) use {
    super::lock::{Mutex, MutexGuard},
    futures_util::task::AtomicWaker,
    std::thread::{Thread, current as current_thread, park_timeout},
};

/// `thread_local!` with a constant initialiser, which loom's macro cannot spell.
macro_rules! const_thread_local {
    ($(#[$doc:meta])* static $name:ident: $ty:ty = $init:expr;) => {
        #[cfg(not(coscope_loom))]
        std::thread_local!($(#[$doc])* static $name: $ty = const { $init });
        #[cfg(coscope_loom)]
        loom::thread_local!(static $name: $ty = $init);
    };
}

/// A static that is built on first use, and under loom once in each execution.
macro_rules! lazy {
    ($(#[$doc:meta])* static $name:ident: $ty:ty = $init:expr;) => {
        #[cfg(not(coscope_loom))]
        $(#[$doc])*
        static $name: std::sync::LazyLock<$ty> = std::sync::LazyLock::new(|| $init);
        #[cfg(coscope_loom)]
        loom::lazy_static!(static ref $name: $ty = $init;);
    };
}

/// A static `AtomicUsize` that starts at zero, and under loom does so in each execution.
macro_rules! counter {
    ($(#[$doc:meta])* static $name:ident;) => {
        #[cfg(not(coscope_loom))]
        $(#[$doc])*
        static $name: $crate::sys::sync::AtomicUsize = $crate::sys::sync::AtomicUsize::new(0);
        #[cfg(coscope_loom)]
        loom::lazy_static!(static ref $name: $crate::sys::sync::AtomicUsize = Default::default(););
    };
}

pub(crate) use {const_thread_local, counter, lazy};

#[cfg(coscope_loom)]
mod modelled {
    use std::{sync::Arc, task::Waker, time::Duration};

    pub(crate) use loom::sync::MutexGuard;

    #[derive(Default)]
    pub(crate) struct Mutex<T, Tag = ()> {
        value: loom::sync::Mutex<T>,
        pub(crate) tag: Tag,
    }

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self::tagged(value, ())
        }
    }

    impl<T, Tag> Mutex<T, Tag> {
        pub(crate) fn tagged(value: T, tag: Tag) -> Self {
            Self { value: loom::sync::Mutex::new(value), tag }
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.value.lock().unwrap()
        }

        pub(crate) fn get_mut(&mut self) -> &mut T {
            self.value.get_mut().unwrap()
        }
    }

    /// Explores `body` with at most this many `preemptions`, unless `LOOM_MAX_PREEMPTIONS` is set.
    #[cfg(test)]
    pub(crate) fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(preemptions);
        builder.max_branches = 10_000;
        builder.check(body);
    }

    /// For the model of the spin lock.
    #[cfg(test)]
    pub(crate) fn back_off(_: &super::AtomicBool) {
        loom::thread::yield_now();
    }

    /// Checks that what another thread wrote before it called `give` can be read here, if `has_taken`.
    #[cfg(test)]
    pub(crate) fn publishes(give: impl FnOnce() + 'static, has_taken: impl FnOnce() -> bool) {
        let cell = std::rc::Rc::new(loom::cell::Cell::new(0));
        let written = cell.clone();
        let giver = loom::thread::spawn(move || (written.set(1), give()).1);
        assert!(!has_taken() || cell.get() == 1);
        giver.join().unwrap();
    }

    /// Puts `future` in line, with a waker that tells nobody.
    #[cfg(test)]
    pub(crate) fn waiting<F: Future>(future: F) -> std::pin::Pin<Box<F>> {
        let mut future = Box::pin(future);
        let mut cx = std::task::Context::from_waker(Waker::noop());
        assert!(future.as_mut().poll(&mut cx).is_pending());
        future
    }

    /// Loom's own `unpark` also releases a thread that is waiting for a lock.
    #[derive(Clone, Default)]
    pub(crate) struct Thread(Arc<loom::sync::Notify>);

    impl Thread {
        pub(crate) fn unpark(&self) {
            self.0.notify();
        }
    }

    pub(crate) fn current_thread() -> Thread {
        loom::thread_local!(static CURRENT: Thread = Thread::default());
        CURRENT.with(Thread::clone)
    }

    /// Loom has no clock, so a model shows that nothing depends on the timeout.
    pub(crate) fn park_timeout(_: Duration) {
        current_thread().0.wait();
    }

    #[derive(Default)]
    pub(crate) struct AtomicWaker(loom::future::AtomicWaker);

    impl AtomicWaker {
        pub(crate) fn register(&self, waker: &Waker) {
            self.0.register_by_ref(waker);
        }

        pub(crate) fn take(&self) -> Option<Waker> {
            self.0.take_waker()
        }
    }
}
