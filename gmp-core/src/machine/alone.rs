//! Short runs that wake no other thread. Go has nothing like it.
//!
//! When a timer or a socket wakes the polling M, it would wake a successor to take its place, and
//! the monitor to watch it. Each of those wake-ups costs as much CPU time as a small G needs, and
//! both threads find that it is all over. So if every other P is idle, the M runs *alone* instead:
//!
//! | while it runs alone | the successor | the monitor |
//! |---|---|---|
//! | nothing else can need a P before the monitor's next round | sleeps on | sleeps on |
//! | a G is queued, a timer is near, or a G awaits the network | sleeps on | is woken |
//! | it has done so for [`LONGEST_ALONE`] | is woken, by this M or else by the monitor | |
//!
//! In the second case a long run holds up other Gs until the monitor's next round. So after long runs
//! the M wakes its successor at once, until enough short ones have followed.
//!
//! [`crate::protocol::idle`] says why no wake-up is lost.

use std::sync::atomic::Ordering::Relaxed;

use super::{DeferredWake, Machine};
use crate::context::on_machine_tls;
use crate::goroutine::Runnable;
use crate::policy::Policy;
use crate::policy::tuning::{LONGEST_ALONE, NETPOLL_PERIOD};

/// How many times the runs must be short to make up for once that they were long, and at most.
const SHORT_PER_LONG: u32 = 32;
const MOST_SHORT_OWED: u32 = 4 * SHORT_PER_LONG;

/// When an M left the poller with work, and how many slices it had begun by then.
#[derive(Clone, Copy)]
pub(super) struct LeftPoller {
    at: u64,
    slices: u64,
}

impl<Pol: Policy<Runnable>> Machine<'_, Pol> {
    /// Go's `resetspinning`, for a spinner that is about to run a G.
    #[cold]
    pub(super) fn stop_spinning(&self) {
        self.spinning.set(false);
        self.has_spun.set(true);
        if !self.try_run_alone() {
            // It may have run alone, run out of Gs, and found another before it let go of its P.
            self.end_alone();
            self.scheduler.idle.stop_spinning();
            // Any other M has woken the monitor as it took its P.
            if self.left_poller.get().is_some() {
                self.scheduler.wake_monitor();
            }
        }
    }

    /// Stops spinning without waking a successor, if that is likely to keep no G waiting.
    fn try_run_alone(&self) -> bool {
        let (scheduler, idle) = (self.scheduler, &self.scheduler.idle);
        let Some(LeftPoller { at, .. }) = self.left_poller.get() else {
            return false;
        };
        // There is only one mark, and another busy M needs the monitor in any case.
        if idle.idle_count() + 1 < scheduler.procs() || is_long(scheduler.now() - at) {
            return false;
        }
        let next_round = idle.stop_spinning_alone(at);
        self.alone_since.set(Some(at));
        // A plain thread may begin to await the network unseen, so there is a limit in any case. A
        // run that is timed may have a slice or a cap, which holds even if nobody wants its P.
        let needed_by =
            (scheduler.earliest_real_timer()).min(at + NETPOLL_PERIOD.as_nanos() as u64);
        if scheduler.has_work(self.last_p.get())
            || next_round > needed_by
            || scheduler.poller.has_waiters()
            || scheduler.is_timing_runs()
        {
            self.wake_peer_later();
        }
        true
    }

    /// Takes the place of `wake_peer` while this M runs alone.
    #[cold]
    pub(super) fn wake_peer_later(&self) {
        on_machine_tls(|| {
            let scheduler = self.scheduler;
            let since = self.alone_since.get().expect("the caller has checked");
            if scheduler.short_owed.load(Relaxed) == 0
                && !is_long(scheduler.now() - since)
                && scheduler.idle.alone_since() == Some(since)
            {
                // This brings us back here before the next G runs.
                self.deferred_wake.set(DeferredWake::SEVERAL);
            } else {
                self.end_alone();
                scheduler.idle.wake_any();
            }
            scheduler.wake_monitor();
        });
    }

    /// If this returns true, the caller must wake a successor or release its P.
    pub(super) fn end_alone(&self) -> bool {
        let since = self.alone_since.take();
        since.is_some_and(|since| self.scheduler.idle.end_alone(since))
    }

    /// Call it on leaving the poller with a P and with work, if the monitor can wake a successor.
    pub(super) fn note_left_poller(&self, now: u64) {
        let slices = self.shared.slice.load(Relaxed);
        self.left_poller.set(Some(LeftPoller { at: now, slices }));
    }

    /// Call it once this M has no P any more.
    pub(super) fn note_lost_p(&self) {
        // Its P has gone straight to another M, so nothing has looked at the queues.
        if self.end_alone() {
            self.scheduler.idle.wake_any();
        }
        let Some(LeftPoller { at, slices }) = self.left_poller.take() else {
            return;
        };
        let slices = self.shared.slice.load(Relaxed).wrapping_sub(slices);
        // Only a hint, so it does no harm if two Ms race here.
        let owed = self.scheduler.short_owed.load(Relaxed);
        let owed = if is_long((self.scheduler.now() - at) / slices.max(1)) {
            (owed + SHORT_PER_LONG).min(MOST_SHORT_OWED)
        } else {
            owed.saturating_sub(1)
        };
        self.scheduler.short_owed.store(owed, Relaxed);
    }
}

fn is_long(nanos: u64) -> bool {
    u128::from(nanos) >= LONGEST_ALONE.as_nanos()
}
