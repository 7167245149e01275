//! How much the shared pool runs at once, and how that is set.

use std::sync::{Arc, Barrier};
use std::thread;

use coscope::{
    Dispatcher, PoolBuilder, await_all, blocking, delay, is_active, run_blocking, scope,
    with_dispatcher,
};

use crate::fixtures::{Gate, WORKER, assert_parallelism, cores, panic_of, thread_name};
use crate::own_process::{run, run_with};
use crate::support::ms;

const CPU: &str = "COSCOPE_CPU_THREADS";
const IO: &str = "COSCOPE_IO_THREADS";

fn assert_sizes(cpu: usize, io: usize) {
    // A crowd is 200 for each entry.
    assert_parallelism(&vec![Dispatcher::cpu(); cpu.div_ceil(100)], cpu);
    assert_parallelism(&vec![Dispatcher::io(); io.div_ceil(100)], io);
}

fn refusal(builder: PoolBuilder) -> String {
    builder.install().unwrap_err().to_string()
}

#[test]
fn empty_variables_give_the_defaults() {
    run_with(&[(CPU, ""), (IO, " ")], || assert_sizes(cores().max(2), cores().max(64)));
}

#[test]
fn variables_set_the_sizes() {
    run_with(&[(CPU, "3"), (IO, " 5 ")], || assert_sizes(3, 5));
}

#[test]
fn the_builder_wins_over_a_variable_and_leaves_the_other() {
    run_with(&[(CPU, "many"), (IO, "5")], || {
        PoolBuilder::new().cpu_threads(1).install().unwrap();
        assert_sizes(1, 5);
    });
}

#[test]
fn a_bad_variable_is_named_by_the_builder_and_by_the_first_use() {
    let cases = [(CPU, "0", 4096), (CPU, "4097", 4096), (IO, "-1", 65_536), (IO, "2.5", 65_536)];
    for (variable, value, most) in cases {
        run_with(&[(variable, value)], move || {
            let expected =
                format!("{variable} must be a whole number from 1 to {most}, not {value:?}");
            assert_eq!(refusal(PoolBuilder::new()), expected);
            assert_eq!(panic_of(|| run_blocking(async {})), expected);
        });
    }
}

#[test]
fn a_bad_size_is_named_and_a_good_one_can_follow_once() {
    run(|| {
        assert_eq!(
            refusal(PoolBuilder::new().cpu_threads(0)),
            r#"PoolBuilder::cpu_threads must be a whole number from 1 to 4096, not "0""#
        );
        assert_eq!(
            refusal(PoolBuilder::new().io_threads(65_537)),
            r#"PoolBuilder::io_threads must be a whole number from 1 to 65536, not "65537""#
        );
        PoolBuilder::new().cpu_threads(3).io_threads(7).install().unwrap();
        assert!(refusal(PoolBuilder::new().cpu_threads(1)).contains("already in use"));
        assert_sizes(3, 7);
    });
}

#[test]
fn the_builder_is_refused_after_the_first_use() {
    run_blocking(async {});
    assert_eq!(
        refusal(PoolBuilder::new()),
        "the pool is already in use: call `PoolBuilder::install` first in `main`"
    );
}

#[test]
fn a_thousand_blocking_seconds_are_all_in_flight_on_io_unlimited() {
    run(|| {
        let all_in_flight = Arc::new(Barrier::new(1000));
        let call = |all_in_flight: Arc<Barrier>| async move {
            all_in_flight.wait();
            thread::sleep(ms(1000));
            thread_name()
        };
        let threads = run_blocking(scope(async |s| {
            let s = s.with(Dispatcher::io_unlimited());
            await_all((0..1000).map(|_| s.spawn(call(all_in_flight.clone())))).await
        }));
        assert_eq!(threads, [WORKER; 1000]);
    });
}

#[test]
fn cpu_io_and_views_share_threads_and_a_hop_can_stay_on_its_own() {
    run(|| {
        let io = Dispatcher::io();
        for dispatcher in [Dispatcher::cpu(), io.limited_parallelism(100), io] {
            assert_eq!(run_blocking(with_dispatcher(dispatcher, async { thread_name() })), WORKER);
        }
        let id = || thread::current().id();
        let stayed = run_blocking(with_dispatcher(Dispatcher::cpu(), async move {
            let mut stayed = 0;
            for _ in 0..100 {
                stayed += usize::from(id() == blocking(id).await);
            }
            stayed
        }));
        assert_ne!(stayed, 0);
    });
}

#[test]
fn a_tokio_heartbeat_goes_on_while_queries_fill_cpu() {
    run_with(&[(CPU, "2")], || {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        tokio.block_on(scope(async |s| {
            let heartbeat = s.spawn(async {
                for _ in 0..5 {
                    delay(ms(2)).await;
                }
                "five beats"
            });
            let gate = Gate::crowd(&s, &[Dispatcher::cpu()], 8, 2);
            assert_eq!((heartbeat.await, gate.open()), ("five beats", 2));

            let (fetched, has_fetched) = tokio::sync::oneshot::channel();
            let query = s.launch(with_dispatcher(Dispatcher::cpu(), async {
                tokio::time::sleep(ms(1)).await;
                fetched.send(thread_name()).unwrap();
                while is_active() {}
            }));
            assert_eq!(has_fetched.await.unwrap(), WORKER);
            query.cancel_and_join().await;
        }));
    });
}
