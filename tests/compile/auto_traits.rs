//! Which public types may cross threads.

use std::cell::Cell;
use std::error::Error;

use coscope::channel::{Builder, Closed, Receiver, SendError, Sender, TryRecvError, TrySendError};
use coscope::policy::{Supervised, Try};
use coscope::select::{Any, OnRecv, OnSend, OnTimeout, Selected};
use coscope::sync::*;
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
    shared::<(Sender<Unshared>, Receiver<Unshared>, Builder<Unshared>)>();
    shared::<(Mutex<Unshared>, Box<Mutex<dyn Send>>)>();
    shared::<(MutexGuard<'_, u8>, OwnedMutexGuard<u8>)>();
    shared::<(Semaphore, Permit<'_>, OwnedPermit, SingleFlight<String, u8, String>)>();
    shared::<(OnTimeout, Any<OnTimeout>, Selected<u8, u8>)>();

    send::<(Deferred<Unshared>, SupervisedDeferred<Unshared, Unshared>, Lease<Unshared>)>();
    send::<(Outcome<Unshared, Unshared>, Panic, Failure)>();
    send::<(OnRecv<'_, Unshared>, OnSend<'_, Unshared>)>();
    send::<(MutexGuard<'_, Unshared>, OwnedMutexGuard<Unshared>)>();

    unpin::<Deferred<std::marker::PhantomPinned>>();
    unpin::<SupervisedDeferred<std::marker::PhantomPinned, String>>();

    error::<TimedOut>();
    error::<Cancelled>();
    error::<Stragglers>();
    error::<Closed>();
    error::<SendError<u8>>();
    error::<TrySendError<u8>>();
    error::<TryRecvError>();
};
