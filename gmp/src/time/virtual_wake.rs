//! Waking a future at a virtual time. The timer thread knows only the real one, so a goroutine of
//! the future's runtime sleeps for it.
//!
//! It does not sleep on after a cancellation: it leaves its waker under the lock that it finds the
//! future's under, and whoever takes the one wakes the other.

use std::sync::Arc;
use std::time::Instant;

use gmp_core::time::{now, virtual_now};
use gmp_core::{RuntimeHandle, Waker, park_until};

use crate::testing::mark_as_background;
use crate::util::ShortLock;

/// Dropping it calls the wake-up off.
pub(crate) struct VirtualWake(Arc<ShortLock<Wakers>>);

#[derive(Default)]
struct Wakers {
    /// `None` once it has been woken or called off.
    future: Option<Waker>,
    sleeper: Option<Waker>,
}

impl VirtualWake {
    /// Gives `waker` back if the caller's time is the real one. It never switches goroutines.
    pub(super) fn new(due: Instant, waker: Waker) -> Result<Self, Waker> {
        let Some(runtime) = virtual_now().and_then(|_| RuntimeHandle::current()) else {
            return Err(waker);
        };
        let (future, sleeper) = (Some(waker), None);
        let wakers = Arc::new(ShortLock::new(Wakers { future, sleeper }));
        let shared = Arc::clone(&wakers);
        let spawned = runtime.spawn(move || sleep_and_wake(due, &shared));
        spawned.expect("it is the caller's runtime");
        Ok(Self(wakers))
    }
}

fn sleep_and_wake(due: Instant, wakers: &ShortLock<Wakers>) {
    mark_as_background();
    let is_wanted = |wakers: &mut Wakers| {
        wakers.sleeper = Some(Waker::current());
        wakers.future.is_some()
    };
    while now() < due && wakers.with(is_wanted) {
        park_until("timer of a future", Some(due));
    }
    if let Some(future) = wakers.with(std::mem::take).future {
        future.wake();
    }
}

impl Drop for VirtualWake {
    fn drop(&mut self) {
        // A future's waker is user code, so it is dropped outside the lock.
        let Wakers { sleeper, .. } = self.0.with(std::mem::take);
        sleeper.into_iter().for_each(Waker::wake);
    }
}
