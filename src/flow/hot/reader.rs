//! One subscriber's place in a log.
//!
//! It reads a run of values with one taking of the lock, and no counting of their references:
//!
//! - *Read ahead*: `ahead` points at values that the reader has yet to take, and is emptied before the reader
//!   takes anything or leaves. The log keeps them alive, unless it recalls their loan. Then it keeps the latest
//!   that was claimed, and the reader can claim no more.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::hub::{Ending, Hub, Run};
use super::loan::Loan;
use super::log::{Afterwards, Log};
use crate::frame::current;
use crate::job::Waiting;
use crate::wait::{Key, with_waker};

/// What a reader has been lent stays in the log until it next takes the lock, so it sees only a little ahead.
const MOST_AHEAD: usize = 16;

/// When a reader tells the log of the values that it was lent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Returns {
    /// It calls [`Reader::catch_up`].
    BeforeSuspending,
    /// Perhaps never, so the log must be able to recall them.
    Whenever,
}

pub(super) struct Reader<T, E> {
    pub(super) hub: Arc<Hub<T, E>>,
    run: Arc<Run<T, E>>,
    position: Position<T>,
    ahead: VecDeque<NonNull<T>>,
    /// It is kept between waits.
    place: Option<Key>,
    /// Whether it has just taken the log's last value.
    expects_to_wait: bool,
}

struct Position<T> {
    /// The number of the first value that it has not taken.
    next: u64,
    /// How many values from there it has been lent.
    lent: usize,
    loan: Option<Arc<Loan<T>>>,
    /// The log's, while `loan` is in use.
    loan_key: Option<usize>,
}

// SAFETY: `ahead` stands for shared references to values, which the hub has too.
unsafe impl<T: Send + Sync, E: Send + Sync> Send for Reader<T, E> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync, E: Send + Sync> Sync for Reader<T, E> {}

impl<T, E> Reader<T, E> {
    pub(super) fn new(hub: Arc<Hub<T, E>>) -> Self {
        let (run, next) = hub.with(|state, after| state.subscribe(after.wakes));
        let position = Position { next, lent: 0, loan: None, loan_key: None };
        Self { hub, run, position, ahead: VecDeque::new(), place: None, expects_to_wait: false }
    }

    pub(super) fn ending(&self) -> Option<&Ending<T, E>> {
        self.run.get()
    }

    /// The next value, if an earlier `poll_take` has seen it.
    #[inline]
    pub(super) fn lend(&mut self) -> Option<&T> {
        let value = self.ahead.pop_front()?;
        let Position { lent, loan, loan_key, .. } = &mut self.position;
        if loan_key.is_some() && !loan.as_ref()?.claim() {
            return None;
        }
        *lent += 1;
        // SAFETY: read ahead; it is alive until we claim or take another, which needs `&mut self` and so ends this borrow.
        Some(unsafe { value.as_ref() })
    }

    /// Takes the values that it was lent, so that emitters have their room.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        self.ahead.clear();
        if self.position.lent > 0 {
            let Self { hub, run, position, .. } = self;
            hub.with(|state, after| position.take_lent(&mut state.log, run.get().is_some(), after));
        }
    }

    /// Gives `None` at the end.
    pub(super) fn poll_take(&mut self, returns: Returns, cx: &Context<'_>) -> Poll<Option<Arc<T>>> {
        let Self { hub, run, position, ahead, place, expects_to_wait } = self;
        ahead.clear();
        with_waker(cx.waker(), |waker| {
            if *expects_to_wait {
                // Or it would find that out under the lock, and have to take that twice.
                waker.reserve()?;
                *expects_to_wait = false;
            }
            hub.with(|state, after| {
                let (log, ending) = (&mut state.log, run.get());
                position.take_lent(log, ending.is_some(), after);
                if let Some(ending) = ending {
                    return Ok(Poll::Ready(ending.unread.take(&mut position.next)));
                }
                if let Some(value) = log.take(&mut position.next, after) {
                    *expects_to_wait = position.next == log.end();
                    if !*expects_to_wait {
                        position.look_ahead(log, returns, ahead);
                    }
                    return Ok(Poll::Ready(Some(value)));
                }
                current::note(Waiting::Subscription);
                let key = *place.get_or_insert_with(|| log.readers.occupy(()));
                log.readers.wait(key, waker, None, false, after.wakes).map(|()| Poll::Pending)
            })
        })
    }
}

impl<T> Position<T> {
    fn look_ahead(&mut self, log: &mut Log<T>, returns: Returns, ahead: &mut VecDeque<NonNull<T>>) {
        let needs_loan = returns == Returns::Whenever || log.drops_oldest();
        if needs_loan && log.emitters.waiting() > 0 {
            return;
        }
        log.to_lend(self.next, MOST_AHEAD).for_each(|value| ahead.push_back(value.into()));
        if needs_loan && !ahead.is_empty() {
            self.loan_key = Some(log.add_loan(self.next, self.loan.get_or_insert_default()));
        }
    }

    /// `has_ended` says that the log has dismissed this reader.
    #[inline]
    fn take_lent(&mut self, log: &mut Log<T>, has_ended: bool, after: &mut Afterwards<'_, T>) {
        let is_counted = match self.loan_key.take().zip(self.loan.as_ref()) {
            Some((key, loan)) => !log.end_loan(key, loan, after),
            None => has_ended,
        };
        if self.lent > 0 && !is_counted {
            log.skip(self.next, self.lent, after);
        }
        self.next += std::mem::take(&mut self.lent) as u64;
    }
}

impl<T, E> Drop for Reader<T, E> {
    fn drop(&mut self) {
        self.hub.with(|state, after| {
            let has_ended = self.run.get().is_some();
            self.position.take_lent(&mut state.log, has_ended, after);
            if let Some(key) = self.place {
                state.log.readers.leave(key, after.wakes);
            }
            if !has_ended {
                state.log.unsubscribe(self.position.next, after);
                state.announce_count(after.wakes);
            }
        });
    }
}
