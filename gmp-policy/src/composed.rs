//! The policy that a spec describes: a list of steps, tried in turn.

use std::fmt;
use std::time::Duration;

use gmp_core::Runnable;
use gmp_core::policy::{G, M, P, Policy, Reason, Wake};

use crate::custom::{CustomStep, CustomSteps, Position, Sealed, Search};
use crate::global_queue::GlobalQueue;
use crate::local_queue::{LocalQueue, Thief};
use crate::order::{AnyStep, Order};
use crate::shared_queue::Discipline;
use crate::spec::settings::{Place, RunNext, Settings};
use crate::steps::Steps;
use crate::{Spec, SpecError, Step};

/// The policy that [`Spec::build`] makes. It takes steps of your own through
/// [`insert`](Self::insert).
pub struct Composed<T = Runnable, Custom = ()> {
    global: GlobalQueue<T>,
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
        Self {
            spawned_runs_next: run_next != RunNext::Off && settings.spawned == Place::Next,
            woken_runs_next: run_next != RunNext::Off && settings.woken == Place::Next,
            yielded_stays: stays(settings.yielded),
            preempted_stays: stays(settings.preempted),
            capped: matches!(run_next, RunNext::Capped(_)),
            streak: match run_next {
                RunNext::Capped(gs) => gs,
                RunNext::On | RunNext::Off => Self::STREAK,
            },
            steals: settings.has(Step::Steal),
        }
    }
}

impl<T: G> Composed<T> {
    pub(crate) fn new(spec: &Spec) -> Self {
        let settings = spec.settings();
        Self {
            global: match settings.ranking {
                Some(ranking) => GlobalQueue::ranked(ranking, settings.ageing),
                None => GlobalQueue::new(),
            },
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
            Reason::Yielded => self.rules.yielded_stays && !local.is_empty(),
            Reason::Preempted => self.rules.preempted_stays && !local.is_empty(),
            Reason::Spawned => self.spec.settings().spawned != Place::Global,
            _ => self.spec.settings().woken != Place::Global,
        }
    }
}

impl<T: G, Custom: CustomSteps<T>> Policy<T> for Composed<T, Custom> {
    type Local = LocalQueue<T>;
    type Remote = Thief<T>;

    fn add_processor(&self, _id: usize) -> (LocalQueue<T>, Thief<T>) {
        let settings = self.spec.settings();
        LocalQueue::new(settings.capacity, settings.discipline)
    }

    #[inline]
    fn enqueue(&self, local: Option<&mut LocalQueue<T>>, g: T, reason: Reason) -> Wake {
        if let Some(local) = &local {
            local.note_enqueue(reason);
        }
        self.place(local.as_deref(), g, reason)
    }

    #[inline(always)]
    fn next(
        &self,
        local: &mut LocalQueue<T>,
        p: &impl P<G = T, Remote = Thief<T>>,
        m: &impl M,
    ) -> Option<T> {
        if self.rules.capped {
            local.count_search();
        }
        let search = Searching::new(self, local, p, m);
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

    fn has_work<'a>(&self, own: &Thief<T>, mut peers: impl Iterator<Item = &'a Thief<T>>) -> bool {
        self.global_len() > 0
            || !own.is_empty()
            || self.rules.steals && peers.any(|peer| !peer.is_empty())
    }

    fn evict(&self, local: &mut LocalQueue<T>) -> Vec<T> {
        local.drain()
    }

    #[inline]
    fn uses_run_next(&self, reason: Reason) -> bool {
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
        local.sweep() + self.global.sweep() + self.custom.kept_by_all()
    }

    fn local_len(&self, remote: &Thief<T>) -> usize {
        remote.len()
    }

    fn global_len(&self) -> usize {
        self.global.len() + self.custom.kept_by_all()
    }
}

/// One call of [`Policy::next`].
struct Searching<'a, T, Custom, Proc, Mach> {
    policy: &'a Composed<T, Custom>,
    local: &'a LocalQueue<T>,
    p: &'a Proc,
    m: &'a Mach,
}

impl<'a, T: G, Custom: CustomSteps<T>, Proc: P, Mach> Searching<'a, T, Custom, Proc, Mach> {
    #[inline]
    fn new(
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
    fn steps(&self) -> Steps<'_, T, Proc, Mach, impl Fn(T, Reason) -> Wake + Copy> {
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

impl<T, Custom, Proc, Mach> Sealed for Searching<'_, T, Custom, Proc, Mach> {}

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

impl<T, Custom> fmt::Debug for Composed<T, Custom> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Composed")
            .field("spec", &self.spec)
            .field("order", &self.order.steps())
            .finish_non_exhaustive()
    }
}
