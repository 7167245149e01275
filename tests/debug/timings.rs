//! Timings. A watch is the whole process's, so each test has a process of its own.

use std::thread::sleep;

use coscope::debug::{self, CoroutineState, Timings, Warnings};
use coscope::{Job, OwnedScope, blocking, delay, run_blocking, scope, with_timeout, yield_now};

use crate::support::{ms, own_process};
use crate::{HOUR, entry, eventually, forever, waits_of};

fn watching(test: fn()) {
    own_process::run(move || {
        Warnings::none().install();
        let _watch = debug::watch();
        test();
    });
}

fn on_one_thread<T>(body: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(body)
}

fn timings(job: &Job) -> Timings {
    entry(job).timings().unwrap()
}

/// The live count and the timings of the site at `line`.
fn site(line: u32) -> (usize, Timings) {
    let dump = debug::dump();
    let found = dump.sites().iter().find(|site| site.location().line() == line);
    found.map(|site| (site.live(), site.timings())).unwrap_or_else(|| panic!("{dump}"))
}

async fn three_polls() {
    sleep(ms(20));
    yield_now().await;
    sleep(ms(40));
    yield_now().await;
}

#[test]
fn each_kind_of_child_is_counted_at_its_site_after_it_has_ended() {
    async fn check() {
        let jobs = scope(async |s| {
            [
                s.launch(three_polls()), //
                s.launch_borrowed(three_polls()),
            ]
        });
        jobs.await.iter().for_each(assert_counted);
    }
    fn assert_counted(job: &Job) {
        let (live, timings) = site(job.launch_site().line());
        assert_eq!((live, timings.polls()), (0, 3), "{job:?}");
        assert!(timings.longest_poll() >= ms(40), "{timings}");
        assert!(timings.busy() >= timings.longest_poll() + ms(20), "{timings}");
    }
    own_process::run(|| {
        Warnings::none().install();
        let local = || {
            assert_counted(&run_blocking(scope(async |s| s.launch_local(three_polls()))));
        };
        let on_workers = || tokio::runtime::Runtime::new().unwrap().block_on(check());
        for host in [|| run_blocking(check()), || on_one_thread(check()), on_workers, local] {
            // Each watch starts from zero.
            let _watch = debug::watch();
            host();
        }
    });
}

#[test]
fn a_borrowed_childs_polls_are_not_its_parents() {
    watching(|| {
        let owner = OwnedScope::new();
        let parent = owner.launch(async {
            scope(async |s| drop(s.launch_borrowed(async { sleep(ms(600)) }))).await;
            forever().await;
        });
        eventually(|| timings(&parent).polls() > 0);
        assert!(timings(&parent).busy() < ms(300), "{}", timings(&parent));
    });
}

#[test]
fn a_hop_counts_for_its_caller_and_at_its_own_site() {
    watching(|| {
        let (owner, (hop, line)) = (OwnedScope::new(), (blocking(|| sleep(ms(50))), line!()));
        let caller = owner.launch(async {
            hop.await;
            forever().await;
        });
        eventually(|| entry(&caller).waits().iter().any(|wait| wait.to_string() == "cancellation"));
        assert!(timings(&caller).longest_poll() >= ms(50), "{}", timings(&caller));
        assert_eq!(site(line).1.polls(), 1);
        assert!(site(line).1.busy() >= ms(50));
    });
}

#[test]
fn ready_time_is_that_without_a_thread_and_not_that_suspended() {
    watching(|| {
        on_one_thread(scope(async |s| {
            let (wake, woken) = tokio::sync::oneshot::channel();
            let job = s.launch(async {
                woken.await.unwrap();
                forever().await;
            });
            sleep(ms(30));
            assert!(timings(&job).ready() >= ms(30), "it counts while it lasts");
            assert!(site(job.launch_site().line()).1.ready() >= ms(30), "for its site too");
            waits_of(&job).await;
            let first = timings(&job).ready();
            assert!(first >= ms(30));

            delay(ms(600)).await;
            wake.send(()).unwrap();
            sleep(ms(30));
            waits_of(&job).await;
            let timings = timings(&job);
            assert_eq!(timings.polls(), 2);
            assert!((ms(30)..ms(600)).contains(&(timings.ready() - first)), "{timings}");
            assert!(timings.age() >= ms(660), "{timings}");
            let (live, of_site) = site(job.launch_site().line());
            assert!(live == 1 && of_site.age() >= timings.age());
            job.cancel();
        }));
    });
}

#[test]
fn code_that_runs_in_its_callers_task_or_thread_is_timed() {
    async fn check() {
        sleep(ms(30));
        yield_now().await;
        let dump = debug::dump();
        let [own] = dump.coroutines() else { panic!("{dump}") };
        assert_eq!(own.timings().unwrap().polls(), 1, "{dump}");
        assert!(own.timings().unwrap().busy() >= ms(30), "{dump}");
    }
    watching(|| {
        run_blocking(scope(|_| check()));
        on_one_thread(with_timeout(HOUR, scope(|_| check()))).unwrap();
    });
}

#[test]
fn only_what_happens_under_a_watch_is_counted() {
    own_process::run(|| {
        let owner = OwnedScope::new();
        let early = owner.launch(async { (yield_now().await, forever().await).0 });
        eventually(|| entry(&early).waits().iter().any(|wait| wait.to_string() == "cancellation"));
        assert!(entry(&early).timings().is_none() && debug::dump().sites().is_empty());

        let (first, second) = (debug::watch(), debug::watch());
        assert_eq!(timings(&early).polls(), 0);
        sleep(ms(20));
        let late = owner.launch(forever());
        eventually(|| {
            timings(&late).polls() == 1 && entry(&late).state() == CoroutineState::Suspended
        });
        assert!(timings(&early).age().max(timings(&late).age()) >= ms(20));
        drop(first);
        let text = late.dump().to_string();
        assert!(text.contains("[1 poll, busy ") && text.contains(": 1 live [1 poll"), "{text}");
        assert_eq!(late.dump().sites().len(), 1);

        drop(second);
        assert!(entry(&late).timings().is_none());
        let _third = debug::watch();
        assert_eq!(timings(&late).polls(), 0);
    });
}
