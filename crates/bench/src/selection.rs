//! The names on the command line, and the rows that they stand for.

use crate::wide::{Feature, GROUPS};
use crate::workloads::{self, Workload};

const HEADLINE: &str = "headline";
const WIDE: &str = "wide";

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let all = Selection::of(&[]);
    [HEADLINE, WIDE]
        .into_iter()
        .chain(GROUPS.iter().map(|group| group.0))
        .chain(all.workloads.into_iter().map(|workload| workload.name))
        .chain(all.features.into_iter().map(|feature| feature.name))
}

pub(crate) struct Selection {
    pub(crate) workloads: Vec<&'static Workload>,
    pub(crate) features: Vec<&'static Feature>,
}

impl Selection {
    /// Everything, if there are no `names`.
    pub(crate) fn of(names: &[String]) -> Self {
        let wanted = |known_as: &[&str]| {
            names.is_empty() || names.iter().any(|name| known_as.contains(&name.as_str()))
        };
        let workloads = workloads::ALL.iter().filter(|each| wanted(&[HEADLINE, each.name]));
        let features = GROUPS.iter().flat_map(|&(group, features)| {
            features.iter().filter(move |each| wanted(&[WIDE, group, each.name]))
        });
        Self { workloads: workloads.collect(), features: features.collect() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_name_has_two_meanings() {
        let mut seen = HashSet::new();
        names().for_each(|name| assert!(seen.insert(name), "{name}"));
    }

    #[test]
    fn a_group_selects_its_features_once() {
        let chosen = Selection::of(&["select", "select_2", "tree"].map(String::from));
        let workloads = chosen.workloads.iter().map(|workload| workload.name);
        let names: Vec<_> = workloads.chain(chosen.features.iter().map(|each| each.name)).collect();
        assert_eq!(names, ["tree", "select_2", "select_100"]);
    }
}
