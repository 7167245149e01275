//! How a dump's JSON writes the fields that are not plain.

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::Function;
use crate::job::{JobId, Name};

pub(super) fn number<S: Serializer>(id: &JobId, to: S) -> Result<S::Ok, S::Error> {
    id.get().serialize(to)
}

pub(super) fn optional_number<S: Serializer>(id: &Option<JobId>, to: S) -> Result<S::Ok, S::Error> {
    id.map(JobId::get).serialize(to)
}

pub(super) fn text<S: Serializer>(value: &impl fmt::Display, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}

pub(super) fn optional_text<S: Serializer>(name: &Option<Name>, to: S) -> Result<S::Ok, S::Error> {
    name.as_ref().map(Name::as_str).serialize(to)
}

pub(super) fn optional_millis<S: Serializer>(
    time: &Option<Duration>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_millis()).serialize(to)
}

pub(super) fn list<S: Serializer>(
    functions: &[&'static Function],
    to: S,
) -> Result<S::Ok, S::Error> {
    functions.serialize(to)
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
