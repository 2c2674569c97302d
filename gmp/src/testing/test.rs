//! One run of a test: its runtime, and the thread that waits for its end.
//!
//! | phase | the policy | until |
//! |---|---|---|
//! | running | picks goroutines | there is a fault, or the clock finds that all have ended |
//! | ending | picks nobody | the step in which the fault came has ended, and the P asks the clock |
//! | over | picks nobody, and the P is idle | the caller begins another run, or shuts the runtime down |
//! | shutting down | lets every goroutine unwind | the runtime is gone |
//!
//! The caller does not miss the end: the clock sets the phase and then unparks it, and it reads the
//! phase before each park.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use gmp_core::diag::{GoroutineGroup, is_runtime_source};
use gmp_core::time::virtual_now;
use gmp_core::{BuildError, GoroutineBuilder, Mode, Runtime, RuntimeHandle, Waker};
use gmp_netpoll::Poller;

use super::FailureKind;
use super::clock::TestClock;
use super::history::History;
use super::panics::{self, Panic};
use super::policy::{Queue, TestPolicy};
use super::schedule::Schedule;
use super::sockets::Sockets;
use super::strategy::Strategy;
use crate::util::ShortLock;

/// A stall is this many looks in a row that find no progress. Counting them, and not reading the
/// clock, lets a process that a debugger has stopped go on.
const LOOKS_PER_STALL: u32 = 10;

/// How long the caller polls for the end of a run before it sleeps.
const SHORT_RUN: Duration = Duration::from_millis(1);

/// A runtime that has had this many goroutines is not used for another run.
const MOST_SPAWNED: usize = 500;

/// The tests that are running, for their goroutines to find.
static TESTS: ShortLock<Vec<(RuntimeHandle, Arc<Test>)>> = ShortLock::new(Vec::new());

/// The settings of a [`Builder`](super::Builder) that each run needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) max_steps: u64,
    pub(super) stall_limit: Duration,
    pub(super) outside_wait: Duration,
    pub(super) mode: Option<Mode>,
    pub(super) stack_size: Option<usize>,
}

/// How much a run tells.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Telling {
    /// Only whether it fails.
    Verdict,
    /// It takes a dump if it fails, which is slow.
    Dump,
    /// Its panics are printed too.
    All,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Running,
    Ending,
    Over,
    ShuttingDown,
}

/// What the policy, the clock, the goroutines and the caller share.
pub(super) struct Test {
    pub(super) limits: Limits,
    pub(super) caller: Thread,
    /// Set along with the phase `Over`, for the caller to poll without the lock.
    pub(super) is_over: AtomicBool,
    pub(super) poller: Poller<Waker>,
    pub(super) state: ShortLock<State>,
}

pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) telling: Telling,
    /// The time on the runtime's clock at which the run began, once that has moved.
    pub(super) began: Option<Duration>,
    pub(super) queue: Queue,
    /// Those that wait in `settle`.
    pub(super) settlers: VecDeque<Waker>,
    pub(super) sockets: Sockets,
    pub(super) panics: Vec<Panic>,
    /// The position in `panics` of the one that is the fault.
    pub(super) fatal_panic: Option<usize>,
    /// The count of steps at which a wait in real time began, and when.
    pub(super) idle_since: Option<(u64, Instant)>,
    /// How often the P has searched in such waits.
    pub(super) polls: u64,
    fault: Option<FailureKind>,
}

impl State {
    fn new(strategy: Strategy, telling: Telling) -> Self {
        Self {
            phase: Phase::Running,
            telling,
            began: None,
            queue: Queue::new(strategy),
            settlers: VecDeque::new(),
            sockets: Sockets::default(),
            panics: Vec::new(),
            fatal_panic: None,
            idle_since: None,
            polls: 0,
            fault: None,
        }
    }

    /// Ends the run, unless it has ended. Only the first fault counts, since it may cause others.
    pub(super) fn fail(&mut self, kind: FailureKind) {
        if self.phase == Phase::Running {
            (self.phase, self.fault) = (Phase::Ending, Some(kind));
        }
    }
}

/// What one run did.
pub(super) struct Outcome {
    pub(super) fault: Option<FailureKind>,
    pub(super) schedule: Schedule,
    pub(super) steps: u64,
    pub(super) choices: u64,
    pub(super) history: History,
    pub(super) panics: Vec<Panic>,
    pub(super) fatal_panic: Option<usize>,
    /// The goroutines that had not ended, under their numbers in the test.
    pub(super) dump: Vec<GoroutineGroup>,
    /// How many of those could not be unwound.
    pub(super) leaked: usize,
}

/// A test's runtime, between two runs. Building one takes longer than a small run does.
pub(super) struct TestRuntime {
    runtime: Runtime,
    test: Arc<Test>,
    /// How many goroutines it has had. It keeps the record of each.
    spawned: usize,
    _listing: Listing,
}

/// A test's entry in `TESTS`.
struct Listing(RuntimeHandle);

impl Drop for Listing {
    fn drop(&mut self) {
        let _removed = Vec::from_iter(TESTS.lock().extract_if(.., |(key, _)| *key == self.0));
    }
}

impl TestRuntime {
    pub(super) fn new(limits: Limits) -> Result<Self, BuildError> {
        panics::install_hook();
        let idle = State::new(Strategy::replay(&Schedule::default()), Telling::Verdict);
        let test = Arc::new(Test {
            limits,
            caller: thread::current(),
            is_over: AtomicBool::new(false),
            poller: Poller::new()?,
            state: ShortLock::new(idle),
        });
        let runtime = test.build_runtime()?;
        TESTS.lock().push((runtime.handle(), Arc::clone(&test)));
        Ok(Self {
            _listing: Listing(runtime.handle()),
            runtime,
            test,
            spawned: 0,
        })
    }

    /// Runs `work` as the first goroutine, spawned at `place`, on the thread that has built this. Its
    /// result is missing if it was still running at the end. The runtime comes back if nothing of the
    /// run is left in it, and is shut down otherwise.
    pub(super) fn run<T: Send + 'static>(
        mut self,
        strategy: Strategy,
        telling: Telling,
        place: &'static Location<'static>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> (Outcome, Option<thread::Result<T>>, Option<Self>) {
        *self.test.state.lock() = State::new(strategy, telling);
        self.test.is_over.store(false, Relaxed);
        let result = Arc::new(ShortLock::new(None));
        let (test, own_result) = (Arc::clone(&self.test), Arc::clone(&result));
        let first = move || {
            let result = catch_unwind(AssertUnwindSafe(work));
            if let Err(payload) = &result {
                (test.state.lock()).fail_by_panic(FailureKind::Panic, 1, &**payload);
            }
            *own_result.lock() = Some(result);
        };
        let builder = GoroutineBuilder::new().spawned_at(place).no_sched_group();
        (builder.spawn_on(&self.runtime, first)).expect("it has the runtime's stack size");

        self.test.wait_for_end();
        let mut outcome = self.test.outcome(&self.runtime);
        let is_empty = self.test.state.with(|state| {
            self.spawned += state.queue.goroutines.len();
            state.queue.goroutines.iter().all(|g| g.has_ended)
        });
        let reusable =
            if is_empty && outcome.fault != Some(FailureKind::Stall) && self.spawned < MOST_SPAWNED
            {
                Some(self)
            } else {
                outcome.leaked = self.runtime.shutdown().unwrap_or(0);
                None
            };
        (outcome, result.with(Option::take), reusable)
    }
}

impl Test {
    /// The test whose goroutine is the caller.
    pub(super) fn current() -> Option<Arc<Self>> {
        let runtime = virtual_now().and_then(|_| RuntimeHandle::current())?;
        let tests = TESTS.lock();
        let (_, test) = tests.iter().find(|(key, _)| *key == runtime)?;
        Some(Arc::clone(test))
    }

    fn build_runtime(self: &Arc<Self>) -> Result<Runtime, BuildError> {
        let test = Arc::clone(self);
        let mut builder = gmp_core::Builder::new(TestPolicy(Arc::clone(self)))
            .virtual_clock(TestClock(Arc::clone(self)))
            .poller(self.poller.clone())
            .isolate()
            .on_unjoined_panic(move |id, payload| test.state.lock().note_unjoined(id, payload));
        if let Some(mode) = self.limits.mode {
            builder = builder.mode(mode);
        }
        if let Some(bytes) = self.limits.stack_size {
            builder = builder.stack_size(bytes);
        }
        builder.build()
    }

    /// Returns when the run is over, or has stalled.
    fn wait_for_end(&self) {
        let period = self.limits.stall_limit / LOOKS_PER_STALL;
        let (mut last_progress, mut looks) = ((0, 0), 0);
        let mut period_began = Instant::now();
        // A caller that is awake begins the next run while the M still tidies up after this one, so
        // that neither has to be woken.
        while !self.is_over.load(Relaxed) && period_began.elapsed() < SHORT_RUN {
            thread::yield_now();
        }
        while self.state.lock().phase != Phase::Over {
            // A park may end early, which is then no look.
            if let Some(rest) = period.checked_sub(period_began.elapsed()) {
                thread::park_timeout(rest);
                continue;
            }
            period_began = Instant::now();
            let mut state = self.state.lock();
            let progress = (state.queue.steps, state.polls);
            looks = if progress == last_progress {
                looks + 1
            } else {
                0
            };
            last_progress = progress;
            if looks == LOOKS_PER_STALL {
                state.fail(FailureKind::Stall);
                state.phase = Phase::Over;
            }
        }
    }

    fn outcome(&self, runtime: &Runtime) -> Outcome {
        let (fault, telling) = self.state.with(|state| (state.fault, state.telling));
        let wants_dump = fault.is_some_and(FailureKind::has_dump) && telling != Telling::Verdict;
        // The dump calls the policy, so our lock must be free.
        let groups = wants_dump.then(|| runtime.dump().groups);
        let state = &mut *self.state.lock();
        Outcome {
            fault,
            dump: renumber(groups.unwrap_or_default(), &state.queue),
            schedule: std::mem::take(&mut state.queue.schedule),
            steps: state.queue.steps,
            choices: state.queue.choices,
            history: std::mem::take(&mut state.queue.history),
            panics: std::mem::take(&mut state.panics),
            fatal_panic: state.fatal_panic,
            leaked: 0,
        }
    }
}

/// Gives a dump's goroutines their numbers in the test, and leaves out all that differs between
/// two runs of one schedule.
fn renumber(mut groups: Vec<GoroutineGroup>, queue: &Queue) -> Vec<GoroutineGroup> {
    if groups.is_empty() {
        return groups;
    }
    let numbered = queue.goroutines.iter().zip(1..);
    let shown = numbered.filter(|(g, _)| !g.has_ended && !g.is_background);
    let numbers: HashMap<_, _> = shown.map(|(g, n)| (g.id, n)).collect();
    for group in &mut groups {
        group.members.retain_mut(|member| {
            (member.waited, member.blocked_for, member.last_processor) = (None, None, None);
            numbers.get(&member.id).map(|&n| member.id = n).is_some()
        });
        let is_telling = |(file, _): &(Arc<Path>, _)| !is_runtime_source(file);
        group
            .backtrace
            .retain(|frame| frame.source.as_ref().is_some_and(is_telling));
        group.members.sort_unstable_by_key(|member| member.id);
    }
    groups.retain(|group| !group.members.is_empty());
    groups.sort_unstable_by_key(|group| group.members[0].id);
    groups
}

/// Whether the caller is a goroutine of a test.
pub(crate) fn is_in_test() -> bool {
    Test::current().is_some()
}

/// Tells a test that the calling goroutine is one of gmp's own, which its code cannot join. A timer
/// that is pending at the end is no fault, whatever serves it.
pub(crate) fn mark_as_background() {
    if let Some(test) = Test::current() {
        let queue = &mut test.state.lock().queue;
        queue.goroutine(queue.current).is_background = true;
    }
}
