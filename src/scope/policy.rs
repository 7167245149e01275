//! What a kind of scope lets its children return, and where their failures go.
//!
//! These names appear in signatures, such as `Spawner<Try<MyError>>`. Nothing here is called or
//! implemented by users.
//!
//! | Policy | `launch` returns | `spawn` returns | A failure goes to |
//! |---|---|---|---|
//! | [`Plain`] | `()` | any `T` | the scope's caller (panics only) |
//! | [`Try<E>`] | `Result<(), E>` | `Result<T, E>` | the scope's caller |
//! | [`Supervised`] | `()` or any `Result<(), E>` | any `Result<T, E>` | the handle, or else the handler |

use std::fmt::Debug;
use std::marker::PhantomData;

use super::{Deferred, SupervisedDeferred};
use crate::block::Diverges;
use crate::job::{Split, erase};
use crate::sys::send::Send;

/// The policy of [`scope`](crate::scope): only a panic is a failure.
#[derive(Debug)]
pub enum Plain {}

/// The policy of [`try_scope`](crate::try_scope): an `Err(E)` or a panic fails the scope.
#[derive(Debug)]
pub struct Try<E>(PhantomData<fn(E) -> E>);

/// The policy of [`supervisor_scope`](crate::supervisor_scope), [`OwnedScope`](crate::OwnedScope)
/// and [`global_scope`](crate::global_scope): a child's failure is its own.
#[derive(Debug)]
pub enum Supervised {}

pub(crate) mod sealed {
    pub trait Policy: 'static {
        const SUPERVISES: bool = false;
        const FAILS_BY_ERROR: bool = false;
    }
}

impl sealed::Policy for Plain {}

impl<E: 'static> sealed::Policy for Try<E> {
    const FAILS_BY_ERROR: bool = true;
}

impl sealed::Policy for Supervised {
    const SUPERVISES: bool = true;
}

/// A scope with this policy can `launch` a future whose output is `R`.
#[diagnostic::on_unimplemented(
    message = "this scope cannot `launch` a future that returns `{R}`",
    note = "children of `scope` return `()`, and those of `try_scope` return `Result<(), E>` with the scope's own `E`",
    note = "those of a supervisor or an `OwnedScope` return `()` or any `Result<(), E>`",
    note = "for a `Result` inside another, as from `with_timeout`, launch `async {{ call.await? }}`",
    note = "use `spawn` for a child that returns a value"
)]
pub trait Launches<R>: sealed::Policy {
    #[doc(hidden)]
    fn split(output: R) -> Split<()>;
}

/// A scope with this policy can `spawn` a future whose output is `R`.
#[diagnostic::on_unimplemented(
    message = "this child or branch must return a `Result`, with the right error type, and not `{R}`",
    note = "children of `try_scope` and branches of `try_join` return `Result<T, E>` with one `E`, and children of a supervisor any `Result`",
    note = "a handle from `spawn` gives a plain value: await it, or use `join` in place of `try_join`"
)]
pub trait Spawns<R>: sealed::Policy {
    /// What the child gives when it succeeds.
    type Value;
    /// What `spawn` returns.
    type Handle;

    #[doc(hidden)]
    fn split(output: R) -> Split<Self::Value>;

    #[doc(hidden)]
    fn handle(deferred: Deferred<Self::Value>) -> Self::Handle;
}

impl Launches<()> for Plain {
    #[inline]
    fn split((): ()) -> Split<()> {
        Ok(())
    }
}

impl<E: Debug + Send + 'static> Launches<Result<(), E>> for Try<E> {
    #[inline]
    fn split(output: Result<(), E>) -> Split<()> {
        erase(output)
    }
}

impl Launches<()> for Supervised {
    #[inline]
    fn split((): ()) -> Split<()> {
        Ok(())
    }
}

impl Launches<Diverges> for Supervised {
    fn split(never: Diverges) -> Split<()> {
        never
    }
}

impl<E: Debug + Send + 'static> Launches<Result<(), E>> for Supervised {
    #[inline]
    fn split(output: Result<(), E>) -> Split<()> {
        erase(output)
    }
}

impl<T> Spawns<T> for Plain {
    type Value = T;
    type Handle = Deferred<T>;

    #[inline]
    fn split(output: T) -> Split<T> {
        Ok(output)
    }

    #[inline]
    fn handle(deferred: Deferred<T>) -> Deferred<T> {
        deferred
    }
}

impl<T, E: Debug + Send + 'static> Spawns<Result<T, E>> for Try<E> {
    type Value = T;
    type Handle = Deferred<T>;

    #[inline]
    fn split(output: Result<T, E>) -> Split<T> {
        erase(output)
    }

    #[inline]
    fn handle(deferred: Deferred<T>) -> Deferred<T> {
        deferred
    }
}

impl<T, E: Debug + Send + 'static> Spawns<Result<T, E>> for Supervised {
    type Value = T;
    type Handle = SupervisedDeferred<T, E>;

    #[inline]
    fn split(output: Result<T, E>) -> Split<T> {
        erase(output)
    }

    #[inline]
    fn handle(deferred: Deferred<T>) -> SupervisedDeferred<T, E> {
        SupervisedDeferred::new(deferred)
    }
}
