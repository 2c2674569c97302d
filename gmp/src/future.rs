//! Running a future on a goroutine.
//!
//! No wake-up is lost: a waker sets `is_woken` and then wakes the goroutine, which parks only after
//! it has found that clear. The goroutine's own notified flag would not do, since the future may
//! wait in `poll`, on a lock or a channel, and use it up.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{self, Context, Poll, Wake};

use gmp_core::{Waker, checkpoint, park, yield_now};

/// Runs `future` to its end, parking only this goroutine while it is pending.
///
/// On a plain thread it blocks the thread. The future need not be `Send`, may itself block or call
/// `block_on`, and is dropped if the runtime shuts down.
///
/// ```
/// let answer = gmp::run(|| {
///     let (six, seven) = (gmp::spawn(|| 6), gmp::spawn(|| 7));
///     gmp::block_on(async { six.await.unwrap() * seven.await.unwrap() })
/// });
/// assert_eq!(answer, 42);
/// ```
///
/// # With tokio
/// Its timers and sockets need a tokio runtime that is running: a multi-threaded one, or one that
/// some thread is blocked on. Enter it in the goroutine:
///
/// ```
/// use std::time::Duration;
///
/// let tokio = tokio::runtime::Runtime::new()?;
/// let handle = tokio.handle().clone();
/// gmp::run(move || {
///     let _entered = handle.enter();
///     gmp::block_on(tokio::time::sleep(Duration::from_millis(1)));
/// });
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// That guard lives in a thread-local, so in [shared mode](crate::Mode::Shared) it must not be held
/// across a wait.
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    let flag = Arc::new(WakeFlag {
        is_woken: AtomicBool::new(false),
        sleeper: Waker::current(),
    });
    let waker = task::Waker::from(Arc::clone(&flag));
    let mut context = Context::from_waker(&waker);
    checkpoint();
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
            return output;
        }
        flag.wait();
    }
}

/// What the waker of [`block_on`] points to.
struct WakeFlag {
    is_woken: AtomicBool,
    sleeper: Waker,
}

impl WakeFlag {
    #[track_caller]
    fn wait(&self) {
        // Pairs with the swap in `wake_by_ref`.
        let is_woken = || self.is_woken.swap(false, Acquire);
        if is_woken() {
            // Waking itself is how a future yields.
            return yield_now();
        }
        while !is_woken() {
            park("future");
        }
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_woken.swap(true, Release) {
            self.sleeper.wake_by_ref();
        }
    }
}
