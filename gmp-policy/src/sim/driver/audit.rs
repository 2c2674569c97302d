//! The checks that the driver makes as it goes.

use std::time::Duration;

use gmp_core::policy::Policy;

use super::Driver;
use super::world::{Phase, World, nanos};
use crate::sim::{Check, Fault, VirtualG};

/// How closely a run is checked. The default has only the checks that leave the
/// run as it is, and no limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct AuditOptions {
    /// Each "no" from `has_work` is put to the test of a search.
    pub(crate) verifies_no_work: bool,
    /// One stale entry is worth a sweep, so that a short case has some.
    pub(crate) sweeps_early: bool,
    /// The longest that a G may wait, for each G alive. The run ends after twice that.
    pub(crate) wait_per_g: Option<Duration>,
    pub(crate) max_events: Option<u64>,
    pub(crate) keeps_history: bool,
}

impl AuditOptions {
    pub(super) fn limit_is_reached(&self, world: &World) -> bool {
        let half_the_run = Duration::from_nanos(world.now / 2);
        self.max_events.is_some_and(|most| world.events >= most)
            || self
                .longest_wait(world)
                .is_some_and(|longest| half_the_run > longest)
    }

    fn longest_wait(&self, world: &World) -> Option<Duration> {
        let gs = u32::try_from(world.most_alive.max(1)).unwrap_or(u32::MAX);
        Some(self.wait_per_g?.saturating_mul(gs))
    }
}

fn fault<V>(check: Check, detail: String) -> Result<V, Fault> {
    Err(Fault { check, detail })
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    /// Checks, after each event, that no G is lost, stranded or starved.
    pub(super) fn audit(&mut self) -> Result<(), Fault> {
        if let Some(g) = self.world.dropped.get() {
            let detail = format!("it dropped G{g}, whose entry was not stale");
            return fault(Check::ExactlyOnce, detail);
        }
        let world = &self.world;
        if world.runnable > 0 && world.idle.len() + world.retired == world.ps.len() {
            return self.explain_sleep();
        }
        match self.audit_options.longest_wait(world) {
            Some(longest) if world.now > self.none_starves_until => self.audit_waits(longest),
            _ => Ok(()),
        }
    }

    fn audit_waits(&mut self, longest: Duration) -> Result<(), Fault> {
        let World {
            gs,
            now,
            most_alive,
            ..
        } = &self.world;
        let waiting = gs
            .iter()
            .enumerate()
            .filter_map(|(g, it)| Some((it.runnable_since?, g)));
        let (since, g) = waiting.min().unwrap_or((*now, 0));
        self.none_starves_until = since.saturating_add(nanos(longest));
        if *now <= self.none_starves_until {
            return Ok(());
        }
        let detail = format!(
            "G{g} has waited longer than {longest:?}, which is the bound with {most_alive} Gs alive"
        );
        fault(Check::BoundedStarvation, detail)
    }

    /// Every P sleeps although a G is runnable. Where it turns up shows why.
    fn explain_sleep(&mut self) -> Result<(), Fault> {
        for p in 0..self.world.ps.len() {
            let is_retired = self.world.ps[p].phase == Phase::Retired;
            if !is_retired && let Some(entry) = self.find_as_spinner(p) {
                let detail =
                    format!("every P sleeps, but {entry:?} waits for P{p}; nobody woke it");
                return fault(Check::NotStranded, detail);
            }
        }
        for p in self.world.procs..self.world.ps.len() {
            let evicted = self.policy.evict(&mut self.locals[p]).pop();
            if let Some(entry) = evicted.or_else(|| self.find_as_spinner(p)) {
                let detail = format!("{entry:?} is left on P{p}, which was removed");
                return fault(Check::NotStranded, detail);
            }
        }
        let lost = self
            .world
            .gs
            .iter()
            .position(|g| g.runnable_since.is_some());
        let detail = format!(
            "G{} never runs: it was enqueued, and no search of any P returns it",
            lost.expect("one is runnable")
        );
        fault(Check::ExactlyOnce, detail)
    }

    /// `has_work` has just said `yes` or no about `p`, which is idle.
    pub(super) fn audit_answer(&mut self, p: usize, yes: bool, spun: bool) -> Result<(), Fault> {
        if !yes && self.audit_options.verifies_no_work && self.world.runnable > 0 {
            let spent = self.world.spent;
            if let Some(entry) = self.find_as_spinner(p) {
                let detail = format!("it said no for P{p}, but a spinner there finds {entry:?}");
                return fault(Check::WorkIsLeft, detail);
            }
            self.world.spent = spent;
        }
        // A policy that tries one victim at random may miss many times in a row,
        // but not this many: the odds are below one in 10^13.
        let most_misses = 32 * self.world.visible;
        let changes = self.world.changes;
        let (count, since) = &mut self.world.ps[p].fruitless_searches;
        *count = if yes && spun && *since == changes {
            *count + 1
        } else {
            0
        };
        *since = changes;
        if *count < most_misses {
            return Ok(());
        }
        let detail = format!(
            "it said yes for P{p} {most_misses} times in a row, and a spinner there found nothing"
        );
        fault(Check::WorkIsLeft, detail)
    }

    /// The G that an entry from the policy stands for, unless it is stale.
    pub(super) fn claim(&mut self, entry: VirtualG) -> Result<Option<usize>, Fault> {
        self.world.changes += 1;
        if !entry.belongs_to(&self.world.dropped) {
            let detail = format!("it returned {entry:?} of another runtime; policies share queues");
            return fault(Check::ExactlyOnce, detail);
        }
        Ok(entry.claim())
    }
}
