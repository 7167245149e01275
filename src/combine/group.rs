//! The frame around a set of branches. The first failure is kept there, and cancels them all.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::block::Framed;
use crate::frame::{Frame, Role};
use crate::job::{Site, Undelivered};

pin_project! {
    pub(super) struct InGroup<F, T, R> {
        #[pin]
        pub(super) framed: Framed<F, T>,
        pub(super) deliver: fn(Result<T, Undelivered>) -> R,
    }
}

/// `lends` says whether any branch [only borrows](crate::block::only_borrows).
#[inline(always)]
pub(super) fn group_frame(lends: bool, site: Site) -> Frame {
    Frame::new(if lends { Role::LendingGroup } else { Role::Group }, site)
}

/// Builds a [`InGroup`] in place. Without optimisation each call that it passed through would copy it, and
/// it can be large.
macro_rules! group {
    ($body:expr, $frame:expr, $deliver:expr) => {
        $crate::combine::group::InGroup {
            framed: $crate::block::Framed { body: Some($body), frame: $frame, value: None },
            deliver: $deliver,
        }
    };
}

pub(super) use group;

impl<F: Future<Output = T>, T, R> Future for InGroup<F, T, R> {
    type Output = R;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let this = self.project();
        this.framed.poll_result(cx, Ok).map(*this.deliver)
    }
}
