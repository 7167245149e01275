//! Telling a flow's recipe, which is cloned, from the state of one collection, which is not.

use std::pin::Pin;

use pin_project_lite::pin_project;
use sync_wrapper::SyncWrapper;

pin_project! {
    /// State that starts empty in every clone. It is only ever reached exclusively, so a flow is
    /// `Sync` whenever its recipe is.
    #[derive(Default)]
    pub(in crate::flow) struct Fresh<T> {
        #[pin]
        state: SyncWrapper<T>,
    }
}

impl<T> Fresh<T> {
    #[inline]
    pub(in crate::flow) fn get(&mut self) -> &mut T {
        self.state.get_mut()
    }

    #[inline]
    pub(in crate::flow) fn pinned(self: Pin<&mut Self>) -> Pin<&mut T> {
        self.project().state.get_pin_mut()
    }
}

impl<T: Default> Clone for Fresh<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Like `#[derive(Clone)]`, with no bound on the parameters after the semicolon.
macro_rules! clone_recipe {
    ($name:ident<$($cloned:ident),*; $($free:ident),*> { $($field:ident),* }) => {
        impl<$($cloned: Clone,)* $($free),*> Clone for $name<$($cloned,)* $($free),*> {
            fn clone(&self) -> Self {
                Self { $($field: self.$field.clone()),* }
            }
        }
    };
}

pub(in crate::flow) use clone_recipe;
