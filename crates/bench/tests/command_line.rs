//! The harness as its user runs it. No test depends on how long anything takes.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

const EARLIER_RUN: &str = r#"{"workload":"tree","impl":"coscope","value":100}
{"workload":"tree","impl":"smol","value":1500}
{"workload":"tree","impl":"go","value":200}
{"workload":"tree","impl":"ref:bare","value":1}
{"workload":"bounded","impl":"coscope","value":10,"size":10,"workers":2,"host":"pool"}
{"workload":"bounded","impl":"mpsc(64)","value":20,"size":10,"workers":2}
{"workload":"bounded","impl":"coscope","value":40,"size":1000,"workers":2,"host":"pool"}
{"workload":"bounded","impl":"mpsc(64)","value":20,"size":1000,"workers":2}
"#;

/// Standard output, or standard error if it fails.
fn bench<'a>(args: impl IntoIterator<Item = &'a str>) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_coscope-bench")).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn replay(values: &str, args: &[&str]) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values).unwrap();
    bench([&["--from", file.path().to_str().unwrap()], args].concat())
}

#[test]
fn the_peer_is_measured_once_for_both_hosts() {
    let args = "--json --scale 0.01 --sizes 1000 --workers 8 bounded";
    let printed = bench(args.split(' ')).unwrap();
    let case = |line| {
        let line: Value = serde_json::from_str(line).unwrap();
        assert!(line["value"].as_f64().unwrap() > 0.0);
        json!([line["impl"], line["host"], line["size"], line["workers"]])
    };
    assert_eq!(
        printed.lines().map(case).collect::<Value>(),
        json!([["coscope", "pool", 10, 8], ["coscope", "tokio", 10, 8], ["mpsc(64)", null, 10, 8]])
    );
}

#[test]
fn the_table_flags_misses_slower_rows_and_growth() {
    let table = replay(EARLIER_RUN, &[]).unwrap();
    assert!(table.contains("2.00   4.00  MISSED\n"), "{table}");
    assert!(table.contains("2.00   1.00\n"), "{table}");
    assert!(table.contains("0.50   1.00  SLOWER GROWS x4.0 (peer x1.0)\n"), "{table}");
}

#[test]
fn markdown_counts_go_as_a_peer() {
    let tables = replay(EARLIER_RUN, &["--markdown"]).unwrap();
    assert!(tables.contains("| 100 | smol 1,500 |  | 200 | **2.00** | 4 |\n"), "{tables}");
    assert!(tables.contains("| pool | 1,000 | 40.0 ↑ (**0.50**) |\n"), "{tables}");
}

#[test]
fn the_chart_puts_a_missed_bar_between_one_and_its_target() {
    let chart = replay(EARLIER_RUN, &["--chart"]).unwrap();
    // The axis runs from 1/2 at 170 to 4 at 550.
    assert!(chart.contains(r#"class="missed" x="296.7" y="89" width="126.7""#), "{chart}");
    assert!(chart.contains(r#"class="target" d="M550.0 "#), "{chart}");
}

#[test]
fn values_that_cannot_be_compared_are_refused() {
    let refusal = |values: &str, args| replay(values, args).unwrap_err();
    assert!(refusal(&EARLIER_RUN.repeat(2), &[]).contains("one run"));
    assert!(refusal("\n{", &[]).contains("line 2"));
    assert!(refusal(EARLIER_RUN, &["mpmc"]).contains("no value matches"));
    assert!(bench(["--peers", "--scale", "0.1"]).unwrap_err().contains("full size"));
}
