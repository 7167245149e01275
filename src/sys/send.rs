//! What is asked of users' futures, closures and values, which another thread may get.
//!
//! A file that imports `Send` and `Sync` from here has the real traits wherever there are threads. In the
//! browser there is one, so every type has both, and a child can await a `JsFuture`. A trait object cannot name
//! those stand-ins: [`wrap`] what goes into one, so that coscope's own types are really `Send` everywhere.

pub(crate) use imp::{Send, Sync, Wrapped, unwrap, wrap};

/// Calls a macro with `, Send + Sync` after its arguments, where those are real.
macro_rules! with_bounds {
    ($call:ident; $($arguments:tt)*) => {
        #[cfg(not(target_family = "wasm"))]
        $call! { $($arguments)*, Send + Sync }
        #[cfg(target_family = "wasm")]
        $call! { $($arguments)* }
    };
}

pub(crate) use with_bounds;

pub(crate) type BoxOnce<A, R = ()> = Box<dyn FnOnce(A) -> R + std::marker::Send>;

#[inline]
#[allow(clippy::redundant_closure, reason = "in the browser `call` is not a function")]
pub(crate) fn boxed<A>(
    call: impl Fn(A) + Send + Sync + 'static,
) -> Box<dyn Fn(A) + std::marker::Send + std::marker::Sync> {
    let call = wrap(call);
    Box::new(move |argument| call(argument))
}

#[inline]
pub(crate) fn boxed_once<A, R>(call: impl FnOnce(A) -> R + Send + 'static) -> BoxOnce<A, R> {
    let call = wrap(call);
    Box::new(|argument| unwrap(call)(argument))
}

#[cfg(not(target_family = "wasm"))]
mod imp {
    pub(crate) use std::convert::{identity as unwrap, identity as wrap};
    pub(crate) use std::marker::{Send, Sync};

    pub(crate) type Wrapped<T> = T;
}

#[cfg(target_family = "wasm")]
mod imp {
    pub(crate) use send_wrapper::SendWrapper as Wrapped;

    // With shared memory, another thread could wake a coroutine, and so come to run it.
    #[cfg(any(target_feature = "atomics", not(target_os = "unknown")))]
    compile_error!(
        "coscope's only WebAssembly target is `wasm32-unknown-unknown`, without `atomics`"
    );

    /// Any type, since a page has one thread.
    pub trait Send {}

    impl<T: ?Sized> Send for T {}

    /// Any type, since a page has one thread.
    pub trait Sync {}

    impl<T: ?Sized> Sync for T {}

    pub(crate) fn wrap<T>(value: T) -> Wrapped<T> {
        Wrapped::new(value)
    }

    pub(crate) fn unwrap<T>(value: Wrapped<T>) -> T {
        value.take()
    }
}
