//! Loading each key once, however many ask for it.

mod flight;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::hash::Hash;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::{FutureExt, TryFutureExt, lazy};

use self::flight::{Flight, Load, LoadJob};
use crate::frame::current;
use crate::job::{Context, Job, Outcome, Start, budget};
use crate::scope::OwnedScope;
use crate::sys::send::{Send, Sync};

/// A cache in which callers that miss on one key share one load. Values stay until they are
/// [invalidated](Self::invalidate); failures are not kept.
///
/// Loads belong to the cache, not to the caller that began them, and are cancelled when it is
/// dropped. A failure that no caller is left to receive goes to the failure handler.
///
/// Once a caller has given up on a load, as by a timeout, that load may have stalled. It goes on, and a
/// later caller begins another beside it. The first value serves every caller, and the other loads are
/// cancelled. The time between such loads doubles from at least 10 ms to 5 s, and only a few run at once.
///
/// ```
/// use coscope::sync::SingleFlight;
///
/// # coscope::test::run_test(async {
/// let users = SingleFlight::new();
/// let first = users.get(7, async || Ok::<_, String>("Ada"));
/// let second = users.get(7, async || unreachable!("the first load serves both"));
/// assert_eq!(coscope::join((first, second)).await, (Ok("Ada"), Ok("Ada")));
/// # });
/// ```
pub struct SingleFlight<K, V, E> {
    loads: OwnedScope,
    entries: Arc<Entries<K, V, E>>,
}

/// The standard mutex, since a key's `Hash` and `Eq` have to run under it.
struct Entries<K, V, E>(Mutex<HashMap<K, Entry<V, E>>>);

enum Entry<V, E> {
    /// Shared, so that it is cloned outside the lock.
    Loaded(Arc<V>),
    Loading(Box<Flight<V, E>>),
}

/// What serves a caller.
enum Source<V, E> {
    Value(Arc<V>),
    Load(Arc<Load<V, E>>),
}

impl<K, V, E> SingleFlight<K, V, E>
where
    K: Hash + Eq + Clone + Send + 'static,
    V: Clone + Send + Sync + 'static,
    E: Clone + Debug + Send + Sync + 'static,
{
    /// Makes an empty cache, whose loads run as the children of an [`OwnedScope`] do.
    #[track_caller]
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes an empty cache whose loads get `context`, such as a dispatcher or a failure handler.
    #[track_caller]
    pub fn with_context(context: impl Into<Context>) -> Self {
        Self { loads: OwnedScope::with_context(context), entries: Entries::new() }
    }

    /// The value for `key`. It calls `load` only if there is no value, and either no load is under way
    /// or a caller has given up on the latest.
    ///
    /// # Errors
    /// Each caller that shared a failed load gets a clone of its error.
    ///
    /// # Panics
    /// If the load panics, or if this caller's own `load` is cut off by the end of the cache's runtime.
    ///
    /// # Cancellation
    /// The load goes on, for the other callers and for the cache.
    #[track_caller]
    pub fn get<Fut>(
        &self,
        key: K,
        load: impl FnOnce() -> Fut + Send + 'static,
    ) -> impl Future<Output = Result<V, E>>
    where
        Fut: Future<Output = Result<V, E>> + Send + 'static,
    {
        let (site, mut unused) = (Location::caller(), Some(load));
        async move {
            poll_fn(|cx| budget::spend(cx)).await;
            loop {
                let source = self.entries.find(&key).unwrap_or_else(|| {
                    let load = unused.take().expect("a second round has its load");
                    // Lazy, so that the loser of a race for the entry never starts.
                    let load = lazy(|_| load()).flatten().map_ok(Arc::new);
                    let job = self.loads.starting(Start::Lazy).spawn_at(site, load);
                    self.entries.begin(&key, job.shared())
                });
                let outcome = match source {
                    Source::Value(value) => return Ok(V::clone(&value)),
                    Source::Load(load) => load.outcome().await,
                };
                match outcome {
                    Outcome::Completed(value) => return Ok(V::clone(&value)),
                    Outcome::Failed(error) => return Err(error),
                    Outcome::Panicked(panic) => panic.resume(),
                    Outcome::Cancelled(_) if unused.is_some() => {}
                    Outcome::Cancelled(cancelled) => panic!("the cache's load was {cancelled}"),
                }
            }
        }
    }

    /// Forgets `key`, so that the next caller loads it again. Those who are waiting for a load still
    /// get its result, and a load that nobody waits for is cancelled.
    pub fn invalidate<Q: Hash + Eq + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        let removed = remove(&mut self.entries.lock(), key);
        drop(removed);
    }
}

impl<K, V, E> Entries<K, V, E> {
    fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<K, Entry<V, E>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K, V, E> Entries<K, V, E>
where
    K: Hash + Eq + Clone + Send + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    fn find(&self, key: &K) -> Option<Source<V, E>> {
        match self.lock().get(key)? {
            Entry::Loaded(value) => Some(Source::Value(value.clone())),
            Entry::Loading(flight) => flight.load_to_join(current::now()).map(Source::Load),
        }
    }

    /// Makes `job` a load of `key`, unless another caller has been quicker.
    fn begin(self: &Arc<Self>, key: &K, job: LoadJob<V, E>) -> Source<V, E> {
        let (for_map, now) = (key.clone(), current::now());
        let mut entries = self.lock();
        let entry =
            entries.entry(for_map).or_insert_with(|| Entry::Loading(Flight::new(now).into()));
        let (load, replaced) = match entry {
            Entry::Loaded(value) => return Source::Value(value.clone()),
            Entry::Loading(flight) => match flight.load_to_join(now) {
                Some(theirs) => return Source::Load(theirs),
                None => flight.add(job, now),
            },
        };
        drop(entries);
        drop(replaced);

        let (entries, ended, key) = (Arc::downgrade(self), Arc::downgrade(&load), key.clone());
        load.job().on_completion(move |outcome| {
            if let Some((entries, ended)) = entries.upgrade().zip(ended.upgrade()) {
                entries.settle(&key, &ended, outcome.is_completed());
            }
        });
        Source::Load(load)
    }

    /// Keeps only the value of a load that has ended, and nothing if it has none.
    fn settle(&self, key: &K, load: &Load<V, E>, has_value: bool) {
        // To look at a failure would count as receiving it.
        let value = has_value.then(|| load.share_value()).flatten();
        let mut entries = self.lock();
        let Some(entry) = entries.get_mut(key) else { return };
        let Entry::Loading(flight) = entry else { return };
        if !flight.began(load) {
            return;
        }
        let ended = flight.remove(Job::id(load.job()));
        let removed = match value {
            Some(value) => (Some(std::mem::replace(entry, Entry::Loaded(value))), None),
            None if flight.is_empty() => (None, remove(&mut entries, key)),
            None => (None, None),
        };
        drop(entries);
        drop((ended, removed));
    }
}

/// Gives back the room of a map that has mostly emptied.
fn remove<K, T, Q>(map: &mut HashMap<K, T>, key: &Q) -> Option<(K, T)>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ?Sized,
{
    const KEPT_ROOM: usize = 64;
    let removed = map.remove_entry(key);
    if map.capacity() > KEPT_ROOM.max(8 * map.len()) {
        map.shrink_to(2 * map.len());
    }
    removed
}

impl<K, V, E> Default for SingleFlight<K, V, E> {
    #[track_caller]
    fn default() -> Self {
        Self { loads: OwnedScope::new(), entries: Entries::new() }
    }
}

impl<K, V, E> Debug for SingleFlight<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.entries.lock().len();
        f.debug_struct("SingleFlight").field("keys", &keys).finish()
    }
}
