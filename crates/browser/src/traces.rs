//! The programs whose traces were recorded from Kotlin.

use coscope_conformance::{check, check_here};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "/page.js")]
extern "C" {
    /// From now on the page's clock stands still, and jumps to the next timeout when nothing else is due.
    #[wasm_bindgen(js_name = skipWaits)]
    fn skip_waits();
}

const FILES: [&str; 4] = [
    include_str!("../../conformance/cases/jobs.jsonl"),
    include_str!("../../conformance/cases/channels.jsonl"),
    include_str!("../../conformance/cases/flows.jsonl"),
    include_str!("../../conformance/cases/hot.jsonl"),
];

fn cases() -> impl Iterator<Item = &'static str> {
    FILES.iter().flat_map(|file| file.lines())
}

/// The cases' README explains the one difference, which every platform has.
fn judge(results: Vec<Result<(), String>>) {
    assert_eq!(results.len(), 1200);
    let failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    let [failure] = &failures[..] else { panic!("{}", failures.join("\n")) };
    let [id, expected, got] = failure.lines().collect::<Vec<_>>()[..] else { panic!("{failure}") };
    assert_eq!(id, "hot-1-266 differs");
    let without_delivery = got.replace(r#"(1152, "w21 got 19"), "#, "");
    assert_eq!(without_delivery.replace("got      [", "expected ["), expected);
}

#[wasm_bindgen]
pub async fn kotlins_traces_on_the_pages_loop() {
    skip_waits();
    let mut results = Vec::new();
    for case in cases() {
        results.push(check_here(case).await.map_err(|error| format!("{error:#}")));
    }
    judge(results);
}

#[wasm_bindgen]
pub fn kotlins_traces_under_seeded_schedules() {
    judge(cases().map(|case| check(case, 2).map_err(|error| format!("{error:#}"))).collect());
}
