//! The word through which one thread is suspended and resumed.
//!
//! | from | to | by |
//! |---|---|---|
//! | `RUNNING` | `REQUESTED`, next generation | the monitor, which then sends the signal |
//! | `REQUESTED` | `RUNNING` | the handler declines, or the signal could not be sent |
//! | `REQUESTED` | `SUSPENDED` | the handler |
//! | `SUSPENDED` | `RUNNING` | a ticket's holder, or the handler itself after a timeout |
//!
//! The last step is a CAS that includes the generation, so exactly one party ends a suspension
//! and an old ticket never ends a later one. No wake-up is lost, because the thread sleeps on
//! the very word that the CAS changes.

use std::time::Duration;

use super::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::sync::{Futex, jitter};

const RUNNING: u32 = 0;
const REQUESTED: u32 = 1;
const SUSPENDED: u32 = 2;
const STATE_BITS: u32 = 2;
const STATE_MASK: u32 = (1 << STATE_BITS) - 1;

#[derive(Debug)]
pub(crate) struct SuspendState(Futex);

fn word(generation: u32, state: u32) -> u32 {
    generation << STATE_BITS | state
}

impl SuspendState {
    pub(crate) fn new() -> Self {
        Self(Futex::new(word(0, RUNNING)))
    }

    /// Opens a request and returns its generation, unless one is open or granted already.
    pub(crate) fn request(&self) -> Option<u32> {
        let current = self.generation_in(RUNNING)?;
        let next = word(current + 1, REQUESTED);
        // Only the monitor leaves `RUNNING`, so this needs no CAS.
        // Pairs with the load in `generation_in`.
        self.0.swap(next, Release);
        Some(next >> STATE_BITS)
    }

    pub(crate) fn requested(&self) -> Option<u32> {
        self.generation_in(REQUESTED)
    }

    pub(crate) fn suspended(&self) -> Option<u32> {
        self.generation_in(SUSPENDED)
    }

    pub(crate) fn decline(&self, generation: u32) {
        self.step(generation, REQUESTED, RUNNING);
    }

    pub(crate) fn accept(&self, generation: u32) {
        self.step(generation, REQUESTED, SUSPENDED);
    }

    /// Sleeps until resumed, or until `may_wake`, asked after each `timeout`, agrees.
    pub(crate) fn sleep(
        &self,
        generation: u32,
        timeout: Duration,
        mut may_wake: impl FnMut() -> bool,
    ) {
        while self.suspended() == Some(generation) {
            jitter();
            let timed_out = self.0.wait(word(generation, SUSPENDED), Some(timeout));
            if timed_out && may_wake() {
                jitter();
                self.step(generation, SUSPENDED, RUNNING);
            }
        }
    }

    /// Returns whether it was this call that ended that suspension.
    pub(crate) fn resume(&self, generation: u32) -> bool {
        jitter();
        let resumed = self.step(generation, SUSPENDED, RUNNING);
        if resumed {
            jitter();
            self.0.wake();
        }
        resumed
    }

    fn generation_in(&self, state: u32) -> Option<u32> {
        // Pairs with `step` and `request`: a resumed thread sees the P it was handed.
        let current = self.0.load(Acquire);
        (current & STATE_MASK == state).then_some(current >> STATE_BITS)
    }

    fn step(&self, generation: u32, from: u32, to: u32) -> bool {
        // Pairs with the load in `generation_in`.
        self.0
            .compare_exchange(
                word(generation, from),
                word(generation, to),
                AcqRel,
                Relaxed,
            )
            .is_ok()
    }
}
