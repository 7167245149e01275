//! The main dispatcher. A process has one, so each test that installs it has its own process.

use std::future::pending;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use coscope::{
    Dispatcher, MainLoop, OwnedScope, blocking, delay, finally, run_blocking, with_dispatcher,
    yield_now,
};

use crate::fixtures::{WORKER, panic_of, thread_name};
use crate::own_process;
use crate::support::{Log, ms, panic_message};

struct Ui {
    main: MainLoop,
    wakes: Receiver<()>,
    window: OwnedScope,
    log: Log,
}

fn on_ui_thread(test: fn(Ui)) {
    let ui = move || {
        let (proxy, wakes) = mpsc::channel();
        let main = MainLoop::install(move || _ = proxy.send(())).unwrap();
        test(Ui {
            main,
            wakes,
            window: OwnedScope::with_context(Dispatcher::main()),
            log: Log::new(),
        });
    };
    own_process::run(move || {
        thread::Builder::new().name("ui".into()).spawn(ui).unwrap().join().unwrap();
    });
}

impl Ui {
    /// Waits to be woken, runs one round, and gives everything logged so far.
    fn turn(&self) -> Vec<String> {
        self.wakes.recv().unwrap();
        self.main.run_pending();
        self.log.texts()
    }

    fn run_until_logged(&self, events: usize) -> Vec<String> {
        std::iter::repeat_with(|| self.turn()).find(|texts| texts.len() >= events).unwrap()
    }
}

fn refusal() -> String {
    MainLoop::install(|| {}).unwrap_err().to_string()
}

#[test]
fn a_local_coroutine_loads_on_io_and_comes_back_to_the_ui_thread() {
    on_ui_thread(|ui| {
        let screen = Rc::new(ui.log.clone());
        ui.window.launch_local(async move {
            screen.push(thread_name());
            screen.push(blocking(thread_name).await);
            screen.push(thread_name());
        });
        assert_eq!(ui.run_until_logged(3), ["ui", WORKER, "ui"]);
    });
}

#[test]
fn background_work_reaches_the_ui_thread_through_either_main_dispatcher() {
    on_ui_thread(|ui| {
        for main in [Dispatcher::main(), Dispatcher::main_immediate()] {
            let log = ui.log.clone();
            let update = with_dispatcher(main, async move { log.push(thread_name()) });
            ui.window.with(Dispatcher::cpu()).launch(update);
        }
        assert_eq!(ui.run_until_logged(2), ["ui", "ui"]);
    });
}

#[test]
fn main_queues_but_main_immediate_runs_inline_until_it_yields() {
    on_ui_thread(|ui| {
        for (name, main) in [("main", Dispatcher::main()), ("now", Dispatcher::main_immediate())] {
            let log = ui.log.clone();
            ui.window.with(main).launch(async move {
                log.push(format!("{name} 1"));
                yield_now().await;
                log.push(format!("{name} 2"));
            });
        }
        assert_eq!(ui.log.texts(), ["now 1"]);
        assert_eq!(ui.turn(), ["now 1", "main 1", "now 2"]);
        assert_eq!(ui.turn(), ["now 1", "main 1", "now 2", "main 2"]);
        assert!(ui.wakes.try_recv().is_err(), "an idle loop should not be woken");
    });
}

#[test]
fn main_without_a_loop_says_how_to_install_one() {
    let switch = async { with_dispatcher(Dispatcher::main(), async {}).await };
    let owner = || OwnedScope::with_context(Dispatcher::main_immediate());
    for message in [run_blocking(panic_message(switch)), panic_of(owner)] {
        assert!(message.contains("call `coscope::MainLoop::install` on the UI"), "{message}");
    }
}

#[coscope::test]
async fn main_needs_no_loop_in_virtual_time() {
    let log = Log::new();
    with_dispatcher(Dispatcher::main(), log.after(100, "shown")).await;
    assert_eq!(log.timed(), ["shown@100"]);
}

#[test]
fn a_second_loop_is_refused_until_the_first_is_dropped() {
    on_ui_thread(|ui| {
        let same_thread = "cannot install a main loop: this thread already runs a loop";
        assert_eq!(refusal(), same_thread);
        assert_eq!(
            thread::spawn(refusal).join().unwrap(),
            "cannot install a main loop: another thread has installed one"
        );
        drop(ui);
        assert_eq!(run_blocking(async { refusal() }), same_thread);
        assert!(MainLoop::install(|| {}).is_ok());
    });
}

#[test]
fn the_ui_thread_refuses_to_block() {
    on_ui_thread(|_ui| {
        let message = panic_of(|| run_blocking(async {}));
        assert!(message.starts_with("cannot block a thread that other coroutines"), "{message}");
        assert!(message.contains("in a UI callback, launch it"), "{message}");
    });
}

/// Takes a while, and records the thread that it ends on.
async fn save(log: Log) {
    delay(ms(20)).await;
    log.push(thread_name());
}

#[test]
fn dropping_the_loop_cancels_its_coroutines_and_runs_their_cleanup() {
    on_ui_thread(|ui| {
        let saving = || finally(pending::<()>(), save(ui.log.clone()));
        let jobs = [ui.window.launch_local(saving()), ui.window.launch(saving())];
        ui.turn();
        let queued = ui.window.with(Dispatcher::main()).launch(saving());
        drop(ui.main);
        assert!(jobs.iter().chain([&queued]).all(|job| job.is_cancelled() && job.is_finished()));
        assert_eq!(ui.log.texts(), ["ui"; 3]);
    });
}

#[test]
fn dropping_the_loop_serves_the_cleanup_of_scopes_that_were_dropped_before() {
    on_ui_thread(|ui| {
        let (worker, log) = (OwnedScope::new(), ui.log.clone());
        ui.window.launch(finally(pending::<()>(), save(log.clone())));
        worker.launch(finally(pending::<()>(), async {
            delay(ms(20)).await;
            with_dispatcher(Dispatcher::main(), save(log)).await;
        }));
        drop((worker, ui.window, ui.main));
        assert_eq!(ui.log.texts(), ["ui"; 2]);
    });
}

#[test]
fn a_background_child_outlasts_the_others_when_the_loop_is_dropped() {
    on_ui_thread(|ui| {
        ui.window.launch_background(finally(pending::<()>(), ui.log.after(0, "background")));
        ui.window.launch(finally(pending::<()>(), save(ui.log.clone())));
        drop(ui.main);
        assert_eq!(ui.log.texts(), ["ui", "background"]);
    });
}

#[test]
fn dropping_the_loop_gives_up_on_cleanup_that_is_stuck_and_names_it() {
    own_process::run(|| {
        coscope::PoolBuilder::new().exit_grace(ms(50)).install().unwrap();
        let (main, log) = (MainLoop::install(|| {}).unwrap(), Log::new());
        let window = OwnedScope::with_context(Dispatcher::main() + log.handler());
        window.launch(finally(pending::<()>(), pending::<()>()));
        drop(main);
        assert!(log.texts()[0].contains("left unfinished"), "{:?}", log.texts());
    });
}

#[test]
fn a_job_that_goes_to_a_loop_that_has_gone_is_cancelled_and_its_cleanup_runs_whole() {
    on_ui_thread(|ui| {
        drop(ui.main);
        let (worker, log) = (OwnedScope::with_context(ui.log.handler()), ui.log.clone());
        let body = with_dispatcher(Dispatcher::main(), log.after(0, "shown"));
        let job = worker.launch(finally(body, async move {
            with_dispatcher(Dispatcher::main(), save(log.clone())).await;
            log.push("closed");
        }));
        run_blocking(job.join());
        assert_eq!(job.state(), coscope::JobState::Cancelled);
        assert_eq!(ui.log.texts(), [WORKER, "closed"]);

        let message = panic_of(|| run_blocking(with_dispatcher(Dispatcher::main(), async {})));
        assert!(message.contains(file!()) && message.contains("has closed"), "{message}");
    });
}

#[test]
fn a_scope_reports_a_launch_with_no_loop_and_goes_on_with_the_next_loop() {
    on_ui_thread(|mut ui| {
        drop(ui.main);
        let refused = ui.window.with(ui.log.handler()).launch(ui.log.after(0, "lost"));
        assert!(refused.is_cancelled());
        let (proxy, wakes) = mpsc::channel();
        (ui.main, ui.wakes) = (MainLoop::install(move || _ = proxy.send(())).unwrap(), wakes);
        ui.window.launch(save(ui.log.clone()));
        assert_eq!(ui.log.texts().len(), 1);
        let texts = ui.run_until_logged(2);
        assert!(texts[0].contains("never ran: its dispatcher had closed"), "{texts:?}");
        assert_eq!(texts[1], "ui");
    });
}

#[test]
fn a_child_with_a_thread_bound_value_ends_after_its_loop_has_gone() {
    struct Bound;

    impl coscope::ThreadBound for Bound {
        type Saved = ();

        fn install(&self) {}

        fn restore(&self, (): ()) {}
    }

    on_ui_thread(|ui| {
        let log = ui.log.clone();
        let cleanup =
            coscope::with_context(coscope::Name::new("closing"), async move { log.push("closed") });
        let bound = ui.window.with(coscope::Context::thread_bound(Bound));
        bound.launch(finally(pending::<()>(), cleanup));
        assert!(ui.turn().is_empty());
        drop((bound, ui.window, ui.main));
        assert!(run_blocking(coscope::shutdown(ms(10_000))).is_ok());
        assert_eq!(ui.log.texts(), ["closed"]);
    });
}
