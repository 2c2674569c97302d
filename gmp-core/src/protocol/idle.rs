//! Idle Ps, sleeping Ms and spinners: Go's `wakep`, `startm`, `stopm` and `handoffp`.
//!
//! | a P is | when |
//! |---|---|
//! | *held* | an M has it |
//! | *idle* | it has no work, and is on the idle list |
//! | *pending* | it may have work, and waits for the next M that asks for a P |
//! | *retired* | the number of Ps has been lowered |
//!
//! | an M without a P is | when |
//! |---|---|
//! | *asleep* | it waits on its [`Parker`] |
//! | *polling* | it blocks in the poller until the next timer; at most one M does |
//! | *waking* | it is sure to ask for a P soon: it was woken, is being created, or has run out of work |
//!
//! A *spinner* is an M that holds a P and looks for work in other Ps' queues. A pending P counts as
//! a spinner already, since its M will start as one.
//!
//! # No G is left waiting beside an idle P
//!
//! ```text
//! whoever queues a G (wake_any)       an M that finds nothing (release)
//!   put the G in a queue                count its P as idle, stop spinning
//!   fence                               fence
//!   no spinner, and an idle P?          work in any queue?
//!     make that P pending                 make a P pending
//! ```
//!
//! The fences are `SeqCst`, so at least one side sees the other's first line. A producer that sees
//! no idle P relies on whichever M releases one next. One that sees a spinner relies on that
//! spinner, which either releases its P, as above, or finds some G and then acts as a producer
//! itself. So a burst of work wakes threads one after another, and the running G pays for one
//! wake-up at most.
//!
//! # No pending P is left without an M
//!
//! Under the lock, each pending P is matched by a waking M: a sleeping one, else the polling one,
//! else a new thread. No M goes to sleep while a P is pending.
//!
//! # No timer is missed while a P is idle
//!
//! While a P is idle there is a polling M, or a spinner that will become that M or wake another.
//! The polling M publishes the deadline "never", fences, and reads the timers. Whoever adds a timer
//! publishes it, fences, and reads that deadline. Again one side sees the other.
//!
//! # The exception: an M that runs alone
//!
//! A spinner that finds a G may wake no successor, and run *alone*; `machine/alone.rs` says when.
//! Gs, timers and the network then wait beside an idle P, until that M releases its own, or wakes a
//! successor after all, or the monitor does that in its place. So the monitor must not sleep long
//! while anything may wait.
//!
//! ```text
//! the M (stop_spinning_alone)       the monitor, in each round     whoever queues a G
//!   stop spinning, mark itself        publish its next round         put the G in a queue
//!   fence                             fence (alone_since)            fence (alone_since)
//!   any G? or a timer before          marked? then come back         marked? then wake a P
//!   the monitor's next round?         soon, or end that and          or the monitor
//!     wake the monitor                wake a successor
//! ```
//!
//! Either the M sees the monitor's latest promise, or the monitor sees the mark. Either it sees a
//! new G, or that G's producer sees that it has stopped spinning and is marked. The M is such a
//! producer itself: if it still sees its mark, then whoever ends that fences later, and sees the G.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::sync::{
    Arc, AtomicBool, AtomicU64, AtomicUsize, Condvar, Mutex, MutexGuard, fence, jitter,
};

/// A deadline later than all others.
pub(crate) const NEVER: u64 = u64::MAX;
/// The value of `poll_deadline` while no M is polling. No timer is earlier, so none interrupts.
const NOT_POLLING: u64 = 0;

/// The two ways to get an M that lie outside this module.
pub(crate) trait MachineSource {
    /// Makes the polling M's current or next wait return: Go's `netpollBreak`.
    fn interrupt_poller(&self);
    /// Has somebody call [`IdleLists::expect_thread`] soon, and create a thread if that says so.
    fn request_thread(&self);
}

/// What one M sleeps on: Go's `m.park`.
#[derive(Default)]
pub(crate) struct Parker {
    condvar: Condvar,
    /// Guarded by the lock on the lists.
    unparked: AtomicBool,
}

/// What an M without a P does next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Assignment {
    /// Take this P and look for work, as a spinner.
    Search(usize),
    /// Block in the poller, between `begin_poll` and `end_poll`.
    Poll,
    /// Nobody needed this M before its timeout, so it may end.
    TimedOut,
    /// The runtime has ended.
    Exit,
}

/// The thread that releases a P.
#[derive(Clone, Copy)]
pub(crate) struct Releaser {
    /// It is a spinner, and stops being one.
    pub(crate) spinning: bool,
    /// It goes on to `stop_machine`, and so counts as waking. False for the monitor, and for an M
    /// that is locked or about to block in a call.
    pub(crate) is_free: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PollingMachine {
    None,
    Blocked,
    /// It has been interrupted, and counts as waking.
    Waking,
}

struct Lists {
    idle: Vec<usize>,
    pending: VecDeque<usize>,
    retired: Vec<usize>,
    /// Ps from this number up are surplus. They must be drained, so they never go on the idle list.
    procs: usize,
    /// The M that fell asleep last wakes first. Its cache is warm, and the others can time out.
    sleepers: Vec<Arc<Parker>>,
    waking: usize,
    polling: PollingMachine,
    closed: bool,
}

/// Go's `sched.pidle`, `sched.midle` and `sched.nmspinning`.
pub(crate) struct IdleLists<S> {
    spinners: AtomicUsize,
    /// The length of `lists.idle`, for readers without the lock.
    idle_count: AtomicUsize,
    /// When the polling M will wake by itself: Go's `sched.pollUntil`.
    poll_deadline: AtomicU64,
    /// Since when an M has run alone, or `NEVER`.
    alone_since: AtomicU64,
    /// The monitor makes a round by this time, even if nobody wakes it.
    promised_round: AtomicU64,
    lists: Mutex<Lists>,
    source: S,
}

impl<S: MachineSource> IdleLists<S> {
    pub(crate) fn new(procs: usize, source: S) -> Self {
        Self {
            spinners: AtomicUsize::new(0),
            idle_count: AtomicUsize::new(procs),
            poll_deadline: AtomicU64::new(NOT_POLLING),
            alone_since: AtomicU64::new(NEVER),
            promised_round: AtomicU64::new(NEVER),
            lists: Mutex::new(Lists {
                idle: (0..procs).rev().collect(),
                pending: VecDeque::with_capacity(procs),
                retired: Vec::new(),
                procs,
                sleepers: Vec::new(),
                waking: 0,
                polling: PollingMachine::None,
                closed: false,
            }),
            source,
        }
    }

    pub(crate) fn spinners(&self) -> usize {
        self.spinners.load(Relaxed)
    }

    pub(crate) fn idle_count(&self) -> usize {
        self.idle_count.load(Relaxed)
    }

    pub(crate) fn has_polling_machine(&self) -> bool {
        self.poll_deadline.load(Relaxed) != NOT_POLLING
    }

    /// Whether a pending P has no M on its way, as happens at the thread limit.
    pub(crate) fn lacks_threads(&self) -> bool {
        // A pending P counts as a spinner, so the lock is seldom needed.
        self.spinners() != 0 && {
            let lists = self.lock();
            lists.pending.len() > lists.waking
        }
    }

    /// Go's `wakep`. Call it after queueing a G that any P may take.
    #[inline]
    pub(crate) fn wake_any(&self) {
        jitter();
        fence(SeqCst); // Pairs with `release`.
        // A spinner will find the G, or see it as it releases its P. Waking another M would only
        // cost a system call.
        if self.spinners() == 0 && self.idle_count() != 0 {
            self.wake_idle(None);
        }
    }

    /// Call it after queueing a G for the P numbered `p`.
    pub(crate) fn wake(&self, p: usize) {
        // The lock orders this against `release`, so no fence is needed.
        self.wake_idle(Some(p));
    }

    /// Makes `preferred` pending if it is idle. Failing that, any idle P, unless somebody spins.
    #[cold]
    fn wake_idle(&self, preferred: Option<usize>) {
        let mut lists = self.lock();
        let p = match preferred.and_then(|p| self.remove_idle(&mut lists, p)) {
            // Asked again under the lock, so that of several wakers only the first acts.
            None if self.spinners() == 0 => self.pop_idle(&mut lists),
            found => found,
        };
        if let Some(p) = p {
            self.add_pending(lists, p);
        }
    }

    /// Has another M take a P that is on no list and is known to have work.
    pub(crate) fn make_pending(&self, p: usize) {
        self.add_pending(self.lock(), p);
    }

    fn add_pending(&self, mut lists: MutexGuard<'_, Lists>, p: usize) {
        // Counted now, so that producers wake no more Ms while this one is on its way.
        self.spinners.fetch_add(1, Relaxed);
        lists.pending.push_back(p);
        self.start_machine(lists);
    }

    /// Go's `startm`. Gets one more M on its way, if the pending Ps outnumber the waking Ms.
    fn start_machine(&self, mut lists: MutexGuard<'_, Lists>) {
        if lists.pending.len() <= lists.waking {
            return;
        }
        // Each branch unlocks before its system call, since the M that wakes wants the lock.
        if let Some(parker) = lists.sleepers.pop() {
            lists.waking += 1;
            parker.unparked.store(true, Relaxed);
            drop(lists);
            parker.condvar.notify_one();
        } else if lists.polling == PollingMachine::Blocked {
            lists.waking += 1;
            lists.polling = PollingMachine::Waking;
            drop(lists);
            self.source.interrupt_poller();
        } else {
            // It counts as waking only from `expect_thread` on, because the limit may forbid it.
            drop(lists);
            self.source.request_thread();
        }
    }

    /// Go's `becomeSpinning`.
    pub(crate) fn start_spinning(&self) {
        self.spinners.fetch_add(1, Relaxed);
    }

    /// Go's `resetspinning`, for a spinner that has found a G. Producers woke nobody while it spun,
    /// so there may be more Gs, and it must wake an M to look for them.
    pub(crate) fn stop_spinning(&self) {
        self.spinners.fetch_sub(1, Relaxed);
        self.wake_any();
    }

    /// As `stop_spinning`, but it wakes nobody. Returns the time of the monitor's next round. The
    /// caller must wake the monitor if anything may need a P before then.
    pub(crate) fn stop_spinning_alone(&self, now: u64) -> u64 {
        self.spinners.fetch_sub(1, Relaxed);
        // Pairs with `end_alone`, whose caller would wake nobody if it still saw this spinner.
        self.alone_since.swap(now, Release);
        jitter();
        fence(SeqCst); // Pairs with `alone_since` and `wake_any`.
        self.promised_round.load(Relaxed)
    }

    /// For the monitor, which must call `alone_since` next.
    pub(crate) fn promise_round(&self, at: u64) {
        self.promised_round.store(at, Relaxed);
    }

    /// Since when an M has run alone, if one does.
    pub(crate) fn alone_since(&self) -> Option<u64> {
        jitter();
        fence(SeqCst); // Pairs with `stop_spinning_alone`, and with `wake_any` after `end_alone`.
        Some(self.alone_since.load(Relaxed)).filter(|&since| since != NEVER)
    }

    /// Removes the mark of the M that has run alone `since` then. If this returns true, the caller
    /// must go on to `wake_any` or `release`.
    pub(crate) fn end_alone(&self, since: u64) -> bool {
        let ended = (self.alone_since).compare_exchange(since, NEVER, Acquire, Relaxed);
        ended.is_ok()
    }

    /// The body of a hand-off, and of the end of Go's `findRunnable`. Makes `p` idle, and then looks
    /// once more for work that `p` could take.
    pub(crate) fn release(&self, p: usize, releaser: Releaser, has_work: impl FnOnce() -> bool) {
        let mut lists = self.lock();
        lists.waking += usize::from(releaser.is_free);
        if releaser.spinning {
            self.spinners.fetch_sub(1, Relaxed);
        }
        // A surplus P needs an M, to move its Gs and timers to the others.
        if p >= lists.procs {
            return self.add_pending(lists, p);
        }
        lists.idle.push(p);
        self.idle_count.store(lists.idle.len(), Relaxed);
        // A free M goes on to poll if nobody does. Any other releaser has to find an M for that.
        let needs_polling = !releaser.is_free && lists.polling == PollingMachine::None;
        drop(lists);

        jitter();
        fence(SeqCst); // Pairs with `wake_any`.
        if has_work() {
            // Either the P was released with Gs in its queues, or a producer has just seen it as
            // busy and woken nobody.
            self.wake_idle(Some(p));
        } else if needs_polling {
            // The M that comes will find no G, release the P in its turn, and poll.
            self.wake_idle(None);
        }
    }

    /// Go's `pidleget`. Takes an idle P for an M that has a G to run already.
    pub(crate) fn take(&self, preferred: usize) -> Option<usize> {
        let mut lists = self.lock();
        self.remove_idle(&mut lists, preferred)
            .or_else(|| self.pop_idle(&mut lists))
    }

    /// Go's `stopm`. Blocks an M without a P until it has something to do.
    pub(crate) fn stop_machine(
        &self,
        parker: &Arc<Parker>,
        was_waking: bool,
        timeout: Option<Duration>,
    ) -> Assignment {
        let mut lists = self.lock();
        lists.waking -= usize::from(was_waking);
        loop {
            if lists.closed {
                return Assignment::Exit;
            }
            // Any M may take any pending P. If one was woken for it, that one sleeps again.
            if let Some(p) = lists.pending.pop_front() {
                return Assignment::Search(p);
            }
            // Polling is of use only with an idle P to run what it finds, and a spinner polls too.
            let nobody_polls = lists.polling == PollingMachine::None && self.spinners() == 0;
            if nobody_polls && !lists.idle.is_empty() {
                lists.polling = PollingMachine::Blocked;
                return Assignment::Poll;
            }
            lists.sleepers.push(Arc::clone(parker));
            lists = sleep(lists, parker, timeout);
            if !parker.unparked.swap(false, Relaxed) {
                lists.sleepers.retain(|other| !Arc::ptr_eq(other, parker));
                return Assignment::TimedOut;
            }
            lists.waking -= 1;
        }
    }

    /// Publishes and returns the time until which the polling M may block.
    pub(crate) fn begin_poll(&self, earliest_timer: impl FnOnce() -> u64) -> u64 {
        // Until the real deadline is known, every new timer interrupts the poll.
        self.poll_deadline.store(NEVER, Relaxed);
        fence(SeqCst); // Pairs with `timer_added`.
        let deadline = earliest_timer();
        jitter();
        self.poll_deadline
            .store(deadline.max(NOT_POLLING + 1), Relaxed);
        deadline
    }

    /// Go's `wakeNetPoller`. Call it after adding a timer that is the earliest of its P.
    pub(crate) fn timer_added(&self, deadline: u64) {
        jitter();
        fence(SeqCst); // Pairs with `begin_poll`.
        if deadline < self.poll_deadline.load(Relaxed) {
            self.source.interrupt_poller();
        }
    }

    /// Makes the polling M a spinner on the P that this returns. With `None` it counts as waking,
    /// and must go on to `stop_machine`.
    pub(crate) fn end_poll(&self, found_work: bool) -> Option<usize> {
        let mut lists = self.lock();
        self.poll_deadline.store(NOT_POLLING, Relaxed);
        lists.waking -= usize::from(lists.polling == PollingMachine::Waking);
        lists.polling = PollingMachine::None;
        // A pending P counts as a spinner already, and an idle one does not.
        let mut p = lists.pending.pop_front();
        if p.is_none() && found_work {
            p = self.pop_idle(&mut lists).inspect(|_| self.start_spinning());
        }
        lists.waking += usize::from(p.is_none());
        p
    }

    /// Returns whether a thread should be created, and if so counts it as waking. It should if a
    /// pending P still needs it, or if the caller wants one `regardless`.
    pub(crate) fn expect_thread(&self, regardless: bool) -> bool {
        let mut lists = self.lock();
        let wanted = !lists.closed && (regardless || lists.pending.len() > lists.waking);
        lists.waking += usize::from(wanted);
        wanted
    }

    /// The thread that was expected could not be created, so its P needs another M.
    pub(crate) fn cancel_thread(&self) {
        let mut lists = self.lock();
        lists.waking -= 1;
        self.start_machine(lists);
    }

    /// Sets the number of Ps. Those from `existing` up are new.
    pub(crate) fn resize(&self, procs: usize, existing: usize) {
        let mut lists = self.lock();
        lists.procs = procs;
        // Retired and new Ps below the number become idle. Idle Ps above it must be drained.
        let mut unused = std::mem::take(&mut lists.retired);
        unused.extend(existing..procs);
        let (added, retired): (Vec<_>, _) = unused.into_iter().partition(|&p| p < procs);
        let (idle, surplus): (Vec<_>, Vec<_>) = lists.idle.iter().partition(|&&p| p < procs);
        lists.retired = retired;
        lists.idle = added.into_iter().rev().chain(idle).collect();
        self.idle_count.store(lists.idle.len(), Relaxed);
        drop(lists);
        jitter();
        surplus.into_iter().for_each(|p| self.make_pending(p));
        // Gs may be queued that the added Ps can run.
        self.wake_any();
    }

    /// Sets a drained P aside; or passes it on, if the number of Ps has been raised again.
    pub(crate) fn retire(&self, p: usize) {
        let mut lists = self.lock();
        if p < lists.procs {
            return self.add_pending(lists, p);
        }
        lists.retired.push(p);
    }

    /// Tells every M without a P, now and later, to exit.
    pub(crate) fn close(&self) {
        let mut lists = self.lock();
        lists.closed = true;
        while let Some(parker) = lists.sleepers.pop() {
            lists.waking += 1;
            parker.unparked.store(true, Relaxed);
            parker.condvar.notify_one();
        }
        drop(lists);
        self.source.interrupt_poller();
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

/// Waits until `parker` is unparked or `timeout` passes.
fn sleep<'a>(
    mut lists: MutexGuard<'a, Lists>,
    parker: &Parker,
    timeout: Option<Duration>,
) -> MutexGuard<'a, Lists> {
    // `Condvar::wait_while` would do this, but loom's condition variable lacks it.
    while !parker.unparked.load(Relaxed) {
        let Some(timeout) = timeout else {
            let woken = parker.condvar.wait(lists);
            lists = woken.unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let woken = parker.condvar.wait_timeout(lists, timeout);
        let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
        lists = guard;
        if wait.timed_out() {
            break;
        }
    }
    lists
}
