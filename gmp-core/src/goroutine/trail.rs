//! What the recording of steps keeps for a G from one run to the next. See `stats/steps`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Goroutine;

/// A number that belongs to the G's owner, or to the one waker that has made the G runnable.
/// The G's status orders them, so this is atomic only to be shared.
pub(crate) struct Field(AtomicU64);

impl Field {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub(crate) fn add(&self, more: u64) {
        self.set(self.get().saturating_add(more));
    }

    pub(crate) fn take(&self) -> u64 {
        let value = self.get();
        self.set(0);
        value
    }
}

/// Times are in nanoseconds, from the start of the recording. All zeroes is valid.
pub(crate) struct Trail {
    /// The id of the G that the rest is about.
    owner: Field,
    /// How long it has run since its last step.
    pub(crate) burst: Field,
    pub(crate) last_step_at: Field,
    /// Not 0 while it is inside an [`Operation`](crate::Operation).
    pub(crate) in_operation: Field,
    /// Not 0 if its last step was a preemption at a checkpoint.
    pub(crate) after_checkpoint: Field,
    /// When it last parked.
    pub(crate) parked_at: Field,
    /// The length of the timer of that park.
    pub(crate) timeout: Field,
    /// The timers that have run out, and are in no step yet.
    pub(crate) slept: Field,
    /// The two bounds of its last wait for the network.
    pub(crate) network: [Field; 2],
    wait: Field,
}

/// How far a G's last park has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitStage {
    /// It is over, and needs no step.
    None,
    Parked,
    /// As `Parked`, for an operation that will be a step itself.
    ParkedInOperation,
    /// A waker has ended it, and has taken a step for that.
    Woken,
    TimedOut,
    Polled,
}

impl Trail {
    pub(crate) fn wait(&self) -> WaitStage {
        use WaitStage::{None, Parked, ParkedInOperation, Polled, TimedOut, Woken};
        [None, Parked, ParkedInOperation, Woken, TimedOut, Polled][self.wait.get() as usize]
    }

    pub(crate) fn set_wait(&self, stage: WaitStage) {
        self.wait.set(stage as u64);
    }
}

impl Goroutine {
    /// Its trail, which is empty until it first runs.
    pub(crate) fn trail(&self) -> &Trail {
        let trail = &self.extension().trail;
        if trail.owner.get() != self.id() {
            trail.owner.set(self.id());
            // The other fields are written before they are read.
            trail.burst.set(0);
            trail.last_step_at.set(0);
            trail.in_operation.set(0);
            trail.after_checkpoint.set(0);
            trail.slept.set(0);
            trail.set_wait(WaitStage::None);
        }
        trail
    }
}
