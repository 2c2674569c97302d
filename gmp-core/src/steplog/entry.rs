//! What a step log holds. All times are in nanoseconds.

/// One item of a step log.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Entry {
    /// What a goroutine or a thread did.
    Step(Step),
    /// The runtime that was recorded.
    Runtime {
        /// How many Ps it had at the start.
        procs: u32,
        /// The name of its policy.
        policy: String,
    },
    /// Names a place that spawns goroutines.
    Site {
        /// The number by which [`Action::Spawn`] knows it.
        id: u32,
        /// Such as `src/main.rs:12:5`.
        name: String,
    },
    /// The settings of a group. Of several with one id, the last counts.
    Group {
        /// The number by which steps know it. 0 is the root group's, which needs no entry.
        id: u64,
        /// Its name.
        name: String,
        /// From 1 to 10,000.
        weight: u32,
        /// What it adds to the priority of its goroutines.
        priority: i32,
        /// Its most of the time of all Ps: over 0, and at most 1.
        cap: Option<f64>,
    },
    /// The recorder could not keep up, and left steps out.
    Lost {
        /// How many.
        steps: u64,
    },
    /// The last entry of a file that is whole.
    End {
        /// When the recording stopped, from its start.
        at: u64,
    },
}

/// A burst on the CPU, and what ended it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Who took it.
    pub actor: Actor,
    /// When the action took effect, from the start of the recording. This orders the steps, and so
    /// the messages of a channel. An action that lets another go on is timed before it does so, and
    /// one that may wait is timed once its wait is over.
    pub at: u64,
    /// For a goroutine, how long it ran since its previous step. For a thread, the time since its
    /// previous step or the start of the recording, less what it waited in this action.
    pub burst: u64,
    /// Whether the burst could have been preempted.
    pub checkpoints: Checkpoints,
    /// What it then did.
    pub action: Action,
}

impl Step {
    /// One of whose checkpoints nothing is known.
    pub const fn new(actor: Actor, at: u64, burst: u64, action: Action) -> Self {
        Self {
            actor,
            at,
            burst,
            checkpoints: Checkpoints::Unknown,
            action,
        }
    }
}

/// Who takes a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Actor {
    /// The goroutine with this id.
    Goroutine(u64),
    /// A thread outside the runtime, by any number that tells it from the others. Its steps are the
    /// arrivals from outside. It needs no P.
    Thread(u64),
}

/// What is known of the checkpoints within a burst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checkpoints {
    /// Nothing.
    #[default]
    Unknown = 0,
    /// It came to one.
    Seen = 1,
    /// It came to none: only the monitor could have stopped it.
    Absent = 2,
}

/// How a goroutine blocks its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call {
    /// In [`syscall`](crate::syscall), which keeps the P until the monitor takes it.
    Syscall = 0,
    /// In [`blocking`](crate::blocking), which hands the P off at once.
    Blocking = 1,
    /// Without telling the runtime.
    Unannounced = 2,
}

/// What ends a burst.
///
/// An action that can wait is logged even if it did not, because with more Ps it may. One that
/// failed, such as a `try_lock`, is not logged, and a wait that timed out is a [`Sleep`](Self::Sleep).
/// An `object` is any number that no other living object has, such as its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Nothing: the burst goes on in the next step.
    Compute,
    /// Starts a goroutine.
    Spawn {
        /// Its id.
        child: u64,
        /// The id of an [`Entry::Site`].
        site: u32,
        /// The id of its [`Entry::Group`], even if that is inherited.
        group: u64,
        /// Its own priority, without its group's.
        priority: i32,
        /// It is due this long after this step.
        deadline: Option<u64>,
    },
    /// Waits for a goroutine to end.
    Join {
        /// Its id.
        goroutine: u64,
    },
    /// Ends.
    Exit,
    /// Lets others run, of its own will.
    Yield,
    /// Waits for a timer that it set from the present.
    Sleep {
        /// What it asked for.
        time: u64,
    },
    /// Waits for a time that does not depend on when it got here, such as a ticker's next tick.
    SleepUntil {
        /// That time, from the start of the recording.
        due: u64,
    },
    /// Waits for a socket. A busy runtime polls late, so it knows only between which two polls the
    /// socket became ready. Both times count from the start of the wait.
    Network {
        /// Until the socket was last known not to be ready.
        at_least: u64,
        /// Until a poll found it ready.
        at_most: u64,
    },
    /// Blocks its thread.
    Block {
        /// How.
        call: Call,
        /// For how long, without the wait for a P afterwards.
        time: u64,
    },
    /// Makes an object. Earlier steps with the same number were about another.
    Create {
        /// The new object.
        object: u64,
    },
    /// Takes a lock.
    Lock {
        /// The lock.
        object: u64,
        /// Others may hold it shared meanwhile.
        shared: bool,
    },
    /// Releases a lock.
    Unlock {
        /// The lock.
        object: u64,
        /// As it was held.
        shared: bool,
    },
    /// Sends a message.
    Send {
        /// The channel.
        object: u64,
        /// How many messages it can hold, if there is a limit.
        capacity: Option<u32>,
    },
    /// Receives a message. Closing a channel is a [`Signal`](Self::Signal) of it, and finding it
    /// closed an [`Await`](Self::Await).
    Receive {
        /// The channel.
        object: u64,
    },
    /// Takes permits of a semaphore.
    Acquire {
        /// The semaphore.
        object: u64,
        /// How many.
        permits: u32,
        /// How many it has in all, free or held.
        total: u32,
    },
    /// Adds permits to a semaphore, or gives them back.
    Release {
        /// The semaphore.
        object: u64,
        /// How many.
        permits: u32,
    },
    /// Does something that others may await, as a wait group's `done` does.
    Signal {
        /// What they await.
        object: u64,
    },
    /// Waits for every earlier [`Signal`](Self::Signal) of an object.
    Await {
        /// That object.
        object: u64,
    },
    /// Wakes a goroutine from a wait that no other action describes.
    Wake {
        /// Its id.
        goroutine: u64,
    },
    /// Waits for every earlier [`Wake`](Self::Wake) of this goroutine.
    Park,
    /// Moves to another group, and yields. That yield is no step of its own.
    SetGroup {
        /// The id of an [`Entry::Group`].
        group: u64,
    },
    /// Takes another priority, and yields likewise.
    SetPriority {
        /// Its own, without its group's.
        priority: i32,
    },
}
