//! What a frame is for, and the rules that follow from that.

/// It is a holder even with none inside.
const HOLDS: u16 = 1;
/// Cancellation and deadlines from the frames around it stop here.
const SHIELDS: u16 = 1 << 1;
/// The frame that polls it owns it, and polls it after a cancellation whatever its waker.
const PART: u16 = 1 << 2;
/// A cancellation can begin at it while its body runs, so children inside it need it to have a node.
const CANCELS: u16 = 1 << 3;
/// It has a node from the start.
const NODE: u16 = 1 << 4;
/// It stays unstarted in cancelled code.
const GATED: u16 = 1 << 5;
/// A waker other than its poller's does not mean that another crate's set lies between.
const ANY_WAKER: u16 = 1 << 6;
/// It has something to see to when it suspends, even with no holder inside.
const CAREFUL: u16 = 1 << 7;

/// Tells apart the roles that have the same rules.
const fn nth(number: u16) -> u16 {
    number << 8
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u16)]
pub(crate) enum Role {
    /// A task's own frame, which exists only during a poll.
    Task = SHIELDS,
    /// The job of `run_blocking` or of a test.
    Main = SHIELDS | NODE,
    Scope = HOLDS | NODE | GATED,
    /// The body of a `finally`.
    Guarded = HOLDS,
    /// The cleanup of a `finally`.
    Cleanup = HOLDS | SHIELDS,
    Shield = HOLDS | SHIELDS | GATED,
    /// A block that other code can cancel on its own: a timeout, or one around a whole handler.
    Cancellable = CANCELS | GATED,
    /// The frame around the branches of a join or a race.
    Group = CANCELS | GATED | nth(1),
    /// A group with a branch that is only borrowed, and so is polled in the caller's frame. Cancelled
    /// code enters it, since that branch may be a holder.
    LendingGroup = CANCELS,
    Branch = PART | ANY_WAKER,
    /// A branch that is only borrowed.
    Lent = ANY_WAKER,
    /// A flow's block, or the frame around the sides of a concurrent flow.
    Flow = CANCELS | GATED | nth(3),
    /// One of the flows that run side by side in such a frame.
    Lane = PART | CANCELS | ANY_WAKER,
    /// A collector's work on one value, which the block's own timeouts and races must not cut short.
    Collector = HOLDS | nth(1),
    Context = GATED | CAREFUL,
    /// A block that only passes cancellation on.
    Plain = GATED | nth(1),
    /// A stored future that whoever polls it neither cancels nor waits for.
    Apart = SHIELDS | CANCELS | ANY_WAKER | CAREFUL,
}

macro_rules! rules {
    ($($name:ident: $bits:expr,)*) => {
        impl Role {$(
            #[inline(always)]
            pub(super) fn $name(self) -> bool {
                self as u16 & ($bits) != 0
            }
        )*}
    };
}

rules! {
    always_holds: HOLDS,
    is_shield: SHIELDS,
    is_part: PART,
    can_cancel: CANCELS,
    has_node: NODE,
    needs_live_caller: GATED,
    takes_any_waker: ANY_WAKER,
    suspends_with_care: HOLDS | CAREFUL,
}
