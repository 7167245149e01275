//! What the operating system says of this process, and the limit that it puts on it.

use std::fs;

use anyhow::{Context, Result};

pub(crate) fn resident_kib() -> Result<usize> {
    Ok(memory_stats::memory_stats().context("cannot read resident memory")?.physical_mem / 1024)
}

pub(crate) fn thread_names() -> Result<Vec<String>> {
    let threads = fs::read_dir("/proc/self/task").context("counting threads needs Linux")?;
    // A thread can end between the listing and the read.
    let names =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    Ok(names.map(|name| name.trim_end().to_owned()).collect())
}

/// Caps the heap and the stacks, so that an allocation beyond `mib` aborts the process. A cap on
/// address space would also count what the allocator only reserves.
#[cfg(target_os = "linux")]
pub(crate) fn cap_memory(mib: u32) -> Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};

    let bytes = Some(u64::from(mib) << 20);
    setrlimit(Resource::Data, Rlimit { current: bytes, maximum: bytes })
        .context("cannot cap memory")
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn cap_memory(_mib: u32) -> Result<()> {
    anyhow::bail!("capping memory needs Linux")
}
