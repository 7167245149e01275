//! Flows over borrowed items and captures, run in the same places as the everyday cases.

use std::collections::HashSet;
use std::error::Error;
use std::fmt::Debug;

use coscope::channel::{Overflow, unbounded};
use coscope::flow::{
    self, BoxFlow, BoxFlowOnce, Flow, FlowOutput, Never, callback_flow, channel_flow, combine_all,
    flow, merge_all,
};
use coscope::{Dispatcher, try_scope, yield_now};
use futures_util::StreamExt;

use crate::everyday::{Store, cases, fetch, size, store};
use crate::support::{ms, within_time_limit};

async fn echo(text: &str) -> &str {
    yield_now().await;
    text
}

async fn checked(text: &str) -> anyhow::Result<&str> {
    Ok(echo(text).await)
}

async fn boxed_error(text: &str) -> Result<&str, Box<dyn Error + Send + Sync>> {
    Ok(echo(text).await.get(..1).ok_or("empty")?)
}

fn words(keys: &[String]) -> impl Flow<Item = &str, Error = Never> + Clone {
    flow::iter(keys).map(|key| key.as_str())
}

fn sizes(store: &dyn Store, keys: &[String]) -> impl Flow<Item = usize, Error = anyhow::Error> {
    words(keys).try_map_async(move |key| fetch(store, key))
}

fn smoothed<F: Flow<Item: Clone + PartialEq>>(
    flow: F,
) -> impl Flow<Item = F::Item, Error = F::Error> {
    flow.distinct_until_changed().on_each(|_| {}).on_start(async |_| {}).buffer(2)
}

fn prefixed<F: Flow>(flow: F, first: F::Item) -> impl Flow<Item = F::Item, Error = F::Error> {
    flow::iter([first]).chain(flow)
}

async fn length<F: Flow>(flow: F) -> FlowOutput<usize, F::Error> {
    flow.count().await
}

async fn total(flow: impl Flow<Item = usize, Error = anyhow::Error>) -> anyhow::Result<usize> {
    flow.fold(0, |sum, size| sum + size).await
}

async fn gather<T, E: Debug + Send + 'static>(
    flow: impl Flow<Item = T, Error = E>,
) -> Result<Vec<T>, E> {
    flow.buffer(1).to_vec().await
}

struct Shelf<'a> {
    titles: BoxFlow<'a, &'a str>,
}

trait Catalogue: Sync {
    fn titles(&self) -> BoxFlow<'_, &str, anyhow::Error>;
    fn matching<'a>(&'a self, start: Option<&'a str>) -> BoxFlowOnce<'a, &'a str>;
}

impl Catalogue for Vec<String> {
    fn titles(&self) -> BoxFlow<'_, &str, anyhow::Error> {
        words(self).try_map_async(checked).boxed()
    }

    fn matching<'a>(&'a self, start: Option<&'a str>) -> BoxFlowOnce<'a, &'a str> {
        match start {
            Some(start) => words(self).filter(move |title| title.starts_with(start)).boxed_once(),
            None => flow::empty().boxed_once(),
        }
    }
}

cases! {
    fn sources(store, keys) {
        let block = flow(async |out| {
            out.emit(keys[0].as_str()).await;
            out.emit_all(words(&keys).map_async(echo)).await;
        });
        let fallible = flow(async |out| {
            out.emit(checked(&keys[0]).await?).await;
            out.emit_all(words(&keys).try_map_async(checked)).await?;
            anyhow::Ok(())
        });
        let sent = channel_flow(async |out| out.send(echo(&keys[0]).await).await);
        let heard = callback_flow(|out| {
            out.try_send(keys[0].as_str()).unwrap();
            || assert_eq!(store.size(""), 0)
        });
        let called = flow::from_async(|| echo(&keys[0])).chain(flow::try_from_async(|| checked(&keys[1])));
        assert_eq!(block.chain(fallible).chain(sent).chain(heard).chain(called).count().await?, 10);
        let (tx, rx) = unbounded();
        tx.try_send(keys[1].as_str()).unwrap();
        assert_eq!(flow::from_channel(rx).first().await?, Some("bc"));
    }

    fn steps(store, keys) {
        let mut seen = 0;
        let kept = flow::iter(&keys)
            .map(|key| key.as_str())
            .filter(|key| store.size(key) > 0)
            .filter_map(|key| key.get(..))
            .try_map(|key| anyhow::Ok(key.trim()))
            .on_each(|key| seen += key.len())
            .skip(0)
            .skip_while(|key| key.is_empty())
            .take(9)
            .take_while(|key| !key.is_empty())
            .take_while_inclusive(|key| !key.is_empty())
            .distinct_until_changed()
            .distinct_until_changed_by(|key| *key)
            .distinct_until_changed_with(|last, key| last == key)
            .running_reduce(|last, key| last.max(key))
            .scan("", |_, key| key)
            .enumerate()
            .chunked(9);
        assert_eq!(kept.single().await?, Some(vec![(0, ""), (1, "a"), (2, "bc")]));
        assert_eq!(seen, 3);
    }

    fn awaited_steps(store, keys) {
        let kept = flow::iter(&keys)
            .map_async(|key| echo(key))
            .map_async(async |key| echo(key).await)
            .try_map_async(checked)
            .filter_async(async |key| size(&*store, key).await > 0)
            .filter_map_async(async |key| echo(key).await.get(..))
            .on_each_async(async |key| fetch(&*store, key).await.map(drop))
            .transform(async |key, out| out.emit(echo(key).await).await)
            .flat_map(|key| flow::iter(key.split('c')));
        assert_eq!(kept.to_vec().await?, ["a", "b", ""]);
    }

    fn endings(store, keys) {
        let guarded = flow::iter(&keys)
            .try_map_async(|key| checked(key))
            .on_start(async |out| out.emit(&keys[1]).await)
            .on_empty(async |_| fetch(&*store, "").await.map(drop))
            .on_completion(async |_| yield_now().await)
            .retry(2)
            .retry_when(|error, _| keys.contains(&error.to_string()).then_some(ms(1)))
            .map_err(|error| error.context(keys[0].clone()))
            .catch(async |_, out| out.emit(echo(&keys[0]).await).await);
        assert_eq!(guarded.to_vec().await, ["bc", "a", "bc"]);
    }

    fn awaited_totals_and_retries(store, keys) {
        let policy = coscope::retry::Backoff::from(1).when(|error: &anyhow::Error| keys.contains(&error.to_string()));
        let longest = words(&keys)
            .take_while_async(async |key| size(&*store, key).await > 0)
            .scan_async("", async |_, key| echo(key).await)
            .try_map_latest(checked)
            .retry(policy)
            .retry_when_async(async |error, _, out| Err((out.emit(&keys[0]).await, error).1))
            .fold_async("", async |longest, key| echo(key).await.max(longest));
        assert_eq!(longest.await?, "bc");
        let sizes = words(&keys).map_async(async |key| size(&*store, key).await);
        let all = flow::combine((words(&keys), sizes, words(&keys).try_map_async(checked)));
        assert_eq!(all.last().await?, Some(("bc", 2, "bc")));
    }

    fn boxed_errors(_store, keys) {
        let letters = words(&keys).try_map_async(boxed_error).try_map_concurrent(2, boxed_error);
        let letters = letters.retry(1).on_completion(async |_| {}).timeout(ms(60_000));
        assert_eq!(letters.clone().to_vec().await.unwrap(), ["a", "b"]);
        assert_eq!(letters.catch(async |error, _| drop(error)).count().await, 2);
        assert_eq!(words(&keys).map_async(boxed_error).buffer(1).count().await, 2);
    }

    fn running_ahead(store, keys) {
        let last = flow::iter(&keys)
            .map_concurrent(2, |key| echo(key))
            .map_unordered(1, async |key| echo(key).await)
            .try_map_concurrent(2, checked)
            .try_map_unordered(1, async |key| fetch(&*store, key).await.map(|_| key))
            .flat_map_merge(2, |key| flow::iter(key.lines()))
            .flat_map_latest(|key| flow(async move |out| out.emit(key).await))
            .map_latest(echo)
            .buffer_with(2, Overflow::DropOldest)
            .conflate();
        assert_eq!(last.last().await?, Some("bc"));
    }

    fn by_the_clock(store, keys) {
        let last = words(&keys)
            .debounce(ms(1))
            .debounce_by(|key| ms(store.size(key) as u64))
            .throttle(ms(1), Overflow::Wait)
            .chain(flow::from_stream(futures_util::stream::pending()))
            .sample(ms(1))
            .batch(1, ms(1))
            .timeout(ms(60_000));
        assert_eq!(last.first().await?, Some(vec!["bc"]));
    }

    fn infallible_flows_join_fallible_ones_both_ways(_store, keys) {
        let (sure, unsure) = (|| words(&keys), || words(&keys).try_map_async(checked));
        assert_eq!(sure().chain(unsure()).chain(sure()).count().await?, 6);
        assert_eq!(sure().merge(unsure()).merge(sure()).count().await?, 6);
        assert_eq!(sure().zip(unsure()).zip(sure()).count().await?, 2);
        let combined = sure().combine(unsure()).combine(sure());
        assert_eq!(combined.last().await?, Some((("bc", "bc"), "bc")));
        assert_eq!(sure().flat_map(|_| unsure()).flat_map(|_| sure()).count().await?, 8);
        assert_eq!(merge_all([unsure(), unsure()]).count().await?, 4);
        assert_eq!(combine_all([sure(), sure()]).last().await, Some(vec!["bc", "bc"]));
    }

    fn terminals(store, keys) {
        let (words, mut seen) = (|| flow::iter(&keys).map(|key| key.as_str()), Vec::new());
        words().for_each(|key| seen.push(key)).await;
        words().for_each_async(async |key| fetch(&*store, key).await.map(drop)).await?;
        words().for_each_latest(async |key| _ = size(&*store, key).await).await;
        let read = words().with_cursor(async |cursor| {
            while let Some(key) = cursor.next().await {
                seen.push(checked(key).await?);
            }
            anyhow::Ok(())
        });
        read.await?;
        assert_eq!(seen, ["a", "bc", "a", "bc"]);
        let set: HashSet<_> = words().collect().await;
        assert_eq!((set.len(), words().group_by(|key| &key[..1]).await.len()), (2, 2));
        assert_eq!(words().reduce(|a, b| a.max(b)).await, words().fold(None, |_, key| Some(key)).await);
        assert!(words().any(|key| key == keys[0]).await && words().all(|key| store.size(key) > 0).await);
        let mut stream = words().map_async(echo).into_stream();
        assert_eq!(stream.next().await, Some("a"));
        stream.stop().await;
    }

    fn owned_flows_are_handed_over(_store, keys) {
        let owned = flow::iter(keys).map_async(async |key| echo(&key).await.len());
        let owned = owned.flow_on(Dispatcher::io());
        let received = try_scope(async |s| {
            owned.clone().try_map(anyhow::Ok).launch_in(&s);
            Ok(owned.produce_in(&s).recv().await?)
        });
        assert_eq!(received.await?, 1);
    }

    fn opaque_and_generic_flows(store, keys) {
        assert_eq!(total(smoothed(sizes(&*store, &keys))).await?, 3);
        assert_eq!(length(prefixed(smoothed(words(&keys)), &keys[1])).await, 3);
        assert_eq!(length(prefixed(sizes(&*store, &keys), 0)).await?, 3);
        let letters = flow::iter(&keys).map(|key| key.as_str()).try_map_async(boxed_error);
        assert_eq!(gather(letters).await.unwrap(), ["a", "b"]);
    }

    fn boxed_flows_in_fields_and_traits(_store, keys) {
        let shelf = Shelf { titles: words(&keys).map_async(echo).boxed() };
        let catalogue: &dyn Catalogue = &keys;
        let all = shelf.titles.clone().chain(catalogue.titles()).chain(catalogue.matching(Some("b")));
        assert_eq!(all.map(|title| title.len()).to_vec().await?, [1, 2, 1, 2, 2]);
    }

    fn twenty_operators(store, keys) {
        let chain = flow::iter(&keys)
            .map(|key| key.as_str())
            .filter(|key| !key.is_empty())
            .try_map_async(async |key| checked(key).await)
            .try_map_concurrent(4, checked)
            .buffer(3)
            .transform(async |key, out| out.emit(key).await)
            .flat_map(|key| flow::iter([key, &keys[0]]))
            .flat_map_merge(3, |key| flow(async move |out| out.emit(key).await))
            .flat_map_latest(|key| flow::iter([key]))
            .merge(words(&keys))
            .on_start(async |out| out.emit("start").await)
            .on_completion(async |_| {})
            .retry(2)
            .zip(flow::iter(0..))
            .throttle(ms(1), Overflow::Wait)
            .batch(3, ms(1))
            .timeout(ms(60_000))
            .catch(async |_, _| {})
            .scan(store.size(""), |sum, batch| sum + batch.len())
            .combine(flow::iter([1]))
            .last();
        assert!(size_of_val(&chain) < 16 << 10, "{} bytes", size_of_val(&chain));
        assert_eq!(chain.await, Some((7, 1)));
    }
}
