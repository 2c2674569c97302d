//! One P's Gs under `fair`: a list for each group, and the groups in the order of what they are owed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem;
use std::time::Instant;

use gmp_core::policy::G;

use super::groups::{Groups, Urgency};
use super::{ByShare, group_of};
use crate::ranked::{Ageing, Class, Entry, Queue, RankedList, Taken};

/// Ageing between priorities takes this many times as long as within a group.
const PRIORITY_AGEING: u64 = 16;

struct Lane<T> {
    gs: RankedList<T>,
    /// Whether the group is in `order` or in `held`. It leaves when it is found empty.
    is_listed: bool,
    /// The take at which it was last served, or listed.
    served: u64,
    /// The time of its own runs that its ageing has not been told of.
    passed: u64,
}

pub(crate) struct GroupQueue<T> {
    /// By the index of the group.
    lanes: Vec<Lane<T>>,
    /// The listed groups. Other Ps charge them too, so a key may be too small. It is brought up to
    /// date when it comes to the top.
    order: BinaryHeap<Reverse<(Urgency, usize)>>,
    /// The listed groups that were found to have reached their caps.
    held: Vec<usize>,
    len: usize,
    takes: u64,
    /// The group of the last take.
    last: usize,
    /// The time since a group last had a turn by age.
    overtaken: u64,
}

impl<T> Default for GroupQueue<T> {
    fn default() -> Self {
        Self {
            lanes: Vec::new(),
            order: BinaryHeap::new(),
            held: Vec::new(),
            len: 0,
            takes: 0,
            last: 0,
            overtaken: 0,
        }
    }
}

impl<T: G> GroupQueue<T> {
    /// The group that is owed most, of those that have a G here and may run.
    #[inline(always)]
    fn top(&mut self, groups: &Groups) -> Option<usize> {
        // With one group there is nothing to compare, and it stays listed while it is empty.
        if let ([Reverse((_, index))], []) = (self.order.as_slice(), &*self.held) {
            return (self.len > 0 && !groups.is_held(*index)).then_some(*index);
        }
        self.top_of_several(groups)
    }

    #[inline(never)]
    fn top_of_several(&mut self, groups: &Groups) -> Option<usize> {
        for index in self.held.extract_if(.., |index| !groups.is_held(*index)) {
            self.order.push(Reverse((groups.urgency(index), index)));
        }
        // Keys keep growing while other Ps run, so only so many are brought up to date.
        let mut updates = self.order.len();
        loop {
            let mut top = self.order.peek_mut()?;
            let Reverse((key, index)) = *top;
            if self.lanes[index].gs.len() == 0 {
                self.lanes[index].is_listed = false;
                PeekMut::pop(top);
            } else if groups.is_held(index) {
                self.held.push(index);
                PeekMut::pop(top);
            } else {
                let urgency = groups.urgency(index);
                if urgency == key || updates == 0 {
                    return Some(index);
                }
                updates -= 1;
                *top = Reverse((urgency, index));
            }
        }
    }

    /// Of the groups with a lower priority than `top`, the one that was served longest ago.
    #[cold]
    fn starved(&mut self, top: usize, groups: &Groups) -> Option<usize> {
        self.overtaken = 0;
        // A group whose priority was raised has a key that is too large, and would never come up.
        let renew = |Reverse((_, index))| Reverse((groups.urgency(index), index));
        self.order = self.order.drain().map(renew).collect();
        let (priority, _) = groups.urgency(top);
        let lower = self.order.iter().filter(|listed| listed.0.0.0 > priority);
        lower
            .map(|&Reverse((_, index))| index)
            .filter(|&index| self.lanes[index].gs.len() > 0 && !groups.is_held(index))
            .min_by_key(|&index| self.lanes[index].served)
    }

    #[inline(never)]
    fn list(&mut self, index: usize, groups: &Groups) {
        let empty = || Lane {
            gs: RankedList::default(),
            is_listed: false,
            served: 0,
            passed: 0,
        };
        let lanes = self.lanes.len().max(index + 1);
        self.lanes.resize_with(lanes, empty);
        let lane = &mut self.lanes[index];
        (lane.is_listed, lane.served) = (true, self.takes);
        self.order.push(Reverse((groups.urgency(index), index)));
    }
}

impl<T: G> Queue<T, ByShare> for GroupQueue<T> {
    #[inline]
    fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn first(&mut self, ByShare(groups): &ByShare) -> Option<Class> {
        let index = self.top(groups)?;
        self.lanes[index].gs.first()
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry<T>, ByShare(groups): &ByShare) {
        let index = group_of(entry.class);
        if !self.lanes.get(index).is_some_and(|lane| lane.is_listed) {
            self.list(index, groups);
        }
        self.lanes[index].gs.push(entry);
        self.len += 1;
    }

    #[inline(always)]
    fn pop(&mut self, ageing: Ageing, ByShare(groups): &ByShare) -> Option<Taken<T>> {
        let mut index = self.top(groups)?;
        let last = &mut self.lanes[self.last];
        last.passed = last.passed.saturating_add(ageing.passed);
        let limit = ageing.limit.saturating_mul(PRIORITY_AGEING);
        if (Ageing { limit, ..ageing }).is_due(&mut self.overtaken) {
            index = self.starved(index, groups).unwrap_or(index);
        }
        let lane = &mut self.lanes[index];
        let passed = match ageing.passed {
            0 => 0,
            _ => mem::take(&mut lane.passed),
        };
        self.takes += 1;
        self.len -= 1;
        (lane.served, self.last) = (self.takes, index);
        lane.gs.pop(Ageing { passed, ..ageing })
    }

    fn throttled_until(&mut self, ByShare(groups): &ByShare) -> Option<Instant> {
        let ordered = self.order.iter().map(|&Reverse((_, index))| index);
        let listed = ordered.chain(self.held.iter().copied());
        let waiting = listed.filter(|&index| self.lanes[index].gs.len() > 0);
        waiting.filter_map(|index| groups.release(index)).min()
    }

    fn sweep(&mut self) {
        let ordered = self.order.iter().map(|&Reverse((_, index))| index);
        self.len = 0;
        for index in ordered.chain(self.held.iter().copied()) {
            self.lanes[index].gs.sweep();
            self.len += self.lanes[index].gs.len();
        }
    }

    fn drain(&mut self) -> Vec<T> {
        let mut lanes = mem::take(self).lanes;
        lanes.iter_mut().flat_map(|lane| lane.gs.drain()).collect()
    }
}
