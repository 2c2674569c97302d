//! What virtual goroutines do, and what happens to their runtime from outside.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Group;

/// How often a goroutine comes to a checkpoint in [`Script::work`].
pub(crate) const BETWEEN_CHECKPOINTS: Duration = Duration::from_micros(20);

/// What one goroutine does, step by step. Clones share their steps, so a tree of
/// a million goroutines is a few scripts.
///
/// ```
/// use std::time::Duration;
/// use gmp_policy::sim::Script;
///
/// let leaf = Script::new().work(Duration::from_micros(5));
/// let parent = Script::new()
///     .repeat(10, Script::new().spawn(leaf))
///     .repeat(10, Script::new().join());
/// assert_eq!(parent.to_string(), "[10 times [spawn [work 5µs]], 10 times [join]]");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "each method returns the longer script"]
pub struct Script {
    pub(crate) actions: Arc<Vec<Action>>,
    pub(crate) priority: i32,
    pub(crate) deadline: Option<Duration>,
    pub(crate) group: Option<Group>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Work(Work, Duration),
    Yield,
    Spawn(Script),
    Join,
    Pause(Pause, Duration),
    Signal(u32),
    Wait(u32),
    SetGroup(Option<Group>),
    SetPriority(i32),
    Repeat(u64, Script),
}

/// How a goroutine computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    WithCheckpoints,
    Hog,
}

/// What a goroutine waits in, for a time that is known beforehand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Sleep,
    Io,
    Block,
    BlockUnannounced,
}

/// As many rounds as no run has time for.
pub(crate) const FOR_EVER: u64 = u64::MAX;

impl Script {
    /// A goroutine that ends at once.
    pub fn new() -> Self {
        Self::default()
    }

    /// The priority that it is spawned with.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// It is due this long after it is spawned.
    pub fn deadline(mut self, after: Duration) -> Self {
        self.deadline = Some(after);
        self
    }

    /// It is spawned in `group`, in place of its parent's.
    pub fn group(mut self, group: &Group) -> Self {
        self.group = Some(group.clone());
        self
    }

    /// Computes, with a checkpoint every 20 µs. It yields at one when its slice is over, or when the
    /// policy preempts it.
    pub fn work(self, time: Duration) -> Self {
        self.then(Action::Work(Work::WithCheckpoints, time))
    }

    /// Computes with no checkpoint. Only the monitor can stop it, by taking its P and suspending its
    /// thread.
    pub fn hog(self, time: Duration) -> Self {
        self.then(Action::Work(Work::Hog, time))
    }

    /// Lets others run.
    pub fn yield_now(self) -> Self {
        self.then(Action::Yield)
    }

    /// Starts a child.
    pub fn spawn(self, child: Script) -> Self {
        self.then(Action::Spawn(child))
    }

    /// Waits for the oldest child that it has not joined, if there is one.
    pub fn join(self) -> Self {
        self.then(Action::Join)
    }

    /// Waits for a timer.
    pub fn sleep(self, time: Duration) -> Self {
        self.then(Action::Pause(Pause::Sleep, time))
    }

    /// Waits for a socket that will be ready after `time`.
    pub fn io(self, time: Duration) -> Self {
        self.then(Action::Pause(Pause::Io, time))
    }

    /// Hands its P off and blocks its thread.
    pub fn block(self, time: Duration) -> Self {
        self.then(Action::Pause(Pause::Block, time))
    }

    /// Blocks its thread, and keeps its P until the monitor takes that.
    pub fn block_unannounced(self, time: Duration) -> Self {
        self.then(Action::Pause(Pause::BlockUnannounced, time))
    }

    /// Moves to `group`, or with `None` out of any. If that is a change, it yields.
    pub fn set_group(self, group: Option<&Group>) -> Self {
        self.then(Action::SetGroup(group.cloned()))
    }

    /// Takes a new priority of its own. If that is a change, it yields.
    pub fn set_priority(self, priority: i32) -> Self {
        self.then(Action::SetPriority(priority))
    }

    /// Adds a permit to the semaphore with this number, as a send on a channel does.
    pub fn signal(self, semaphore: u32) -> Self {
        self.then(Action::Signal(semaphore))
    }

    /// Waits for a permit of the semaphore with this number, and takes it.
    pub fn wait(self, semaphore: u32) -> Self {
        self.then(Action::Wait(semaphore))
    }

    /// Does the steps of `body` so many times.
    pub fn repeat(self, times: u64, body: Script) -> Self {
        self.then(Action::Repeat(times, body))
    }

    /// Does the steps of `body` until the scenario [stops](Scenario::stop_at).
    pub fn for_ever(self, body: Script) -> Self {
        self.repeat(FOR_EVER, body)
    }

    pub(crate) fn then(mut self, action: Action) -> Self {
        // With no empty loop, a cursor always comes to an action or to the end.
        if !matches!(&action, Action::Repeat(times, body) if *times == 0 || body.actions.is_empty())
        {
            Arc::make_mut(&mut self.actions).push(action);
        }
        self
    }

    /// Its actions, with the loops unrolled.
    pub(crate) fn cursor(&self) -> Cursor {
        Cursor(vec![Loop::of(self, 1)])
    }
}

/// The loops that a goroutine is in, the innermost last.
#[derive(Default)]
pub(crate) struct Cursor(Vec<Loop>);

impl Cursor {
    /// Makes the action that it gave last come once more. At the end it does nothing.
    pub(crate) fn step_back(&mut self) {
        if let Some(inner) = self.0.last_mut() {
            inner.next -= 1;
        }
    }
}

struct Loop {
    actions: Arc<Vec<Action>>,
    next: usize,
    rounds_left: u64,
}

impl Loop {
    fn of(body: &Script, rounds: u64) -> Self {
        Self {
            actions: Arc::clone(&body.actions),
            next: 0,
            rounds_left: rounds - 1,
        }
    }
}

impl Iterator for Cursor {
    type Item = Action;

    fn next(&mut self) -> Option<Action> {
        loop {
            let inner = self.0.last_mut()?;
            inner.next += 1;
            match inner.actions.get(inner.next - 1).cloned() {
                Some(Action::Repeat(rounds, body)) => self.0.push(Loop::of(&body, rounds)),
                Some(action) => return Some(action),
                None if inner.rounds_left == 0 => drop(self.0.pop()),
                None => (inner.next, inner.rounds_left) = (0, inner.rounds_left - 1),
            }
        }
    }
}

/// What threads outside a runtime do to it, and when.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "each method returns the longer scenario"]
pub struct Scenario {
    pub(crate) inputs: Vec<(Duration, Input)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    Spawn(Script),
    Signal(u32),
    Resize(usize),
    Stop,
}

impl Scenario {
    /// One goroutine, spawned at time zero.
    pub fn of(main: Script) -> Self {
        Self::default().spawn_at(Duration::ZERO, main)
    }

    /// Spawns a goroutine.
    pub fn spawn_at(self, time: Duration, script: Script) -> Self {
        self.at(time, Input::Spawn(script))
    }

    /// Adds a permit to a semaphore.
    pub fn signal_at(self, time: Duration, semaphore: u32) -> Self {
        self.at(time, Input::Signal(semaphore))
    }

    /// Changes the number of Ps.
    pub fn resize_at(self, time: Duration, procs: usize) -> Self {
        self.at(time, Input::Resize(procs))
    }

    /// Ends it there and then, whatever its goroutines are doing. Shares of the CPU show only while
    /// every group still has work, so this is the way to measure them.
    pub fn stop_at(self, time: Duration) -> Self {
        self.at(time, Input::Stop)
    }

    fn at(mut self, time: Duration, input: Input) -> Self {
        let place = self.inputs.partition_point(|(other, _)| *other <= time);
        self.inputs.insert(place, (time, input));
        self
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(group) = &self.group {
            write!(f, "in {group} ")?;
        }
        if self.priority != 0 {
            write!(f, "at priority {} ", self.priority)?;
        }
        if let Some(deadline) = self.deadline {
            write!(f, "due in {deadline:?} ")?;
        }
        let actions = Vec::from_iter(self.actions.iter().map(Action::to_string));
        write!(f, "[{}]", actions.join(", "))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Work(Work::WithCheckpoints, time) => write!(f, "work {time:?}"),
            Self::Work(Work::Hog, time) => write!(f, "hog {time:?}"),
            Self::Yield => f.write_str("yield"),
            Self::Spawn(child) => write!(f, "spawn {child}"),
            Self::Join => f.write_str("join"),
            Self::Pause(Pause::Sleep, time) => write!(f, "sleep {time:?}"),
            Self::Pause(Pause::Io, time) => write!(f, "io {time:?}"),
            Self::Pause(Pause::Block, time) => write!(f, "block {time:?}"),
            Self::Pause(Pause::BlockUnannounced, time) => write!(f, "block unannounced {time:?}"),
            Self::SetGroup(Some(group)) => write!(f, "move to {group}"),
            Self::SetGroup(None) => f.write_str("move to the root group"),
            Self::SetPriority(priority) => write!(f, "set priority {priority}"),
            Self::Signal(semaphore) => write!(f, "signal {semaphore}"),
            Self::Wait(semaphore) => write!(f, "wait {semaphore}"),
            Self::Repeat(FOR_EVER, body) => write!(f, "for ever {body}"),
            Self::Repeat(times, body) => write!(f, "{times} times {body}"),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inputs
            .iter()
            .try_for_each(|(time, input)| match input {
                Input::Spawn(script) => writeln!(f, "at {time:?}: spawn {script}"),
                Input::Signal(semaphore) => writeln!(f, "at {time:?}: signal {semaphore}"),
                Input::Resize(procs) => writeln!(f, "at {time:?}: set the Ps to {procs}"),
                Input::Stop => writeln!(f, "at {time:?}: stop"),
            })
    }
}
