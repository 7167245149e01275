//! Coroutines that outlast the loop, the thread or the runtime that they began on.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use coscope::test::run_test;
use coscope::{
    Dispatcher, JobState, MainLoop, OwnedScope, Unstructured, blocking, delay, finally,
    global_scope, run_blocking, yield_now,
};

use crate::own_process;
use crate::support::{Log, ms, within_time_limit};

#[test]
fn a_launch_into_a_finished_test_is_cancelled_and_leaves_io_free() {
    within_time_limit(|| {
        let escaped = run_test(async { OwnedScope::new() });
        let job = escaped.launch(async {});
        run_blocking(job.join());
        assert_eq!((job.state(), run_blocking(blocking(|| 7))), (JobState::Cancelled, 7));
    });
}

#[test]
fn work_on_the_pool_under_a_paused_clock_is_cancelled_when_its_runtime_goes() {
    within_time_limit(|| {
        let log = Log::new();
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let tokio = builder.enable_time().start_paused(true).build().unwrap();
        let job = tokio.block_on(async {
            let on_cpu = global_scope(Unstructured).with(Dispatcher::cpu() + log.handler());
            let job = on_cpu.launch(delay(Duration::from_secs(3600)));
            tokio::time::sleep(ms(1)).await;
            job
        });
        drop(tokio);
        run_blocking(job.join());
        assert_eq!((job.state(), log.texts().len()), (JobState::Cancelled, 0));
    });
}

#[test]
fn a_main_loop_in_a_thread_local_cleans_up_when_its_thread_exits() {
    thread_local!(static UI: RefCell<Option<MainLoop>> = const { RefCell::new(None) });
    own_process::run(|| {
        let log = Log::new();
        let cleanup = log.after(0, "cleaned up");
        let ui = std::thread::spawn(|| {
            UI.with_borrow_mut(|ui| {
                let main = ui.insert(MainLoop::install(|| {}).unwrap());
                global_scope(Unstructured).launch_local(finally(delay(Duration::MAX), cleanup));
                main.run_pending();
            });
        });
        ui.join().unwrap();
        assert_eq!(log.texts(), ["cleaned up"]);
    });
}

#[test]
fn a_nested_loop_runs_the_rest_of_the_outer_round() {
    own_process::run(|| {
        let (log, main) = (Log::new(), Rc::new(MainLoop::install(|| {}).unwrap()));
        let (window, dialog, closed) = (OwnedScope::new(), main.clone(), log.after(0, "closed"));
        window.launch_local(async move {
            dialog.run_pending();
            closed.await;
        });
        window.launch_local(log.after(0, "behind the dialog"));
        main.run_pending();
        assert_eq!(log.texts(), ["behind the dialog", "closed"]);
    });
}

#[coscope::test]
async fn a_loop_over_a_finished_shared_deferred_yields() {
    let done = coscope::CompletableJob::new();
    done.complete(());
    let spin = async {
        for _ in 0..10_000 {
            assert!(done.deferred().await.is_completed());
        }
        "never yielded"
    };
    let sibling = async {
        yield_now().await;
        "yielded"
    };
    assert_eq!(coscope::race((spin, sibling)).await, "yielded");
}
