//! Carrying the current `tracing` span into children.

use tracing::Span;
use tracing::level_filters::LevelFilter;
use tracing::span::EnteredSpan;

use super::{Context, ThreadBound};

/// A context value that stops children from inheriting a `tracing` span, for work that outlives the
/// request that started it: `s.with(Context::of(NoSpan)).launch(..)`. It applies to their
/// descendants too, until [`Context::without`] removes it.
#[derive(Clone, Copy, Debug)]
pub struct NoSpan;

struct Inherited(Span);

impl ThreadBound for Inherited {
    type Saved = EnteredSpan;

    fn install(&self) -> EnteredSpan {
        self.0.clone().entered()
    }

    fn restore(&self, entered: EnteredSpan) {
        drop(entered);
    }
}

/// Whether a launch must look at the span. Without a subscriber this is a load or two.
#[inline]
pub(crate) fn is_in_span() -> bool {
    LevelFilter::current() != LevelFilter::OFF && !Span::current().is_none()
}

/// `given`, with what a child of `parent` needs in order to have the current span.
pub(super) fn with_current_span(parent: &Context, given: Context) -> Context {
    let inherited = parent.get::<Inherited>().map(|inherited| &inherited.0);
    if parent.merged(given.clone()).get::<NoSpan>().is_some() {
        return if inherited.is_some() { given + Context::without::<Inherited>() } else { given };
    }
    let span = Span::current();
    if span.is_none() || inherited == Some(&span) {
        return given;
    }
    given + Context::thread_bound(Inherited(span))
}
