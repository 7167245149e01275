//! What blocks a thread or starts one. It all compiles here, and `.ci/platform browser` checks that in the
//! browser each line that is marked is an error.
#![allow(dead_code)]

use coscope::channel::{Receiver, Sender, oneshot};
use coscope::sync::{Mutex, RateLimiter, RwLock, Semaphore};
use coscope::{Dispatcher, flow};

fn functions() {
    coscope::run_blocking(async {}); // absent
    drop(coscope::blocking(|| {})); // absent
    drop(coscope::interruptible(Dispatcher::cpu(), |_| {})); // absent
    drop(coscope::abandon_on_cancel(|| {})); // absent
    drop(coscope::test::real(Dispatcher::cpu())); // absent
    drop(coscope::test::hold_clock()); // absent
}

fn dispatchers() {
    drop(Dispatcher::io()); // absent
    drop(Dispatcher::io_unlimited()); // absent
    let _: coscope::ThreadPool; // absent
    let _: coscope::PoolBuilder; // absent
    let _: coscope::MainLoop; // absent
}

fn channels(sender: Sender<()>, receiver: Receiver<()>, producer: flow::Producer<()>) {
    let _ = sender.send_blocking(()); // absent
    let _ = receiver.recv_blocking(); // absent
    let _ = oneshot::<()>().1.recv_blocking(); // absent
    let _ = producer.send_blocking(()); // absent
}

fn locks(mutex: Mutex<()>, rw_lock: RwLock<()>, permits: Semaphore, limiter: RateLimiter) {
    drop(mutex.lock_blocking()); // absent
    drop(rw_lock.read_blocking()); // absent
    drop(rw_lock.write_blocking()); // absent
    drop(permits.acquire_blocking()); // absent
    limiter.acquire_blocking(); // absent
}

#[coscope::main] // absent
async fn entry() {}
