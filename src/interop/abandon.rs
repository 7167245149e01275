//! Blocking calls that nobody has to wait for.

use std::panic::Location;

use super::suspend_cancellable;
use crate::frame::current;
use crate::job::{Env, Origin, Undelivered, unread_error};
use crate::sys::unwind;

/// Calls a blocking function that may never return, such as a read of standard input, on a thread
/// of its own. The call is outside the job tree and its context.
///
/// # Panics
/// If the call panics, or the system refuses a thread.
///
/// # Cancellation
/// The caller stops at once. The call goes on, and neither [`shutdown`](crate::shutdown) nor the
/// end of the process waits for it. Its value is then dropped, and an `Err` or a panic goes to the failure
/// handler.
#[track_caller]
pub fn abandon_on_cancel<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> + Send {
    let site = Location::caller();
    let called = suspend_cancellable(move |continuation| {
        let env = current::with_env(Env::share);
        let thread =
            std::thread::Builder::new().name("coscope-abandonable".into()).spawn(move || {
                let _entered = env.runtime.enter();
                let origin = || Origin::at(site, &env);
                let result =
                    unwind::catch(call).map_err(|panic| Undelivered::panic(panic, origin()));
                let error = result.as_ref().ok().and_then(unread_error);
                let result = (result, error.map(|error| Undelivered::error(error, origin())));
                drop(continuation.resume(result));
            });
        if let Err(error) = thread {
            panic!("`abandon_on_cancel` at {site} could not start its thread: {error}");
        }
        || {}
    });
    async {
        let (result, report) = called.await.expect("the thread always resumes its caller");
        report.into_iter().for_each(Undelivered::dismiss);
        result.unwrap_or_else(|failure| failure.resume())
    }
}
