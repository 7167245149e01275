//! Which public types may cross threads.

use std::cell::Cell;
use std::error::Error;

use coscope::policy::{Supervised, Try};
use coscope::time::{Delay, Ticker};
use coscope::*;

const fn send<T: Send>() {}
const fn shared<T: Send + Sync>() {}
const fn unpin<T: Unpin>() {}
const fn error<T: Error + Send + Sync + 'static>() {}

/// `Send`, but not `Sync`.
type Unshared = Cell<u8>;

const _: () = {
    shared::<(Context, Dispatcher, FailureHandler, Name)>();
    shared::<(Job, JobId, JobState, CompletionCallback, CancelCause, Start, Unstructured)>();
    shared::<(Spawner, Spawner<Supervised>, Spawner<Try<Unshared>>, OwnedScope)>();
    shared::<(Scope<'_>, TryScope<'_, Unshared>, SupervisorScope<'_>)>();
    shared::<(Deferred<u8>, SupervisedDeferred<u8, String>, Lease<u8>)>();
    shared::<(Delay, Ticker)>();

    send::<(Deferred<Unshared>, SupervisedDeferred<Unshared, Unshared>, Lease<Unshared>)>();
    send::<(Outcome<Unshared, Unshared>, Panic, Failure)>();

    unpin::<Deferred<std::marker::PhantomPinned>>();
    unpin::<SupervisedDeferred<std::marker::PhantomPinned, String>>();

    error::<TimedOut>();
    error::<Cancelled>();
    error::<Stragglers>();
};
