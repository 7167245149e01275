//! What a dump says of time, while somebody watches.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::Coroutine;
use crate::job::Site;
use crate::job::timing::{Totals, is_watched, site_totals};

/// Where the time of a coroutine, or of all those from one launch site, has gone since the
/// [watching](crate::debug::watch) began. It is real time, also under a test's clock.
#[derive(Clone, Copy, Default)]
pub struct Timings {
    pub(super) totals: Totals,
    pub(super) age: u64,
    /// The part of a coroutine's `ready` that is still going on, and that its site has yet to be told of.
    pub(super) still_ready: u64,
}

impl Timings {
    /// How many polls have ended.
    pub fn polls(&self) -> u64 {
        self.totals.polls
    }

    /// How long those took, less the polls of other coroutines inside them, such as borrowed children's.
    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.totals.busy)
    }

    /// The most that one of them took.
    pub fn longest_poll(&self) -> Duration {
        Duration::from_nanos(self.totals.longest)
    }

    /// The time spent waiting for a thread, after a launch, a wake or a yield.
    #[doc(alias = "scheduled")]
    pub fn ready(&self) -> Duration {
        Duration::from_nanos(self.totals.ready)
    }

    /// The time since the launch, or since the watching began if that was later. A site has that of its
    /// oldest live coroutine.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.age)
    }

    fn times(&self) -> [(&'static str, Duration); 4] {
        [
            ("busy_us", self.busy()),
            ("longest_poll_us", self.longest_poll()),
            ("ready_us", self.ready()),
            ("age_us", self.age()),
        ]
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [busy, longest, ready, age] = self.times().map(|(_, time)| time);
        let (polls, s) = (self.polls(), if self.polls() == 1 { "" } else { "s" });
        write!(
            f,
            "{polls} poll{s}, busy {busy:.1?}, longest {longest:.1?}, ready {ready:.1?}, age {age:.1?}"
        )
    }
}

impl fmt::Debug for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Timings {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let times = self.times().map(|(key, time)| (key, time.as_micros() as u64));
        to.collect_map([("polls", self.polls())].into_iter().chain(times))
    }
}

/// One place in the source that launches coroutines, or that moves them to another dispatcher.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct LaunchSite {
    #[cfg_attr(feature = "serde", serde(serialize_with = "super::json::text"))]
    location: Site,
    live: usize,
    timings: Timings,
}

impl LaunchSite {
    /// Where it is.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    /// How many of the dump's coroutines are from here.
    pub fn live(&self) -> usize {
        self.live
    }

    /// Of all its coroutines in the process, including those that have ended.
    pub fn timings(&self) -> Timings {
        self.timings
    }
}

/// The sites of `coroutines`, busiest first. If those are the whole process's, also the sites that have
/// none left.
pub(crate) fn launch_sites(coroutines: &[Coroutine], is_whole: bool) -> Vec<LaunchSite> {
    if !is_watched() {
        return Vec::new();
    }
    let new = |location| LaunchSite { location, live: 0, timings: Timings::default() };
    let mut sites = BTreeMap::new();
    for alike in coroutines.chunk_by(|a, b| std::ptr::eq(a.launch_site, b.launch_site)) {
        let site = sites.entry(alike[0].launch_site).or_insert_with_key(|&site| new(site));
        site.live += alike.len();
        for timings in alike.iter().filter_map(|one| one.timings) {
            site.timings.age = site.timings.age.max(timings.age);
            site.timings.totals.ready += timings.still_ready;
        }
    }
    for (site, totals) in site_totals() {
        if is_whole || sites.contains_key(site) {
            sites.entry(site).or_insert(new(site)).timings.totals.add(totals);
        }
    }
    let mut sites: Vec<_> = sites.into_values().collect();
    sites.sort_by_key(|site| std::cmp::Reverse(site.timings.busy()));
    sites
}
