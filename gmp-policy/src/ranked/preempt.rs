//! Which P, if any, stops its G for one that has become runnable.

use std::sync::atomic::Ordering::Relaxed;

use gmp_core::policy::{G, Processors, Reason, Wake};

use super::{Class, Queue, Ranked, RankedLocal, Ranking};

/// How many Ps a wake-up looks at for one to preempt, so that its cost does not grow with their number.
const PS_PER_WAKE: usize = 16;

impl<T: G, R: Ranking<T>, Q: Queue<T, R>> Ranked<T, R, Q> {
    /// What can be told without a look at other Ps.
    #[inline(always)]
    pub(super) fn preempts_nobody(
        &self,
        local: &RankedLocal,
        class: Class,
        reason: Reason,
    ) -> bool {
        if local.is_running.get() {
            return class == local.class.get() && !self.equals_may_preempt();
        }
        // Between two runs, the P is about to take the first of its queue.
        let first = || self.processors.get(local.id).first.get();
        matches!(reason, Reason::Yielded | Reason::Preempted)
            || first().is_none_or(|first| self.ranking.outranks(class, first))
    }

    /// Whether some P may run a G that is to be preempted for one of the caller's own class.
    #[inline(always)]
    pub(super) fn equals_may_preempt(&self) -> bool {
        R::PREEMPTS_FOR_EQUALS && self.is_mixed.load(Relaxed)
    }

    /// Whom to wake for a G that has been queued, of the Ps from `near` on.
    #[inline(never)]
    pub(super) fn preempt_for(
        &self,
        local: Option<&RankedLocal>,
        class: Class,
        reason: Reason,
        near: usize,
        processors: &impl Processors,
    ) -> Wake {
        let waker = local.filter(|_| matches!(reason, Reason::Spawned | Reason::Woken));
        // A spawner goes on, so that Gs which it spawns together start in the order of their ranks.
        let spared = waker.filter(|_| reason == Reason::Spawned);
        let (spared, waker) = (spared.map(|it| it.id), waker.map(|it| it.class.get()));
        let Some(victim) = self.victim(class, near, spared, waker) else {
            return Wake::Any;
        };
        // An idle P serves as well, and costs no G its run.
        let is_free = |&id: &usize| {
            let runs_nothing = self.processors.get(id).running.get().is_none();
            runs_nothing && id < processors.count() && processors.is_idle(id)
        };
        let free = self.near(near).find(is_free);
        let chosen = free.unwrap_or(victim);
        // So the next urgent G preempts another P.
        self.processors.get(chosen).running.set(Some(class));
        Wake::Preempt(chosen)
    }

    /// Some of the Ps, from the one numbered `first` on.
    #[inline]
    fn near(&self, first: usize) -> impl Iterator<Item = usize> {
        let procs = self.procs.load(Relaxed);
        let first = if first < procs { first } else { 0 };
        (first..first + procs.min(PS_PER_WAKE)).map(move |id| id.checked_sub(procs).unwrap_or(id))
    }

    /// The P with the least urgent G, if a G of `class` should preempt that.
    #[inline(never)]
    pub(super) fn victim(
        &self,
        class: Class,
        near: usize,
        spared: Option<usize>,
        waker: Option<Class>,
    ) -> Option<usize> {
        if !self.tuning.preempts {
            return None;
        }
        let mut victim = None;
        for id in self.near(near) {
            if let Some(running) = self.processors.get(id).running.get()
                && running != class
                && Some(id) != spared
                && self.ranking.preempts(class, running, waker)
                && victim.is_none_or(|(_, least)| self.ranking.outranks(least, running))
            {
                victim = Some((id, running));
            }
        }
        Some(victim?.0).filter(|_| !self.ranking.is_held(class))
    }
}
