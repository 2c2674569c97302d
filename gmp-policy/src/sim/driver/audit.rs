//! The checks that the driver makes as it goes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gmp_core::policy::{Policy, Reason};

use super::Driver;
use super::claims::{Claim, Span};
use super::world::{Phase, World, nanos};
use crate::sim::{Check, Fault, VirtualG};

/// A policy may give a time too early, as one does that pays off a debt period by period. But it may
/// not do so this often while no G comes or goes.
const MOST_FRUITLESS_ALARMS: usize = 1_000;
/// A preemption may come to nothing, if the policy's mind has changed by the search. But not in this
/// many searches of one P in a row.
const MOST_VAIN_PREEMPTIONS: u32 = 8;

/// Only a loop that takes no time makes this many events fall on one instant.
const MOST_EVENTS_AT_ONCE: u64 = 1_000_000;

/// How closely a run is checked. The default has only the checks that leave the
/// run as it is, and no limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct AuditOptions {
    /// Each "no" from `has_work` is put to the test of a search, and so is a shutdown at the stop.
    pub(crate) verifies_no_work: bool,
    /// One stale entry is worth a sweep, so that a short case has some.
    pub(crate) sweeps_early: bool,
    /// The longest that a G may wait, for each G alive. The run ends after twice that.
    pub(crate) wait_per_g: Option<Duration>,
    /// A preempted P must as a rule go on to another G.
    pub(crate) verifies_preemption: bool,
    /// What must hold from this time until the scenario stops.
    pub(crate) claim: Option<(Duration, Claim)>,
    /// The run ends if it does not.
    pub(crate) expects_time_to_pass: bool,
    pub(crate) max_events: Option<u64>,
    pub(crate) keeps_history: bool,
}

impl AuditOptions {
    pub(super) fn limit_is_reached(&self, world: &World) -> bool {
        let half_the_run = Duration::from_nanos(world.now / 2);
        self.max_events.is_some_and(|most| world.events >= most)
            || self.time_stands_still(world)
            || self
                .longest_wait(world)
                .is_some_and(|longest| half_the_run > longest)
    }

    pub(super) fn time_stands_still(&self, world: &World) -> bool {
        self.expects_time_to_pass && world.events_at_once >= MOST_EVENTS_AT_ONCE
    }

    fn longest_wait(&self, world: &World) -> Option<Duration> {
        let gs = u32::try_from(world.most_alive.max(1)).unwrap_or(u32::MAX);
        Some(self.wait_per_g?.saturating_mul(gs))
    }
}

/// What the audit has seen on one P that is a fault only if it keeps happening.
#[derive(Default)]
pub(super) struct Suspicions {
    /// How many searches in a row found nothing after `has_work` had said yes.
    fruitless_searches: usize,
    /// How many found nothing while `throttled_until` gave a time.
    fruitless_alarms: usize,
    /// The value of [`World::changes`] during them.
    changes: u64,
    preemption: Option<Preemption>,
    vain_preemptions: u32,
}

/// A request that its P has not answered with a search yet.
struct Preemption {
    victim: usize,
    /// The G that it was made for, and that G's count of claims then.
    waiter: (usize, u64),
}

impl World {
    pub(super) fn note_preemption(&mut self, p: usize, g: usize) {
        // A capped group may be charged, and so held, between the request and the search.
        if self.groups[self.gs[g].group].info().cap().is_none()
            && let Some(processor) = self.ps.get_mut(p)
            && let Some(run) = processor.run
        {
            processor.suspicions.preemption = Some(Preemption {
                victim: run.g,
                waiter: (g, self.gs[g].record.claims.load(Relaxed)),
            });
        }
    }
}

fn fault<V>(check: Check, detail: String) -> Result<V, Fault> {
    Err(Fault { check, detail })
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    /// Checks, after each event, that no G is lost, stranded or starved.
    pub(super) fn audit(&mut self) -> Result<(), Fault> {
        if let Some(fault) = self.world.first_fault.get() {
            return Err(fault.clone());
        }
        let world = &self.world;
        if let Some((from, _)) = self.audit_options.claim
            && world.now >= nanos(from)
        {
            self.span
                .get_or_insert_with(|| Span::begin(world))
                .observe(world);
        }
        // While an alarm is set, the policy may be holding the Gs back.
        let all_sleep = world.idle.len() + world.retired == world.ps.len();
        if world.runnable > 0 && all_sleep && world.alarms.is_empty() {
            return self.explain_sleep();
        }
        match self.audit_options.longest_wait(world) {
            Some(longest) if world.now > self.none_starves_until => self.audit_waits(longest),
            _ => Ok(()),
        }
    }

    /// Judges the claim, if there is one, and shuts the runtime down.
    pub(super) fn audit_stop(&mut self) -> Result<(), Fault> {
        if let (Some(span), Some((_, claim))) = (&mut self.span, self.audit_options.claim) {
            span.observe(&self.world);
            span.judge(claim, &self.world)?;
        }
        if !self.audit_options.verifies_no_work {
            return Ok(());
        }
        self.world.log(|| "the runtime shuts down".to_owned());
        self.policy.shutting_down();
        // Whatever the searches leave is not held if `has_work` owns up to it.
        let active = 0..self.world.procs;
        let mut left = self.world.runnable;
        for p in active.clone() {
            while let Some(entry) = self.find_as_spinner(p) {
                left -= usize::from(self.claim(entry)?.is_some());
            }
        }
        let is_later = |time: u64| time > self.world.time();
        let holds = |&p: &usize| {
            left != 0 && !self.has_work(p) && self.throttled_until(p).is_some_and(is_later)
        };
        active.into_iter().find(holds).map_or(Ok(()), |p| {
            let detail = format!("it still holds a G back from P{p} after `shutting_down`");
            fault(Check::HeldUntil, detail)
        })
    }

    /// A search of `p` has picked `g`.
    pub(super) fn audit_pick(&mut self, p: usize, g: usize) -> Result<(), Fault> {
        let suspicions = &mut self.world.ps[p].suspicions;
        let Some(Preemption {
            victim,
            waiter: (waiter, claims),
        }) = suspicions.preemption.take()
        else {
            suspicions.vain_preemptions = 0;
            return Ok(());
        };
        let still_waits = self.world.gs[waiter].record.claims.load(Relaxed) == claims;
        let count = &mut suspicions.vain_preemptions;
        *count = if g == victim && still_waits {
            *count + 1
        } else {
            0
        };
        if *count < MOST_VAIN_PREEMPTIONS || !self.audit_options.verifies_preemption {
            return Ok(());
        }
        let detail = format!(
            "{count} times in a row it preempted P{p}, whose search then picked the same G again; \
             the last time G{victim}, while G{waiter} waited"
        );
        fault(Check::Preemption, detail)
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
            "G{} never runs: it was enqueued, and no search of any P returns it, nor does \
             `throttled_until` give a time",
            lost.expect("one is runnable")
        );
        fault(Check::ExactlyOnce, detail)
    }

    /// The policy has just said that there is no work for `p`, which is idle, or none until then.
    pub(super) fn audit_no_work(&mut self, p: usize, until: Option<u64>) -> Result<(), Fault> {
        if !self.audit_options.verifies_no_work || self.world.runnable == 0 {
            return Ok(());
        }
        let spent = self.world.spent;
        let Some(entry) = self.find_as_spinner(p) else {
            self.world.spent = spent;
            return Ok(());
        };
        match until {
            // The time has come during this very search.
            Some(until) if until <= self.world.time() => {
                self.send(entry, Reason::Evicted);
                Ok(())
            }
            Some(until) => {
                let until = Duration::from_nanos(until);
                let detail =
                    format!("it said {until:?} for P{p}, but a spinner there finds {entry:?} now");
                fault(Check::HeldUntil, detail)
            }
            None => {
                let detail = format!("it said no for P{p}, but a spinner there finds {entry:?}");
                fault(Check::WorkIsLeft, detail)
            }
        }
    }

    /// `p` has gone idle, and the policy may have said that it has work for it, or holds some back.
    pub(super) fn audit_fruitless(
        &mut self,
        p: usize,
        spun: bool,
        has_work: bool,
        holds: bool,
    ) -> Result<(), Fault> {
        // A policy that tries one victim at random may miss many times in a row,
        // but not this many: the odds are below one in 10^13.
        let most_misses = 32 * self.world.visible;
        let changes = self.world.changes;
        let seen = &mut self.world.ps[p].suspicions;
        let is_unchanged = std::mem::replace(&mut seen.changes, changes) == changes;
        let count = |count: usize, is_fruitless| {
            if is_fruitless && is_unchanged {
                count + 1
            } else {
                0
            }
        };
        seen.fruitless_searches = count(seen.fruitless_searches, has_work && spun);
        seen.fruitless_alarms = count(seen.fruitless_alarms, holds);
        if seen.fruitless_searches >= most_misses {
            let detail = format!(
                "it said yes for P{p} {most_misses} times in a row, and a spinner there found nothing"
            );
            fault(Check::WorkIsLeft, detail)
        } else if seen.fruitless_alarms >= MOST_FRUITLESS_ALARMS {
            let detail = format!(
                "it gave P{p} a time {MOST_FRUITLESS_ALARMS} times in a row, and no search there found a G"
            );
            fault(Check::HeldUntil, detail)
        } else {
            Ok(())
        }
    }

    /// The G that an entry from the policy stands for, unless it is stale.
    pub(super) fn claim(&mut self, entry: VirtualG) -> Result<Option<usize>, Fault> {
        self.world.changes += 1;
        if !entry.belongs_to(&self.world.first_fault) {
            let detail = format!("it returned {entry:?} of another runtime; policies share queues");
            return fault(Check::ExactlyOnce, detail);
        }
        Ok(entry.claim())
    }
}
