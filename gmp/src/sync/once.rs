//! Running something once. The state changes only under a mutex, on which latecomers wait.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use scopeguard::guard;

use super::mutex::Mutex;
use super::platform::{AtomicU64, switch_point};

/// Runs one initialisation, however many goroutines ask for it.
///
/// The initialisation may itself wait. Those who come meanwhile are parked, where
/// [`std::sync::Once`] would block their threads.
///
/// ```
/// static START: gmp::sync::Once = gmp::sync::Once::new();
///
/// let mut calls = 0;
/// START.call_once(|| calls += 1);
/// START.call_once(|| calls += 1);
/// assert_eq!(calls, 1);
/// ```
pub struct Once {
    state: AtomicU64,
    mutex: Mutex<()>,
}

/// How far a [`Once`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnceState {
    /// Nothing has run.
    New,
    /// An initialisation is running.
    InProgress,
    /// The last initialisation panicked, or was unwound by a shutdown.
    Poisoned,
    /// An initialisation has returned.
    Done,
}

impl OnceState {
    /// Whether it is [`Poisoned`](Self::Poisoned).
    pub fn poisoned(self) -> bool {
        self == Self::Poisoned
    }

    /// Whether it is [`Done`](Self::Done).
    pub fn done(self) -> bool {
        self == Self::Done
    }
}

impl Once {
    /// One that has run nothing.
    pub const fn new() -> Self {
        Self {
            state: AtomicU64::new(OnceState::New as u64),
            mutex: Mutex::new(()),
        }
    }

    /// Runs `init` if no initialisation has run, and returns once one has finished.
    ///
    /// It is Go's `Do`, and deadlocks if `init` calls it again.
    ///
    /// # Panics
    /// If `init` does, or if an earlier one did.
    #[doc(alias = "Do")]
    #[inline]
    #[track_caller]
    pub fn call_once<F: FnOnce()>(&self, init: F) {
        let mut is_poisoned = false;
        self.call(|state| {
            is_poisoned = state.poisoned();
            if !is_poisoned {
                init();
            }
            !is_poisoned
        });
        assert!(!is_poisoned, "this `Once` is poisoned by an earlier panic");
    }

    /// Like [`call_once`](Self::call_once), but also runs `init` after an earlier one has panicked.
    /// `init` learns whether that is so.
    #[inline]
    #[track_caller]
    pub fn call_once_force<F: FnOnce(OnceState)>(&self, init: F) {
        self.call(|state| {
            init(state);
            true
        });
    }

    /// `init` returns whether it has done the work.
    #[inline]
    #[track_caller]
    fn call(&self, init: impl FnOnce(OnceState) -> bool) {
        if self.load().done() {
            return;
        }
        let _guard = self.mutex.lock();
        // Another caller may have finished while we waited for the mutex.
        let before = self.load();
        if !before.done() {
            self.state.store(OnceState::InProgress as u64, Relaxed);
            // The guard publishes the outcome even if `init` unwinds. Its store pairs with the
            // one in `load`.
            let publish = |state| self.state.store(state as u64, Release);
            let mut after = guard(OnceState::Poisoned, publish);
            if init(before) {
                *after = OnceState::Done;
            }
        }
    }

    /// Whether an initialisation has returned. If so, all that it wrote is visible.
    #[inline]
    #[track_caller]
    pub fn is_completed(&self) -> bool {
        self.state().done()
    }

    /// How far it had come a moment ago.
    #[inline]
    #[track_caller]
    pub fn state(&self) -> OnceState {
        switch_point("once");
        self.load()
    }

    #[inline]
    fn load(&self) -> OnceState {
        use OnceState::{Done, InProgress, New, Poisoned};
        match self.state.load(Acquire) {
            state if state == Done as u64 => Done,
            state if state == Poisoned as u64 => Poisoned,
            state if state == InProgress as u64 => InProgress,
            _ => New,
        }
    }
}

// The poison tells of a panic.
impl UnwindSafe for Once {}
impl RefUnwindSafe for Once {}

impl Default for Once {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once")
            .field("state", &self.state())
            .finish()
    }
}
