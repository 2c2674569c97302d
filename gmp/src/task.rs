//! What async code waits with: sleep, timeout and yield.
//!
//! These work under any executor. In a task of [`spawn_async`](crate::spawn_async), a sleep is a
//! timer of the task's P, as [`sleep`](crate::sleep) is. Under any other waker, such as that of a
//! `FuturesUnordered` or of [`block_on`](crate::block_on), the [timer thread](crate::time) wakes it.
//!
//! ```
//! use std::time::Duration;
//! use gmp::task::{sleep, timeout};
//!
//! let runtime = gmp::Builder::new().build()?;
//! let task = runtime.spawn_async(async {
//!     let slow = sleep(Duration::from_secs(60));
//!     timeout(Duration::from_millis(1), slow).await
//! });
//! assert!(task.join().unwrap().is_err());
//! # Ok::<(), gmp::BuildError>(())
//! ```

use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

use gmp_core::{TaskTimer, note_wait};

use crate::time::thread::ScheduledWake;
use crate::time::{from_now, now};

/// Lets other goroutines and tasks run, as [`yield_now`](crate::yield_now) does, but without keeping
/// a stack meanwhile.
pub fn yield_now() -> impl Future<Output = ()> + Unpin {
    let mut has_yielded = false;
    poll_fn(move |context| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Is ready once `duration` has passed from this call.
#[track_caller]
pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(from_now(duration))
}

/// Is ready once `deadline` has passed.
#[track_caller]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep {
        deadline,
        place: Location::caller(),
        wake: None,
    }
}

/// The future of [`sleep`] and [`sleep_until`]. Dropping it cancels its timer.
#[must_use = "it does nothing unless it is awaited"]
pub struct Sleep {
    deadline: Instant,
    place: &'static Location<'static>,
    wake: Option<Wake>,
}

/// Who wakes the future at its deadline.
enum Wake {
    Task(TaskTimer),
    /// It is boxed to keep the futures of tasks small.
    Thread(Box<(Waker, ScheduledWake)>),
}

impl Wake {
    fn new(context: &Context<'_>, deadline: Instant) -> Self {
        let by_thread = || {
            let waker = context.waker();
            let scheduled = ScheduledWake::new(deadline, waker.clone().into());
            Self::Thread(Box::new((waker.clone(), scheduled)))
        };
        TaskTimer::new(context, deadline).map_or_else(by_thread, Self::Task)
    }

    fn will_wake(&self, context: &Context<'_>) -> bool {
        match self {
            Self::Task(timer) => timer.will_wake(context),
            Self::Thread(scheduled) => scheduled.0.will_wake(context.waker()),
        }
    }
}

impl Sleep {
    /// When it is ready.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Gives it a new deadline, even if it was ready. Poll it afterwards: until then it wakes nobody.
    pub fn reset(&mut self, deadline: Instant) {
        (self.deadline, self.wake) = (deadline, None);
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let has_fired = matches!(&self.wake, Some(Wake::Task(timer)) if timer.has_fired(context));
        if has_fired || now() >= self.deadline {
            self.wake = None;
            return Poll::Ready(());
        }
        if !self.wake.as_ref().is_some_and(|w| w.will_wake(context)) {
            self.wake = Some(Wake::new(context, self.deadline));
        }
        note_wait("sleep", self.place);
        Poll::Pending
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sleep").field(&self.deadline).finish()
    }
}

/// Gives `future` until `duration` has passed from this call.
///
/// The future is polled before the clock is read, so a result that is there is returned however late
/// the task runs. A poll that blocks or computes is not cut short.
#[track_caller]
pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    timeout_at(from_now(duration), future)
}

/// As [`timeout`], until `deadline`.
#[track_caller]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout {
        future: future.into_future(),
        sleep: sleep_until(deadline),
    }
}

pin_project_lite::pin_project! {
    /// The future of [`timeout`] and [`timeout_at`].
    #[derive(Debug)]
    #[must_use = "it does nothing unless it is awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(context) {
            this.sleep.wake = None;
            return Poll::Ready(Ok(output));
        }
        Pin::new(this.sleep).poll(context).map(|()| Err(Elapsed))
    }
}

/// The time of a [`timeout`] ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the future was not ready by its deadline")]
#[non_exhaustive]
pub struct Elapsed;

/// Its kind is [`TimedOut`](io::ErrorKind::TimedOut).
impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(io::ErrorKind::TimedOut, elapsed)
    }
}
