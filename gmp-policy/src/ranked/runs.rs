//! What a ranked policy does between two runs, and which G may skip the queue.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gmp_core::policy::{G, GroupInfo, Reason, Start, StartReason, Stop, StopReason};

use super::{Class, Queue, Ranked, RankedLocal, Ranking, nanos, state};

impl<T: G, R: Ranking<T>, Q: Queue<T, R>> Ranked<T, R, Q> {
    /// Runnext and `join` only save a trip through the queue: as a rule they let no G pass a more
    /// urgent one.
    #[inline(always)]
    pub(crate) fn may_follow(&self, local: &RankedLocal, g: &T) -> bool {
        if R::JOINS_ANY_CLASS && !local.is_running.get() {
            // It runs in the class whose slice it inherits.
            local.picked.set(Some(local.class.get()));
            return true;
        }
        let class = self.ranking.class(g, Reason::Woken);
        let first = self.processors.get(local.id).first.get();
        // Nearly always all the Gs in question are of one class, and need no ranking.
        if class != local.class.get()
            || first.is_some_and(|first| first != class)
            || self.ranking.is_held(class)
        {
            return self.may_follow_by_rank(local, g, class, first);
        }
        if !local.is_running.get() {
            local.picked.set(Some(class));
            return true;
        }
        let may_preempt = self.equals_may_preempt();
        first.is_none() && self.may_wait_in_run_next(local, class, may_preempt)
    }

    #[inline(never)]
    fn may_follow_by_rank(
        &self,
        local: &RankedLocal,
        g: &T,
        class: Class,
        first: Option<Class>,
    ) -> bool {
        let ranking = &self.ranking;
        ranking.meet(g);
        // Other Ps, and the inbox, may hold Gs that rank between the two.
        if ranking.outranks(local.class.get(), class) || ranking.is_held(class) {
            return false;
        }
        if !local.is_running.get() {
            local.picked.set(Some(class));
            return first.is_none_or(|first| !ranking.outranks(first, class));
        }
        first.is_none_or(|first| ranking.outranks(class, first))
            && self.may_wait_in_run_next(local, class, true)
    }

    /// Equals keep their order, and a G in runnext could preempt nobody.
    #[inline(always)]
    fn may_wait_in_run_next(&self, local: &RankedLocal, class: Class, may_preempt: bool) -> bool {
        let waker = Some(local.class.get());
        !local.has_follower.replace(true)
            && self.global_len() == 0
            && !(may_preempt && self.victim(class, local.id, None, waker).is_some())
    }

    /// The rest of `Policy::running`, after [`RankedLocal::note_start`].
    #[inline]
    pub(crate) fn running(&self, local: &RankedLocal, g: &T, start: Start) -> Option<Duration> {
        let picked = local.picked.take();
        let class = picked.filter(|_| start.reason != StartReason::Regained);
        let class = class.unwrap_or_else(|| self.class(None, g, Reason::Woken));
        let own = self.processors.get(local.id);
        own.running.set(Some(class));
        let before = local.class.replace(class);
        if R::PREEMPTS_FOR_EQUALS && before != class {
            self.note_class(class);
        }
        if start.reason != StartReason::Inherited {
            local.is_alone.set(own.first.get().is_none());
        }
        self.ranking.running(class, start, local.is_alone.get())
    }

    #[inline(never)]
    fn note_class(&self, class: Class) {
        if !self.is_mixed.load(Relaxed) && *self.first_class.get_or_init(|| class) != class {
            self.is_mixed.store(true, Relaxed);
        }
    }

    /// The rest of `Policy::stopping`, after [`RankedLocal::note_stop`].
    #[inline(never)]
    pub(crate) fn stopping(&self, local: &RankedLocal, g: &T, stop: Stop) {
        self.ranking.stopping(g, stop);
        if !state::is_voluntary(stop) {
            self.cut_short(local, g, stop);
        }
    }

    #[cold]
    fn cut_short(&self, local: &RankedLocal, g: &T, stop: Stop) {
        if stop.reason == StopReason::Blocked {
            // The P may go idle without a search.
            return self.processors.get(local.id).running.set(None);
        }
        let was_preempted = stop.reason == StopReason::Preempted;
        let ran = local.interrupted_ran.take().saturating_add(stop.ran);
        let goes_on = was_preempted && ran < self.tuning.slice;
        if goes_on {
            local.interrupted_ran.set(ran);
        }
        local.interrupted.set(goes_on.then(|| g.id()));
        local.was_preempted.set(was_preempted);
        local.was_forced.set(true);
    }

    #[inline]
    pub(crate) fn charge(&self, local: &RankedLocal, group: &GroupInfo, ran: Duration) {
        if R::AGES_BY_TIME {
            local.passed.update(|sum| sum.saturating_add(nanos(ran)));
        }
        let procs = self.procs.load(Relaxed);
        self.ranking.charge(group, ran, local.is_alone.get(), procs);
    }
}
