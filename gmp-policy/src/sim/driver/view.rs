//! The simulator's [`Processors`]: what a policy sees while it queues a G.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use gmp_core::policy::Processors;

use super::world::{Phase, World};
use crate::sim::{Check, VirtualG};

pub(super) struct View<'a, Remote> {
    own: Option<usize>,
    remotes: &'a [Remote],
    pub(super) world: RefCell<&'a mut World>,
    has_read_clock: Cell<bool>,
}

impl<'a, Remote> View<'a, Remote> {
    pub(super) fn new(own: Option<usize>, remotes: &'a [Remote], world: &'a mut World) -> Self {
        Self {
            own,
            remotes,
            world: RefCell::new(world),
            has_read_clock: Cell::new(false),
        }
    }

    /// Pays for a look at `p`, unless that is its own.
    pub(super) fn probe(&self, p: usize) {
        if Some(p) != self.own {
            let world = &mut **self.world.borrow_mut();
            world.report.probes += 1;
            world.spend(world.costs.probe);
        }
    }

    pub(super) fn remote_of(&self, p: usize) -> &'a Remote {
        self.probe(p);
        &self.remotes[p]
    }
}

/// It is for a reference, since a search lends its one view out again and again.
impl<Remote> Processors for &View<'_, Remote> {
    type G = VirtualG;
    type Remote = Remote;

    fn own(&self) -> Option<usize> {
        self.own
    }

    fn count(&self) -> usize {
        self.world.borrow().procs
    }

    fn is_idle(&self, p: usize) -> bool {
        self.probe(p);
        let phase = self.world.borrow().ps[p].phase;
        matches!(phase, Phase::Idle | Phase::Pending | Phase::Withheld(_))
    }

    fn remote(&self, p: usize) -> &Remote {
        self.remote_of(p)
    }

    fn running<R>(&self, p: usize, look: impl FnOnce(&VirtualG) -> R) -> Option<R> {
        self.probe(p);
        let world = self.world.borrow();
        if !world.settings.tracks_runs() {
            let detail = "it asks what a P is running, but its `tracking` is `Off`, so a live \
                          runtime need never say";
            world.fail(Check::Preemption, detail.to_owned());
            return None;
        }
        let g = world.entry_for(world.ps[p].run?.g).read_only();
        // The policy may use this view from inside `look`.
        drop(world);
        Some(look(&g))
    }

    fn now(&self) -> Instant {
        let mut world = self.world.borrow_mut();
        // Reading the clock again takes time, so a loop that waits for it ends.
        if self.has_read_clock.replace(true) {
            world.spend(Duration::from_nanos(1));
        }
        world.instant(world.time())
    }

    fn coarse_now(&self) -> Instant {
        let world = self.world.borrow();
        let own = self.own.filter(|_| world.settings.tracks_runs());
        let reading = own.and_then(|own| world.ps[own].clock.last_reading());
        let reading = reading.map(|time| world.instant(time));
        drop(world);
        reading.unwrap_or_else(|| self.now())
    }
}
