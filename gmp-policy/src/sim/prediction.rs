//! What comes out of the replay of a [`Program`](super::Program).

use std::time::Duration;

use super::{Report, Waits};

/// When the other end of a recorded socket makes it ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Network {
    /// As long after the wait began as it did in the recording. So does a server that we call, and a
    /// client that waits for each reply before it asks again. A faster program gets its requests
    /// sooner, and ends sooner.
    #[default]
    ClosedLoop,
    /// At the same time as in the recording, as with clients that do not wait for each other. A faster
    /// program ends no sooner, and its goroutines wait less.
    OpenLoop,
}

/// How a recorded program would run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The elapsed time and the counts, as for a script.
    pub report: Report,
    /// The goroutines of each spawn site, the busiest site first.
    pub sites: Vec<Usage>,
    /// The same by group. The root group's name is empty.
    pub groups: Vec<Usage>,
    /// What the last goroutine to end had to wait for, back to the start: the time of that chain by
    /// spawn site, the largest part first. The parts add up to the elapsed time.
    pub critical_path: Vec<PathPart>,
    /// How often the replay came to a deadlock, and let a goroutine through a lock, a channel or a
    /// semaphore. The program would have gone another way there, which the recording does not show.
    pub forced_waits: u64,
    /// How long those waits had lasted. The elapsed time may be too long by that much.
    pub forced_time: Duration,
    /// The first runs, if [asked for](super::Simulation::timeline).
    pub timeline: Timeline,
}

/// What some of a program's goroutines used and waited for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Their spawn site, or their group.
    pub name: String,
    /// How many ended.
    pub goroutines: u64,
    /// The sum of their bursts.
    pub working: Duration,
    /// Their waits for a P. After a timer or a socket, a wait counts from when that was due.
    pub waits: Waits,
    /// The sum of their waits for locks.
    pub lock_waits: Duration,
    /// From each one's spawn to its end.
    pub lifetimes: Waits,
}

/// The time that the critical path spends in the goroutines of one spawn site.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathPart {
    /// The site, or `None` for the threads outside the runtime.
    pub site: Option<String>,
    /// On a P.
    pub running: Duration,
    /// Waiting for a P. Only this part can be shortened by more Ps, or by another policy.
    pub runnable: Duration,
    /// Waiting for a timer; or, outside the runtime, for whatever a thread does between its steps.
    pub sleeping: Duration,
    /// Waiting for a socket.
    pub network: Duration,
    /// In a blocking call.
    pub blocked: Duration,
}

impl PathPart {
    /// All of its time.
    pub fn total(&self) -> Duration {
        self.running + self.runnable + self.sleeping + self.network + self.blocked
    }
}

/// What ran where in a replay. `gmp::diag::write_replay_timeline` writes it for Perfetto.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeline {
    /// In the order in which they began.
    pub runs: Vec<Run>,
    /// How many later ones were left out.
    pub dropped: u64,
    /// The names of the spawn sites.
    pub sites: Vec<String>,
}

/// One goroutine's hold on one P.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// The P.
    pub processor: usize,
    /// The id that the goroutine had in the recording.
    pub goroutine: u64,
    /// An index into [`Timeline::sites`].
    pub site: usize,
    /// When it got the P.
    pub start: Duration,
    /// When it left it.
    pub end: Duration,
    /// Why, such as "exit", "preempted" or "lock".
    pub why: &'static str,
    /// On which P and when it was spawned or woken, if a goroutine did that.
    pub woken_from: Option<(usize, Duration)>,
}
