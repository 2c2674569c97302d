//! The steps of a composed order, when a ranking holds all Gs.
//!
//! Its queues on all Ps act as the one global queue, so the steps that take from that do the whole
//! search. Those for runnext, a P's own queue and stealing have nothing left to do.

use std::time::Duration;

use gmp_core::policy::{G, M, P, Processors, Reason, Start, Wake};

use super::Composed;
use crate::Step;
use crate::custom::{CustomSteps, Sealed, Search};
use crate::local_queue::LocalQueue;
use crate::order::AnyStep;
use crate::ranked::any::{AnyRanked, with_ranked};
use crate::ranked::{Queue, Ranked, RankedLocal, Ranking};

impl<T: G, Custom: CustomSteps<T>> Composed<T, Custom> {
    #[inline(never)]
    pub(super) fn enqueue_ranked(
        &self,
        ranked: &AnyRanked<T>,
        local: Option<&LocalQueue<T>>,
        g: T,
        reason: Reason,
        processors: &impl Processors,
    ) -> Wake {
        let Some(g) = self.custom.offer(g, reason) else {
            return Wake::Any;
        };
        let local = local.map(|local| &local.ranked);
        with_ranked!(ranked, |ranked| ranked
            .enqueue_with(local, g, reason, processors))
    }

    #[inline(never)]
    pub(super) fn running_ranked(
        &self,
        local: &RankedLocal,
        g: &T,
        start: Start,
    ) -> Option<Duration> {
        with_ranked!(self.ranked()?, |ranked| ranked.running(local, g, start))
    }

    #[inline(always)]
    pub(super) fn search_ranked(
        &self,
        ranked: &AnyRanked<T>,
        local: &RankedLocal,
        p: &impl P<G = T>,
        m: &impl M,
    ) -> Option<T> {
        if self.rules.has_ranked_order && Custom::COUNT == 0 {
            return with_ranked!(ranked, |ranked| ranked.next(local, p, m));
        }
        self.search_step_by_step(ranked, local, p, m)
    }

    #[inline(never)]
    fn search_step_by_step(
        &self,
        ranked: &AnyRanked<T>,
        local: &RankedLocal,
        p: &impl P<G = T>,
        m: &impl M,
    ) -> Option<T> {
        let custom = &self.custom;
        with_ranked!(ranked, |ranked| {
            let search = Searching {
                ranked,
                custom,
                local,
                p,
                m,
            };
            (self.order.steps().iter()).find_map(|&any_step| match any_step {
                AnyStep::BuiltIn(step) => search.run(step),
                AnyStep::Custom(index) => custom.find_in(index, &search),
            })
        })
    }
}

/// One call of `Policy::next`.
struct Searching<'a, AnyRanking, Custom, Proc, Mach> {
    ranked: &'a AnyRanking,
    custom: &'a Custom,
    local: &'a RankedLocal,
    p: &'a Proc,
    m: &'a Mach,
}

impl<AnyRanking, Custom, Proc, Mach> Sealed for Searching<'_, AnyRanking, Custom, Proc, Mach> {}

impl<T, R, Q, Custom, Proc, Mach> Search<T> for Searching<'_, Ranked<T, R, Q>, Custom, Proc, Mach>
where
    T: G,
    R: Ranking<T>,
    Q: Queue<T, R>,
    Custom: CustomSteps<T>,
    Proc: P<G = T>,
    Mach: M,
{
    fn p(&self) -> &impl P<G = T> {
        self.p
    }

    fn m(&self) -> &impl M {
        self.m
    }

    fn run(&self, step: Step) -> Option<T> {
        let (ranked, local, p) = (self.ranked, self.local, self.p);
        let offer = |g, reason| self.custom.offer(g, reason);
        match step {
            Step::Timers => _ = ranked.timers(local, p, p.id(), offer),
            Step::PollCheck => ranked.poll_check(local, p, offer),
            Step::Netpoll => _ = ranked.network(local, p, offer),
            Step::GlobalCheck | Step::GlobalBatch => {
                return ranked.take_or_steal(local, p, self.m, offer);
            }
            Step::RunNext | Step::Local | Step::Steal => {}
        }
        None
    }

    fn local_len(&self, p: usize) -> usize {
        self.ranked.local_len(p)
    }

    fn global_len(&self) -> usize {
        let on_ps = (0..self.p.count()).map(|id| self.ranked.local_len(id));
        self.ranked.global_len() + on_ps.sum::<usize>()
    }

    fn steal_from(&self, peer: usize) -> Option<T> {
        self.m.start_spinning();
        self.ranked.steal_and_take(self.local, self.p, peer)
    }
}
