//! What a ranked policy keeps for each P: the half that all see, and the holder's own.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use gmp_core::policy::{Start, StartReason, Stop, StopReason};

use super::{Class, NO_CLASS};

/// One P's queue, and copies of what other Ps want to know without its lock.
#[derive(Default)]
pub(super) struct Shared<Q> {
    pub(super) queue: Mutex<Q>,
    pub(super) len: AtomicUsize,
    /// How many searches the P has made.
    pub(super) searches: AtomicU64,
    /// What `searches` was when a peer last looked for Gs to take over.
    pub(super) searches_seen: AtomicU64,
    /// The class that is next in the queue.
    pub(super) first: CachePadded<SharedClass>,
    /// The class that the P runs or last ran, or that it was asked to stop for.
    pub(super) running: CachePadded<SharedClass>,
}

/// A class that peers read at every search or wake-up. It is written only when it changes, so that
/// it stays in their caches.
pub(super) struct SharedClass(AtomicU64);

impl Default for SharedClass {
    fn default() -> Self {
        Self(AtomicU64::new(NO_CLASS))
    }
}

impl SharedClass {
    #[inline]
    pub(super) fn get(&self) -> Option<Class> {
        Some(self.0.load(Relaxed)).filter(|&class| class != NO_CLASS)
    }

    #[inline]
    pub(super) fn set(&self, class: Option<Class>) {
        let class = class.unwrap_or(NO_CLASS);
        if self.0.load(Relaxed) != class {
            self.0.store(class, Relaxed);
        }
    }
}

/// What the holder of a P keeps under [`Priority`](crate::Priority), [`Fair`](crate::Fair) and the
/// other policies that rank their Gs.
///
/// Its name is not part of the API: a wrapper of such a policy calls it `Policy::Local`.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct RankedLocal {
    pub(crate) id: usize,
    /// The class of the G that runs, or ran last.
    pub(super) class: Cell<Class>,
    pub(super) is_running: Cell<bool>,
    /// The class of the G that runs next, if the search or `may_follow` has worked it out.
    pub(super) picked: Cell<Option<Class>>,
    /// The G that runs has put another in runnext.
    pub(super) has_follower: Cell<bool>,
    /// No other G waited here when the slice began.
    pub(super) is_alone: Cell<bool>,
    /// The last run was timed, and so charged.
    was_timed: Cell<bool>,
    /// The last run was cut short, so it was long, or some other G is urgent.
    pub(super) was_forced: Cell<bool>,
    /// The last run was preempted, so the next take is for the G that preempted it.
    pub(super) was_preempted: Cell<bool>,
    /// The id of a G that was preempted with some of its slice left.
    pub(super) interrupted: Cell<Option<u64>>,
    /// How long the runs that were preempted have lasted, since one went behind the others.
    pub(super) interrupted_ran: Cell<Duration>,
    /// What has passed that ageing has not been told of, in takes or in nanoseconds.
    pub(super) passed: Cell<u64>,
    /// Ageing was left out of the last take.
    pub(super) has_put_off_ageing: Cell<bool>,
    /// The tick at which the network is next polled.
    pub(super) poll_turn: Cell<u64>,
    /// How far from this P the peer is that it looked at last.
    pub(super) peer_offset: Cell<usize>,
}

impl RankedLocal {
    pub(crate) fn new(id: usize) -> Self {
        Self {
            id,
            class: Cell::new(NO_CLASS),
            ..Self::default()
        }
    }

    /// Notes the start of a run. True if that is all there is to do, since it goes on in the slice
    /// and the class of a run that has changed no account.
    #[inline(always)]
    pub(crate) fn note_start(&self, start: Start) -> bool {
        self.is_running.set(true);
        self.has_follower.set(false);
        start.reason == StartReason::Inherited
            && !self.was_timed.get()
            && self.picked.get() == Some(self.class.get())
    }

    /// Notes the end of a run. True if that is all there is to do, since it was neither timed nor
    /// cut short.
    #[inline(always)]
    pub(crate) fn note_stop(&self, stop: Stop) -> bool {
        self.is_running.set(false);
        self.picked.set(None);
        self.was_timed.set(!stop.ran.is_zero());
        stop.ran.is_zero() && is_voluntary(stop)
    }

    /// The next peer in turn, of `procs` Ps. There must be at least two.
    #[inline]
    pub(super) fn next_peer(&self, procs: usize) -> usize {
        let offset = self.peer_offset.get() + 1;
        let offset = if offset < procs { offset } else { 1 };
        self.peer_offset.set(offset);
        // A division would cost more than the look at that peer.
        let peer = self.id + offset;
        peer.checked_sub(procs).unwrap_or(peer)
    }
}

#[inline(always)]
pub(super) fn is_voluntary(stop: Stop) -> bool {
    use StopReason::{Ended, Parked, Yielded};
    matches!(stop.reason, Yielded | Parked | Ended)
}
