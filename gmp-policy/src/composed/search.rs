//! The steps of a composed order, on Go's queues.

use gmp_core::policy::{G, M, P, Reason, Wake};

use super::Composed;
use crate::Step;
use crate::custom::{CustomSteps, Sealed, Search};
use crate::local_queue::{LocalQueue, Thief};
use crate::steps::Steps;

/// One call of `Policy::next`.
pub(super) struct Searching<'a, T: G, Custom, Proc, Mach> {
    policy: &'a Composed<T, Custom>,
    local: &'a LocalQueue<T>,
    p: &'a Proc,
    m: &'a Mach,
}

impl<'a, T: G, Custom: CustomSteps<T>, Proc: P, Mach> Searching<'a, T, Custom, Proc, Mach> {
    #[inline]
    pub(super) fn new(
        policy: &'a Composed<T, Custom>,
        local: &'a LocalQueue<T>,
        p: &'a Proc,
        m: &'a Mach,
    ) -> Self {
        Self {
            policy,
            local,
            p,
            m,
        }
    }

    #[inline]
    pub(super) fn steps(&self) -> Steps<'_, T, Proc, Mach, impl Fn(T, Reason) -> Wake + Copy> {
        let (policy, local) = (self.policy, self.local);
        Steps {
            global: &policy.global,
            local,
            p: self.p,
            m: self.m,
            enqueue: move |g, reason| policy.place(Some(local), g, reason),
        }
    }

    /// What the periodic steps count.
    #[inline]
    fn tick(&self) -> u64 {
        if self.policy.rules.capped {
            self.local.searches()
        } else {
            self.p.tick()
        }
    }
}

impl<T: G, Custom, Proc, Mach> Sealed for Searching<'_, T, Custom, Proc, Mach> {}

impl<T, Custom, Proc, Mach> Search<T> for Searching<'_, T, Custom, Proc, Mach>
where
    T: G,
    Custom: CustomSteps<T>,
    Proc: P<G = T, Remote = Thief<T>>,
    Mach: M,
{
    fn p(&self) -> &impl P<G = T> {
        self.p
    }

    fn m(&self) -> &impl M {
        self.m
    }

    #[inline(always)]
    fn run(&self, step: Step) -> Option<T> {
        let settings = self.policy.spec.settings();
        match step {
            Step::Timers => self.steps().timers(),
            Step::PollCheck => self.steps().poll_check(settings.poll_every, self.tick()),
            Step::GlobalCheck => self
                .steps()
                .global_check(settings.global_every, || self.tick()),
            Step::RunNext if self.policy.rules.capped => self.steps().demote_next(),
            Step::RunNext => self.steps().run_next(),
            Step::Local => self.steps().local(),
            Step::GlobalBatch => self.steps().global_batch(settings.global_batch),
            Step::Netpoll => self.steps().network(),
            Step::Steal => self.steps().steal(&settings.stealing),
        }
    }

    fn local_len(&self, p: usize) -> usize {
        self.p.remote(p).len()
    }

    fn global_len(&self) -> usize {
        self.policy.global.len()
    }

    fn steal_from(&self, peer: usize) -> Option<T> {
        self.m.start_spinning();
        let amount = self.policy.spec.settings().stealing.amount;
        self.steps().steal_from(peer, amount)
    }
}
