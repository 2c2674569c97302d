//! A scheduler with nothing but the shipped idle lists and statuses, which it drives as
//! `machine` does.
//!
//! Its queues and timers are relaxed atomics, so they lend the protocol no ordering. Each G keeps
//! its P and its M for good, so the next one has to be found by another. The last G closes the
//! scheduler; until then, a stranded one leaves every thread asleep.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::sync::atomic::{AtomicU64, AtomicUsize};
use loom::sync::{Condvar, Mutex};
use loom::thread::JoinHandle;

use crate::fork;
use crate::idle::{Assignment, IdleLists, MachineSource, NEVER, Parker, Releaser};
use crate::p_status::{PGuard, PStatus};
use crate::retake::Machine;

/// The clock stands still here.
pub(crate) const NOW: u64 = 10;
const MOST_PROCS: usize = 2;

/// A call that is kept until it is answered. Unlike loom's `Notify`, it is never spurious.
#[derive(Default)]
pub(crate) struct Call(Mutex<bool>, Condvar);

impl Call {
    pub(crate) fn make(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    pub(crate) fn answer(&self) {
        let mut made = self.0.lock().unwrap();
        while !*made {
            made = self.1.wait(made).unwrap();
        }
        *made = false;
    }
}

#[derive(Clone, Default)]
pub(crate) struct Calls {
    poller: Arc<Call>,
    spawner: Arc<Call>,
}

impl MachineSource for Calls {
    fn interrupt_poller(&self) {
        self.poller.make();
    }

    fn request_thread(&self) {
        self.spawner.make();
    }
}

/// A count of Gs.
#[derive(Default)]
pub(crate) struct Queue(AtomicUsize);

impl Queue {
    pub(crate) fn push(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(crate) fn pop(&self) -> bool {
        let one_less = |len: usize| len.checked_sub(1);
        self.0.fetch_update(Relaxed, Relaxed, one_less).is_ok()
    }

    fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

/// A P, and the M that holds it.
pub(crate) struct PinnedP<'a>(PGuard<'a, ()>, pub(crate) Machine);

impl PinnedP<'_> {
    pub(crate) fn unpin(self) {
        self.0.unpin(&self.1.flag);
    }

    pub(crate) fn release(self) {
        self.0.release(&self.1.flag);
    }
}

pub(crate) struct Scheduler {
    pub(crate) idle: IdleLists<Calls>,
    pub(crate) statuses: [PStatus<()>; MOST_PROCS],
    pub(crate) global: Queue,
    /// Gs that only this P may run.
    pub(crate) pinned: [Queue; MOST_PROCS],
    pub(crate) timer: AtomicU64,
    procs: AtomicUsize,
    resizing: Mutex<()>,
    calls: Calls,
    /// Not loom's, since it is no part of the model.
    unstarted: std::sync::atomic::AtomicUsize,
}

impl Scheduler {
    /// With every P idle and no M. It closes once `goroutines` have started.
    pub(crate) fn new(procs: usize, goroutines: usize) -> Arc<Self> {
        let calls = Calls::default();
        Arc::new(Self {
            idle: IdleLists::new(procs, calls.clone()),
            statuses: [PStatus::new(0, ()), PStatus::new(1, ())],
            global: Queue::default(),
            pinned: Default::default(),
            timer: AtomicU64::new(NEVER),
            procs: AtomicUsize::new(procs),
            resizing: Mutex::new(()),
            calls,
            unstarted: goroutines.into(),
        })
    }

    /// Makes P `id` busy, before the model has a second thread.
    pub(crate) fn occupy(&self, id: usize) -> PinnedP<'_> {
        assert_eq!(self.idle.take(id), Some(id));
        self.acquire(id)
    }

    pub(crate) fn acquire(&self, id: usize) -> PinnedP<'_> {
        let (p, m) = Machine::begin(&self.statuses[id]);
        PinnedP(p, m)
    }

    pub(crate) fn pin(&self, m: &Machine) -> Option<PinnedP<'_>> {
        let p = m.pin(&self.statuses[m.token.processor()])?;
        Some(PinnedP(p, m.clone()))
    }

    /// An M that has no P yet.
    pub(crate) fn add_machine(self: &Arc<Self>) -> JoinHandle<()> {
        assert!(self.idle.expect_thread(true));
        fork(self, |scheduler| scheduler.serve(true))
    }

    /// A thread that becomes an M only if it is asked for.
    pub(crate) fn add_spawner(self: &Arc<Self>) -> JoinHandle<()> {
        fork(self, |scheduler| {
            while !scheduler.is_over() {
                scheduler.calls.spawner.answer();
                if scheduler.idle.expect_thread(false) {
                    return scheduler.serve(true);
                }
            }
        })
    }

    pub(crate) fn spawn(&self) {
        self.global.push();
        self.idle.wake_any();
    }

    pub(crate) fn add_timer(&self, deadline: u64) {
        self.timer.swap(deadline, Relaxed);
        self.idle.timer_added(deadline);
    }

    pub(crate) fn resize(&self, procs: usize) {
        let _resizing = self.resizing.lock().unwrap();
        self.procs.store(procs, Release);
        self.idle.resize(procs, MOST_PROCS);
    }

    /// Passes on a P that its M will not come back for.
    pub(crate) fn hand_off(&self, id: usize) {
        let releaser = Releaser {
            spinning: false,
            is_free: false,
        };
        self.idle.release(id, releaser, || self.has_work(id));
    }

    /// The life of an M that holds a P and has run out of Gs.
    pub(crate) fn schedule(&self, id: usize, p: PinnedP<'_>, spinning: bool) {
        if let Some(waking) = self.search(id, p, spinning) {
            self.serve(waking);
        }
    }

    /// The life of an M without a P.
    pub(crate) fn serve(&self, mut waking: bool) {
        let parker = Arc::new(Parker::default());
        loop {
            let id = match self.idle.stop_machine(&parker, waking, None) {
                Assignment::Search(id) => Some(id),
                Assignment::Poll => self.poll(),
                Assignment::Exit => return,
                Assignment::TimedOut => unreachable!("it has no timeout"),
            };
            waking = match id.map(|id| self.search(id, self.acquire(id), true)) {
                Some(Some(waking)) => waking,
                Some(None) => return,
                None => true,
            };
        }
    }

    /// `None` if it found a G. Else it has no P now: whether it counts as waking.
    fn search(&self, id: usize, p: PinnedP<'_>, spinning: bool) -> Option<bool> {
        let surplus = id >= self.procs.load(Acquire);
        if !surplus && !self.pinned[id].pop() && !self.global.pop() && !self.fire_timer() {
            p.release();
            let releaser = Releaser {
                spinning,
                is_free: true,
            };
            self.idle.release(id, releaser, || self.has_work(id));
            return Some(true);
        }
        if spinning {
            self.idle.stop_spinning();
        }
        if !surplus {
            p.unpin();
            self.start_goroutine();
            return None;
        }
        while self.pinned[id].pop() {
            self.spawn();
        }
        let _resizing = self.resizing.lock().unwrap();
        p.0.retire(&p.1.flag);
        self.idle.retire(id);
        Some(false)
    }

    fn poll(&self) -> Option<usize> {
        let due = self.idle.begin_poll(|| self.timer.load(Relaxed)) <= NOW;
        if !due {
            self.calls.poller.answer();
        }
        self.idle.end_poll(due)
    }

    fn fire_timer(&self) -> bool {
        let fire = |deadline| (deadline <= NOW).then_some(NEVER);
        self.timer.fetch_update(Relaxed, Relaxed, fire).is_ok()
    }

    pub(crate) fn has_work(&self, id: usize) -> bool {
        !self.global.is_empty() || !self.pinned[id].is_empty()
    }

    fn start_goroutine(&self) {
        if self.unstarted.fetch_sub(1, Relaxed) == 1 {
            self.idle.close();
            self.calls.spawner.make();
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.unstarted.load(Relaxed) == 0
    }
}
