//! A policy that uses the whole seam, in the plainest way, and the flaws that can be put in it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use gmp_core::policy::{G, GroupInfo, M, P, Policy, Processors, Reason, Start, Tracking, Wake};

pub(crate) const SLICE: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    None,
    IgnoresWeights,
    /// A group that had no work makes up for that later.
    BanksIdleTime,
    /// It gives no slice, so a G that regains a P, or hogs it alone, runs on whatever its cap.
    GivesNoSlice,
    IgnoresCaps,
    HoldsTwiceAsLong,
    HidesHeldGs,
    ReleasesEarlierThanItSays,
    NeverReleases,
    HoldsAtShutdown,
    NeverPreempts,
    SkipsOnePreemptionInTwenty,
    /// It does not ask the monitor to look at timers and sockets.
    MissesTimers,
    PreemptsForEquals,
    PreemptsNoSuchP,
    LooksWithoutTracking,
    WritesToRunningG,
}

/// The highest priority goes first, and preempts. Among equals it is the group that has had the
/// least time for its weight. A capped group is held after each run, for as long as pays for it.
pub(crate) struct Timed<T> {
    flaw: Flaw,
    state: Mutex<State<T>>,
}

struct State<T> {
    groups: BTreeMap<usize, Group<T>>,
    /// The virtual time of the group that was picked last.
    virtual_now: u128,
    procs: usize,
    /// The Ps that have been preempted, and have not searched yet.
    preempted: Vec<usize>,
    wake_ups: u32,
    is_shutting_down: bool,
}

struct Group<T> {
    queue: VecDeque<(i32, T)>,
    virtual_time: u128,
    /// When its cap will have paid for all its runs so far.
    paid_at: Option<Instant>,
    throttled_until: Option<Instant>,
}

impl<T> State<T> {
    fn group(&mut self, info: &GroupInfo) -> &mut Group<T> {
        self.groups.entry(info.index()).or_insert_with(|| Group {
            queue: VecDeque::new(),
            virtual_time: 0,
            paid_at: None,
            throttled_until: None,
        })
    }

    fn waiting(&self) -> impl Iterator<Item = &Group<T>> {
        self.groups.values().filter(|group| !group.queue.is_empty())
    }
}

impl<T: G> Timed<T> {
    pub(crate) fn new(flaw: Flaw) -> Self {
        let state = Mutex::new(State {
            groups: BTreeMap::new(),
            virtual_now: 0,
            procs: 1,
            preempted: Vec::new(),
            wake_ups: 0,
            is_shutting_down: false,
        });
        Self { flaw, state }
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap()
    }

    /// The P whose G is the least urgent, if that is less so than `priority`.
    fn victim(&self, priority: i32, ps: &impl Processors<G = T>) -> Option<usize> {
        let look = |g: &T| {
            if self.flaw == Flaw::WritesToRunningG {
                g.set_value(1);
            }
            g.priority()
        };
        let mut state = self.state();
        state.wake_ups += 1;
        if self.flaw == Flaw::SkipsOnePreemptionInTwenty && state.wake_ups.is_multiple_of(20) {
            return None;
        }
        let candidates = (0..ps.count()).filter(|p| !state.preempted.contains(p));
        let ranked = candidates.map(|p| match ps.running(p, look) {
            _ if ps.is_idle(p) => (i32::MIN, p),
            // Between two runs it may have picked any G.
            running => (running.unwrap_or(0), p),
        });
        let (least, p) = ranked.min()?;
        let is_enough = least < priority || self.flaw == Flaw::PreemptsForEquals;
        state.preempted.extend(is_enough.then_some(p));
        is_enough.then_some(p)
    }
}

impl<T: G> Policy<T> for Timed<T> {
    /// When its last run started.
    type Local = Option<Instant>;
    type Remote = ();

    fn add_processor(&self, _: usize) -> (Self::Local, ()) {
        (None, ())
    }

    fn enqueue(&self, _: Option<&mut Self::Local>, g: T, _: Reason) -> Wake {
        let mut state = self.state();
        let (now, group) = (state.virtual_now, state.group(g.group()));
        if self.flaw != Flaw::BanksIdleTime {
            group.virtual_time = group.virtual_time.max(now);
        }
        let place = group.queue.partition_point(|(it, _)| *it >= g.priority());
        group.queue.insert(place, (g.priority(), g));
        Wake::Any
    }

    fn enqueue_with(
        &self,
        _: Option<&mut Self::Local>,
        g: T,
        reason: Reason,
        ps: &impl Processors<G = T>,
    ) -> Wake {
        let (priority, is_capped) = (g.priority(), g.group().cap().is_some());
        self.enqueue(None, g, reason);
        if is_capped || matches!(reason, Reason::Yielded | Reason::Preempted) {
            return Wake::Any;
        }
        match (self.victim(priority, ps), self.flaw) {
            (None, _) | (_, Flaw::NeverPreempts) => Wake::Any,
            (Some(p), Flaw::PreemptsNoSuchP) => Wake::Preempt(p + 1),
            (Some(p), _) => Wake::Preempt(p),
        }
    }

    fn next(&self, _: &mut Self::Local, p: &impl P<G = T, Remote = ()>, _: &impl M) -> Option<T> {
        let ps = p.processors();
        p.fire_timers(p.id(), |g, reason| self.enqueue_with(None, g, reason, &ps));
        let (mut state, now) = (self.state(), p.now());
        state.preempted.retain(|&other| other != p.id());
        let is_stopping = state.is_shutting_down;
        for group in state.groups.values_mut() {
            let releases = is_stopping || self.flaw != Flaw::NeverReleases;
            group
                .throttled_until
                .take_if(|until| releases && (*until <= now || is_stopping));
        }
        let free = state
            .groups
            .values_mut()
            .filter(|it| it.throttled_until.is_none());
        let ranked = free.filter_map(|it| Some(((-it.queue.front()?.0, it.virtual_time), it)));
        let ((_, virtual_time), group) = ranked.min_by_key(|(rank, _)| *rank)?;
        let (priority, g) = group.queue.pop_front()?;
        // An urgent G was not picked for its group's virtual time.
        if priority <= 0 {
            state.virtual_now = state.virtual_now.max(virtual_time);
        }
        Some(g)
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        self.state()
            .waiting()
            .any(|it| it.throttled_until.is_none())
    }

    fn throttled_until<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> Option<Instant> {
        let earliest = self
            .state()
            .waiting()
            .filter_map(|it| it.throttled_until)
            .min();
        match self.flaw {
            Flaw::HidesHeldGs => None,
            Flaw::ReleasesEarlierThanItSays => Some(earliest? + SLICE),
            _ => earliest,
        }
    }

    fn evict(&self, _: &mut Self::Local) -> Vec<T> {
        Vec::new()
    }

    fn resized(&self, procs: usize) {
        self.state().procs = procs;
    }

    fn time_slice(&self) -> Duration {
        SLICE
    }

    fn tracking(&self) -> Tracking {
        match self.flaw {
            Flaw::LooksWithoutTracking => Tracking::Off,
            _ => Tracking::Sampled,
        }
    }

    fn preempts(&self) -> bool {
        self.flaw != Flaw::MissesTimers
    }

    fn running(&self, started_at: &mut Self::Local, g: &T, start: Start) -> Option<Duration> {
        let mut state = self.state();
        *started_at = Some(start.now);
        // A G that has regained a P has passed no queue, so its group may be held.
        let throttled_until = state.group(g.group()).throttled_until;
        let is_held =
            throttled_until.is_some_and(|until| until > start.now) && !state.is_shutting_down;
        (self.flaw != Flaw::GivesNoSlice).then_some(if is_held { Duration::ZERO } else { SLICE })
    }

    fn charge(&self, started_at: &mut Self::Local, info: &GroupInfo, ran: Duration) {
        let mut state = self.state();
        let (procs, group) = (state.procs, state.group(info));
        let weight = if self.flaw == Flaw::IgnoresWeights {
            1
        } else {
            info.weight()
        };
        group.virtual_time += ran.as_nanos() * 10_000 / u128::from(weight);
        let cap = match self.flaw {
            Flaw::IgnoresCaps => None,
            Flaw::HoldsTwiceAsLong => info.cap().map(|cap| cap / 2.0),
            _ => info.cap(),
        };
        if let Some(cap) = cap {
            let from = group.paid_at.max(*started_at).expect("a run has started");
            group.paid_at = Some(from + ran.div_f64(cap * procs as f64));
            group.throttled_until = group.paid_at;
        }
    }

    fn shutting_down(&self) {
        self.state().is_shutting_down = self.flaw != Flaw::HoldsAtShutdown;
    }
}
