//! A test's [`Policy`]: one queue, a slice of zero for every run, and a strategy that picks.
//!
//! With one P and no monitor, its calls come in an order that depends only on its own answers. It
//! knows goroutines by their numbers in the test, and never by their ids or addresses.
//!
//! Once the run has a fault it picks nobody, so the goroutines stay as they are for the dump. When
//! the runtime shuts down it lets them all run, in order and unrecorded.

use std::collections::VecDeque;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use gmp_core::Runnable;
use gmp_core::policy::{G, M, P, Policy, Reason, Site, Start, Stop, StopReason, Tracking, Wake};

use super::FailureKind;
use super::history::{Action, History};
use super::schedule::{Choice, Number, Schedule, Step};
use super::strategy::{Strategy, Turn, usual_case};
use super::test::{Phase, Test};

/// A goroutine gives way each time that it has taken this many steps, as at the end of a time slice.
/// It is a prime, so that a loop is not always stopped in the same place.
const STEPS_PER_TURN: u64 = 199;

/// What a test knows of one goroutine.
pub(super) struct Goroutine {
    pub(super) id: u64,
    pub(super) spawned_at: Option<&'static Location<'static>>,
    /// It is one of gmp's own, and may be left over.
    pub(super) is_background: bool,
    pub(super) has_ended: bool,
    steps: u64,
    /// How its last step ended, and that step's number among those of the whole run.
    stopped: Option<(StopReason, Option<Site>)>,
    stopped_in: u64,
}

/// The goroutines of one run, and the choices that have been made among them.
pub(super) struct Queue {
    strategy: Strategy,
    /// By number, less one.
    pub(super) goroutines: Vec<Goroutine>,
    runnable: VecDeque<(Number, Runnable)>,
    /// Those that timers have woken since the last pick.
    fired: Vec<(Number, Runnable)>,
    /// The goroutine that runs, or ran last.
    pub(super) current: Number,
    pub(super) steps: u64,
    /// How often there was more than one goroutine to pick from.
    pub(super) choices: u64,
    /// The choices that were not the usual ones.
    pub(super) schedule: Schedule,
    pub(super) history: History,
}

impl Queue {
    pub(super) fn new(strategy: Strategy) -> Self {
        Self {
            strategy,
            goroutines: Vec::new(),
            runnable: VecDeque::new(),
            fired: Vec::new(),
            current: 1,
            steps: 0,
            choices: 0,
            schedule: Schedule::default(),
            history: History::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.runnable.is_empty() && self.fired.is_empty()
    }

    pub(super) fn goroutine(&mut self, number: Number) -> &mut Goroutine {
        &mut self.goroutines[number as usize - 1]
    }

    fn push(&mut self, g: Runnable, reason: Reason) {
        if g.value() == 0 {
            self.goroutines.push(Goroutine {
                id: g.id(),
                spawned_at: g.spawned_at(),
                is_background: false,
                has_ended: false,
                steps: 0,
                stopped: None,
                stopped_in: 0,
            });
            g.set_value(self.goroutines.len() as u64);
        }
        match reason {
            Reason::Timer => self.fired.push((number_of(&g), g)),
            _ => self.runnable.push_back((number_of(&g), g)),
        }
    }

    /// Timers that are due together come out of their heap in no particular order. Their goroutines
    /// join the queue in the order in which they began to wait.
    fn admit_fired(&mut self) {
        let began = |(number, _): &(Number, _)| self.goroutines[*number as usize - 1].stopped_in;
        self.fired.sort_unstable_by_key(began);
        self.runnable.extend(self.fired.drain(..));
    }

    fn pick(&mut self) -> Option<Runnable> {
        let position = match self.runnable.len() {
            0 | 1 => 0,
            _ => self.choose_position(),
        };
        let (next, g) = self.runnable.remove(position)?;
        let last = std::mem::replace(&mut self.current, next);
        if next != last
            && let Some((StopReason::Expired, Some(site))) = self.goroutine(last).stopped
        {
            let action = Action::IsPreempted(site.name);
            self.history.add(last, action, Some(site.place));
        }
        self.note_resumption(next);
        Some(g)
    }

    fn choose_position(&mut self) -> usize {
        let after = self.current_step();
        let stopped = self.goroutine(after.goroutine).stopped;
        let reason = stopped.map(|(reason, _)| reason);
        let gives_way =
            reason == Some(StopReason::Yielded) || after.count.is_multiple_of(STEPS_PER_TURN);
        let numbers = || self.runnable.iter().map(|&(number, _)| number);
        // Usually a goroutine goes on if it can, and otherwise the first in the queue runs.
        let usual = match reason {
            Some(StopReason::Expired) if !gives_way => {
                numbers().rposition(|g| g == after.goroutine)
            }
            _ => None,
        };
        let usual = usual.unwrap_or(0);
        let position = self.strategy.next(Turn {
            after,
            gives_way,
            runnable: numbers(),
            usual,
        });
        self.choices += 1;
        if position != usual {
            let choice = Choice::Run(self.runnable[position].0);
            self.schedule.0.push((after, choice));
        }
        position
    }

    /// A call is noted when its goroutine goes on past the switch point, since only then is it made.
    fn note_resumption(&mut self, number: Number) {
        let goroutine = self.goroutine(number);
        let (action, place) = match goroutine.stopped {
            None => (Action::Starts, goroutine.spawned_at),
            Some((StopReason::Parked, site)) => (Action::Wakes, site.map(|site| site.place)),
            Some((_, Some(site))) if site.name != Site::RETURN => {
                (Action::Calls(site.name), Some(site.place))
            }
            Some((_, site)) => (Action::GoesOn, site.map(|site| site.place)),
        };
        self.history.add(number, action, place);
    }

    fn stop(&mut self, stop: Stop) {
        self.steps += 1;
        let (number, steps) = (self.current, self.steps);
        let goroutine = self.goroutine(number);
        goroutine.steps += 1;
        goroutine.stopped = Some((stop.reason, stop.site));
        goroutine.stopped_in = steps;
        let action = match (stop.reason, stop.site) {
            (StopReason::Parked, site) => Action::Waits(site.map_or("park", |site| site.name)),
            (StopReason::Yielded, _) => Action::Yields,
            (StopReason::Ended, _) => Action::Ends,
            _ => return,
        };
        let place = stop.site.map(|site| site.place);
        self.history.add(number, action, place);
    }

    fn choose_case(&mut self, cases: usize) -> usize {
        // It counts as a step of its goroutine's, so that a schedule can name it.
        self.goroutine(self.current).steps += 1;
        let step = self.current_step();
        let case = self.strategy.case(step, cases);
        if case != usual_case(step, cases) {
            self.schedule.0.push((step, Choice::Case(case)));
        }
        self.history.add(self.current, Action::Tries(case), None);
        case
    }

    fn current_step(&mut self) -> Step {
        let goroutine = self.current;
        let count = self.goroutine(goroutine).steps;
        Step { goroutine, count }
    }
}

fn number_of(g: &Runnable) -> Number {
    g.value() as Number
}

pub(super) struct TestPolicy(pub(super) Arc<Test>);

impl Policy<Runnable> for TestPolicy {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _id: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: Runnable, reason: Reason) -> Wake {
        self.0.state.lock().queue.push(g, reason);
        Wake::Nobody
    }

    fn next(&self, _: &mut (), p: &impl P<G = Runnable>, _: &impl M) -> Option<Runnable> {
        // Left to itself the core would fire them by its count of slices, which a stale entry shifts.
        p.fire_timers(p.id(), |g, reason| self.enqueue(None, g, reason));
        let mut state = self.0.state.lock();
        state.queue.admit_fired();
        match state.phase {
            Phase::Running => state.queue.pick(),
            Phase::Ending | Phase::Over => None,
            Phase::ShuttingDown => state.queue.runnable.pop_front().map(|(_, g)| g),
        }
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        let state = self.0.state.lock();
        state.phase != Phase::Over && !state.queue.is_empty()
    }

    fn evict(&self, _: &mut ()) -> Vec<Runnable> {
        Vec::new()
    }

    fn tracking(&self) -> Tracking {
        Tracking::Sampled
    }

    fn running(&self, _: &mut (), _: &Runnable, _: Start) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn stopping(&self, _: &mut (), _: &Runnable, stop: Stop) {
        let mut state = self.0.state.lock();
        if state.phase == Phase::Running {
            state.queue.stop(stop);
            if state.queue.steps > self.0.limits.max_steps {
                state.fail(FailureKind::Livelock);
            }
        }
    }

    fn ended(&self, g: &Runnable) {
        self.0.state.lock().queue.goroutine(number_of(g)).has_ended = true;
    }

    fn shutting_down(&self) {
        self.0.state.lock().phase = Phase::ShuttingDown;
    }

    fn controls_choices(&self) -> bool {
        true
    }

    fn choose(&self, cases: usize) -> Option<usize> {
        let mut state = self.0.state.lock();
        (state.phase == Phase::Running).then(|| state.queue.choose_case(cases))
    }
}
