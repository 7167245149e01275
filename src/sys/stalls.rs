//! With `--cfg coscope_stalls`, threads doze off at random, as if they were preempted. That makes a
//! race whose window is a few instructions wide happen within seconds.

#[inline]
pub(crate) fn stall_now_and_then() {
    if cfg!(coscope_stalls) && fastrand::u32(..200) == 0 {
        std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(1..200)));
    }
}
