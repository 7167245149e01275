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
    pub(crate) steps: Block,
    pub(crate) expect: Vec<Event>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Policy {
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
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_parts(&Vec::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Step {
    fn from_parts(parts: &[Value]) -> serde_json::Result<Self> {
        fn read<T: DeserializeOwned>(part: &Value) -> serde_json::Result<T> {
            T::deserialize(part)
        }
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
            _ => {
                let count = arguments.len();
                return Err(Error::custom(format!("no step {name} takes {count} arguments")));
            }
        })
    }
}
