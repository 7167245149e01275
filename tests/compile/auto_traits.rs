//! Which public types may cross threads.

use std::cell::Cell;
use std::error::Error;

use coscope::channel::{Builder, Closed, Receiver, SendError, Sender, TryRecvError, TrySendError};
use coscope::channel::{OneshotReceiver, OneshotSender};
use coscope::flow::{FlowStream, MutableSharedFlow, MutableStateFlow, Producer};
use coscope::flow::{SharedFlow, StateFlow, Subscription};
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
    shared::<(OneshotSender<Unshared>, OneshotReceiver<Unshared>)>();
    shared::<(Mutex<Unshared>, Box<Mutex<dyn Send>>)>();
    shared::<(MutexGuard<'_, u8>, OwnedMutexGuard<u8>)>();
    shared::<(Semaphore, Permit<'_>, OwnedPermit, SingleFlight<String, u8, String>)>();
    shared::<(RwLock<u8>, Box<RwLock<dyn Send + Sync>>, RateLimiter)>();
    shared::<(RwLockReadGuard<'_, u8>, OwnedRwLockReadGuard<u8>)>();
    shared::<(RwLockWriteGuard<'_, u8>, OwnedRwLockWriteGuard<u8>)>();
    shared::<(OnTimeout, Any<OnTimeout>, Selected<u8, u8>)>();

    send::<(Deferred<Unshared>, SupervisedDeferred<Unshared, Unshared>, Lease<Unshared>)>();
    send::<(Outcome<Unshared, Unshared>, Panic, Failure)>();
    send::<(OnRecv<'_, Unshared>, OnSend<'_, Unshared>)>();
    send::<(MutexGuard<'_, Unshared>, OwnedMutexGuard<Unshared>)>();

    unpin::<OneshotReceiver<std::marker::PhantomPinned>>();
    unpin::<Deferred<std::marker::PhantomPinned>>();
    unpin::<SupervisedDeferred<std::marker::PhantomPinned, String>>();

    error::<TimedOut>();
    error::<Cancelled>();
    error::<Stragglers>();
    error::<RateLimited>();
    error::<Closed>();
    error::<SendError<u8>>();
    error::<TrySendError<u8>>();
    error::<TryRecvError>();
};

/// Fails to compile, as ambiguous, if one of the types has the trait.
macro_rules! lacks {
    ($bound:path: $($ty:ty),+ $(,)?) => {
        const _: () = {
            trait Ambiguous<Which> {
                const IF_IT_HAS_THE_TRAIT: () = ();
            }
            impl<T> Ambiguous<()> for T {}
            impl<T: $bound> Ambiguous<u8> for T {}
            $(let () = <$ty as Ambiguous<_>>::IF_IT_HAS_THE_TRAIT;)+
        };
    };
}

/// `Sync`, but not `Send`.
type Unsent = std::sync::MutexGuard<'static, u8>;

// Each of these can give a value to the thread that it is moved to.
lacks!(Send: Sender<Unsent>, Receiver<Unsent>, Producer<Unsent>);
lacks!(Send: OneshotSender<Unsent>, OneshotReceiver<Unsent>);
lacks!(Send: OnRecv<'static, Unsent>, OnSend<'static, Unsent>);
lacks!(Send: Mutex<Unsent>, MutexGuard<'static, Unsent>, OwnedMutexGuard<Unsent>);
lacks!(Send: RwLock<Unsent>, RwLockWriteGuard<'static, Unsent>, OwnedRwLockReadGuard<Unsent>);
lacks!(Send: Deferred<Unsent>, SupervisedDeferred<Unsent, u8>, Lease<Unsent>);
lacks!(Send: MutableSharedFlow<Unsent>, SharedFlow<Unsent>, Subscription<Unsent>);
lacks!(Send: MutableStateFlow<Unsent>, StateFlow<Unsent>, Subscription<u8, Unsent>);
lacks!(Send: FlowStream<(), Unsent>);

// These do so through a shared reference.
lacks!(Sync: Sender<Unsent>, Receiver<Unsent>, Producer<Unsent>, Mutex<Unsent>, RwLock<Unsent>);
lacks!(Sync: MutableSharedFlow<Unsent>, SharedFlow<Unsent>, MutableStateFlow<Unsent>);

// These let two threads read one value at once.
lacks!(Sync: MutexGuard<'static, Unshared>, OwnedMutexGuard<Unshared>, Subscription<Unshared>);
lacks!(Sync: RwLock<Unshared>, RwLockWriteGuard<'static, Unshared>);
lacks!(Send: RwLockReadGuard<'static, Unshared>, OwnedRwLockReadGuard<Unshared>);
lacks!(Send: MutableSharedFlow<Unshared>, SharedFlow<Unshared>, Subscription<Unshared>);
lacks!(Send: MutableStateFlow<Unshared>, StateFlow<Unshared>, Subscription<u8, Unshared>);

// Local tasks rely on their loop staying on its thread.
lacks!(Send: MainLoop);
lacks!(Sync: MainLoop);
