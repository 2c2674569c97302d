//! Gives back the memory of stacks that no longer use it. Go does so as it collects garbage.
//!
//! It runs on the spawner's thread, in short steps between which Ms are created. The first and the last
//! step of a pass can be long: one lists every G, and the other may call `malloc_trim`.
//!
//! | state | what the spawner does | until |
//! |---|---|---|
//! | asleep | nothing | an M takes up a P |
//! | watching | counts the process's page faults, once a second | there are more than new stacks explain; or all Ps are idle |
//! | scavenging | a pass each second, which [shrinks](Shrinker) the stacks that are free or whose G waits | three passes after the runtime was last at work |
//!
//! So a program that never goes deep pays one `getrusage` a second while it works, and an idle one
//! nothing. Nothing depends on a pass: if the start of some work is missed, its memory goes back after
//! the next.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::preempt::TAKER;
use crate::context::{Shrinker, StackCache, shrink_one_in_pool, stack_count};
use crate::goroutine::{Runnable, WeakG, goroutines_of};
use crate::policy::Policy;
use crate::processor::{Private, Processor};
use crate::protocol::p_status::PinFlag;
use crate::util::{clock, lock, os};

const PERIOD: Duration = Duration::from_secs(1);
/// By the last of these, every G that waited at the first has waited long enough to be shrunk.
const PASSES: u32 = 3;
/// A pass is not worth its cost for fewer pages than this, plus one for each stack.
const FEWEST_FAULTS: u64 = 256;
/// The pages that any stack touches.
const FAULTS_PER_STACK: u64 = 2;
/// Passes that no new faults have asked for take at most one part in this many of the time.
const TIME_PER_PASS: u32 = 100;
/// How many Gs are looked at in one step.
const STEP: usize = 32;

/// What the Ms share with the scavenger.
pub(super) struct ScavengerInbox {
    /// An M has taken up a P since the scavenger last looked.
    has_worked: AtomicBool,
    /// The free stacks that Ps have given up.
    caches: Mutex<Vec<StackCache>>,
}

impl ScavengerInbox {
    /// A G that is woken while the scavenger looks at it is queued later. That would make a test's
    /// history depend on real time, and let virtual time pass the G by. So with `is_off`, `has_worked`
    /// begins set. No M then asks for the scavenger's first step, and it never starts.
    pub(super) fn new(is_off: bool) -> Self {
        Self {
            has_worked: AtomicBool::new(is_off),
            caches: Mutex::default(),
        }
    }
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Has the scavenger look in a while. An M calls it as it takes up a P.
    #[inline]
    pub(crate) fn wake_scavenger(&self) {
        if !self.scavenger.has_worked.load(Relaxed) {
            self.scavenger.has_worked.store(true, Relaxed);
            self.threads.scavenge_after(PERIOD);
        }
    }

    /// Hands the unused stacks of a P to the scavenger, if that has asked for them.
    #[inline]
    pub(crate) fn give_up_stacks(&self, processor: &Processor<Pol>, private: &mut Private<Pol>) {
        if processor.stacks_are_wanted.load(Relaxed) {
            processor.stacks_are_wanted.store(false, Relaxed);
            lock(&self.scavenger.caches).push(private.stacks.split_off_unused());
        }
    }

    /// Asks every P for its unused stacks. A busy one answers when it ends a slice or goes idle.
    fn collect_stacks(&self) {
        self.processors_in_use()
            .for_each(|p| p.stacks_are_wanted.store(true, Relaxed));
        for preferred in 0..self.procs() {
            // An idle P is taken and handed off again, as by a G between two blocking calls.
            let Some(id) = self.idle.take(preferred) else {
                return;
            };
            let (processor, flag) = (self.processor(id), PinFlag::default());
            let (mut guard, _) = processor.status.acquire(&flag);
            self.give_up_stacks(processor, guard.get_mut());
            guard.release(&flag);
            self.hand_off(processor, TAKER);
        }
    }
}

/// The scavenger's own state, which the spawner keeps.
pub(crate) struct Scavenger {
    /// The process's page faults and stacks when the faults last asked for a pass.
    faults: u64,
    stacks: usize,
    /// They have done so at least once. A stack that is deep already has no more faults, so from then on
    /// any work is followed by passes.
    has_gone_deep: bool,
    passes_left: u32,
    /// How many of the next passes faults have asked for.
    paid_passes: u32,
    /// The earliest time for a pass that no faults have asked for.
    rests_until: Instant,
    pass: Option<Pass>,
}

struct Pass {
    /// The CPU time of the spawner at its start.
    cpu_time: Duration,
    goroutines: Vec<WeakG>,
    shrinker: Shrinker,
}

impl Scavenger {
    pub(crate) fn new() -> Self {
        Self {
            faults: os::page_faults(),
            stacks: stack_count(),
            has_gone_deep: false,
            passes_left: 0,
            paid_passes: 0,
            rests_until: Instant::now(),
            pass: None,
        }
    }

    /// Does a little work, and asks for the next step if there is one.
    pub(crate) fn step<Pol: Policy<Runnable>>(&mut self, scheduler: &Scheduler<Pol>) {
        let delay = match self.pass.take() {
            None => self.watch(scheduler),
            Some(pass) => Some(self.go_on(pass, scheduler)),
        };
        delay.inspect(|&delay| scheduler.threads.scavenge_after(delay));
    }

    /// Begins a pass if one is due. Returns the time until the next step.
    fn watch<Pol: Policy<Runnable>>(&mut self, scheduler: &Scheduler<Pol>) -> Option<Duration> {
        let has_worked = scheduler.scavenger.has_worked.swap(false, Relaxed);
        let is_busy = scheduler.idle.idle_count() < scheduler.procs();
        let now = Instant::now();
        if has_worked || is_busy {
            if self.has_new_faults() {
                (self.has_gone_deep, self.paid_passes, self.rests_until) = (true, PASSES, now);
            }
            self.passes_left = if self.has_gone_deep { PASSES } else { 0 };
        }
        if self.passes_left == 0 {
            return is_busy.then_some(PERIOD);
        }
        if now < self.rests_until {
            return Some(PERIOD);
        }
        self.passes_left -= 1;
        // A stack tells whether its G has run since a pass by this clock, so it must move between two.
        clock::advance();
        scheduler.collect_stacks();
        self.pass = Some(Pass {
            cpu_time: os::thread_cpu_time().unwrap_or_default(),
            goroutines: goroutines_of(scheduler.id),
            shrinker: Shrinker::default(),
        });
        Some(Duration::ZERO)
    }

    fn has_new_faults(&mut self) -> bool {
        let (faults, stacks) = (os::page_faults(), stack_count());
        let explained = FAULTS_PER_STACK * stacks.saturating_sub(self.stacks) as u64;
        let is_many = faults > self.faults + explained + FEWEST_FAULTS + stacks as u64;
        if is_many {
            (self.faults, self.stacks) = (faults, stacks);
        }
        is_many
    }

    fn go_on<Pol: Policy<Runnable>>(
        &mut self,
        mut pass: Pass,
        scheduler: &Scheduler<Pol>,
    ) -> Duration {
        if pass.step(&scheduler.scavenger) {
            self.pass = Some(pass);
            return Duration::ZERO;
        }
        pass.shrinker.finish();
        // Page faults have paid for the passes that they asked for, which therefore need no rest.
        self.paid_passes = self.paid_passes.saturating_sub(1);
        if self.paid_passes == 0 {
            let cpu_time = os::thread_cpu_time().unwrap_or_default();
            self.rests_until =
                Instant::now() + cpu_time.saturating_sub(pass.cpu_time) * TIME_PER_PASS;
        }
        PERIOD
    }
}

impl Pass {
    /// Returns false if nothing was left to do.
    fn step(&mut self, inbox: &ScavengerInbox) -> bool {
        let rest = self.goroutines.len().saturating_sub(STEP);
        let has_goroutines = !self.goroutines.is_empty();
        // The record of a G that has ended since the pass began may be another runtime's by now.
        for g in self.goroutines.drain(rest..).filter(|g| g.is_alive()) {
            g.inspect(|g| g.stack().map(|stack| self.shrinker.visit(stack)));
        }
        // The lock is not held meanwhile, since an M takes it.
        let cache = lock(&inbox.caches).pop();
        let Some(mut cache) = cache else {
            return shrink_one_in_pool(&mut self.shrinker) || has_goroutines;
        };
        if cache.shrink_one(&mut self.shrinker) {
            lock(&inbox.caches).push(cache);
        }
        true
    }
}
