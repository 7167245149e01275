//! Children inherit the current `tracing` span.

use std::sync::Once;

use coscope::{Context, NoSpan, scope};
use tracing::{Instrument, Span, info_span};

use crate::fixtures::in_real_time;
use crate::inheritance::assert_seen_everywhere;

fn span() -> String {
    Span::current().metadata().map_or("none", |span| span.name()).to_owned()
}

fn in_request(test: impl Future<Output = ()> + Send + 'static) {
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER.call_once(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    });
    in_real_time(async || {
        test.instrument(info_span!("request")).await;
        assert_seen_everywhere(span, "none").await;
    });
}

#[test]
fn a_span_reaches_every_descendant_and_does_not_leak() {
    in_request(assert_seen_everywhere(span, "request"));
}

#[test]
fn the_innermost_span_is_inherited() {
    in_request(scope(async |s| {
        let query = assert_seen_everywhere(span, "query");
        s.spawn(query.instrument(info_span!("query"))).await;
        assert_eq!(s.spawn(async { span() }).await, "request");
    }));
}

#[test]
fn no_span_detaches_a_subtree_until_it_is_removed() {
    in_request(scope(async |s| {
        s.with(Context::of(NoSpan)).launch(scope(async |s| {
            assert_seen_everywhere(span, "none").await;
            let launch =
                |context| info_span!("job").in_scope(|| s.with(context).spawn(async { span() }));
            let children = [Context::new(), Context::without::<NoSpan>()].map(launch);
            assert_eq!(coscope::await_all(children).await, ["none", "job"]);
        }));
    }));
}
