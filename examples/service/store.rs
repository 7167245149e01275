//! The keys, their expiry, and news of their changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use coscope::flow::{MutableSharedFlow, Overflow, SharedBuilder, Subscription};
use coscope::sync::RwLock;
use coscope::time::{self, Ticker};

const SWEEP: Duration = Duration::from_millis(50);

struct Entry {
    value: String,
    expires: Option<Instant>,
}

impl Entry {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|at| at <= time::now())
    }
}

pub(crate) struct Store {
    entries: RwLock<HashMap<String, Entry>>,
    changes: MutableSharedFlow<String>,
}

impl Store {
    pub(crate) fn new() -> Self {
        // A watcher that falls far behind misses changes, and holds up no writer.
        let changes = SharedBuilder::new().buffer(1024).on_overflow(Overflow::DropOldest).build();
        Self { entries: RwLock::default(), changes }
    }

    pub(crate) async fn get(&self, key: &str) -> Option<String> {
        let entries = self.entries.read().await;
        entries.get(key).filter(|entry| !entry.has_expired()).map(|entry| entry.value.clone())
    }

    pub(crate) async fn set(&self, key: &str, value: &str, life: Option<Duration>) {
        let expires = life.and_then(|life| time::now().checked_add(life));
        let mut entries = self.entries.write().await;
        entries.insert(key.to_owned(), Entry { value: value.to_owned(), expires });
        self.changes.emit(format!("{key} is {value}")).await;
    }

    pub(crate) fn watch(&self) -> Subscription<String> {
        self.changes.subscribe()
    }

    /// It never ends.
    pub(crate) async fn expire_keys(self: Arc<Self>) {
        let mut ticker = Ticker::fixed_rate(SWEEP);
        loop {
            ticker.tick().await;
            let mut entries = self.entries.write().await;
            let expired = Vec::from_iter(entries.extract_if(|_, entry| entry.has_expired()));
            for (key, _) in expired {
                self.changes.emit(format!("{key} expired")).await;
            }
        }
    }
}
