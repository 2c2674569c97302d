//! Idle Ps, sleeping Ms and spinners: Go's `wakep`, `startm`, `stopm` and
//! `handoffp`.
//!
//! A P is *held* by an M, *idle*, *handed* to the next M that comes for one,
//! or *retired*. An M without a P is *asleep*, *coming* (on its way to
//! [`Idle::rest`]), or the one *watcher*, which blocks in the poller until the
//! next timer. A *spinner* is an M that holds a P and looks for work in other
//! Ps' queues; a handed P counts as one already.
//!
//! # No G is left waiting beside an idle P
//!
//! ```text
//! producer (wake)                     an M that gives up (release)
//!   put a G in a queue                  count its P idle, stop spinning
//!   fence                               fence
//!   no spinner, an idle P? hand it      work in any queue? hand a P
//! ```
//!
//! The fences are `SeqCst`, so at least one side sees the other's first line.
//! A producer that sees no idle P relies on whichever M gives one up next. One
//! that sees a spinner relies on that spinner, which either gives up, as above,
//! or finds some G and then acts as a producer itself. So a burst wakes threads
//! one after another, and each wake-up is paid for by the thread before.
//!
//! # No handed P is left without an M
//!
//! Under the lock, each handed P is matched by a coming M: a sleeper, else the
//! watcher, else a new thread. No M sleeps while a P is handed.
//!
//! # No timer is missed while a P is idle
//!
//! While a P is idle there is a watcher, or a spinner that will become one or
//! wake its successor. A watcher publishes "until never", fences, and reads the
//! timers; whoever adds one publishes it, fences, and reads the watcher's
//! deadline. Again one sees the other.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{
    Arc, AtomicBool, AtomicU64, AtomicUsize, Condvar, Mutex, MutexGuard, fence, jitter,
};

/// A deadline later than all others.
pub(crate) const NEVER: u64 = u64::MAX;
/// The watcher's deadline when there is no watcher: no timer is earlier.
const UNWATCHED: u64 = 0;

/// The two ways to get an M that this module cannot do itself.
pub(crate) trait Rouse {
    /// Makes the watcher's current or next wait return.
    fn interrupt_watcher(&self);
    /// Has somebody call [`Idle::expect_thread`] soon.
    fn request_thread(&self);
}

/// Where one M sleeps.
#[derive(Default)]
pub(crate) struct Bed {
    alarm: Condvar,
    /// Guarded by the lock on the lists.
    roused: AtomicBool,
}

/// What an M without a P does next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// Take this P and look for work, as a spinner.
    Search(usize),
    /// Block in the poller, between `watch_until` and `end_watch`.
    Watch,
    /// Nobody needed this M for the whole of its patience.
    Spare,
    Exit,
}

/// Who gives a P up.
#[derive(Clone, Copy)]
pub(crate) struct Giver {
    pub(crate) spinning: bool,
    /// It is free to serve again, and now counts as coming.
    pub(crate) will_rest: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Watcher {
    Absent,
    Watching,
    Coming,
}

struct Lists {
    idle: Vec<usize>,
    handed: VecDeque<usize>,
    retired: Vec<usize>,
    /// Ps from this number up are surplus, and must be drained, not idled.
    procs: usize,
    /// The latest sleeper wakes first: its cache is warm, and the rest age.
    sleepers: Vec<Arc<Bed>>,
    coming: usize,
    watcher: Watcher,
    closed: bool,
}

pub(crate) struct Idle<R> {
    spinners: AtomicUsize,
    /// The length of `lists.idle`, for readers without the lock.
    idle_count: AtomicUsize,
    watch_deadline: AtomicU64,
    lists: Mutex<Lists>,
    rouse: R,
}

impl<R: Rouse> Idle<R> {
    pub(crate) fn new(procs: usize, rouse: R) -> Self {
        Self {
            spinners: AtomicUsize::new(0),
            idle_count: AtomicUsize::new(procs),
            watch_deadline: AtomicU64::new(UNWATCHED),
            lists: Mutex::new(Lists {
                idle: (0..procs).rev().collect(),
                handed: VecDeque::with_capacity(procs),
                retired: Vec::new(),
                procs,
                sleepers: Vec::new(),
                coming: 0,
                watcher: Watcher::Absent,
                closed: false,
            }),
            rouse,
        }
    }

    pub(crate) fn spinners(&self) -> usize {
        self.spinners.load(Relaxed)
    }

    pub(crate) fn idle_count(&self) -> usize {
        self.idle_count.load(Relaxed)
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.watch_deadline.load(Relaxed) != UNWATCHED
    }

    /// Whether a handed P has no M on its way, as at the thread limit.
    pub(crate) fn lacks_threads(&self) -> bool {
        // A handed P counts as a spinner, so the lock is seldom needed.
        self.spinners() != 0 && {
            let lists = self.lock();
            lists.handed.len() > lists.coming
        }
    }

    /// Call after queueing a G that any P may take.
    #[inline]
    pub(crate) fn wake_any(&self) {
        jitter();
        fence(SeqCst); // Pairs with `release`.
        if self.spinners() == 0 && self.idle_count() != 0 {
            self.hand_idle(None);
        }
    }

    /// Call after queueing a G for the P numbered `p`.
    pub(crate) fn wake(&self, p: usize) {
        // The lock orders this against `release`, so no fence is needed.
        self.hand_idle(Some(p));
    }

    /// Hands `preferred` if it is idle, else any idle P unless somebody spins.
    #[cold]
    fn hand_idle(&self, preferred: Option<usize>) {
        let mut lists = self.lock();
        let p = match preferred.and_then(|p| self.remove_idle(&mut lists, p)) {
            None if self.spinners() == 0 => self.pop_idle(&mut lists),
            found => found,
        };
        if let Some(p) = p {
            self.hand_locked(lists, p);
        }
    }

    /// Gives a P that is known to have work to another M.
    pub(crate) fn hand(&self, p: usize) {
        self.hand_locked(self.lock(), p);
    }

    fn hand_locked(&self, mut lists: MutexGuard<'_, Lists>, p: usize) {
        self.spinners.fetch_add(1, Relaxed);
        lists.handed.push_back(p);
        self.summon(lists);
    }

    /// Gets one more M on its way, if the handed Ps outnumber the coming Ms.
    fn summon(&self, mut lists: MutexGuard<'_, Lists>) {
        if lists.handed.len() <= lists.coming {
            return;
        }
        if let Some(bed) = lists.sleepers.pop() {
            lists.coming += 1;
            bed.roused.store(true, Relaxed);
            drop(lists);
            bed.alarm.notify_one();
        } else if lists.watcher == Watcher::Watching {
            lists.coming += 1;
            lists.watcher = Watcher::Coming;
            drop(lists);
            self.rouse.interrupt_watcher();
        } else {
            drop(lists);
            self.rouse.request_thread();
        }
    }

    pub(crate) fn start_spinning(&self) {
        self.spinners.fetch_add(1, Relaxed);
    }

    /// A spinner has found a G. There may be more, so it wakes a successor.
    pub(crate) fn stop_spinning(&self) {
        self.spinners.fetch_sub(1, Relaxed);
        self.wake_any();
    }

    /// Makes `p` idle, then looks once more for work that `p` could take.
    pub(crate) fn release(&self, p: usize, giver: Giver, has_work: impl FnOnce() -> bool) {
        let mut lists = self.lock();
        lists.coming += usize::from(giver.will_rest);
        if giver.spinning {
            self.spinners.fetch_sub(1, Relaxed);
        }
        if p >= lists.procs {
            return self.hand_locked(lists, p);
        }
        lists.idle.push(p);
        self.idle_count.store(lists.idle.len(), Relaxed);
        let needs_watcher = !giver.will_rest && lists.watcher == Watcher::Absent;
        drop(lists);

        jitter();
        fence(SeqCst); // Pairs with `wake_any`.
        if has_work() {
            self.hand_idle(Some(p));
        } else if needs_watcher {
            self.hand_idle(None);
        }
    }

    /// An idle P for an M that has a G to run already.
    pub(crate) fn take(&self, preferred: usize) -> Option<usize> {
        let mut lists = self.lock();
        self.remove_idle(&mut lists, preferred)
            .or_else(|| self.pop_idle(&mut lists))
    }

    /// Blocks an M without a P until it has something to do.
    pub(crate) fn rest(&self, bed: &Arc<Bed>, coming: bool, patience: Option<Duration>) -> Duty {
        let mut lists = self.lock();
        lists.coming -= usize::from(coming);
        loop {
            if lists.closed {
                return Duty::Exit;
            }
            if let Some(p) = lists.handed.pop_front() {
                return Duty::Search(p);
            }
            if lists.watcher == Watcher::Absent && !lists.idle.is_empty() && self.spinners() == 0 {
                lists.watcher = Watcher::Watching;
                return Duty::Watch;
            }
            lists.sleepers.push(Arc::clone(bed));
            lists = sleep(lists, bed, patience);
            if !bed.roused.swap(false, Relaxed) {
                lists.sleepers.retain(|other| !Arc::ptr_eq(other, bed));
                return Duty::Spare;
            }
            lists.coming -= 1;
        }
    }

    /// Publishes and returns the time until which the watcher may block.
    pub(crate) fn watch_until(&self, earliest_timer: impl FnOnce() -> u64) -> u64 {
        self.watch_deadline.store(NEVER, Relaxed);
        fence(SeqCst); // Pairs with `timer_added`.
        let deadline = earliest_timer();
        jitter();
        self.watch_deadline.store(deadline.max(1), Relaxed);
        deadline
    }

    /// Call after adding a timer that is the earliest of its P.
    pub(crate) fn timer_added(&self, deadline: u64) {
        jitter();
        fence(SeqCst); // Pairs with `watch_until`.
        if deadline < self.watch_deadline.load(Relaxed) {
            self.rouse.interrupt_watcher();
        }
    }

    /// Makes the watcher a spinner on the P returned, or else a coming M.
    pub(crate) fn end_watch(&self, found_work: bool) -> Option<usize> {
        let mut lists = self.lock();
        self.watch_deadline.store(UNWATCHED, Relaxed);
        lists.coming -= usize::from(lists.watcher == Watcher::Coming);
        lists.watcher = Watcher::Absent;
        let mut p = lists.handed.pop_front();
        if p.is_none() && found_work {
            p = self.pop_idle(&mut lists).inspect(|_| self.start_spinning());
        }
        lists.coming += usize::from(p.is_none());
        p
    }

    /// Counts a thread that is about to be made as coming, if a handed P needs
    /// it or the caller insists.
    pub(crate) fn expect_thread(&self, insist: bool) -> bool {
        let mut lists = self.lock();
        let wanted = !lists.closed && (insist || lists.handed.len() > lists.coming);
        lists.coming += usize::from(wanted);
        wanted
    }

    /// The thread that was expected could not be made.
    pub(crate) fn cancel_thread(&self) {
        let mut lists = self.lock();
        lists.coming -= 1;
        self.summon(lists);
    }

    /// Sets the number of Ps. Those from `existing` up are new.
    pub(crate) fn resize(&self, procs: usize, existing: usize) {
        let mut lists = self.lock();
        lists.procs = procs;
        let mut unheld = std::mem::take(&mut lists.retired);
        unheld.extend(existing..procs);
        let (revived, retired): (Vec<_>, _) = unheld.into_iter().partition(|&p| p < procs);
        let (idle, surplus): (Vec<_>, Vec<_>) = lists.idle.iter().partition(|&&p| p < procs);
        lists.retired = retired;
        lists.idle = revived.into_iter().rev().chain(idle).collect();
        self.idle_count.store(lists.idle.len(), Relaxed);
        drop(lists);
        jitter();
        surplus.into_iter().for_each(|p| self.hand(p));
        self.wake_any();
    }

    /// Sets a drained P aside; or hands it on, if it is wanted again by now.
    pub(crate) fn retire(&self, p: usize) {
        let mut lists = self.lock();
        if p < lists.procs {
            return self.hand_locked(lists, p);
        }
        lists.retired.push(p);
    }

    /// Sends every resting M, now and later, to its exit.
    pub(crate) fn close(&self) {
        let mut lists = self.lock();
        lists.closed = true;
        while let Some(bed) = lists.sleepers.pop() {
            lists.coming += 1;
            bed.roused.store(true, Relaxed);
            bed.alarm.notify_one();
        }
        drop(lists);
        self.rouse.interrupt_watcher();
    }

    fn pop_idle(&self, lists: &mut Lists) -> Option<usize> {
        let p = lists.idle.pop()?;
        self.idle_count.store(lists.idle.len(), Relaxed);
        Some(p)
    }

    fn remove_idle(&self, lists: &mut Lists, p: usize) -> Option<usize> {
        let position = lists.idle.iter().rposition(|&idle| idle == p)?;
        lists.idle.remove(position);
        self.idle_count.store(lists.idle.len(), Relaxed);
        Some(p)
    }

    fn lock(&self) -> MutexGuard<'_, Lists> {
        self.lists.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits until `bed` is roused or `patience` runs out.
fn sleep<'a>(
    mut lists: MutexGuard<'a, Lists>,
    bed: &Bed,
    patience: Option<Duration>,
) -> MutexGuard<'a, Lists> {
    while !bed.roused.load(Relaxed) {
        let Some(patience) = patience else {
            lists = bed
                .alarm
                .wait(lists)
                .unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let woken = bed.alarm.wait_timeout(lists, patience);
        let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
        lists = guard;
        if wait.timed_out() {
            break;
        }
    }
    lists
}
