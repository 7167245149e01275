//! Asking the system whether another thread is asleep. Only Linux says.

use std::fs;
use std::num::NonZeroU32;

#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadProbe(Option<NonZeroU32>);

impl ThreadProbe {
    pub(crate) fn this_thread() -> Self {
        let path = cfg!(target_os = "linux").then(|| fs::read_link("/proc/thread-self").ok());
        Self(path.flatten().and_then(|path| path.file_name()?.to_str()?.parse().ok()))
    }

    /// A thread that only waits for a core is not.
    pub(crate) fn is_asleep(self) -> Option<bool> {
        let stat = fs::read(format!("/proc/self/task/{}/stat", self.0?)).ok()?;
        // The state follows the thread's name, which is in brackets and may contain them.
        let state = stat.rsplit(|&byte| byte == b')').next()?.get(1)?;
        Some(matches!(state, b'S' | b'D'))
    }
}
