//! Without a handler, a failure goes to standard error.

use coscope::{FailureHandler, Name, supervisor_scope};

use crate::in_own_process;

/// Fails a supervised job named `worker`, and checks the lines of standard error that name it.
fn reports_once(
    handler: Option<FailureHandler>,
    fail: fn() -> Result<(), &'static str>,
    [before, after]: [&str; 2],
) {
    let Some(stderr) = in_own_process(supervisor_scope(async move |s| {
        let s = handler.map_or(s.clone(), |handler| s.with(handler));
        s.with(Name::new("worker")).launch(async move { fail() });
    })) else {
        return;
    };
    let reports: Vec<_> = stderr.lines().filter(|line| line.contains("worker#")).collect();
    let [report] = reports[..] else { panic!("there should be one report in:\n{stderr}") };
    assert!(report.starts_with(&format!("coscope: {before}worker#")), "{report}");
    assert!(report.contains(&format!("(launched at {}:", file!())), "{report}");
    assert!(report.ends_with(after), "{report}");
}

#[test]
fn an_error_is_written_once_with_its_job_and_launch_site() {
    reports_once(None, || Err("no disk"), ["", r#") failed: "no disk""#]);
}

#[test]
fn a_panic_is_written_once_with_its_job_and_launch_site() {
    reports_once(None, || panic!("bad index"), ["", r#") panicked: "bad index""#]);
}

#[test]
fn a_failure_is_written_if_its_handler_panics() {
    let handler = FailureHandler::new(|_| panic!("handler"));
    let expected = ["the failure handler panicked on: ", r#") failed: "no disk""#];
    reports_once(Some(handler), || Err("no disk"), expected);
}

#[test]
fn an_installed_default_gets_what_has_no_other_handler() {
    let Some(stderr) = in_own_process(async {
        let log = crate::support::Log::new();
        assert!(log.handler().install_as_default().is_ok());
        assert!(log.handler().install_as_default().is_err());
        supervisor_scope(async |s| {
            s.launch(async { Err("no disk") });
            s.with(FailureHandler::new(|_| {})).launch(async { Err("no route") });
        })
        .await;
        assert_eq!(log.texts(), ["handled no disk"]);
    }) else {
        return;
    };
    assert!(!stderr.contains("no disk"), "{stderr}");
}
