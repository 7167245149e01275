//! The runner, on the recorded cases and on files that it must reject.

#[path = "../../../tests/support/runner.rs"]
mod runner;

use std::path::{Path, PathBuf};

/// Gives whether the runner succeeded, and all that it printed. Each case limits its own time.
fn run_under(schedules: &str, file: &Path) -> (bool, String) {
    let mut runner = runner::command(env!("CARGO_BIN_EXE_coscope-conformance"));
    let output = runner.args(["--schedules", schedules]).arg(file).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Seeded schedules are the same on every platform, so an emulator is told to try fewer.
fn run(file: &Path) -> (bool, String) {
    run_under(std::env::var("COSCOPE_SCHEDULES").as_deref().unwrap_or("20"), file)
}

fn save(name: &str, text: &str) -> PathBuf {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&file, text).unwrap();
    file
}

fn run_text(name: &str, text: &str) -> (bool, String) {
    run(&save(name, text))
}

const GOOD: &str = r#"{"id":"good","steps":[["delay",5]],"expect":[[5,"done"]]}"#;

#[test]
fn job_programs_give_kotlins_traces() {
    assert_eq!(run(Path::new("cases/jobs.jsonl")), (true, "300 passed, 0 failed\n".to_owned()));
}

#[test]
fn channel_programs_give_kotlins_traces() {
    assert_eq!(run(Path::new("cases/channels.jsonl")), (true, "300 passed, 0 failed\n".to_owned()));
}

#[test]
fn flow_programs_give_kotlins_traces() {
    assert_eq!(run(Path::new("cases/flows.jsonl")), (true, "300 passed, 0 failed\n".to_owned()));
}

/// `cases/README.md` explains the one difference.
#[test]
fn hot_programs_give_kotlins_traces_but_for_a_value_that_kotlin_loses() {
    let recorded = std::fs::read_to_string("cases/hot.jsonl").unwrap();
    let (lost, delivered) =
        (r#"[1152,"emitted 19"],"#, r#"[1152,"emitted 19"],[1152,"w21 got 19"],"#);
    assert_eq!(recorded.matches(lost).count(), 1);
    let ran = run_text("hot.jsonl", &recorded.replace(lost, delivered));
    assert_eq!(ran, (true, "300 passed, 0 failed\n".to_owned()));
}

#[test]
fn a_wrong_trace_and_a_bad_line_fail_by_name() {
    let wrong = r#"{"id":"late","steps":[["delay",6]],"expect":[[5,"done"]]}"#;
    let unknown = r#"{"id":"odd","steps":[["juggle",3]],"expect":[]}"#;
    let (ok, printed) = run_text("bad.jsonl", &format!("{GOOD}\n{wrong}\n{unknown}\n"));
    assert!(!ok);
    assert!(printed.contains(":2: late differs"), "{printed}");
    assert!(printed.contains(":3: not a case: no step \"juggle\""), "{printed}");
    assert!(printed.ends_with("1 passed, 2 failed\n"), "{printed}");
}

#[test]
fn a_trace_that_depends_on_the_schedule_fails_with_a_seed() {
    let racy = r#"{"id":"racy","channels":[[1,"drop_latest"]],"steps":[
        ["scope",[["launch","a",[["send",0,1]]],["launch","b",[["send",0,2]]]]],["recv","r",0]],
        "expect":[[0,"done"],[0,"r got 1"],[0,"sent 1"],[0,"sent 2"]]}"#;
    let (ok, printed) = run_under("20", &save("racy.jsonl", &racy.replace('\n', "")));
    assert!(!ok && printed.contains(":1: under seed"), "{printed}");
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let text = format!("\u{feff}{GOOD}\r\n\r\n{GOOD}\r\n");
    assert_eq!(run_text("windows.jsonl", &text), (true, "2 passed, 0 failed\n".to_owned()));
}

#[test]
fn an_empty_file_is_no_pass() {
    let (ok, printed) = run_text("empty.jsonl", "\n");
    assert!(!ok && printed.contains("has no cases"), "{printed}");
}
