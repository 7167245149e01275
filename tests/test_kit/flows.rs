//! Asserting on flows.

use coscope::delay;
use coscope::flow::{self, Flow};
use coscope::test::{assert_emits, run_test, timed};

use crate::assert_fails;
use crate::support::ms;

#[coscope::test]
async fn a_flow_that_matches_passes_with_its_times() {
    delay(ms(7)).await;
    let paced = flow::iter([10, 20]).on_each_async(|millis| delay(ms(millis)));
    assert_emits(timed(paced), [(10, 10), (30, 20)]).await;
}

#[test]
fn a_wrong_missing_or_extra_value_fails() {
    let check = |values| run_test(assert_emits(flow::iter(values), [1, 2]));
    assert_fails(&["emitted [2]", "expected [1, 2]", file!()], || check(2..9));
    assert_fails(&["emitted [1]"], || check(1..2));
    assert_fails(&["emitted [1, 2, 3]"], || check(1..i32::MAX));
}

#[test]
fn a_failure_after_the_right_values_fails() {
    let failing = flow::iter([1]).chain(flow::fail("broken"));
    assert_fails(&["emitted [1], and then", "broken"], || run_test(assert_emits(failing, [1])));
}
