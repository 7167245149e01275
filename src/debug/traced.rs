//! Recording which traced call a coroutine is in.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::frame::current::{self, note_call};
use crate::inspect::{Call, Function};
use crate::job::JobId;
use crate::sys::unwind::OnDrop;

type Live = (Option<JobId>, Option<&'static Call>);

thread_local! {
    /// The innermost traced call that is being polled, and the coroutine that it is in.
    static LIVE: Cell<Live> = const { Cell::new((None, None)) };
}

/// The current coroutine, and the innermost traced call that is being polled in it.
#[inline]
fn live_call() -> Live {
    let (node, (live_in, call)) = (current::coroutine_id(), LIVE.get());
    (node, call.filter(|_| live_in == node))
}

pin_project! {
    /// What the `traced` attribute wraps a function's body in.
    #[must_use = "futures do nothing unless awaited"]
    pub struct Traced<F> {
        #[pin]
        body: F,
        function: &'static Function,
    }

    impl<F> PinnedDrop for Traced<F> {
        /// Whether it returned or lost a select, its caller is no longer in it.
        fn drop(_this: Pin<&mut Self>) {
            note_call(live_call().1.map_or(0, |call| call.id));
        }
    }
}

impl<F> Traced<F> {
    #[doc(hidden)]
    #[inline]
    pub fn new<T>(function: &'static Function, body: F) -> Self
    where
        F: Future<Output = T>,
    {
        Self { body, function }
    }
}

impl<F: Future> Future for Traced<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let ((node, caller), outer) = (live_call(), LIVE.get());
        let _restore = OnDrop(|| LIVE.set(outer));
        let call = Call::of(this.function, caller);
        LIVE.set((node, call));
        note_call(call.map_or(0, |call| call.id));
        this.body.poll(cx)
    }
}
