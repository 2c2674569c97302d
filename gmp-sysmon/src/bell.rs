//! How the monitor sleeps, and how it is woken.
//!
//! | state | meaning | left by |
//! |---|---|---|
//! | `AWAKE` | in a round or a short nap; a ring is one load | the monitor, to `ARMED` |
//! | `ARMED` | in a long sleep, or the round before one | a ring or the monitor, to `AWAKE` |
//! | `STOPPED` | told to end; entered from either | never |
//!
//! No wake-up is lost: the monitor arms, fences, and looks at its host once more before it
//! sleeps, while the host changes its state and then loads the bell. So that last look sees the
//! change, or the host sees `ARMED` and changes the word that the monitor sleeps on.

use std::time::Duration;

use super::sync::Ordering::{Relaxed, SeqCst};
use super::sync::{Futex, Ordering, fence, jitter};

const AWAKE: u32 = 0;
const ARMED: u32 = 1;
const STOPPED: u32 = 2;

#[derive(Debug)]
pub(crate) struct Bell(Futex);

impl Bell {
    pub(crate) fn new() -> Self {
        Self(Futex::new(AWAKE))
    }

    /// Ends a long sleep. Async-signal-safe on Linux.
    #[inline]
    pub(crate) fn ring(&self) {
        // Pairs with the fence in `arm`.
        if self.0.load(SeqCst) == ARMED {
            self.ring_armed();
        }
    }

    /// As `ring`, for a caller whose change was neither `SeqCst` nor made under a lock.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(crate) fn fence_and_ring(&self) {
        // Pairs with the fence in `arm`.
        fence(SeqCst);
        self.ring();
    }

    #[cold]
    fn ring_armed(&self) {
        jitter();
        if self.disarm() {
            jitter();
            self.0.wake();
        }
    }

    /// Announces a long sleep. The caller must look at the host again before `sleep`.
    pub(crate) fn arm(&self) {
        jitter();
        let _ = self.0.compare_exchange(AWAKE, ARMED, Relaxed, Relaxed);
        // Pairs with the caller's `SeqCst` write or fence before `ring`.
        fence(SeqCst);
    }

    /// Returns whether the bell was still armed, which means that nobody has rung.
    pub(crate) fn disarm(&self) -> bool {
        // A ringer's release pairs with the acquire of the monitor's failure here.
        self.0
            .compare_exchange(ARMED, AWAKE, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }

    /// A sleep that a ring ends.
    pub(crate) fn sleep(&self, timeout: Option<Duration>) {
        jitter();
        self.0.wait(ARMED, timeout);
    }

    /// A sleep that only `stop` ends early.
    pub(crate) fn nap(&self, timeout: Duration) {
        self.0.wait(AWAKE, Some(timeout));
    }

    pub(crate) fn stop(&self) {
        self.0.swap(STOPPED, Relaxed);
        self.0.wake();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.0.load(Relaxed) == STOPPED
    }
}
