//! A timer for a deadline that keeps moving.

use std::pin::Pin;
use std::task::Context;

use pin_project_lite::pin_project;

use crate::time::Delay;

pin_project! {
    #[derive(Default)]
    pub(in crate::flow) struct Alarm {
        #[pin]
        delay: Option<Delay>,
        at: u64,
    }
}

impl Alarm {
    /// Wakes the caller at `due`, which is after `now`, or sooner: a deadline that moves away costs
    /// nothing until the earlier one has passed.
    pub(in crate::flow) fn wake_by(
        self: Pin<&mut Self>,
        due: Option<u64>,
        now: u64,
        cx: &mut Context<'_>,
    ) {
        let mut this = self.project();
        let Some(due) = due else { return this.delay.set(None) };
        let armed = this.delay.as_mut().as_pin_mut().filter(|_| *this.at <= due);
        if armed.is_none_or(|delay| delay.poll(cx).is_ready()) {
            *this.at = due;
            this.delay.set(Some(Delay::from_nanos(if due == u64::MAX { due } else { due - now })));
            let _ = this.delay.as_pin_mut().map(|delay| delay.poll(cx));
        }
    }
}
