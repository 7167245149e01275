//! Retrying a call that has not failed yet.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::{Backoff, Rules, ends_in_time};
use crate::block::{Framed, only_borrows};
use crate::combine::{Branch, Set};
use crate::frame::{Frame, Role, current};
use crate::job::{CancelCause, Site, budget};
use crate::scope::policy::Plain;
use crate::time::{Alarm, wait_nanos};
use crate::timer::to_nanos;

pub(super) fn hedge<R, C, Fut, T>(
    backoff: Backoff<R>,
    call: C,
    site: Site,
) -> Framed<Hedged<R, C, Fut, T>, T> {
    let (running, alarm) = Default::default();
    let hedged =
        Hedged { running, alarm, call, backoff, calls: 0, next_at: Some(0), answer: None, site };
    let role = if only_borrows::<Fut>() { Role::LendingGroup } else { Role::Group };
    Framed::new(hedged, Frame::new(role, site))
}

pin_project! {
    pub(super) struct Hedged<R, C, Fut, T> {
        running: Set<Branch<Plain, Fut, T>>,
        #[pin]
        alarm: Alarm,
        call: C,
        backoff: Backoff<R>,
        calls: u32,
        // When the next call is due, if there is one.
        next_at: Option<u64>,
        answer: Option<T>,
        site: Site,
    }

    impl<R, C, Fut, T> PinnedDrop for Hedged<R, C, Fut, T> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            current::drop_unread(this.site, this.answer.take());
        }
    }
}

impl<R, C, Fut, T, E> Future for Hedged<R, C, Fut, Result<T, E>>
where
    R: Rules<E>,
    C: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
{
    type Output = Result<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T, E>> {
        let this = self.project();
        loop {
            while let Poll::Ready(Some((_, output))) = this.running.poll_next(cx, Future::poll) {
                let Some(output) = output.filter(|_| this.answer.is_none()) else { continue };
                current::pass_on_unread();
                let (rules, others) = (&mut this.backoff.rules, this.running.len());
                if output.as_ref().is_err_and(|it| goes_on(rules, it, others, this.next_at)) {
                    continue;
                }
                *this.answer = Some(output);
                current::cancel(CancelCause::LostRace);
                if !current::has_holders() {
                    break;
                }
            }
            // With no holder left, the frame would drop the answer along with the other calls.
            let is_unwound = this.running.len() == 0 || !current::has_holders();
            if let Some(answer) = this.answer.take_if(|_| is_unwound) {
                return Poll::Ready(answer);
            }
            let now = current::now();
            let next_at = this.next_at.filter(|_| !current::is_cancelled());
            if next_at.is_none_or(|at| at > now) {
                this.alarm.set_and_note(next_at, cx);
                return Poll::Pending;
            }
            ready!(budget::spend(cx));
            this.running.start(Branch::new((this.call)(), this.site, None));
            let wait = this.backoff.wait(*this.calls).filter(ends_in_time);
            *this.next_at = wait.map(|wait| now.saturating_add(wait_nanos(wait)));
            *this.calls = this.calls.saturating_add(1);
        }
    }
}

/// Whether to hope for a better answer than `error`, from the `others` that are running or from a later call.
fn goes_on<E>(
    rules: &mut impl Rules<E>,
    error: &E,
    others: usize,
    next_at: &mut Option<u64>,
) -> bool {
    let now = current::now();
    let planned = Duration::from_nanos(next_at.map_or(0, |at| at.saturating_sub(now)));
    let Some(asked) = rules.revise(error, 0, planned) else { return false };
    let wait = next_at.and(Some(asked.max(planned))).filter(ends_in_time);
    wait.inspect(|&wait| rules.announce(error, wait));
    *next_at = wait.map(|wait| now.saturating_add(to_nanos(wait)));
    !current::is_cancelled() && (others > 0 || next_at.is_some())
}
