//! The handles that move a timer channel.

use std::convert::identity;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gmp_core::with_switch_points;

use super::from_now;
use crate::chan::Receiver;
use crate::chan::timer::{self, Repeat};

struct TimerHandle {
    timer: Arc<timer::Timer>,
    receiver: Receiver<Instant>,
}

// No user code runs while a timer is half changed.
impl UnwindSafe for TimerHandle {}
impl RefUnwindSafe for TimerHandle {}

impl TimerHandle {
    fn new(due: Instant, repeat: Repeat) -> Self {
        let timer = Arc::new(timer::Timer::new(Some(due), repeat));
        let receiver = Receiver::from_timer(timer.clone(), identity);
        Self { timer, receiver }
    }

    #[track_caller]
    fn stop(&self) -> bool {
        self.reschedule(None, Repeat::Never)
    }

    #[track_caller]
    fn reschedule(&self, due: Option<Instant>, repeat: Repeat) -> bool {
        with_switch_points("timer", || self.timer.reschedule(due, repeat))
    }
}

/// Delivers one message: the instant at which it was due.
///
/// As in Go since 1.23, no message from before a [`stop`](Self::stop) or a [`reset`](Self::reset)
/// is received after it, so there is nothing to drain. Both reach a receiver that already waits.
///
/// ```
/// use std::time::Duration;
///
/// let (lines, inbox) = gmp::chan::unbounded();
/// lines.send("hello").unwrap();
///
/// let timeout = Duration::from_millis(10);
/// let idle = gmp::time::Timer::new(timeout);
/// let mut heard = Vec::new();
/// loop {
///     gmp::select_biased! {
///         recv(inbox) -> line => heard.push(line.unwrap()),
///         recv(idle.receiver()) -> _ => break,
///     }
///     idle.reset(timeout);
/// }
/// assert_eq!(heard, ["hello"]);
/// ```
pub struct Timer(TimerHandle);

impl Timer {
    /// A timer that is due after `delay`.
    pub fn new(delay: Duration) -> Self {
        Self::at(from_now(delay))
    }

    /// A timer that is due at `when`.
    pub fn at(when: Instant) -> Self {
        Self(TimerHandle::new(when, Repeat::Never))
    }

    /// Where the message arrives. It never disconnects, and its clones outlive the timer.
    pub fn receiver(&self) -> &Receiver<Instant> {
        &self.0.receiver
    }

    /// Withdraws the message. False if it has been received or withdrawn already.
    #[track_caller]
    pub fn stop(&self) -> bool {
        self.0.stop()
    }

    /// As [`stop`](Self::stop), and makes a new message due after `delay`.
    #[track_caller]
    pub fn reset(&self, delay: Duration) -> bool {
        self.reset_at(from_now(delay))
    }

    /// As [`stop`](Self::stop), and makes a new message due at `when`.
    #[track_caller]
    pub fn reset_at(&self, when: Instant) -> bool {
        self.0.reschedule(Some(when), Repeat::Never)
    }
}

/// Delivers a message every period: the instant at which it was due.
///
/// It holds one message at most, skips the periods that a slow receiver misses, and does not drift.
/// Receivers that share it are served in turn, and a tick costs the same however many wait.
///
/// ```
/// use std::time::Duration;
///
/// let ticker = gmp::time::Ticker::new(Duration::from_millis(2));
/// let ticks: Vec<_> = ticker.receiver().iter().take(2).collect();
/// assert_eq!((ticks[1] - ticks[0]).as_nanos() % 2_000_000, 0);
/// ticker.stop();
/// assert!(ticker.receiver().try_recv().is_err());
/// ```
pub struct Ticker(TimerHandle);

impl Ticker {
    /// A ticker whose first message is due after one `period`.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn new(period: Duration) -> Self {
        Self(TimerHandle::new(from_now(period), every(period)))
    }

    /// Where the messages arrive. It never disconnects, and its clones outlive the ticker.
    pub fn receiver(&self) -> &Receiver<Instant> {
        &self.0.receiver
    }

    /// Delivers nothing more until a reset, not even a message that is due already.
    #[track_caller]
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Starts afresh, as if it were made now with this `period`.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn reset(&self, period: Duration) {
        let first = Some(from_now(period));
        self.0.reschedule(first, every(period));
    }
}

#[track_caller]
fn every(period: Duration) -> Repeat {
    assert!(
        !period.is_zero(),
        "a ticker's period must be longer than zero"
    );
    Repeat::Every(period)
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

impl fmt::Debug for Ticker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticker").finish_non_exhaustive()
    }
}
