//! When the pool's threads start and retire.

use std::{fs, thread};

use coscope::{Dispatcher, PoolBuilder, blocking, run_blocking, scope};

use crate::fixtures::{Gate, WORKER, wait_until};
use crate::own_process::run;
use crate::support::ms;

fn workers() -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.trim() == WORKER).count()
}

#[test]
fn threads_start_on_demand_and_spare_ones_retire_under_a_trickle() {
    run(|| {
        PoolBuilder::new().cpu_threads(2).keep_alive(ms(300)).install().unwrap();
        run_blocking(scope(async |s| {
            assert_eq!(workers(), 0);
            let gate = Gate::crowd(&s, &[Dispatcher::io()], 40, 40);
            let busy = workers();
            gate.open();
            assert!((40..=44).contains(&busy), "{busy} threads");
            // Often enough to keep all of them alive, if they took turns.
            while workers() > 4 {
                blocking(|| thread::sleep(ms(1))).await;
            }
            wait_until(|| workers() <= 2);
            assert_eq!(Gate::crowd(&s, &[Dispatcher::io()], 40, 40).open(), 40);
        }));
    });
}
