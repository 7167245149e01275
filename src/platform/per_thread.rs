//! Values that each belong to one thread, and that any thread may read for ever. When a thread exits,
//! its value goes to the next that needs one.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(super) struct PerThread<T: 'static>(Mutex<Values<T>>);

struct Values<T: 'static> {
    all: Vec<&'static T>,
    spare: Vec<&'static T>,
}

impl<T: Default> PerThread<T> {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(Values { all: Vec::new(), spare: Vec::new() }))
    }

    /// For a thread-local. `forget` is called before the value is passed on.
    pub(super) fn lease(&'static self, forget: fn()) -> Lease<T> {
        let values = &mut *self.lock();
        let value = values.spare.pop().unwrap_or_else(|| {
            let value = &*Box::leak(Box::default());
            values.all.push(value);
            value
        });
        Lease { value, from: self, forget }
    }

    pub(super) fn all(&self) -> Vec<&'static T> {
        self.lock().all.clone()
    }
}

impl<T> PerThread<T> {
    fn lock(&self) -> MutexGuard<'_, Values<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Lease<T: 'static> {
    value: &'static T,
    from: &'static PerThread<T>,
    forget: fn(),
}

impl<T> Lease<T> {
    pub(super) fn get(&self) -> &'static T {
        self.value
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        (self.forget)();
        self.from.lock().spare.push(self.value);
    }
}
