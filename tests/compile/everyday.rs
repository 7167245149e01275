//! Each case is compiled and run inside `tokio::spawn`, `launch` and `launch_borrowed`.

use std::time::Duration;

use anyhow::Context as _;
use coscope::time::Ticker;
use coscope::{
    Dispatcher, JobState, Name, OwnedScope, Unstructured, await_all, blocking, defer_cancellation,
    delay, ensure_active, finally, global_scope, join, non_cancellable, race, race_ok, scope,
    shutdown, supervisor_scope, try_join, try_scope, try_supervisor_scope, using, with_context,
    with_dispatcher, with_timeout, yield_now,
};

use crate::support::{ms, within_time_limit};

const AMPLE: Duration = Duration::from_secs(60);

pub(crate) trait Store: Send + Sync {
    fn size(&self, key: &str) -> usize;
    fn grow(&mut self);
}

impl Store for usize {
    fn size(&self, key: &str) -> usize {
        self + key.len()
    }

    fn grow(&mut self) {
        *self += 1;
    }
}

pub(crate) fn store() -> Box<dyn Store> {
    Box::new(0)
}

pub(crate) async fn size(store: &dyn Store, key: &str) -> usize {
    yield_now().await;
    store.size(key)
}

pub(crate) async fn fetch(store: &dyn Store, key: &str) -> anyhow::Result<usize> {
    Some(size(store, key).await).filter(|&size| size > 0).context("empty")
}

async fn parse(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| format!("bad {text}"))
}

/// The block sees `$store: Box<dyn Store>` and `$keys: Vec<String>` as locals of its own task.
macro_rules! cases {
    ($(fn $name:ident($store:ident, $keys:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            let case = || async {
                let ($store, $keys) = (store(), vec!["a".to_owned(), "bc".to_owned()]);
                $body;
                anyhow::Ok(())
            };
            let everywhere = async move {
                tokio::spawn(case()).await??;
                try_scope(async |s| {
                    s.launch(case()).join().await;
                    s.launch_borrowed(case());
                    Ok(())
                })
                .await
            };
            within_time_limit(|| tokio::runtime::Runtime::new()?.block_on(everywhere)).unwrap();
        }
    )*};
}
pub(crate) use cases;

cases! {
    fn scope_with_borrowed_children_and_values(store, keys) {
        let mut written = 0;
        let (sizes, first) = scope(async |s| {
            s.launch_borrowed(async { written = size(&*store, "xyz").await });
            let first = s.spawn_borrowed(async { keys[0].as_str() });
            let mut sizes = Vec::new();
            for key in &keys {
                sizes.push(s.spawn_borrowed(size(&*store, key)));
            }
            (await_all(sizes).await, first.await)
        })
        .await;
        assert_eq!((sizes, first, written), (vec![1, 2], "a", 3));
    }

    fn await_all_over_an_iterator_of_borrowed_items(store, keys) {
        let sizes = scope(async |s| {
            await_all(keys.iter().map(|key| s.spawn_borrowed(size(&*store, key)))).await
        });
        assert_eq!(sizes.await, [1, 2]);
    }

    fn children_that_return_trait_objects(_store, keys) {
        let sum = scope(async |s| {
            let owned = s.spawn(async { store() });
            let borrowed = s.spawn_borrowed(async { store() }).outcome();
            owned.await.size(&keys[0]) + borrowed.await.ok().unwrap().size(&keys[1])
        });
        assert_eq!(sum.await, 3);
    }

    fn try_scope_with_anyhow(store, keys) {
        let sum = try_scope(async |s| -> anyhow::Result<_> {
            let fetched = s.spawn_borrowed(fetch(&*store, &keys[1]));
            let parsed = s.spawn(async { Ok("40".parse::<usize>()?) });
            s.launch(async {
                with_timeout(AMPLE, delay(ms(1))).await?;
                Ok(())
            });
            Ok(fetched.await + parsed.await + fetch(&*store, "x").await?)
        })
        .await?;
        assert_eq!(sum, 43);
    }

    fn try_scope_with_string_errors(_store, keys) {
        let result = try_scope(async |s| -> Result<_, String> {
            let bad = s.spawn_borrowed(parse(&keys[0]));
            Ok(parse("1").await? + bad.await)
        });
        assert_eq!(result.await, Err("bad a".to_owned()));
    }

    fn try_scope_with_boxed_errors(_store, keys) {
        let result = try_scope(async |s| -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let bad = s.spawn_borrowed(async { Ok(parse(&keys[0]).await? + 1) });
            let good = s.spawn(async { Ok(parse("1").await? + 1) });
            Ok(good.await + bad.await)
        });
        assert_eq!(result.await.unwrap_err().to_string(), "bad a");
    }

    fn supervisors_with_mixed_error_types(store, keys) {
        let (fetched, parsed) = supervisor_scope(async |s| {
            join((s.spawn_borrowed(fetch(&*store, &keys[0])), s.spawn(parse("x")))).await
        })
        .await;
        assert_eq!((fetched.ok(), parsed.ok()), (Some(1), None));
        let all = try_supervisor_scope(async |s| -> anyhow::Result<_> {
            let all = await_all([s.spawn(parse("1")), s.spawn_borrowed(parse("2"))]).await;
            Ok((all.ok().context("no values")?, fetch(&*store, &keys[1]).await?))
        });
        assert_eq!(all.await?, (vec![1, 2], 2));
    }

    fn nested_scopes_that_borrow_from_each_other(store, keys) {
        let sum = scope(async |outer| {
            let child = outer.spawn_borrowed(async {
                let key = keys.concat();
                scope(async |inner| inner.spawn_borrowed(size(&*store, &key)).await).await
            });
            child.await
        });
        assert_eq!(sum.await, 3);
    }

    fn joins_and_races_of_tuples(store, keys) {
        let (store, a, bc) = (&*store, &keys[0], &keys[1]);
        assert_eq!(join((size(store, a), async { bc.len() })).await, (1, 2));
        assert_eq!(try_join((fetch(store, a), async { fetch(store, bc).await })).await?, (1, 2));
        assert_eq!(race((size(store, a), async { store.size(bc) })).await, 2);
        assert_eq!(race_ok((fetch(store, a), std::future::pending())).await?, 1);
    }

    fn joins_and_races_of_arrays_and_vectors(store, keys) {
        let sizes: Vec<_> = keys.iter().map(|key| size(&*store, key)).collect();
        assert_eq!(join(sizes).await, [1, 2]);
        let fetches: Vec<_> = keys.iter().map(|key| fetch(&*store, key)).collect();
        assert_eq!(try_join(fetches).await?, [1, 2]);
        assert_eq!(try_join([parse("1"), parse(&keys[0])]).await, Err("bad a".to_owned()));
        assert_eq!(race([size(&*store, &keys[0]), size(&*store, "b")]).await, 1);
        assert_eq!(race_ok(vec![parse(&keys[1])]).await, Err("bad bc".to_owned()));
    }

    fn races_of_trait_objects_and_references(store, keys) {
        let first = race((async { store }, async { self::store() })).await;
        let key = race((async { keys[1].as_str() }, async { "other" })).await;
        assert_eq!(first.size(key), 2);
    }

    fn wrappers_around_borrowing_blocks(store, keys) {
        let limited = with_timeout(AMPLE, fetch(&*store, &keys[0])).await??;
        let named = with_context(Name::new("lookup"), fetch(&*store, &keys[1])).await?;
        let shielded = defer_cancellation(async { keys[0].as_str() }).await;
        assert_eq!((limited, named, shielded), (1, 2, "a"));
    }

    fn wrappers_around_owned_trait_objects(store, keys) {
        let store = with_dispatcher(Dispatcher::cpu(), async move { store }).await;
        let store = blocking(move || anyhow::Ok(store)).await?;
        let store = non_cancellable(async move { store }).await;
        let store = with_timeout(AMPLE, async move { store }).await?;
        assert_eq!(store.size(&keys[1]), 2);
    }

    fn finally_with_plain_and_fallible_cleanup(store, keys) {
        let plain = finally(fetch(&*store, &keys[0]), async { delay(ms(1)).await }).await?;
        let other = self::store();
        let flush = async move { fetch(&*other, "x").await.map(drop) };
        let fallible = finally(fetch(&*store, &keys[1]), flush).await?;
        let boxed = finally(async { self::store() }, yield_now()).await;
        assert_eq!((plain, fallible, boxed.size("")), (1, 2, 0));
    }

    fn using_a_trait_object(_store, keys) {
        let size = using(
            async { anyhow::Ok(store()) },
            async |mut store| {
                store.grow();
                fetch(&**store, &keys[1]).await
            },
            async |store, outcome| {
                anyhow::ensure!(outcome.is_completed());
                fetch(&*store, "").await?;
                Ok(())
            },
        );
        assert_eq!(size.await?, 3);
    }

    fn using_with_string_errors(_store, keys) {
        let sum = using(parse("1"), async |n| Ok(*n + parse(&keys[0]).await?), async |_, _| Ok(()));
        assert_eq!(sum.await, Err("bad a".to_owned()));
    }

    fn values_and_errors_whose_types_have_lifetimes(_store, keys) {
        type Boxed = Box<dyn std::error::Error + Send + Sync>;
        async fn step() -> Result<(), Boxed> {
            Ok(())
        }
        assert_eq!(join((async { 1 }, async { &*keys[0] })).await, (1, "a"));
        assert!(coscope::try_join((step(), step())).await.is_ok());
        assert!(coscope::try_join(vec![step(), step()]).await.is_ok());
        assert!(finally(step(), step()).await.is_ok());
        let all = coscope::supervisor_scope(async |s| coscope::await_all([s.spawn(step())]).await);
        assert!(all.await.is_completed());
    }

    fn handles_tickers_and_checkpoints(store, keys) {
        let owner = OwnedScope::new();
        let job = owner.launch(async {
            let mut ticker = Ticker::fixed_rate(ms(1));
            loop {
                ticker.tick().await;
                ensure_active().await;
            }
        });
        let lookup = async move { fetch(&*store, &keys[1]).await };
        let global = global_scope(Unstructured).spawn(lookup);
        assert_eq!(global.await.ok(), Some(2));
        job.cancel_and_join().await;
        owner.join().await;
        owner.cancel_and_join().await;
        shutdown(AMPLE).await?;
        assert_eq!(job.state(), JobState::Cancelled);
    }
}

#[coscope::test]
async fn local_children_and_wrapped_blocks_need_not_be_send() {
    let shared = std::rc::Rc::new(1);
    let child = shared.clone();
    let body =
        scope(async |s| join((s.spawn_local(async move { child }), async { &shared })).await);
    let (spawned, borrowed) = with_timeout(AMPLE, finally(body, async {})).await.unwrap();
    assert!(std::rc::Rc::ptr_eq(&spawned, borrowed));
}
