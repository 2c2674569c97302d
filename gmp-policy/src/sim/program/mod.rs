//! A recorded program, in the form that the simulator plays.
//!
//! `load` turns the file's entries into compact steps, and `link` works out what each of them waits
//! for. `driver/playback` plays them, and says why that cannot deadlock.

mod link;
mod load;

use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use gmp_core::steplog::{Call, Checkpoints, ReadError};

use super::Group;

/// What the goroutines of a real program did, as `GMP_DEBUG=record=FILE` wrote it down.
/// [`Simulation::replay`](super::Simulation::replay) plays it. Clones share their steps.
#[derive(Clone)]
pub struct Program(pub(super) Arc<Linked>);

/// Why a recording makes no [`Program`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProgramError {
    /// The file cannot be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// No goroutine takes a step in it.
    #[error("the recording holds no step of a goroutine")]
    NoSteps,
    /// No run could have written it, for this reason.
    #[error("the recording is damaged: {0}")]
    Impossible(&'static str),
    /// It is too long to be numbered.
    #[error("the recording has over {MAX_STEPS} steps")]
    TooLong,
}

/// Each step may name two new actors, and each of those has two events. All must fit a `u32`.
const MAX_STEPS: usize = 500_000_000;

/// In place of an index: there is none.
pub(super) const NONE: u32 = u32::MAX;

/// Steps, actors, objects, sites and groups are known by their indices.
#[derive(Default)]
pub(super) struct Linked {
    /// In the order of their times.
    pub(super) steps: Vec<Step>,
    pub(super) actors: Vec<Actor>,
    /// The first is for goroutines whose spawn is not in the file.
    pub(super) sites: Vec<String>,
    /// The first is the root group.
    pub(super) groups: Vec<Option<Group>>,
    pub(super) objects: u32,
    /// What each semaphore starts with.
    pub(super) permits: HashMap<u32, i64>,
    /// For each pool of workers, the steps at which one of them turns to their channel.
    pub(super) pools: Vec<Vec<u32>>,
    runtime: Option<(usize, String)>,
    elapsed: u64,
    lost_steps: u64,
    unmatched_waits: u64,
    was_cut_short: bool,
}

/// A goroutine, or a thread outside the runtime.
pub(super) struct Actor {
    pub(super) id: u64,
    pub(super) first_step: u32,
    pub(super) origin: Origin,
    pub(super) site: u32,
    pub(super) group: u32,
    pub(super) priority: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Thread,
    Spawned,
    /// A goroutine whose spawn is not in the file. It arrives when it was first seen to run.
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    /// When it was recorded. For [`Op::Network`], when the socket became ready.
    pub(super) at: u64,
    pub(super) burst: u64,
    pub(super) op: Op,
    pub(super) actor: u32,
    /// Its actor's next step.
    pub(super) next: u32,
    /// The pool whose workers may take each other's place at this step.
    pub(super) pool: u32,
    pub(super) checkpoints: Checkpoints,
}

impl Step {
    pub(super) fn is_exit(&self) -> bool {
        matches!(self.op, Op::Signal { event, .. } if event == Event::Exit(self.actor))
    }
}

/// A [`steplog::Action`](gmp_core::steplog::Action), in a third of the space.
#[derive(Clone, Copy)]
#[rustfmt::skip] // One line for each makes a table of it.
pub(super) enum Op {
    Compute,
    /// A deadline of `u64::MAX` is none.
    Spawn { child: u32, deadline: u64 },
    Yield,
    Sleep(u64),
    /// Once linked, it is due `after` its actor's previous one was due; or if it is the first, after
    /// the actor comes to it.
    Tick { is_first: bool, after: i64 },
    Network(u64),
    Block(Call, u64),
    Create(u32),
    Lock { object: u32, shared: bool },
    Unlock { object: u32, shared: bool },
    Send { object: u32, capacity: u32 },
    Receive(u32),
    Acquire { object: u32, permits: u32, total: u32 },
    Release { object: u32, permits: u32 },
    /// It is this event's signal number `nth`, from 0.
    Signal { event: Event, nth: u32 },
    /// Waits for the event's first `count` signals.
    Await { event: Event, count: u32 },
    SetGroup(u32),
    SetPriority(i32),
}

/// What can be signalled and awaited.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Event {
    /// This actor exits.
    Exit(u32),
    /// This actor is woken.
    Wake(u32),
    Object(u32),
}

/// A number for each [`Event`].
pub(super) struct Counts {
    exits: Vec<u32>,
    wakes: Vec<u32>,
    objects: Vec<u32>,
}

impl Counts {
    pub(super) fn new(program: &Linked) -> Self {
        Self {
            exits: vec![0; program.actors.len()],
            wakes: vec![0; program.actors.len()],
            objects: vec![0; program.objects as usize],
        }
    }

    pub(super) fn of(&mut self, event: Event) -> &mut u32 {
        match event {
            Event::Exit(actor) => &mut self.exits[actor as usize],
            Event::Wake(actor) => &mut self.wakes[actor as usize],
            Event::Object(object) => &mut self.objects[object as usize],
        }
    }
}

impl Program {
    /// Reads a [step log](gmp_core::steplog) to its end, or to where it was cut. `input` needs no
    /// buffer. Time and memory are linear in the steps.
    ///
    /// # Errors
    /// The file is empty, damaged, of a newer version or no recording at all; or it has no steps.
    pub fn read(input: impl Read) -> Result<Self, ProgramError> {
        let mut program = load::load(input)?;
        link::link(&mut program);
        Ok(Self(Arc::new(program)))
    }

    /// How many steps it has.
    pub fn steps(&self) -> usize {
        self.0.steps.len()
    }

    /// The number of Ps that it was recorded on, if the file says.
    pub fn procs(&self) -> Option<usize> {
        self.0.runtime.as_ref().map(|(procs, _)| *procs)
    }

    /// The policy that it was recorded under, if the file says.
    pub fn policy(&self) -> Option<&str> {
        self.0.runtime.as_ref().map(|(_, policy)| &**policy)
    }

    /// From the start of the recording to the last step of a goroutine.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.0.elapsed)
    }

    /// Whether the file lacks its end, as that of a program that was killed does. Each goroutine then
    /// ends after its last step.
    pub fn was_cut_short(&self) -> bool {
        self.0.was_cut_short
    }

    /// How many steps the recorder left out, because it could not keep up.
    pub fn lost_steps(&self) -> u64 {
        self.0.lost_steps
    }

    /// How many waits were ended by something that is not in the file, such as a goroutine of another
    /// runtime. Each is replayed as a sleep of the length that it had.
    pub fn unmatched_waits(&self) -> u64 {
        self.0.unmatched_waits
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("steps", &self.steps())
            .field("elapsed", &self.elapsed())
            .finish_non_exhaustive()
    }
}
