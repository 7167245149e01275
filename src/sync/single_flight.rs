//! Loading each key once, however many ask for it.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::hash::Hash;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::{FutureExt, lazy};

use crate::job::{Context, Job, Outcome, Site, Start};
use crate::scope::{OwnedScope, SharedDeferred};

type Entries<K, V, E> = Mutex<HashMap<K, SharedDeferred<V, E>>>;

/// A cache in which callers that miss on one key share one load. Values stay until they are
/// [invalidated](Self::invalidate); failures are not kept.
///
/// Loads belong to the cache, not to the caller that began them, and are cancelled when it is
/// dropped. A failure that no caller is left to receive goes to the failure handler.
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
    /// The standard mutex, since a key's `Hash` and `Eq` have to run under it.
    entries: Arc<Entries<K, V, E>>,
}

fn lock<K, V, E>(entries: &Entries<K, V, E>) -> MutexGuard<'_, HashMap<K, SharedDeferred<V, E>>> {
    entries.lock().unwrap_or_else(PoisonError::into_inner)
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
        Self { loads: OwnedScope::with_context(context), entries: Arc::default() }
    }

    /// The value for `key`. It calls `load` only if there is neither a value nor a load under way.
    ///
    /// # Errors
    /// Each caller that shared a failed load gets a clone of its error.
    ///
    /// # Panics
    /// If the load panics, or its runtime ends before it does.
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
        let site = Location::caller();
        async move {
            let known =
                lock(&self.entries).get(&key).filter(|entry| !entry.is_cancelled()).cloned();
            match known.unwrap_or_else(|| self.begin(key, lazy(|_| load()).flatten(), site)).await {
                Outcome::Completed(value) => Ok(value),
                Outcome::Failed(error) => Err(error),
                Outcome::Panicked(panic) => panic.resume(),
                Outcome::Cancelled(cancelled) => panic!("the cache's load was {cancelled}"),
            }
        }
    }

    /// The load is lazy, so that the loser of a race for the entry never starts.
    fn begin(
        &self,
        key: K,
        load: impl Future<Output = Result<V, E>> + Send + 'static,
        site: Site,
    ) -> SharedDeferred<V, E> {
        let ours = self.loads.starting(Start::Lazy).spawn_at(site, load).shared();
        let (for_map, mut entries) = (key.clone(), lock(&self.entries));
        if let Some(theirs) = entries.get(&key).filter(|entry| !entry.is_cancelled()) {
            let theirs = theirs.clone();
            drop(entries);
            return theirs;
        }
        let failed = entries.insert(for_map, ours.clone());
        drop(entries);
        drop(failed);

        let (entries, id) = (Arc::downgrade(&self.entries), ours.id());
        ours.on_completion(move |outcome| {
            if let Some(entries) = entries.upgrade().filter(|_| !outcome.is_completed()) {
                let mut entries = lock(&entries);
                let is_ours = entries.get(&key).is_some_and(|entry| Job::id(entry) == id);
                let removed = is_ours.then(|| entries.remove_entry(&key));
                drop(entries);
                drop(removed);
            }
        });
        ours
    }

    /// Forgets `key`, so that the next caller loads it again. Those who are waiting for a load still
    /// get its result.
    pub fn invalidate<Q: Hash + Eq + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        let removed = lock(&self.entries).remove_entry(key);
        drop(removed);
    }
}

impl<K, V, E> Default for SingleFlight<K, V, E> {
    #[track_caller]
    fn default() -> Self {
        Self { loads: OwnedScope::new(), entries: Arc::default() }
    }
}

impl<K, V, E> Debug for SingleFlight<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SingleFlight").field("keys", &lock(&self.entries).len()).finish()
    }
}
