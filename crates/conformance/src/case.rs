//! The format of a case. `cases/README.md` describes it.

use std::sync::Arc;

use coscope::channel::Overflow;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Virtual milliseconds, and what happened then.
pub(crate) type Event = (u64, String);

pub(crate) type Block = Arc<[Step]>;

#[derive(Deserialize)]
pub(crate) struct Case {
    pub(crate) id: String,
    #[serde(default)]
    pub(crate) channels: Vec<(usize, Policy)>,
    /// The shared flow's replay, extra capacity and overflow.
    #[serde(default)]
    pub(crate) shared: (usize, usize, Policy),
    pub(crate) steps: Option<Block>,
    pub(crate) flow: Option<Stage>,
    #[serde(default)]
    pub(crate) collector_ms: u64,
    pub(crate) expect: Vec<Event>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Policy {
    #[default]
    Wait,
    DropOldest,
    DropLatest,
}

impl From<Policy> for Overflow {
    fn from(policy: Policy) -> Self {
        match policy {
            Policy::Wait => Self::Wait,
            Policy::DropOldest => Self::DropOldest,
            Policy::DropLatest => Self::DropLatest,
        }
    }
}

pub(crate) enum Step {
    Delay(u64),
    Log(String),
    Fail(String),
    Launch(String, Block),
    Cancel(String),
    Join(String),
    Scope(Block),
    Supervisor(Block),
    Try(Block),
    Timeout(String, u64, Block),
    Finally(Block, Block),
    Shield(Block),
    Lock(Block),
    Permit(Block),
    Send(usize, i64),
    Recv(String, usize),
    Select(String, Vec<usize>, u64),
    Close(usize),
    Emit(i64),
    Set(i64),
    Subscribe(String, usize, u64),
    Watch(String, usize, u64),
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_parts(&Vec::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Step {
    fn from_parts(parts: &[Value]) -> serde_json::Result<Self> {
        let (name, arguments) = parts.split_first().ok_or(Error::custom("an empty step"))?;
        Ok(match (name.as_str().unwrap_or_default(), arguments) {
            ("delay", [ms]) => Self::Delay(read(ms)?),
            ("log", [text]) => Self::Log(read(text)?),
            ("fail", [tag]) => Self::Fail(read(tag)?),
            ("launch", [name, block]) => Self::Launch(read(name)?, read(block)?),
            ("cancel", [name]) => Self::Cancel(read(name)?),
            ("join", [name]) => Self::Join(read(name)?),
            ("scope", [block]) => Self::Scope(read(block)?),
            ("supervisor", [block]) => Self::Supervisor(read(block)?),
            ("try", [block]) => Self::Try(read(block)?),
            ("timeout", [tag, ms, block]) => Self::Timeout(read(tag)?, read(ms)?, read(block)?),
            ("finally", [block, cleanup]) => Self::Finally(read(block)?, read(cleanup)?),
            ("shield", [block]) => Self::Shield(read(block)?),
            ("lock", [block]) => Self::Lock(read(block)?),
            ("permit", [block]) => Self::Permit(read(block)?),
            ("send", [channel, value]) => Self::Send(read(channel)?, read(value)?),
            ("recv", [tag, channel]) => Self::Recv(read(tag)?, read(channel)?),
            ("select", [tag, from, ms]) => Self::Select(read(tag)?, read(from)?, read(ms)?),
            ("close", [channel]) => Self::Close(read(channel)?),
            ("emit", [value]) => Self::Emit(read(value)?),
            ("set", [value]) => Self::Set(read(value)?),
            ("subscribe", [tag, n, ms]) => Self::Subscribe(read(tag)?, read(n)?, read(ms)?),
            ("watch", [tag, n, ms]) => Self::Watch(read(tag)?, read(n)?, read(ms)?),
            _ => return Err(unknown("step", name, arguments)),
        })
    }
}

/// A flow that waits before each value and before its end, and again while it cleans up.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) tag: String,
    pub(crate) values: Vec<(u64, i64)>,
    pub(crate) end_ms: u64,
    pub(crate) error: Option<String>,
    pub(crate) cleanup_ms: u64,
}

type Upstream = Box<Stage>;

pub(crate) enum Stage {
    Source(Source),
    Map(Upstream, i64),
    Filter(Upstream, i64),
    Slow(Upstream, u64),
    Take(Upstream, usize),
    Skip(Upstream, usize),
    Distinct(Upstream),
    Scan(Upstream),
    Chunked(Upstream, usize),
    Buffer(Upstream, usize, Policy),
    Conflate(Upstream),
    Debounce(Upstream, u64),
    Sample(Upstream, u64),
    Timeout(Upstream, u64),
    Catch(Upstream, i64),
    Retry(Upstream, u32),
    Zip(Upstream, Upstream),
    Combine(Upstream, Upstream),
    Merge(Upstream, Upstream),
    FlatMapConcat(Upstream, Source),
    FlatMapLatest(Upstream, Source),
    FlatMapMerge(Upstream, Source, usize),
}

impl<'de> Deserialize<'de> for Stage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_parts(&Vec::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Stage {
    fn from_parts(parts: &[Value]) -> serde_json::Result<Self> {
        let source = |part| match read(part)? {
            Self::Source(source) => Ok(source),
            _ => Err(serde_json::Error::custom("an inner flow must be a source")),
        };
        let (name, arguments) = parts.split_first().ok_or(Error::custom("an empty flow"))?;
        Ok(match (name.as_str().unwrap_or_default(), arguments) {
            ("source", [tag, values, end_ms, error, cleanup_ms]) => Self::Source(Source {
                tag: read(tag)?,
                values: read(values)?,
                end_ms: read(end_ms)?,
                error: read(error)?,
                cleanup_ms: read(cleanup_ms)?,
            }),
            ("map", [f, n]) => Self::Map(read(f)?, read(n)?),
            ("filter", [f, n]) => Self::Filter(read(f)?, read(n)?),
            ("slow", [f, ms]) => Self::Slow(read(f)?, read(ms)?),
            ("take", [f, n]) => Self::Take(read(f)?, read(n)?),
            ("skip", [f, n]) => Self::Skip(read(f)?, read(n)?),
            ("distinct", [f]) => Self::Distinct(read(f)?),
            ("scan", [f]) => Self::Scan(read(f)?),
            ("chunked", [f, n]) => Self::Chunked(read(f)?, read(n)?),
            ("buffer", [f, n, policy]) => Self::Buffer(read(f)?, read(n)?, read(policy)?),
            ("conflate", [f]) => Self::Conflate(read(f)?),
            ("debounce", [f, ms]) => Self::Debounce(read(f)?, read(ms)?),
            ("sample", [f, ms]) => Self::Sample(read(f)?, read(ms)?),
            ("timeout", [f, ms]) => Self::Timeout(read(f)?, read(ms)?),
            ("catch", [f, value]) => Self::Catch(read(f)?, read(value)?),
            ("retry", [f, n]) => Self::Retry(read(f)?, read(n)?),
            ("zip", [f, g]) => Self::Zip(read(f)?, read(g)?),
            ("combine", [f, g]) => Self::Combine(read(f)?, read(g)?),
            ("merge", [f, g]) => Self::Merge(read(f)?, read(g)?),
            ("flat_map_concat", [f, inner]) => Self::FlatMapConcat(read(f)?, source(inner)?),
            ("flat_map_latest", [f, inner]) => Self::FlatMapLatest(read(f)?, source(inner)?),
            ("flat_map_merge", [f, inner, limit]) => {
                Self::FlatMapMerge(read(f)?, source(inner)?, read(limit)?)
            }
            _ => return Err(unknown("operator", name, arguments)),
        })
    }
}

fn read<T: DeserializeOwned>(part: &Value) -> serde_json::Result<T> {
    T::deserialize(part)
}

fn unknown(kind: &str, name: &Value, arguments: &[Value]) -> serde_json::Error {
    Error::custom(format!("no {kind} {name} takes {} arguments", arguments.len()))
}
