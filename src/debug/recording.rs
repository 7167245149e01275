//! A stretch of time as Trace Event JSON.
//!
//! A viewer nests only what is on one track, and siblings overlap. So the tree is one of tracks: each is
//! listed under its parent's, and holds coroutines from one launch site whose lives do not overlap.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;
use serde_json::{Value, json};

use super::text::DEEPEST_INDENT;
use crate::job::tape::{Event, Tape, Taped};
use crate::job::{JobId, Name, Site};
use crate::time::delay;

const MOST_BYTES: usize = 32 << 20;

/// Records every poll in the process for `duration`. It [watches](super::watch) meanwhile.
///
/// A recording takes at most 32 MiB, which is about half a million polls. What happens after that is left
/// out.
///
/// ```
/// use coscope::{debug, join, scope};
/// use std::time::Duration;
///
/// # coscope::run_blocking(async {
/// let work = scope(async |s| drop(s.launch(async {})));
/// let (recording, ()) = join((debug::record(Duration::from_millis(10)), work)).await;
/// recording.write_json(std::io::sink()).unwrap();
/// # });
/// ```
///
/// # Cancellation
/// The recording stops, and is dropped.
pub async fn record(duration: Duration) -> Recording {
    let tape = Tape::start(MOST_BYTES);
    delay(duration).await;
    Recording(tape.stop())
}

/// What [`record`] gives. It needs the feature `serde`.
pub struct Recording(Taped);

/// One coroutine or hop.
struct Life<'a> {
    id: JobId,
    parent: Option<JobId>,
    is_hop: bool,
    site: Site,
    name: Option<&'a Name>,
    time: Range<u64>,
    track: usize,
}

struct Track {
    title: String,
    below: Vec<usize>,
    depth: usize,
    /// Its place in the viewer's list.
    number: usize,
}

#[derive(Serialize)]
struct Slice<'a, A> {
    ph: &'a str,
    cat: &'a str,
    name: &'a str,
    pid: u32,
    tid: usize,
    ts: f64,
    dur: f64,
    args: A,
}

#[derive(Serialize)]
struct PollArgs {
    id: u64,
    thread: usize,
}

impl Recording {
    /// Whether it ends early, because it had reached its cap on memory.
    pub fn is_truncated(&self) -> bool {
        self.0.is_full
    }

    /// Streams it as Trace Event JSON, which [Perfetto](https://ui.perfetto.dev) opens. That takes a few
    /// hundred bytes for each coroutine in it.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_json(&self, out: impl io::Write) -> io::Result<()> {
        let (mut lives, index) = self.lives();
        let tracks = lay_out(&mut lives, &index);
        let out = &mut io::BufWriter::new(out);
        let head = r#"{"traceEvents":[{"ph":"M","name":"process_name","pid":1,"args":{"name":"coroutines"}}"#;
        io::Write::write_all(out, head.as_bytes())?;
        for track in &tracks[1..] {
            let about = |name, args: Value| json!({"ph": "M", "name": name, "pid": 1, "tid": track.number, "args": args});
            write_event(out, about("thread_name", json!({"name": track.title})))?;
            write_event(out, about("thread_sort_index", json!({"sort_index": track.number})))?;
        }
        for life in &lives {
            let name = format!("{}#{}", life.title(), life.id);
            let (parent, site) = (life.parent.map(JobId::get), life.site.to_string());
            let args = json!({"id": life.id.get(), "parent": parent, "launch_site": site});
            let kind = if life.is_hop { "hop" } else { "coroutine" };
            write_event(
                out,
                self.slice(&tracks[life.track], [kind, &name], life.time.clone(), args),
            )?;
        }
        for event in self.events() {
            let Event::Poll { id, time, ready, thread, .. } = event else { continue };
            let Some(life) = index.get(id).map(|&own| &lives[own]) else { continue };
            for (kind, time) in [("ready", time.start - ready..time.start), ("poll", time.clone())]
            {
                let time = time.start.max(life.time.start)..time.end.min(life.time.end);
                if !time.is_empty() {
                    let args = PollArgs { id: id.get(), thread: *thread };
                    write_event(out, self.slice(&tracks[life.track], [kind; 2], time, args))?;
                }
            }
        }
        let tail = format!("\n],\"otherData\":{{\"truncated\":{}}}}}\n", self.is_truncated());
        io::Write::write_all(out, tail.as_bytes())?;
        io::Write::flush(out)
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.0.chunks.iter().flatten()
    }

    fn slice<'a, A>(
        &self,
        track: &Track,
        [cat, name]: [&'a str; 2],
        time: Range<u64>,
        args: A,
    ) -> Slice<'a, A> {
        let [ts, dur] =
            [time.start - self.0.time.start, time.end - time.start].map(|it| it as f64 / 1e3);
        Slice { ph: "X", cat, name, pid: 1, tid: track.number, ts, dur, args }
    }

    /// Gives parents before their children, and siblings in the order of their launch.
    fn lives(&self) -> (Vec<Life<'_>>, HashMap<JobId, usize>) {
        let Range { start: began, end: ended } = self.0.time;
        let (mut met, mut index) = (Vec::new(), HashMap::new());
        for event in self.events() {
            if let &Event::Met { id, parent, is_hop, site, ref name, launched } = event {
                index.entry(id).or_insert_with(|| {
                    let (name, time) = (name.as_ref(), launched.clamp(began, ended)..ended);
                    met.push(Life { id, parent, is_hop, site, name, time, track: 0 });
                    met.len() - 1
                });
            }
        }
        for event in self.events() {
            if let Event::Poll { id, time, has_ended, .. } = event
                && let Some(life) = index.get(id).map(|&own| &mut met[own])
            {
                life.time.start = life.time.start.min(time.start.max(began));
                if *has_ended {
                    life.time.end = time.end.clamp(life.time.start, ended);
                }
            }
        }
        met.sort_unstable_by_key(|life| life.time.start);
        let mut children = HashMap::<_, Vec<_>>::new();
        for life in met {
            children.entry(life.parent.filter(|id| index.contains_key(id))).or_default().push(life);
        }
        let mut lives = children.remove(&None).unwrap_or_default();
        index.clear();
        while let Some(next) = lives.get(index.len()).map(|life| life.id) {
            index.insert(next, index.len());
            lives.extend(children.remove(&Some(next)).into_iter().flatten());
        }
        // A parent lasts as long as its children, whenever its body ends.
        for own in (0..lives.len()).rev() {
            if let Some(&parent) = lives[own].parent.and_then(|id| index.get(&id)) {
                let (child, parent) = (lives[own].time.clone(), &mut lives[parent].time);
                *parent = parent.start.min(child.start)..parent.end.max(child.end);
            }
        }
        (lives, index)
    }
}

impl Life<'_> {
    fn title(&self) -> &str {
        if self.is_hop { "hop" } else { self.name.map_or("coroutine", Name::as_str) }
    }
}

/// Gives each life a track. The first track stands for the top, and is not shown.
fn lay_out(lives: &mut [Life<'_>], index: &HashMap<JobId, usize>) -> Vec<Track> {
    let mut tracks = vec![Track { title: String::new(), below: Vec::new(), depth: 0, number: 0 }];
    let mut free_at = HashMap::<_, BinaryHeap<Reverse<(u64, usize)>>>::new();
    for own in 0..lives.len() {
        let above =
            lives[own].parent.and_then(|id| index.get(&id)).map_or(0, |&it| lives[it].track);
        let life = &mut lives[own];
        let alike = free_at.entry((above, life.site)).or_default();
        match alike.peek() {
            Some(&Reverse((end, track))) if end < life.time.start => {
                alike.pop();
                life.track = track;
            }
            _ => {
                let depth = tracks[above].depth;
                let stem = life.title().trim_end_matches(|c: char| c.is_ascii_digit() || c == '-');
                let title =
                    format!("{}{stem} ({})", "· ".repeat(depth.min(DEEPEST_INDENT)), life.site);
                life.track = tracks.len();
                tracks[above].below.push(life.track);
                tracks.push(Track { title, below: Vec::new(), depth: depth + 1, number: 0 });
            }
        }
        alike.push(Reverse((life.time.end, life.track)));
    }
    // A viewer takes the thread with its process's number, 1, for the main one.
    let (mut path, mut numbers) = (vec![0], 1..);
    while let Some((track, number)) = path.pop().zip(numbers.next()) {
        tracks[track].number = number;
        path.extend(tracks[track].below.iter().rev());
    }
    tracks
}

fn write_event(out: &mut impl io::Write, event: impl Serialize) -> io::Result<()> {
    out.write_all(b",\n")?;
    Ok(serde_json::to_writer(out, &event)?)
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("is_truncated", &self.is_truncated())
            .finish_non_exhaustive()
    }
}
