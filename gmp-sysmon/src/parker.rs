//! How the monitor thread sleeps, and how it is woken: Go's `sysmonwait` and `sysmonnote`.
//!
//! The monitor takes short sleeps, which nobody needs to end, and parks for long ones. Only
//! a parked monitor costs its host a system call to wake. What cannot wait even for a short sleep
//! *interrupts* the monitor.
//!
//! | state | meaning | left by |
//! |---|---|---|
//! | `RUNNING` | in a round or a short sleep; `unpark` is one load | the monitor, to `PARKED` |
//! | `PARKED` | parked, or in its last round before parking | `unpark` or the monitor, to `RUNNING` |
//! | `INTERRUPTED` | owes a round; entered from either; `interrupt` is one load | the monitor, to `RUNNING` |
//! | `STOPPED` | told to end; entered from any | never |
//!
//! No wake-up is lost. The monitor stores `PARKED`, fences, and looks at its host once more before
//! it parks. The host changes its own state, fences, and then loads ours. So either that last look
//! sees the change, or the host sees `PARKED` and changes the word that the monitor sleeps on.
//! Likewise the monitor leaves `INTERRUPTED`, fences, and then looks, so a host that still saw that
//! state need do nothing.

use std::time::Duration;

use super::sync::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use super::sync::{Futex, fence, jitter};

const RUNNING: u32 = 0;
const PARKED: u32 = 1;
const STOPPED: u32 = 2;
const INTERRUPTED: u32 = 3;

#[derive(Debug)]
pub(crate) struct Parker(Futex);

impl Parker {
    pub(crate) fn new() -> Self {
        Self(Futex::new(RUNNING))
    }

    /// Ends a park, or keeps a prepared one from starting. Async-signal-safe on Linux.
    #[inline]
    pub(crate) fn unpark(&self) {
        // Pairs with the fence in `prepare_park`.
        if self.0.load(SeqCst) == PARKED {
            self.unpark_slow();
        }
    }

    #[cold]
    fn unpark_slow(&self) {
        jitter();
        // Of several threads that get here at once, only one makes the system call.
        if self.end_park() {
            jitter();
            self.0.wake();
        }
    }

    /// Ends any sleep but a `pause`, or keeps the next from starting. Async-signal-safe on Linux.
    pub(crate) fn interrupt(&self) {
        // Pairs with the fence in `end_interrupt`.
        fence(SeqCst);
        jitter();
        let interrupt = |state| matches!(state, RUNNING | PARKED).then_some(INTERRUPTED);
        if self.0.fetch_update(AcqRel, Relaxed, interrupt).is_ok() {
            jitter();
            self.0.wake();
        }
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.0.load(Acquire) == INTERRUPTED
    }

    /// A short sleep of a monitor that has been interrupted, which only `stop` ends early.
    pub(crate) fn pause(&self, timeout: Duration) {
        self.0.wait(INTERRUPTED, Some(timeout));
    }

    /// Allows the next interrupt. The monitor must look at its host again before it sleeps.
    pub(crate) fn end_interrupt(&self) {
        let _ = self
            .0
            .compare_exchange(INTERRUPTED, RUNNING, AcqRel, Relaxed);
        // Pairs with the fence in `interrupt`.
        fence(SeqCst);
    }

    /// Announces a park. The monitor must look at its host again before it calls `park`.
    pub(crate) fn prepare_park(&self) {
        jitter();
        // A plain store could overwrite `STOPPED`.
        let _ = self.0.compare_exchange(RUNNING, PARKED, Relaxed, Relaxed);
        // Pairs with the `SeqCst` write or fence that comes before `unpark`.
        fence(SeqCst);
    }

    /// Sleeps until `unpark`, `stop` or the timeout. It may also return early.
    pub(crate) fn park(&self, timeout: Option<Duration>) {
        jitter();
        self.0.wait(PARKED, timeout);
    }

    /// Leaves `PARKED`. Returns false if another thread had done that, or stopped the monitor.
    pub(crate) fn end_park(&self) -> bool {
        // An unparking thread's release pairs with the acquire of the monitor's failure here.
        let ended = self.0.compare_exchange(PARKED, RUNNING, AcqRel, Acquire);
        ended.is_ok()
    }

    /// A short sleep, which `stop` and `interrupt` end early but `unpark` does not.
    pub(crate) fn sleep(&self, timeout: Duration) {
        self.0.wait(RUNNING, Some(timeout));
    }

    pub(crate) fn stop(&self) {
        self.0.swap(STOPPED, Relaxed);
        self.0.wake();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.0.load(Relaxed) == STOPPED
    }
}
