//! What a policy that [tracks runs](super::Policy::tracking) is told of each.

use std::panic::Location;
use std::time::{Duration, Instant};

/// Whether a policy is told of each run, and how closely runs are timed.
///
/// Reading the clock costs about as much as a switch. So a P reads it at most once between two runs,
/// and the time that it takes to pick a G counts toward that G.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tracking {
    /// It is not told, and pays nothing.
    #[default]
    Off,
    /// It is told of every run. Each is timed, unless the P's runs average under 2 µs. Then the P
    /// reads the clock after every 61st, and that run's [`Stop::ran`] has the time of all 61, while
    /// the others have zero.
    ///
    /// Even then the clock is read between the runs of two groups, so no group is
    /// [charged](super::Policy::charge) for another. It is also read after a run that was cut short,
    /// and with a monitor, after any run that lasts a few milliseconds.
    Sampled,
    /// It is told of every run, and each is timed.
    Exact,
}

/// The start of a run. See [`Policy::running`](super::Policy::running).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Start {
    /// How the G got the P.
    pub reason: StartReason,
    /// The P's last reading of the clock, from which the run is timed.
    pub now: Instant,
}

impl Start {
    /// For a simulator or a test that calls a policy.
    #[inline]
    pub fn new(reason: StartReason, now: Instant) -> Self {
        Self { reason, now }
    }
}

/// How a G got its P.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StartReason {
    /// A search picked it, and it begins a time slice.
    Picked,
    /// It goes on in the slice of the G before it, having come from runnext or the other side of a
    /// `join`. The policy may never have held it.
    Inherited,
    /// It had lost its P, to a blocking call or to the monitor, and has found a free one. It was in
    /// no queue, and begins a time slice.
    Regained,
}

/// The end of a run. See [`Policy::stopping`](super::Policy::stopping).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stop {
    /// Why the G gives up the P.
    pub reason: StopReason,
    /// How long it held the P, as closely as its [`Tracking`] asks.
    pub ran: Duration,
    /// The P's last reading of the clock.
    pub now: Instant,
    /// The call in which it stops, if that is a wait, a checkpoint or a switch point.
    pub site: Option<Site>,
}

impl Stop {
    /// For a simulator or a test that calls a policy.
    #[inline]
    pub fn new(reason: StopReason, ran: Duration, now: Instant) -> Self {
        let site = None;
        Self {
            reason,
            ran,
            now,
            site,
        }
    }
}

/// The call in which a G stops. See [`Stop::site`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// What was given to [`park`](crate::park) or [`switch_point`](crate::switch_point), or
    /// [`CHECKPOINT`](Self::CHECKPOINT).
    pub name: &'static str,
    /// Where the call is.
    pub place: &'static Location<'static>,
}

impl Site {
    /// The name of every [`checkpoint`](crate::checkpoint), which comes before its call's work.
    pub const CHECKPOINT: &'static str = "checkpoint";
    /// The name of a switch point that comes after its call's work.
    pub const RETURN: &'static str = "return";
}

/// Why a G gives up its P.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// It called `yield_now`, or changed its own group or priority.
    Yielded,
    /// It waits for a waker, a timer or the network.
    Parked,
    /// Its time slice is over. It yielded at a checkpoint, or the monitor took the P. After this and the
    /// next alike, it is queued as [`Reason::Preempted`](super::Reason::Preempted).
    Expired,
    /// The same, but before its time: for a [`Wake::Preempt`](super::Wake::Preempt), or because the
    /// runtime needed the P to search.
    Preempted,
    /// Its thread is blocked, in an announced call or another, and the P goes on without it.
    Blocked,
    /// Its closure has returned.
    Ended,
}
