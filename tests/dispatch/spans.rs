//! Children inherit the current `tracing` span.

use std::sync::Once;

use coscope::{Context, NoSpan, scope};
use futures_util::FutureExt;
use tracing::{Instrument, Span, info_span};
use tracing_subscriber::layer::{Identity, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

use crate::fixtures::in_real_time;
use crate::inheritance::assert_seen_everywhere;

fn span() -> String {
    Span::current().metadata().map_or("none", |span| span.name()).to_owned()
}

fn in_request(test: impl Future<Output = ()> + Send + 'static) {
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER.call_once(|| {
        // A registry forgets a closed span only when it has a layer.
        let subscriber = tracing_subscriber::registry().with(Identity::new());
        tracing::subscriber::set_global_default(subscriber).unwrap();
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
fn each_child_of_one_handle_gets_the_span_that_it_is_launched_in() {
    in_request(async {});
    in_real_time(async || {
        let spans = scope(async |s| {
            let s = s.with(Context::of(7_u8));
            let launch = || s.spawn(async { span() });
            let [a, b] = [|| info_span!("a"), || info_span!("b")];
            coscope::await_all([launch(), a().in_scope(launch), b().in_scope(launch), launch()])
                .await
        });
        assert_eq!(spans.await, ["none", "a", "b", "none"]);
    });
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

#[test]
fn a_handle_does_not_keep_the_span_of_a_finished_child_open() {
    in_request(async {
        let query = info_span!("query");
        let id = query.id().unwrap();
        let mut job = None;
        scope(async |s| job = Some(query.in_scope(|| s.launch(async {})))).await;
        drop(query);
        let is_open = || {
            tracing::dispatcher::get_default(|it| {
                it.downcast_ref::<Registry>().unwrap().span(&id).is_some()
            })
        };
        // The child's thread lets go just after it has left its scope.
        while is_open() {
            coscope::yield_now().await;
        }
        assert!(job.unwrap().is_finished());
    });
}

#[test]
fn cleanup_keeps_its_span_after_a_foreign_drop() {
    in_request(async {
        let (sender, seen) = tokio::sync::oneshot::channel();
        let guarded =
            coscope::finally(std::future::pending::<()>(), async { sender.send(span()).unwrap() });
        assert_eq!(guarded.instrument(info_span!("query")).now_or_never(), None);
        assert_eq!(seen.await.unwrap(), "query");
    });
}
