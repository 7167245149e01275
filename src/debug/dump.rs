//! Taking a dump, and its JSON and HTML views.

use std::{fmt, io};

use serde::Serialize;

use super::Coroutine;
use crate::frame::current;
use crate::inspect::snapshot;
use crate::job::{Job, Node, Root};
use crate::scope::Spawner;

const JSON_VERSION: u32 = 1;

/// Lists every live coroutine of the process, or of the test if it is called under
/// [`run_test`](crate::test::run_test).
///
/// It works from any thread while the workers are stuck, pauses nothing, and runs none of the
/// coroutines' code. So it is not of one instant: a coroutine that starts or ends meanwhile may be
/// missing.
#[doc(alias = "dumpCoroutines", alias = "DebugProbes")]
pub fn dump() -> Dump {
    let runtime = current::known_runtime();
    Dump::of(runtime.as_ref().map_or(Root::of_process(), |runtime| &runtime.root).children())
}

impl Job {
    /// Like [`debug::dump`](dump), for this job and its descendants. It is empty if the job has
    /// finished.
    #[doc(alias = "jobToString", alias = "printJob")]
    pub fn dump(&self) -> Dump {
        Dump::of(vec![self.0.clone()])
    }
}

impl<P> Spawner<P> {
    /// Like [`debug::dump`](dump), for what is in this scope.
    #[doc(alias = "scopeToString", alias = "printScope")]
    pub fn dump(&self) -> Dump {
        Dump::of(self.child_nodes())
    }
}

/// The coroutines that were live at about one moment.
///
/// It displays as a tree, in which siblings that differ only in their numbers are folded.
#[derive(Clone, Serialize)]
pub struct Dump {
    version: u32,
    coroutines: Vec<Coroutine>,
}

impl Dump {
    pub(crate) fn of(tops: Vec<Node>) -> Self {
        Self { version: JSON_VERSION, coroutines: snapshot(tops, |_| true) }
    }

    /// Each once, parents before their children, and the children of a scope in the order of their
    /// launch.
    #[doc(alias = "dumpCoroutinesInfo")]
    pub fn coroutines(&self) -> &[Coroutine] {
        &self.coroutines
    }

    /// Streams it as JSON: `{"version": 1, "coroutines": [...]}`, with every coroutine listed.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_json(&self, out: impl io::Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        serde_json::to_writer(&mut out, self)?;
        io::Write::flush(&mut out)
    }

    /// What [`write_json`](Self::write_json) writes.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a dump has only text and numbers")
    }

    /// One page that needs nothing else: a tree that folds and can be searched, and counts by state
    /// and by launch site.
    pub fn to_html(&self) -> String {
        let (before, after) =
            include_str!("page.html").split_once("{{dump}}").expect("the page has a place for it");
        let mut page = Vec::from(before);
        let mut json = serde_json::Serializer::with_formatter(&mut page, InScript);
        self.serialize(&mut json).expect("a dump has only text and numbers");
        page.extend_from_slice(after.as_bytes());
        String::from_utf8(page).expect("JSON is UTF-8")
    }
}

/// JSON with no `<`, so that nothing in it can end its element.
struct InScript;

impl serde_json::ser::Formatter for InScript {
    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.as_bytes().contains(&b'<') {
            return out.write_all(text.replace('<', "\\u003c").as_bytes());
        }
        out.write_all(text.as_bytes())
    }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
