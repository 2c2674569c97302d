//! The policy that a spec describes: a list of steps, tried in turn.

mod ranked;
mod search;

use std::time::{Duration, Instant};
use std::{fmt, iter};

use gmp_core::Runnable;
use gmp_core::policy::{
    G, GroupInfo, M, P, Policy, Processors, Reason, Start, Stop, Tracking, Wake,
};

use self::search::Searching;
use crate::custom::{CustomStep, CustomSteps, Position, Search};
use crate::deadline::ByDeadline;
use crate::global_queue::GlobalQueue;
use crate::hogs::Hogs;
use crate::local_queue::{LocalQueue, Thief};
use crate::order::{AnyStep, Order};
use crate::priority::ByPriority;
use crate::ranked::any::{AnyRanked, RankBy, with_ranked};
use crate::ranked::{Ranking, Tuning};
use crate::shared_queue::Discipline;
use crate::spec::settings::{Place, RunNext, Settings};
use crate::{Spec, SpecError, Step};

/// The policy that [`Spec::build`] makes. It takes steps of your own through
/// [`insert`](Self::insert).
pub struct Composed<T = Runnable, Custom = ()> {
    global: GlobalQueue<T>,
    hogs: Hogs<T>,
    /// If there is one, it holds all Gs but those of custom steps, and the other queues stay empty.
    ranked: Option<Box<AnyRanked<T>>>,
    order: Order,
    custom: Custom,
    rules: Rules,
    spec: Spec,
}

/// What follows from several settings together, worked out once.
#[derive(Clone, Copy)]
struct Rules {
    spawned_runs_next: bool,
    woken_runs_next: bool,
    yielded_stays: bool,
    preempted_stays: bool,
    /// Runnext is capped, so its Gs count towards the periodic checks.
    capped: bool,
    streak: u32,
    steals: bool,
    /// Its built-in steps are those of every ranked preset.
    has_ranked_order: bool,
    /// The G that follows a yield is as a rule the next in the P's queue, as in `tuned`.
    yields_in_turn: bool,
}

impl Rules {
    /// How many Gs in a row the core may run without a search, when runnext has no cap.
    const STREAK: u32 = 64;

    fn of(settings: &Settings) -> Self {
        let run_next = if settings.has(Step::RunNext) {
            settings.run_next
        } else {
            RunNext::Off
        };
        // A LIFO queue has no "behind the others": the same G would run again.
        let stays = |place| place == Place::Local && settings.discipline == Discipline::Fifo;
        let capped = matches!(run_next, RunNext::Capped(_));
        let before_local = || settings.steps().take_while(|&step| step != Step::Local);
        Self {
            yields_in_turn: stays(settings.yielded)
                && !capped
                && settings.ranking_of_all().is_none()
                && settings.has(Step::Local)
                && settings.has(Step::Steal)
                && before_local().any(|step| step == Step::GlobalCheck)
                && before_local()
                    .all(|step| matches!(step, Step::Timers | Step::RunNext | Step::GlobalCheck)),
            spawned_runs_next: run_next != RunNext::Off && settings.spawned == Place::Next,
            woken_runs_next: run_next != RunNext::Off && settings.woken == Place::Next,
            yielded_stays: stays(settings.yielded),
            preempted_stays: stays(settings.preempted),
            capped,
            streak: match run_next {
                _ if settings.ranking_of_all().is_some() => crate::ranked::STREAK,
                RunNext::Capped(gs) => gs,
                RunNext::On | RunNext::Off => Self::STREAK,
            },
            steals: settings.has(Step::Steal),
            has_ranked_order: (settings.steps()).eq([
                Step::Timers,
                Step::PollCheck,
                Step::GlobalBatch,
            ]),
        }
    }
}

impl<T: G> Composed<T> {
    pub(crate) fn new(spec: &Spec) -> Self {
        let settings = spec.settings();
        let ranked = |class| GlobalQueue::ranked(class, settings.ageing);
        let tuning = Tuning {
            slice: settings.slice,
            ageing: settings.ageing,
            preempts: settings.preempt,
            poll_every: settings.poll_every,
            stealing: settings.stealing,
            run_next: settings.run_next != RunNext::Off,
            join_runs_child: settings.join_runs_child,
        };
        Self {
            global: match settings.ranking {
                Some(RankBy::Priority) => ranked(|g| ByPriority.class(g, Reason::Woken)),
                Some(RankBy::Deadline) => ranked(|g| ByDeadline.class(g, Reason::Woken)),
                _ => GlobalQueue::new(),
            },
            hogs: Hogs::new(),
            ranked: (settings.ranking_of_all())
                .map(|by| Box::new(AnyRanked::new(by, tuning, settings.levels))),
            order: Order::new(settings.steps().map(AnyStep::BuiltIn).collect()),
            custom: (),
            rules: Rules::of(settings),
            spec: spec.clone(),
        }
    }
}

impl<T: G, Custom: CustomSteps<T>> Composed<T, Custom> {
    /// Adds a step of your own to the order. [`CustomStep`] has an example.
    ///
    /// # Errors
    /// `position` names a step that the order does not have.
    pub fn insert<New: CustomStep<T>>(
        self,
        position: Position,
        step: New,
    ) -> Result<Composed<T, (Custom, New)>, SpecError> {
        let mut steps = self.order.steps().to_vec();
        let index_of = |step| {
            let index = steps
                .iter()
                .position(|&any_step| any_step == AnyStep::BuiltIn(step));
            index.ok_or(SpecError::NoSuchStep(step))
        };
        let index = match position {
            Position::First => 0,
            Position::Before(step) => index_of(step)?,
            Position::After(step) => index_of(step)? + 1,
            Position::Last => steps.len(),
        };
        steps.insert(index, AnyStep::Custom(Custom::COUNT));
        Ok(Composed {
            global: self.global,
            hogs: self.hogs,
            ranked: self.ranked,
            order: Order::new(steps),
            custom: (self.custom, step),
            rules: self.rules,
            spec: self.spec,
        })
    }

    /// The spec that it was built from.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    #[inline(always)]
    fn ranked(&self) -> Option<&AnyRanked<T>> {
        self.ranked.as_deref()
    }

    /// The part of a search that comes after the [opening](Order::open) of its order.
    #[inline(never)]
    fn search_on(
        &self,
        local: &LocalQueue<T>,
        p: &impl P<G = T, Remote = Thief<T>>,
        m: &impl M,
    ) -> Option<T> {
        let search = Searching::new(self, local, p, m);
        self.order
            .rest()
            .iter()
            .find_map(|&any_step| match any_step {
                AnyStep::BuiltIn(step) => search.run(step),
                AnyStep::Custom(index) => self.custom.find_in(index, &search),
            })
            .or_else(|| self.hogs.last(local, p, self.spec.settings().slice))
    }

    /// Offers `g` to the custom steps, and queues it if none keeps it.
    #[inline]
    fn place(&self, local: Option<&LocalQueue<T>>, g: T, reason: Reason) -> Wake {
        if let Some(g) = self.custom.offer(g, reason) {
            match local {
                Some(local) if self.stays_local(local, reason) => local.push(g, &self.global),
                _ => self.global.push(g),
            }
        }
        Wake::Any
    }

    #[inline]
    fn stays_local(&self, local: &LocalQueue<T>, reason: Reason) -> bool {
        match reason {
            Reason::Yielded => self.rules.yielded_stays && local.has_others_to_yield_to(),
            Reason::Preempted => self.rules.preempted_stays && !local.is_empty(),
            Reason::Spawned => self.spec.settings().spawned != Place::Global,
            _ => self.spec.settings().woken != Place::Global,
        }
    }
}

impl<T: G, Custom: CustomSteps<T>> Policy<T> for Composed<T, Custom> {
    type Local = LocalQueue<T>;
    type Remote = Thief<T>;

    fn add_processor(&self, id: usize) -> (LocalQueue<T>, Thief<T>) {
        if let Some(ranked) = self.ranked() {
            with_ranked!(ranked, |ranked| ranked.add_processor(id));
        }
        let settings = self.spec.settings();
        LocalQueue::new(id, settings.capacity, settings.discipline)
    }

    #[inline]
    fn enqueue(&self, local: Option<&mut LocalQueue<T>>, g: T, reason: Reason) -> Wake {
        if let Some(ranked) = self.ranked() {
            let local = local.as_deref().map(|local| &local.ranked);
            let enqueue = |g| with_ranked!(ranked, |ranked| ranked.enqueue(local, g, reason));
            return self.custom.offer(g, reason).map_or(Wake::Any, enqueue);
        }
        if let Some(local) = &local {
            local.note_enqueue(reason);
        }
        self.place(local.as_deref(), g, reason)
    }

    #[inline]
    fn enqueue_with(
        &self,
        local: Option<&mut LocalQueue<T>>,
        g: T,
        reason: Reason,
        processors: &impl Processors<G = T, Remote = Thief<T>>,
    ) -> Wake {
        if let Some(ranked) = self.ranked() {
            return self.enqueue_ranked(ranked, local.as_deref(), g, reason, processors);
        }
        let settings = self.spec.settings();
        if Hogs::<T>::takes(local.is_some(), reason)
            && settings.preempt
            && !(local.as_deref()).is_some_and(|local| self.stays_local(local, reason))
        {
            local.inspect(|local| local.note_enqueue(reason));
            let enqueue = |g| self.hogs.enqueue(g, reason, settings.slice, processors);
            return self.custom.offer(g, reason).map_or(Wake::Any, enqueue);
        }
        self.enqueue(local, g, reason)
    }

    #[inline(always)]
    fn next(
        &self,
        local: &mut LocalQueue<T>,
        p: &impl P<G = T, Remote = Thief<T>>,
        m: &impl M,
    ) -> Option<T> {
        if let Some(ranked) = self.ranked() {
            return self.search_ranked(ranked, &local.ranked, p, m);
        }
        if self.rules.capped {
            local.count_search();
        }
        let search = Searching::new(self, local, p, m);
        if self.hogs.len() > 0
            && let Some(g) = search.steps().hogs_first(&self.hogs, self.time_slice())
        {
            return Some(g);
        }
        let stealing = &self.spec.settings().stealing;
        if self.rules.steals
            && let Some(g) = search.steps().stall_check(stealing, || self.global_len())
        {
            return Some(g);
        }
        self.order
            .open(&search)
            .or_else(|| self.search_on(local, p, m))
    }

    #[inline(always)]
    fn next_after_yield(&self, local: &mut LocalQueue<T>, tick: u64) -> Option<T> {
        if !self.rules.yields_in_turn || Custom::COUNT > 0 || self.hogs.len() > 0 {
            return None;
        }
        local.pop_after_yield(self.spec.settings().global_every, tick)
    }

    fn has_work<'a>(&self, own: &Thief<T>, mut peers: impl Iterator<Item = &'a Thief<T>>) -> bool {
        if let Some(ranked) = self.ranked() {
            let ids = iter::once(own.id()).chain(peers.map(Thief::id));
            return self.global_len() > 0 || with_ranked!(ranked, |ranked| ranked.has_work(ids));
        }
        self.global_len() > 0
            || !own.is_empty()
            || self.rules.steals && peers.any(|peer| !peer.is_empty())
    }

    fn evict(&self, local: &mut LocalQueue<T>) -> Vec<T> {
        match self.ranked() {
            Some(ranked) => with_ranked!(ranked, |ranked| ranked.evict(&local.ranked)),
            None => local.drain(),
        }
    }

    #[inline]
    fn uses_run_next(&self, reason: Reason) -> bool {
        if let Some(ranked) = self.ranked() {
            // There runnext changes no order and needs no step. But it hides Gs from custom steps.
            return (Custom::COUNT == 0 || self.spec.settings().has(Step::RunNext))
                && with_ranked!(ranked, |ranked| ranked.uses_run_next(reason));
        }
        match reason {
            Reason::Spawned => self.rules.spawned_runs_next,
            Reason::Woken | Reason::Timer => self.rules.woken_runs_next,
            _ => false,
        }
    }

    #[inline]
    fn join_runs_child(&self) -> bool {
        self.spec.settings().join_runs_child
    }

    #[inline]
    fn streak(&self) -> u32 {
        self.rules.streak
    }

    #[inline]
    fn time_slice(&self) -> Duration {
        self.spec.settings().slice
    }

    fn sweep(&self, local: &mut LocalQueue<T>) -> usize {
        self.custom.sweep_all();
        let kept = match self.ranked() {
            Some(ranked) => with_ranked!(ranked, |ranked| ranked.sweep(&local.ranked)),
            None => local.sweep() + self.global.sweep(),
        };
        kept + self.custom.kept_by_all()
    }

    fn name(&self) -> String {
        // With a step of the user's, it is no longer the policy that the text alone would build.
        match Custom::COUNT {
            0 => self.spec.to_string(),
            steps => format!("{},custom-steps={steps}", self.spec),
        }
    }

    fn local_len(&self, remote: &Thief<T>) -> usize {
        match self.ranked() {
            Some(ranked) => with_ranked!(ranked, |ranked| ranked.local_len(remote.id())),
            None => remote.len(),
        }
    }

    fn global_len(&self) -> usize {
        let built_in = match self.ranked() {
            Some(ranked) => with_ranked!(ranked, |ranked| ranked.global_len()),
            None => self.global.len() + self.hogs.len(),
        };
        built_in + self.custom.kept_by_all()
    }

    fn resized(&self, procs: usize) {
        if let Some(ranked) = self.ranked() {
            with_ranked!(ranked, |ranked| ranked.resized(procs));
        }
    }

    fn tracking(&self) -> Tracking {
        self.ranked().map_or(Tracking::Off, |_| Tracking::Sampled)
    }

    #[inline(always)]
    fn running(&self, local: &mut LocalQueue<T>, g: &T, start: Start) -> Option<Duration> {
        if local.ranked.note_start(start) {
            return None;
        }
        self.running_ranked(&local.ranked, g, start)
    }

    #[inline(always)]
    fn stopping(&self, local: &mut LocalQueue<T>, g: &T, stop: Stop) {
        if !local.ranked.note_stop(stop)
            && let Some(ranked) = self.ranked()
        {
            with_ranked!(ranked, |ranked| ranked.stopping(&local.ranked, g, stop));
        }
    }

    fn charge(&self, local: &mut LocalQueue<T>, group: &GroupInfo, ran: Duration) {
        if let Some(ranked) = self.ranked() {
            with_ranked!(ranked, |ranked| ranked.charge(&local.ranked, group, ran));
        }
    }

    #[inline(never)]
    fn may_follow(&self, local: &mut LocalQueue<T>, _current: &T, g: &T) -> bool {
        match self.ranked() {
            Some(ranked) => with_ranked!(ranked, |ranked| ranked.may_follow(&local.ranked, g)),
            None => true,
        }
    }

    fn preempts(&self) -> bool {
        self.spec.settings().preempt
    }

    fn preempts_only_hogs(&self) -> bool {
        self.preempts() && self.ranked.is_none()
    }

    fn throttled_until<'a>(
        &self,
        own: &Thief<T>,
        peers: impl Iterator<Item = &'a Thief<T>>,
    ) -> Option<Instant> {
        let ids = iter::once(own.id()).chain(peers.map(Thief::id));
        with_ranked!(self.ranked()?, |ranked| ranked.throttled_until(ids))
    }

    fn shutting_down(&self) {
        if let Some(ranked) = self.ranked() {
            with_ranked!(ranked, |ranked| ranked.shutting_down());
        }
    }
}

impl<T, Custom> fmt::Debug for Composed<T, Custom> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Composed")
            .field("spec", &self.spec)
            .field("order", &self.order.steps())
            .finish_non_exhaustive()
    }
}
