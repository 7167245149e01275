//! Asking the system about the threads and the memory of this process. Only Linux says.

use std::fs;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::LazyLock;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct ThreadProbe(Option<NonZeroU32>);

impl ThreadProbe {
    pub(crate) fn this_thread() -> Self {
        let path = cfg!(target_os = "linux").then(|| fs::read_link("/proc/thread-self").ok());
        Self(path.flatten().and_then(|path| path.file_name()?.to_str()?.parse().ok()))
    }

    pub(crate) fn all() -> Option<impl Iterator<Item = Self>> {
        let entries = cfg!(target_os = "linux").then(|| fs::read_dir("/proc/self/task").ok())??;
        Some(
            entries
                .map(|entry| Self(entry.ok().and_then(|it| it.file_name().to_str()?.parse().ok()))),
        )
    }

    pub(crate) fn is_main(self) -> bool {
        self.0.is_some_and(|id| id.get() == std::process::id())
    }

    fn read(self, file: &str) -> Option<Vec<u8>> {
        fs::read(format!("/proc/self/task/{}/{file}", self.0?)).ok()
    }

    /// Its first 15 bytes. `None` if it has ended.
    pub(crate) fn name(self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read("comm")?).into_owned())
    }

    /// A thread that only waits for a core is not.
    pub(crate) fn is_asleep(self) -> Option<bool> {
        let stat = self.read("stat")?;
        // The state follows the thread's name, which is in brackets and may contain them.
        let state = stat.rsplit(|&byte| byte == b')').next()?.get(1)?;
        Some(matches!(state, b'S' | b'D'))
    }
}

/// Whether `address` is known to be in a `static`, or where the system does not say, is likely to be.
pub(crate) fn is_static(address: usize) -> bool {
    static STATICS: LazyLock<Option<Range<usize>>> = LazyLock::new(|| {
        let maps = cfg!(target_os = "linux").then(|| fs::read("/proc/self/maps").ok())??;
        let maps = String::from_utf8_lossy(&maps);
        let parse = |line: &str| {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
            Some((start?..end?, line.split_whitespace().nth(5).is_none()))
        };
        // This one has a value in the file. Those that start as zeros follow, in memory with no name.
        let own = (&raw const STATICS).addr();
        let mut maps = maps.lines().filter_map(parse).skip_while(|(it, _)| !it.contains(&own));
        let (data, _) = maps.next()?;
        let zeros =
            maps.next().filter(|(next, is_nameless)| *is_nameless && next.start == data.end);
        Some(data.start..zeros.map_or(data.end, |(zeros, _)| zeros.end))
    });
    if cfg!(all(any(unix, windows), not(target_os = "linux"))) {
        // A program's statics lie together. Taking other memory for one only withholds a warning.
        return address.abs_diff((&raw const STATICS).addr()) < 16 << 20;
    }
    STATICS.as_ref().is_some_and(|statics| statics.contains(&address))
}
