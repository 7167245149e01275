//! The JSON and HTML views of a dump.

use std::io;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::Dump;

const VERSION: u32 = 1;

impl Serialize for Dump {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut dump = to.serialize_struct("Dump", 2 + usize::from(!self.sites().is_empty()))?;
        dump.serialize_field("version", &VERSION)?;
        dump.serialize_field("coroutines", self.coroutines())?;
        if !self.sites().is_empty() {
            dump.serialize_field("sites", self.sites())?;
        }
        dump.end()
    }
}

/// With the feature `serde`.
impl Dump {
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

    /// One page that needs nothing else: a tree that folds and can be searched, counts by state, and a
    /// table of launch sites.
    pub fn to_html(&self) -> String {
        page(self)
    }
}

/// `data` is a dump, or the first view of a live page.
pub(super) fn page(data: &impl Serialize) -> String {
    let (before, after) =
        include_str!("page.html").split_once("{{dump}}").expect("the page has a place for it");
    let mut page = Vec::from(before);
    let mut json = serde_json::Serializer::with_formatter(&mut page, InScript);
    data.serialize(&mut json).expect("a dump has only text and numbers");
    page.extend_from_slice(after.as_bytes());
    String::from_utf8(page).expect("JSON is UTF-8")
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
