//! The virtual Gs: their births, waits and ends, and the semaphores that they wait on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::world::World;
use crate::sim::entry::{GRecord, Placement};
use crate::sim::script::{Cursor, Work};
use crate::sim::{Script, VirtualG};

pub(super) struct Goroutine {
    pub(super) record: Arc<GRecord>,
    pub(super) cursor: Cursor,
    /// The rest of the work that it was last at.
    pub(super) work_left: (Work, Duration),
    /// Its own, without its group's.
    pub(super) priority: i32,
    pub(super) group: usize,
    /// When the timer or the socket that it waits for is due, until it next runs.
    pub(super) due_at: Option<u64>,
    pub(super) runnable_since: Option<u64>,
    pub(super) last_processor: Option<usize>,
    pub(super) children: VecDeque<usize>,
    pub(super) joiner: Option<usize>,
    /// It was a hog, and its thread sleeps until it is picked.
    pub(super) is_suspended: bool,
    pub(super) ended: bool,
}

#[derive(Default)]
pub(super) struct Semaphore {
    permits: u64,
    waiters: VecDeque<usize>,
}

impl World {
    /// The new G is in its parent's group, unless its script names another.
    pub(super) fn create(&mut self, script: &Script, parents_group: usize) -> usize {
        let group = match &script.group {
            Some(group) => self.groups.index_of(Some(group)),
            None => parents_group,
        };
        self.create_with(script.cursor(), script.priority, script.deadline, group)
    }

    pub(super) fn create_with(
        &mut self,
        cursor: Cursor,
        priority: i32,
        deadline: Option<Duration>,
        group: usize,
    ) -> usize {
        let index = self.free_gs.pop().unwrap_or(self.gs.len());
        let goroutine = Goroutine {
            record: Arc::new(GRecord {
                index,
                id: self.report.goroutines,
                value: 0.into(),
                deadline: deadline.map(|delay| self.instant(self.after(delay))),
                claims: 0.into(),
                first_fault: Arc::clone(&self.first_fault),
            }),
            cursor,
            work_left: (Work::WithCheckpoints, Duration::ZERO),
            priority,
            group,
            due_at: None,
            runnable_since: None,
            last_processor: None,
            children: VecDeque::new(),
            joiner: None,
            is_suspended: false,
            ended: false,
        };
        match self.gs.get_mut(index) {
            Some(place) => *place = goroutine,
            None => self.gs.push(goroutine),
        }
        self.report.goroutines += 1;
        self.alive += 1;
        self.most_alive = self.most_alive.max(self.alive);
        index
    }

    pub(super) fn make_runnable(&mut self, g: usize) -> VirtualG {
        self.begin_wait(g);
        self.entry_for(g)
    }

    pub(super) fn entry_for(&self, g: usize) -> VirtualG {
        let goroutine = &self.gs[g];
        let placement = Placement {
            last_processor: goroutine.last_processor,
            priority: self.priority_of(g),
            group: self.groups[goroutine.group].shared_info(),
        };
        VirtualG::new(&goroutine.record, placement)
    }

    fn priority_of(&self, g: usize) -> i32 {
        let group = self.groups[self.gs[g].group].info();
        self.gs[g].priority.saturating_add(group.priority())
    }

    pub(super) fn is_urgent(&self, g: usize) -> bool {
        self.priority_of(g) > 0
    }

    /// From now on `g` waits for a P.
    pub(super) fn begin_wait(&mut self, g: usize) {
        let before = self.gs[g].runnable_since.replace(self.now);
        assert!(before.is_none(), "G{g} was woken twice");
        self.runnable += 1;
        self.groups[self.gs[g].group].active += 1;
    }

    pub(super) fn end_wait(&mut self, g: usize) {
        self.count_wait(g);
        let since = self.gs[g].runnable_since.take();
        assert!(since.is_some(), "a live entry stands for a runnable G");
        self.gs[g].due_at = None;
        self.runnable -= 1;
        self.groups[self.gs[g].group].active -= 1;
        self.report.runs += 1;
    }

    /// Otherwise the G that has waited longest of all, and still does, would be in no figure.
    pub(super) fn count_open_waits(&mut self) {
        (0..self.gs.len()).for_each(|g| self.count_wait(g));
    }

    fn count_wait(&mut self, g: usize) {
        let (now, goroutine) = (self.time(), &self.gs[g]);
        let since = |time: Option<u64>| now.checked_sub(time?);
        let waited = since(goroutine.runnable_since);
        self.groups[goroutine.group].waits.extend(waited);
        if self.is_urgent(g) {
            self.urgent_waits.extend(waited);
            self.urgent_latencies
                .extend(since(goroutine.due_at).max(waited));
        }
    }

    /// Ends `g`, and returns the G that waits to join it.
    pub(super) fn end(&mut self, g: usize) -> Option<usize> {
        let now = self.instant(self.now);
        let goroutine = &mut self.gs[g];
        goroutine.ended = true;
        (goroutine.cursor, goroutine.children) = Default::default();
        self.alive -= 1;
        let late = goroutine.record.deadline.is_some_and(|due| due < now);
        self.report.missed_deadlines += u64::from(late);
        self.report.elapsed = Duration::from_nanos(self.now);
        goroutine.joiner.take()
    }

    /// Returns the G that gets the permit, if one waits for it.
    pub(super) fn signal(&mut self, semaphore: u32) -> Option<usize> {
        let semaphore = self.semaphores.entry(semaphore).or_default();
        semaphore.permits += u64::from(semaphore.waiters.is_empty());
        semaphore.waiters.pop_front()
    }

    /// True if `g` has its permit at once.
    pub(super) fn wait(&mut self, semaphore: u32, g: usize) -> bool {
        let semaphore = self.semaphores.entry(semaphore).or_default();
        let left = semaphore.permits.checked_sub(1);
        match left {
            Some(left) => semaphore.permits = left,
            None => semaphore.waiters.push_back(g),
        }
        left.is_some()
    }
}
