//! When the sides of a zip are stopped.

use coscope::delay;
use coscope::flow::Flow;
use coscope::test::run_test;

use super::after_each;
use crate::support::{Log, ms};

#[test]
fn the_first_side_stops_working_ahead_as_soon_as_the_second_ends() {
    run_test(async {
        let log = Log::new();
        let closed = log.after(0, "closed");
        let first = after_each(&[10, 500]).on_completion(|_| closed).buffer(1).map(|a| a + 1);
        let pairs = first.zip(after_each(&[20])).on_each_async(|_| delay(ms(100)));
        assert_eq!(
            pairs.chain(after_each(&[1]).map(|a| (a, a))).to_vec().await,
            [(11, 20), (1, 1)]
        );
        assert_eq!(log.timed(), ["closed@20"]);
    });
}
