//! The typed set itself.

use std::any::{Any, TypeId};
use std::fmt;
use std::ops::Add;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Dispatcher, FailureHandler, Name, ThreadBound};
use crate::job::Placement;

/// An immutable set with at most one element of each type: a [`Dispatcher`], a [`Name`], a
/// [`FailureHandler`] and any types of your own. Combine elements with `+`; the right side wins.
///
/// Children and dispatcher changes inherit the context. The job is not an element, so no context
/// can move a coroutine out of its scope; read it with [`Job::current`](crate::Job::current).
///
/// ```
/// use coscope::{Context, Name, scope, with_context};
///
/// #[derive(Debug, PartialEq)]
/// struct RequestId(u64);
///
/// # coscope::test::run_test(async {
/// let handler = scope(async |s| {
///     s.launch(async { assert_eq!(Context::current().get(), Some(&RequestId(7))) });
/// });
/// with_context(Name::new("checkout") + Context::of(RequestId(7)), handler).await;
/// # });
/// ```
#[doc(alias = "CoroutineContext")]
#[derive(Clone, Default)]
pub struct Context(Option<Arc<Elements>>);

#[derive(Clone, Default)]
struct Elements {
    dispatcher: Option<Chosen>,
    name: Option<Name>,
    handler: Option<FailureHandler>,
    values: SmallVec<[Value; 1]>,
}

#[derive(Clone)]
enum Chosen {
    Given(Dispatcher),
    /// Copying this counts no reference that every thread shares.
    Placed(Arc<Placement>),
}

impl Chosen {
    #[inline]
    fn dispatcher(&self) -> &Dispatcher {
        match self {
            Self::Given(dispatcher) => dispatcher,
            Self::Placed(placement) => &placement.dispatcher,
        }
    }
}

type Shared = Arc<dyn Any + Send + Sync>;

#[derive(Clone)]
struct Value {
    key: TypeId,
    /// `None` hides an inherited value.
    value: Option<Shared>,
    binding: Option<Binding>,
}

/// [`ThreadBound`], with the type erased.
#[derive(Clone, Copy)]
struct Binding {
    around: fn(&Shared, &mut dyn FnMut()),
    for_child: fn(&Shared, &Context) -> Option<Shared>,
}

impl Binding {
    fn of<T: ThreadBound>() -> Self {
        struct Installed<'a, T: ThreadBound>(&'a T, Option<T::Saved>);

        impl<T: ThreadBound> Drop for Installed<'_, T> {
            fn drop(&mut self) {
                if let Some(saved) = self.1.take() {
                    self.0.restore(saved);
                }
            }
        }

        Self {
            around: |value, run| {
                let _installed = value.downcast_ref().map(|v: &T| Installed(v, Some(v.install())));
                run();
            },
            for_child: |value, given| {
                Some(Arc::new(value.downcast_ref::<T>()?.for_child(given.get())?))
            },
        }
    }
}

impl Context {
    /// The empty context.
    pub fn new() -> Self {
        Self::default()
    }

    /// A context that holds `value`, keyed by its type.
    pub fn of<T: Send + Sync + 'static>(value: T) -> Self {
        let any: &dyn Any = &value;
        let built_in = Elements {
            dispatcher: any.downcast_ref().cloned().map(Chosen::Given),
            name: any.downcast_ref().cloned(),
            handler: any.downcast_ref().cloned(),
            values: SmallVec::new(),
        };
        if built_in.dispatcher.is_some() || built_in.name.is_some() || built_in.handler.is_some() {
            return Self(Some(Arc::new(built_in)));
        }
        Self::with_value::<T>(Some(Arc::new(value)), None)
    }

    /// Like [`of`](Self::of), and installs `value` on whichever thread runs the coroutine.
    #[doc(alias = "asContextElement")]
    pub fn thread_bound<T: ThreadBound>(value: T) -> Self {
        Self::with_value::<T>(Some(Arc::new(value)), Some(Binding::of::<T>()))
    }

    /// A context that, added to another, removes its value of your own type `T`.
    #[doc(alias = "minusKey")]
    pub fn without<T: 'static>() -> Self {
        Self::with_value::<T>(None, None)
    }

    fn with_value<T: 'static>(value: Option<Shared>, binding: Option<Binding>) -> Self {
        let values = smallvec![Value { key: TypeId::of::<T>(), value, binding }];
        Self(Some(Arc::new(Elements { values, ..Elements::default() })))
    }

    /// The element of type `T`, which may be one of the built-in types.
    #[inline]
    pub fn get<T: 'static>(&self) -> Option<&T> {
        let elements = self.0.as_deref()?;
        if TypeId::of::<T>() == TypeId::of::<Dispatcher>() {
            return <dyn Any>::downcast_ref(elements.dispatcher.as_ref()?.dispatcher());
        }
        let built_in: [&dyn Any; 2] = [&elements.name, &elements.handler];
        if let Some(element) = built_in.into_iter().find_map(<dyn Any>::downcast_ref::<Option<T>>) {
            return element.as_ref();
        }
        let entry = elements.values.iter().find(|entry| entry.key == TypeId::of::<T>())?;
        entry.value.as_ref()?.downcast_ref()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn bound_values(&self) -> impl Iterator<Item = (TypeId, &Shared, Binding)> {
        let values = self.0.iter().flat_map(|elements| &elements.values);
        values.filter_map(|entry| Some((entry.key, entry.value.as_ref()?, entry.binding?)))
    }

    pub(crate) fn without_bound_values(&self) -> Self {
        let mut elements = self.0.as_deref().cloned().unwrap_or_default();
        elements.values.retain(|value| value.binding.is_none());
        Self(Some(Arc::new(elements)))
    }

    pub(crate) fn has_bound_values(&self) -> bool {
        self.bound_values().next().is_some()
    }

    /// Calls `run` with every thread-bound value installed.
    pub(crate) fn install_around(&self, run: &mut dyn FnMut()) {
        fn nest<'a>(
            rest: &mut impl Iterator<Item = (TypeId, &'a Shared, Binding)>,
            run: &mut dyn FnMut(),
        ) {
            match rest.next() {
                Some((_, value, binding)) => (binding.around)(value, &mut || nest(rest, run)),
                None => run(),
            }
        }
        nest(&mut self.bound_values(), run);
    }

    /// What a child launched from this context with `given` adds to it.
    pub(crate) fn additions_for_child(&self, given: &Self) -> Self {
        let copies = self.bound_values().filter_map(|(key, value, binding)| {
            let removed = given.0.iter().flat_map(|elements| &elements.values);
            if removed.into_iter().any(|entry| entry.key == key && entry.value.is_none()) {
                return None;
            }
            let copy = (binding.for_child)(value, given)?;
            Some(Value { key, value: Some(copy), binding: Some(binding) })
        });
        let values: SmallVec<_> = copies.collect();
        let copies =
            (!values.is_empty()).then(|| Arc::new(Elements { values, ..Elements::default() }));
        self.with_ambient(given.merged(Self(copies)))
    }

    /// `given`, and what other crates keep in this thread's state and a task of ours must carry.
    pub(crate) fn with_ambient(&self, given: Self) -> Self {
        #[cfg(feature = "tracing")]
        let given = super::span::with_current_span(self, given);
        given
    }

    #[inline]
    pub(crate) fn merged(&self, right: Self) -> Self {
        self.merged_on(right, None)
    }

    /// `placement` must be of the dispatcher that the result has.
    pub(in crate::job) fn merged_on(
        &self,
        mut right: Self,
        placement: Option<&Arc<Placement>>,
    ) -> Self {
        let (Some(left), Some(merged)) = (&self.0, &mut right.0) else {
            return Self(right.0.or_else(|| self.0.clone()));
        };
        // The right side has usually just been made, and is then reused.
        let Elements { dispatcher, name, handler, values } = Arc::make_mut(merged);
        let placed = || placement.cloned().map(Chosen::Placed);
        *dispatcher = dispatcher.take().or_else(placed).or_else(|| left.dispatcher.clone());
        *name = name.take().or_else(|| left.name.clone());
        *handler = handler.take().or_else(|| left.handler.clone());
        let added = values.len();
        for old in &left.values {
            if values[..added].iter().all(|value| value.key != old.key) {
                values.push(old.clone());
            }
        }
        if values.len() > added {
            values.rotate_left(added);
        }
        right
    }
}

impl<R: Into<Context>> Add<R> for Context {
    type Output = Self;

    fn add(self, right: R) -> Self {
        self.merged(right.into())
    }
}

macro_rules! built_in_elements {
    ($($element:ty),*) => {$(
        impl From<$element> for Context {
            fn from(element: $element) -> Self {
                Self::of(element)
            }
        }

        impl<R: Into<Context>> Add<R> for $element {
            type Output = Context;

            fn add(self, right: R) -> Context {
                Context::of(self) + right
            }
        }
    )*};
}

built_in_elements!(Dispatcher, Name, FailureHandler);

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("dispatcher", &self.get::<Dispatcher>())
            .field("name", &self.get::<Name>())
            .finish_non_exhaustive()
    }
}
