//! Calling the poller: Go's `netpoll`.
//!
//! There is no thread for the network. While a P is idle, one M blocks in the poller. While all are
//! busy, their Ms poll it without blocking between Gs, and the monitor does so if they do not.

use std::panic::Location;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::Scheduler;
use crate::goroutine::{self, Aborted, GCache, GRef, GroupRef, Runnable, Waker};
use crate::policy::{Policy, Reason};
use crate::protocol::idle::NEVER;
use crate::util::{lock, os};

#[derive(Default)]
pub(super) struct NetpollState {
    /// Some thread is in a poll that does not block, and a second would only contend with it.
    pub(super) being_polled: AtomicBool,
    /// Go's `sched.lastpoll`.
    last_poll: AtomicU64,
    /// The Gs that were made for futures' wakers after shutdown had begun.
    too_late: Mutex<Vec<GRef>>,
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Blocks until a descriptor is ready, `deadline` passes, or the poller is interrupted. The Gs
    /// that are ready go to `woken`, for the caller to queue.
    pub(crate) fn wait_for_network(&self, deadline: u64, woken: &mut Vec<GRef>) {
        let mut collect = |waker| self.collect(waker, woken);
        self.observer.poll(true, || {
            if deadline == NEVER {
                self.poller.wait(None, &mut collect);
            } else {
                let timeout = Duration::from_nanos(deadline.saturating_sub(self.now()));
                os::with_precise_timers(|| self.poller.wait(Some(timeout), &mut collect));
            }
        });
        self.netpoll.last_poll.store(self.now(), Relaxed);
    }

    /// As `wait_for_network`, without blocking. It does nothing if another thread is at the poller.
    pub(crate) fn poll_network(&self, woken: &mut Vec<GRef>) {
        if !self.poller.has_waiters()
            || self.idle.has_polling_machine()
            || self.netpoll.being_polled.swap(true, Relaxed)
        {
            return;
        }
        let poll = || self.poller.poll(&mut |waker| self.collect(waker, woken));
        self.observer.poll(false, poll);
        self.netpoll.last_poll.store(self.now(), Relaxed);
        self.netpoll.being_polled.store(false, Relaxed);
    }

    /// Polls and queues what is ready, if nobody has for `period`.
    pub(crate) fn poll_if_neglected(&self, period: Duration) {
        let last_poll = self.netpoll.last_poll.load(Relaxed);
        if Duration::from_nanos(self.now().saturating_sub(last_poll)) < period {
            return;
        }
        // One batch in each period would cap the rate of I/O beside a hog, so poll until nothing is
        // left. That ends, because no G is queued meanwhile, and so none can wait again.
        let mut woken = Vec::new();
        loop {
            let found = woken.len();
            self.poll_network(&mut woken);
            if woken.len() == found {
                break;
            }
        }
        woken.into_iter().for_each(|g| self.inject(g, Reason::Io));
    }

    /// Wakes what the poller has found, and keeps our own Gs to be queued together.
    fn collect(&self, waker: Waker, woken: &mut Vec<GRef>) {
        if waker.is_future() {
            return self.wake_on_a_goroutine(waker, woken);
        }
        match waker.wake_unqueued() {
            Some(g) if self.owns(&g) => woken.push(g),
            Some(g) => g.inject(Reason::Io),
            None => {}
        }
    }

    /// A future's waker is the user's code, and dropping it may drop the future. Neither may run in
    /// the scheduler or on the monitor, where a wait would hold up other Gs or deadlock.
    #[cold]
    fn wake_on_a_goroutine(&self, waker: Waker, woken: &mut Vec<GRef>) {
        /// It wakes even if the G is cancelled before it starts, as at shutdown.
        struct WakeOnDrop(Waker);
        impl Drop for WakeOnDrop {
            fn drop(&mut self) {
                self.0.wake_by_ref();
            }
        }
        let (waker, new) = (
            WakeOnDrop(waker),
            GCache::take_uncached(self.id, GroupRef::ROOT),
        );
        let (g, _) = goroutine::create(new, None, Location::caller(), move || drop(waker));
        // The G is not queued from here, because the policy and the poller are both in mid-call.
        if self.is_closing() {
            lock(&self.netpoll.too_late).push(g);
        } else {
            woken.push(g);
        }
    }

    /// Wakes, on the thread that shuts down, the futures that came too late to get a goroutine.
    pub(super) fn wake_late_futures(&self) {
        let late = std::mem::take(&mut *lock(&self.netpoll.too_late));
        late.into_iter().for_each(|g| g.cancel(Aborted::Shutdown));
    }
}
