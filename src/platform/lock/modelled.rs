//! What stands in for the clock and the system under loom.

pub(super) mod credit {
    pub(in super::super) fn try_pay() -> bool {
        true
    }

    pub(in super::super) fn refund() {}
}

pub(super) mod fences {
    use crate::platform::sync::{Ordering, fence};

    pub(in super::super) fn light() {
        fence(Ordering::SeqCst);
    }

    pub(in super::super) use light as heavy;
}

pub(super) mod patience {
    pub(in super::super) fn back_off(is_free: &dyn Fn() -> bool) {
        while !is_free() {
            loom::thread::yield_now();
        }
    }

    pub(in super::super) fn sit_out_a_run() {}

    pub(in super::super) fn briefly(happened: &dyn Fn() -> bool) -> bool {
        happened()
    }
}
