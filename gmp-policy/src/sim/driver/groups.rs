//! The groups of a simulation, and what each has used.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use gmp_core::policy::GroupInfo;

use crate::sim::{Group, GroupReport, Waits};

/// The index of the group of Gs that are in no other.
pub(super) const ROOT: usize = 0;

/// Each is numbered as it gets its first G. None ever ends, so no index is used twice.
pub(super) struct Groups {
    all: Vec<GroupState>,
    indices: HashMap<Group, usize>,
}

#[derive(Default)]
pub(super) struct GroupState {
    /// The group, and what a policy sees of it. The root group has neither.
    named: Option<(Group, Arc<GroupInfo>)>,
    /// How many of its Gs are runnable or hold a P.
    pub(super) active: usize,
    /// In nanoseconds, up to each P's last reading of the clock.
    pub(super) cpu_time: u64,
    pub(super) waits: Vec<u64>,
}

impl Groups {
    pub(super) fn new() -> Self {
        Self {
            all: vec![GroupState::default()],
            indices: HashMap::new(),
        }
    }

    pub(super) fn index_of(&mut self, group: Option<&Group>) -> usize {
        let Some(group) = group else {
            return ROOT;
        };
        *self.indices.entry(group.clone()).or_insert_with(|| {
            let index = self.all.len();
            self.all.push(GroupState {
                named: Some((group.clone(), Arc::new(group.info(index)))),
                ..GroupState::default()
            });
            index
        })
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &GroupState> {
        self.all.iter()
    }

    /// A report on each group, and the waits of them all.
    pub(super) fn into_reports(self) -> (Vec<GroupReport>, Waits) {
        let total: f64 = self.iter().map(|state| state.cpu_time as f64).sum();
        let (mut reports, mut all_waits) = (Vec::new(), Vec::new());
        for mut state in self.all {
            reports.push(GroupReport {
                group: state.named.map(|(group, _)| group),
                cpu_time: Duration::from_nanos(state.cpu_time),
                share: state.cpu_time as f64 / total.max(1.0),
                waits: Waits::of(&mut state.waits),
            });
            // The first is moved, since most programs have all their millions of waits there.
            if all_waits.is_empty() {
                all_waits = state.waits;
            } else {
                all_waits.append(&mut state.waits);
            }
        }
        (reports, Waits::of(&mut all_waits))
    }
}

impl GroupState {
    pub(super) fn info(&self) -> &GroupInfo {
        let named = self.named.as_ref();
        named.map_or(GroupInfo::root(), |(_, info)| info)
    }

    pub(super) fn shared_info(&self) -> Option<Arc<GroupInfo>> {
        self.named.as_ref().map(|(_, info)| Arc::clone(info))
    }

    pub(super) fn describe(&self) -> String {
        let named = self.named.as_ref();
        named.map_or("the root group".to_owned(), |(group, _)| group.to_string())
    }
}

impl Index<usize> for Groups {
    type Output = GroupState;

    fn index(&self, index: usize) -> &GroupState {
        &self.all[index]
    }
}

impl IndexMut<usize> for Groups {
    fn index_mut(&mut self, index: usize) -> &mut GroupState {
        &mut self.all[index]
    }
}
