//! Keeping each timed poll, for a recording.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::timing::{SHARDS, Shard, Watcher, own_shard};
use super::{JobId, Kind, Name, Node, Site};
use crate::sys::{self, quick_clock, sync::MutexGuard};
use crate::timer::NEVER;

/// Room is taken for this many events at a time, so that threads seldom share the count.
const CHUNK: usize = 512;

pub(crate) enum Event {
    /// It comes before the first poll of a coroutine, a hop, or anything below it, on each thread.
    Met {
        id: JobId,
        parent: Option<JobId>,
        is_hop: bool,
        site: Site,
        name: Option<Name>,
        launched: u64,
    },
    Poll {
        id: JobId,
        time: Range<u64>,
        ready: u64,
        thread: usize,
        has_ended: bool,
    },
}

struct Room {
    bytes: AtomicUsize,
    ran_out_at: AtomicU64,
}

impl Room {
    fn take(&self, bytes: usize) -> bool {
        let take = |left: usize| left.checked_sub(bytes);
        let fits = self.bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        if !fits {
            self.ran_out_at.fetch_min(quick_clock::now(), Ordering::Relaxed);
        }
        fits
    }

    fn has_run_out(&self) -> bool {
        self.ran_out_at.load(Ordering::Relaxed) != NEVER
    }
}

/// One shard's part of one recording.
struct Track {
    room: Arc<Room>,
    met: HashSet<JobId, BuildHasherDefault<DefaultHasher>>,
    chunks: Vec<Vec<Event>>,
}

impl Track {
    fn push(&mut self, event: Event) {
        if self.chunks.last().is_none_or(|last| last.len() == CHUNK) {
            if !self.room.take(CHUNK * size_of::<Event>() + 3 * size_of::<Vec<Event>>()) {
                return;
            }
            self.chunks.push(Vec::with_capacity(CHUNK));
        }
        self.chunks.last_mut().expect("there is one now").push(event);
    }
}

/// One for each recording that is under way.
#[derive(Default)]
pub(super) struct Tracks(Vec<Track>);

impl Tracks {
    fn with_room(&mut self) -> impl Iterator<Item = &mut Track> {
        self.0.iter_mut().filter(|track| !track.room.has_run_out())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `shard` is this thread's.
    #[inline(never)]
    pub(super) fn add_poll(
        mut shard: MutexGuard<'_, Shard>,
        node: &Node,
        time: Range<u64>,
        ready: u64,
        has_ended: bool,
    ) {
        let (id, thread, mut is_new) = (node.id(), sys::thread_number(), false);
        for track in shard.tracks.with_room() {
            track.push(Event::Poll { id, time: time.clone(), ready, thread, has_ended });
            is_new |= !track.met.contains(&id);
        }
        drop(shard);
        let mut next = is_new.then(|| node.clone());
        while let Some(node) = next {
            next = introduce(&node);
        }
    }
}

/// Gives the coroutine above `node`, if a recording may not have met that either.
fn introduce(node: &Node) -> Option<Node> {
    /// At most, while the set grows.
    const BYTES_IN_SET: usize = 32;
    let (above, env) = (node.parent().map(|parent| parent.coroutine()), node.shared_env());
    let name = env.as_ref().filter(|env| env.is_named).and_then(|env| env.context.get::<Name>());
    let (id, site, is_hop) = (node.id(), node.site(), node.kind() == Kind::Hop);
    let (parent, launched) = (above.as_ref().map(Node::id), node.timing()?.launched);
    let bytes = BYTES_IN_SET + name.map_or(0, |name| 16 + name.as_str().len());
    let mut is_new = false;
    for track in own_shard().tracks.with_room() {
        if !track.met.contains(&id) && track.room.take(bytes) {
            is_new = track.met.insert(id);
            track.push(Event::Met { id, parent, is_hop, site, name: name.cloned(), launched });
        }
    }
    above.filter(|_| is_new)
}

/// A recording that is under way.
pub(crate) struct Tape {
    room: Arc<Room>,
    began: u64,
    _watcher: Watcher,
}

/// What a [`Tape`] has kept.
pub(crate) struct Taped {
    /// It ends early if the room ran out.
    pub(crate) time: Range<u64>,
    pub(crate) is_full: bool,
    pub(crate) chunks: Vec<Vec<Event>>,
}

impl Tape {
    pub(crate) fn start(bytes: usize) -> Self {
        let room = Arc::new(Room { bytes: bytes.into(), ran_out_at: NEVER.into() });
        let tape = Self { _watcher: Watcher::new(), room, began: quick_clock::now() };
        for shard in SHARDS.iter() {
            let track =
                Track { room: tape.room.clone(), met: Default::default(), chunks: Vec::new() };
            shard.lock().tracks.0.push(track);
        }
        tape
    }

    fn take_tracks(&self) -> Vec<Track> {
        let is_own = |track: &mut Track| Arc::ptr_eq(&track.room, &self.room);
        SHARDS
            .iter()
            .filter_map(|shard| shard.lock().tracks.0.extract_if(.., is_own).next())
            .collect()
    }

    pub(crate) fn stop(self) -> Taped {
        let ended = quick_clock::now().min(self.room.ran_out_at.load(Ordering::Relaxed));
        let chunks = self.take_tracks().into_iter().flat_map(|track| track.chunks).collect();
        Taped { time: self.began..ended, is_full: self.room.has_run_out(), chunks }
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        self.take_tracks();
    }
}
