//! Runs a generated program on coscope, and compares its trace with the one that kotlinx.coroutines gave.

mod case;
mod pipeline;
mod program;
mod trace;

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, bail, ensure};
use coscope::test::Test;

use crate::case::Case;
use crate::program::Children;
use crate::trace::Trace;

/// Runs the case in `line` in virtual time: under the ordinary schedule, and then under that many seeded ones.
pub fn check(line: &str, schedules: u64) -> Result<()> {
    let case: Case = serde_json::from_str(line).context("not a case")?;
    for &children in ways_to_launch(&case) {
        let run = |test: Test| {
            catch_unwind(AssertUnwindSafe(|| test.run(compare(&case, children))))
                .map_err(|_| anyhow!("{} panicked", case.id))?
        };
        run(Test::new())?;
        for seed in 0..schedules {
            run(Test::new().seed(seed)).with_context(|| format!("under seed {seed}"))?;
        }
    }
    Ok(())
}

/// Runs the case in `line` on the caller's dispatcher and clock, which must keep exact time.
pub async fn check_here(line: &str) -> Result<()> {
    let case: Case = serde_json::from_str(line).context("not a case")?;
    for &children in ways_to_launch(&case) {
        compare(&case, children).await?;
    }
    Ok(())
}

/// A case that has steps runs again with borrowed children in place of owned ones.
fn ways_to_launch(case: &Case) -> &'static [Children] {
    if case.steps.is_some() { &[Children::Owned, Children::Borrowed] } else { &[Children::Owned] }
}

async fn compare(case: &Case, children: Children) -> Result<()> {
    let (Case { id, expect, .. }, trace) = (case, Trace::begin());
    let result = match (&case.steps, &case.flow) {
        (Some(steps), None) => program::run(case, steps, children, trace.clone()).await,
        (None, Some(flow)) => pipeline::run(flow, case.collector_ms, trace.clone()).await,
        _ => bail!("{id} needs either steps or a flow"),
    };
    let events = trace.end(result);
    let how = if matches!(children, Children::Borrowed) { " with borrowed children" } else { "" };
    ensure!(events == *expect, "{id} differs{how}\n  expected {expect:?}\n  got      {events:?}");
    Ok(())
}
