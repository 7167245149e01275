//! Channels, select, locks and fan-out, run in the same places as the everyday cases.

use std::error::Error;

use coscope::channel::{bounded, unbounded};
use coscope::select::{Selected, any, on_timeout, select, select_unbiased};
use coscope::sync::{Mutex, RateLimiter, RwLock, Semaphore, SingleFlight};
use coscope::{fan_out, fan_out_stream, in_parallel, scope, try_scope, yield_now};
use futures_util::StreamExt;

use crate::everyday::{cases, fetch, size, store};
use crate::support::{ms, within_time_limit};

type BoxError = Box<dyn Error + Send + Sync>;

async fn first_letter(text: &str) -> Result<&str, BoxError> {
    yield_now().await;
    Ok(text.get(..1).ok_or("empty")?)
}

cases! {
    fn channel_of_borrowed_values(_store, keys) {
        let ((out, mut inbox), mut batch) = (bounded(4), Vec::new());
        out.send(keys[0].as_str()).await.unwrap();
        out.send_from(&mut Some(&keys[1])).await?;
        out.send("d").await.unwrap();
        assert_eq!(inbox.recv().await?, "a");
        assert_eq!(inbox.next().await, Some("bc"));
        assert_eq!((inbox.recv_many(&mut batch, 8).await?, batch), (1, vec!["d"]));
    }

    fn channel_of_boxed_errors(_store, keys) {
        let ((out, inbox), mut batch) = (unbounded(), Vec::new());
        out.send(first_letter(&keys[1]).await).await.unwrap();
        out.send_from(&mut Some(first_letter("").await)).await?;
        assert_eq!(inbox.recv().await?.unwrap(), "b");
        inbox.recv_many(&mut batch, 8).await?;
        assert_eq!(batch.remove(0).unwrap_err().to_string(), "empty");
    }

    fn select_over_channel_clauses(_store, keys) {
        let ((out, inbox), mut slot) = (bounded(1), Some(first_letter(&keys[1]).await));
        assert_eq!(select((out.on_send(&mut slot),)).await, Selected::First(Ok(())));
        match select_unbiased((inbox.on_recv(), on_timeout(ms(60_000)))).await {
            Selected::First(letter) => assert_eq!(letter?.unwrap(), "b"),
            Selected::Second(()) => unreachable!(),
        }
    }

    fn select_over_borrowing_futures(store, keys) {
        let mutex = Mutex::new(keys[0].as_str());
        let block = async { fetch(&*store, &keys[0]).await };
        match select((first_letter(&keys[1]), block, mutex.lock())).await {
            Selected::Third(key) => assert_eq!(*key, "a"),
            Selected::First(_) | Selected::Second(_) => unreachable!(),
        }
    }

    fn select_over_any_future(_store, keys) {
        let (index, letter) = select(any(keys.iter().map(|key| first_letter(key)))).await;
        assert_eq!((index, letter.unwrap()), (0, "a"));
    }

    fn select_over_any_channel_within_a_tuple(_store, keys) {
        let channels = [bounded(1), bounded(1)];
        channels[1].0.send(keys[1].as_str()).await.unwrap();
        let inboxes = any(channels.iter().map(|(_, inbox)| inbox.on_recv()));
        let optional = any(keys.first().map(|key| async move { first_letter(key).await }));
        assert!(matches!(select((inboxes, optional)).await, Selected::First((1, Ok("bc")))));
    }

    fn locks_held_across_suspensions(store, keys) {
        let (mutex, semaphore) = (std::sync::Arc::new(Mutex::new(store)), Semaphore::new(1));
        let _permit = semaphore.acquire().await;
        mutex.clone().lock_owned().await.grow();
        let store = mutex.lock().await;
        assert_eq!(size(&**store, &keys[1]).await, 3);
    }

    fn readers_and_limits_held_across_suspensions(store, keys) {
        let (lock, semaphore) = (std::sync::Arc::new(RwLock::new(store)), Semaphore::new(2));
        let _permits = semaphore.acquire_many(2).await;
        RateLimiter::new(1, ms(1)).acquire().await;
        lock.clone().write_owned().await.grow();
        let store = lock.read().await;
        assert_eq!(size(&**store, &keys[1]).await, 3);
    }

    fn with_lock_on_borrowed_values(_store, keys) {
        let letters = Mutex::new(Vec::new());
        let pushed = letters.with_lock(async |mut letters| -> Result<_, BoxError> {
            letters.push(first_letter(&keys[1]).await?);
            Ok(letters[0])
        });
        assert_eq!(pushed.await.unwrap(), "b");
    }

    fn with_lock_on_a_trait_object(store, keys) {
        let store = Mutex::new(store);
        assert_eq!(store.with_lock(async |store| fetch(&**store, &keys[1]).await).await?, 2);
    }

    fn with_permit_on_borrowed_values(_store, keys) {
        assert_eq!(Semaphore::new(1).with_permit(first_letter(&keys[1])).await.unwrap(), "b");
    }

    fn fan_out_with_an_async_closure(store, keys) {
        assert_eq!(fan_out(&keys, 2, async |key| size(&*store, key).await).to_vec().await, [1, 2]);
    }

    fn fan_out_with_boxed_errors(_store, keys) {
        let letters = fan_out(&keys, 2, |key| first_letter(key)).try_to_vec().await;
        assert_eq!(letters.unwrap(), ["a", "b"]);
    }

    fn fan_out_over_an_adapted_iterator(store, keys) {
        let items = keys.iter().map(|key| key.as_str()).filter(|key| key.len() > 1);
        assert_eq!(fan_out(items, 2, |key| fetch(&*store, key)).try_to_vec().await?, [2]);
    }

    fn fan_out_into_a_borrowing_consumer(_store, keys) {
        let mut seen = Vec::new();
        fan_out(&keys, 2, async |key| key.as_str()).for_each(|key| seen.push(key)).await;
        let letters = fan_out(&keys, 1, async |key| first_letter(key).await).as_completed();
        letters.try_for_each(|letter| seen.push(letter)).await.unwrap();
        assert_eq!(seen, ["a", "bc", "a", "b"]);
    }

    fn fan_out_over_a_stream_of_borrowed_items(_store, keys) {
        let items = futures_util::stream::iter(keys.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(fan_out_stream(items, 2, first_letter).try_to_vec().await.unwrap(), ["a", "b"]);
    }

    fn fan_out_in_parallel(_store, _keys) {
        let letters = fan_out(["a", "bc"], 2, |key| in_parallel(first_letter(key)));
        assert_eq!(letters.try_to_vec().await.unwrap(), ["a", "b"]);
    }

    fn single_flight_with_string_slices(_store, _keys) {
        let cache = SingleFlight::new();
        let letter = cache.get("bc", async || first_letter("bc").await.map_err(|_| "failed")).await;
        assert_eq!(letter, Ok("b"));
    }

    fn single_flight_with_a_shared_boxed_error(store, keys) {
        let (cache, key) = (SingleFlight::new(), keys[0].clone());
        let load = async move || {
            first_letter(&key).await.map(|_| store.size(&key)).map_err(std::sync::Arc::new)
        };
        assert_eq!(cache.get(keys[0].clone(), load).await.unwrap(), 1);
    }

    fn produce_with_boxed_errors(_store, _keys) {
        let letter = try_scope(async |s| -> Result<_, BoxError> {
            let letters = s.produce(0, async |out| Ok(out.send(first_letter("bc").await?).await?));
            Ok(letters.recv().await?)
        });
        assert_eq!(letter.await.unwrap(), "b");
    }

    fn actor_that_owns_a_trait_object(store, _keys) {
        let (out, sizes) = unbounded();
        scope(async |s| {
            let actor = s.actor(1, async move |inbox| {
                while let Ok(key) = inbox.recv().await {
                    out.send(size(&*store, key).await).await.unwrap();
                }
            });
            actor.send("bc").await
        })
        .await?;
        assert_eq!(sizes.recv().await?, 2);
    }
}
