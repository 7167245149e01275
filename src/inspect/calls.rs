//! Chains of traced calls.
//!
//! Each distinct chain is made once and never freed, so a node records its own in 16 bits. A chain
//! starts at the nearest task, and a dump joins those of a coroutine and its hops. Recursion adds nothing to a
//! chain, which bounds their number.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::{fmt, iter, ptr};

/// An `async fn` that has the [`traced`](crate::traced) attribute.
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Function {
    name: &'static str,
    module: &'static str,
    file: &'static str,
    line: u32,
    #[cfg_attr(feature = "serde", serde(skip))]
    outermost: OnceLock<Option<&'static Call>>,
}

impl Function {
    #[doc(hidden)]
    pub const fn new(
        name: &'static str,
        module: &'static str,
        file: &'static str,
        line: u32,
    ) -> Self {
        Self { name, module, file, line, outermost: OnceLock::new() }
    }

    /// Its name, with no path.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The path of its module.
    pub fn module(&self) -> &'static str {
        self.module
    }
}

/// Shows its name, and where it is in the source.
impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}:{})", self.name, self.file, self.line)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The last link of a chain.
pub(crate) struct Call {
    /// Never zero, which stands for no call.
    pub(crate) id: u16,
    function: &'static Function,
    caller: Option<&'static Call>,
    callees: OnceLock<Box<Callee>>,
}

struct Callee {
    function: &'static Function,
    call: Option<&'static Call>,
    next: OnceLock<Box<Callee>>,
}

static CALLS: Mutex<Vec<&'static Call>> = Mutex::new(Vec::new());

impl Call {
    fn chain(last: Option<&'static Self>) -> impl Iterator<Item = &'static Self> {
        iter::successors(last, |call| call.caller)
    }

    /// Gives `caller` itself once the ids have run out.
    #[cold]
    fn new(function: &'static Function, caller: Option<&'static Self>) -> Option<&'static Self> {
        Self::chain(caller).find(|call| ptr::eq(call.function, function)).or_else(|| {
            let mut calls = CALLS.lock().unwrap_or_else(PoisonError::into_inner);
            let Ok(id) = u16::try_from(calls.len() + 1) else { return caller };
            let call =
                &*Box::leak(Box::new(Self { id, function, caller, callees: OnceLock::new() }));
            calls.push(call);
            Some(call)
        })
    }

    #[inline]
    pub(crate) fn of(
        function: &'static Function,
        caller: Option<&'static Self>,
    ) -> Option<&'static Self> {
        let Some(mut place) = caller.map(|caller| &caller.callees) else {
            return *function.outermost.get_or_init(|| Self::new(function, None));
        };
        loop {
            let callee = place.get_or_init(|| {
                Box::new(Callee {
                    function,
                    call: Self::new(function, caller),
                    next: OnceLock::new(),
                })
            });
            if ptr::eq(callee.function, function) {
                return callee.call;
            }
            place = &callee.next;
        }
    }
}

/// The functions of the chain that ends in `call`, from the outermost.
pub(super) fn functions(call: u16) -> Vec<&'static Function> {
    let calls = CALLS.lock().unwrap_or_else(PoisonError::into_inner);
    let last = usize::from(call).checked_sub(1).and_then(|index| calls.get(index)).copied();
    let mut functions: Vec<_> = Call::chain(last).map(|call| call.function).collect();
    functions.reverse();
    functions
}
