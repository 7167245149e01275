//! `Send` in one step.
//!
//! The compiler proves that a future is `Send` one level of fields at a time, and gives up after 128. An
//! `Option` around a block's body is such a level, so blocks that users nest skip it.

/// Implements `Send` for a struct under the given bounds, and checks that they make every field `Send`.
macro_rules! shallow_send {
    (impl[$($bounds:tt)*] $name:ident[$($arguments:tt)*] { $($field:ident),* }) => {
        const _: () = {
            // The caller's file may have imported the stand-in of `sys::send`.
            use std::marker::Send;

            #[allow(unsafe_code)]
            // SAFETY: the function below compiles only if it names every field, and each is `Send`.
            unsafe impl<$($bounds)*> Send for $name<$($arguments)*> {}

            fn _check<$($bounds)*>($name { $($field),* }: &mut $name<$($arguments)*>) {
                $(let _: &mut dyn Send = $field;)*
            }
        };
    };
}

pub(crate) use shallow_send;
