//! The seam for virtual time, as in Go's `synctest`.
//!
//! The core keeps the time, so that reading it runs nobody's code. A [`VirtualClock`] only says how
//! far it moves, and is asked when the runtime's one P has found nothing to run.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// Decides how the time of a runtime moves, in place of the real clock.
///
/// That time starts at the real one, and stands still while any goroutine runs, is runnable, or is
/// in a call that blocks its thread. Every sleep, timer and deadline of the runtime's goroutines
/// follows it, and so does the time that a policy is told.
///
/// ```
/// use std::time::Duration;
/// use gmp_core::time::{SkipAhead, now};
///
/// let builder = gmp_core::Builder::new(gmp_policy::Go::new());
/// builder.virtual_clock(SkipAhead).build()?.run(|| {
///     let start = now();
///     gmp_core::sleep(Duration::from_secs(3600));
///     assert_eq!(now() - start, Duration::from_secs(3600));
/// });
/// # Ok::<(), gmp_core::BuildError>(())
/// ```
pub trait VirtualClock: Send + Sync + 'static {
    /// Every goroutine waits, no timer is due, and the network has just been polled. Returns how
    /// far time moves, after which the P searches again, even if that is zero. With `None` it goes
    /// idle until a thread or the network wakes a goroutine, and no timer fires meanwhile.
    ///
    /// It may wake goroutines, and may block for a moment. There is no current goroutine in it,
    /// and a panic aborts the process.
    fn advance(&self, idle: Idle) -> Option<Duration>;
}

/// What the goroutines of a runtime are waiting for. See [`VirtualClock::advance`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Idle {
    /// How far time has moved since the runtime was built.
    pub elapsed: Duration,
    /// How far it must move for a timer to wake a goroutine, or for the policy to let go of one.
    pub next_timer: Option<Duration>,
    /// Whether the poller could wake anybody.
    pub awaits_io: bool,
}

/// The clock that jumps to the next timer as soon as every goroutine waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct SkipAhead;

impl VirtualClock for SkipAhead {
    fn advance(&self, idle: Idle) -> Option<Duration> {
        idle.next_timer
    }
}

/// Set for good by the first runtime with a virtual clock, before it has a G. Until then, reading
/// the time need not look for the current G.
static IS_USED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn is_used() -> bool {
    IS_USED.load(Relaxed)
}

/// One runtime's virtual time.
pub(crate) struct VirtualTime {
    clock: Box<dyn VirtualClock>,
    /// Since the scheduler's start. Only the holder of the P writes it.
    nanos: AtomicU64,
}

impl VirtualTime {
    pub(crate) fn new(clock: Box<dyn VirtualClock>) -> Self {
        IS_USED.store(true, Relaxed);
        let nanos = AtomicU64::new(0);
        Self { clock, nanos }
    }

    #[inline]
    pub(crate) fn nanos(&self) -> u64 {
        self.nanos.load(Relaxed)
    }

    /// Asks the clock, and moves the time as it says. Returns false if it says to go idle.
    pub(crate) fn advance(&self, next_timer: Option<u64>, awaits_io: bool) -> bool {
        let now = self.nanos();
        let step = self.clock.advance(Idle {
            elapsed: Duration::from_nanos(now),
            next_timer: next_timer.map(|due| Duration::from_nanos(due.saturating_sub(now))),
            awaits_io,
        });
        let Some(step) = step else {
            return false;
        };
        // The greatest value stands for "never", which must not come.
        let later = (u128::from(now) + step.as_nanos()).min((u64::MAX - 1).into());
        self.nanos.store(later as u64, Relaxed);
        true
    }
}
