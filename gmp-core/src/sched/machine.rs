//! An M: Go's `schedule` loop, and how it gets and gives up a P.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use super::processor::{Held, Processor};
use super::search::Outcome;
use super::{Permit, Scheduler, Thread};
use crate::context::{Home, HomeKit, at_home};
use crate::goroutine::{Claimed, Runnable};
use crate::host::{Anchor, Handle};
use crate::monitor::Worker;
use crate::policy::{Policy, Reason};
use crate::protocol::idle::{Bed, Duty, Giver};

/// How long a spinner sleeps while it sees only run-next Gs that their own P is
/// quick to run. It stays a spinner, so that P need not wake anybody.
const NAP: Duration = Duration::from_micros(50);

thread_local! {
    static RUNTIME: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The runtime that the calling kernel thread is an M of.
#[inline(never)]
pub(super) fn runtime_of_this_thread() -> Option<u64> {
    at_home(|| RUNTIME.get())
}

/// The half of an M that only its own thread touches.
pub(super) struct Machine<'s, Pol: Policy<Runnable>> {
    pub(super) scheduler: &'s Scheduler<Pol>,
    pub(super) thread: Arc<Thread>,
    pub(super) home: Home,
    bed: Arc<Bed>,
    /// The P that it holds, or held last.
    last: Cell<&'s Processor<Pol>>,
    pub(super) spinning: Cell<bool>,
    /// `protocol::idle` counts on it to come to rest.
    coming: Cell<bool>,
    /// Its G ended while locked to it.
    pub(super) tainted: Cell<bool>,
    pub(super) owed: Cell<Owed>,
    pub(super) anchor: Arc<Anchor>,
    /// The next id for a G, and the end of the range that it has reserved.
    pub(super) ids: Cell<(u64, u64)>,
    pub(super) random: Cell<fastrand::Rng>,
    /// Room for the Gs that timers or the poller wake at once.
    pub(super) scratch: Cell<Vec<Runnable>>,
}

/// Gs that an M has queued in the scheduler and woken nobody for. It is about
/// to pick a G itself, and if that is the only one, nobody else is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owed {
    Nothing,
    One(u64),
    Several,
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// The whole life of an M's thread.
    pub(super) fn main(scheduler: &'s Scheduler<Pol>, thread: Arc<Thread>, kit: HomeKit) {
        RUNTIME.set(Some(scheduler.id));
        sharpen_timers();
        scheduler.crew.report_for_duty();
        let machine = Self {
            scheduler,
            thread,
            home: Home::new(kit, scheduler.config.private()),
            bed: Arc::default(),
            last: Cell::new(scheduler.processor(0)),
            spinning: Cell::new(false),
            coming: Cell::new(true),
            tainted: Cell::new(false),
            owed: Cell::new(Owed::Nothing),
            anchor: Arc::new(Anchor::clone(&scheduler.anchor)),
            ids: Cell::new((0, 0)),
            random: Cell::default(),
            scratch: Cell::default(),
        };
        let _watched = scheduler.monitor.as_ref().map(|monitor| {
            monitor.attach(Worker {
                runtime: Anchor::clone(&scheduler.anchor),
                thread: Arc::clone(&machine.thread),
            })
        });
        while let Some(p) = machine.await_processor() {
            machine.schedule(p);
        }
    }

    /// Runs Gs until the P is given up, passed on or retaken.
    fn schedule(&self, mut p: Held<'s, Pol>) {
        while let Some((held, g)) = self.find_runnable(p) {
            match self.execute(held, g) {
                Some(held) => p = held,
                None => return,
            }
        }
    }

    /// Finds a G, or gives up the P.
    #[inline]
    fn find_runnable(&self, mut p: Held<'s, Pol>) -> Option<(Held<'s, Pol>, Claimed)> {
        while !self.tainted.get() && !self.scheduler.stopped.load(Relaxed) {
            if let Some(g) = p.reserved.take() {
                return Some((p, g));
            }
            if p.shared.id >= self.scheduler.procs() {
                self.stop_spinning();
                self.thread.set_permit(None);
                self.scheduler.retire(p);
                return None;
            }
            match self.search(&mut p) {
                Outcome::Found(g) => return Some((p, g)),
                Outcome::Stale => {}
                Outcome::PeerAboutToRunIt if !self.is_locked() => std::thread::sleep(NAP),
                Outcome::PeerAboutToRunIt | Outcome::Nothing => break,
            }
        }
        self.scheduler.sweep_after(&mut p.exits);
        self.give_up(p, !self.is_locked());
        None
    }

    /// Go's `stopm`: sleeps, or watches timers and the network, until there is
    /// a P to serve. `None` ends the thread.
    fn await_processor(&self) -> Option<Held<'s, Pol>> {
        let Scheduler { idle, crew, .. } = self.scheduler;
        if self.tainted.get() {
            crew.release_locked(&self.thread);
            return None;
        }
        if self.is_locked() {
            return Some(self.acquire(self.thread.await_post()));
        }
        loop {
            let wanted = self.scheduler.procs() + 1;
            let timeout = self.scheduler.config.spare_thread_timeout;
            let patience = crew.has_more_than(wanted).then_some(timeout);
            let p = match idle.rest(&self.bed, self.coming.take(), patience) {
                Duty::Search(p) => Some(self.acquire(p)),
                Duty::Watch => self.watch(),
                Duty::Spare if !crew.release_spare(&self.thread, wanted) => None,
                Duty::Spare | Duty::Exit => return None,
            };
            if let Some(p) = p {
                p.shared.tally.note_wake_up();
                self.spinning.set(true);
                return Some(p);
            }
        }
    }

    /// Blocks in the poller until the earliest timer of any P.
    fn watch(&self) -> Option<Held<'s, Pol>> {
        let scheduler = self.scheduler;
        let deadline = scheduler.idle.watch_until(|| scheduler.earliest_timer());
        let mut ready = self.scratch.take();
        let mut collect = |waker| scheduler.collect(waker, &mut ready);
        (scheduler.poller).wait(scheduler.time_until(deadline), &mut collect);
        let now = scheduler.now();
        scheduler.network.last_poll.store(now, Relaxed);

        let found_work = !ready.is_empty() || deadline <= now;
        let mut p = scheduler
            .idle
            .end_watch(found_work)
            .map(|p| self.acquire(p));
        self.coming.set(p.is_none());
        for g in ready.drain(..) {
            self.queue(p.as_mut(), g, Reason::Io);
        }
        self.scratch.set(ready);
        p
    }

    /// Takes up a P that `protocol::idle` or another M has assigned to us.
    fn acquire(&self, id: usize) -> Held<'s, Pol> {
        let mut p = self.scheduler.processor(id).acquire();
        self.last.set(p.shared);
        self.thread.begin_slice();
        if p.reserved.is_none() {
            p.slice.end();
        }
        if let Some(monitor) = &self.scheduler.monitor {
            fence(SeqCst); // `Monitor::wake` promises it.
            monitor.wake();
        }
        p
    }

    /// The slow way back from a lost P: the same one if its new holder is in a
    /// system call itself, else any idle one.
    #[cold]
    pub(super) fn regain(&self) -> Option<Held<'s, Pol>> {
        let last = self.last.get();
        self.thread.set_permit(None);
        let id = match last.lease.retake_from_syscall() {
            true => last.id,
            false => self.scheduler.idle.take(last.id)?,
        };
        Some(at_home(|| self.acquire(id)))
    }

    /// Lends the P to the G that is about to run.
    #[inline]
    pub(super) fn lend(&self, p: Held<'s, Pol>) {
        let permit = Permit::new(p.shared.id, p.private.loan());
        self.thread.set_permit(Some(permit));
        p.private.lend();
    }

    /// Takes the P back from the G, unless the monitor has taken it first.
    #[inline]
    pub(super) fn reclaim(&self) -> Option<Held<'s, Pol>> {
        let (p, permit) = self.lent()?;
        p.reclaim(permit.loan())
    }

    #[inline]
    pub(super) fn lent(&self) -> Option<(&'s Processor<Pol>, Permit)> {
        let permit = self.thread.permit()?;
        if permit.processor() != self.last.get().id {
            self.follow(permit);
        }
        Some((self.last.get(), permit))
    }

    /// We were given another P while suspended.
    #[cold]
    fn follow(&self, permit: Permit) {
        at_home(|| self.last.set(self.scheduler.processor(permit.processor())));
    }

    /// Go's `handoffp`, and the end of its `findRunnable`.
    pub(super) fn give_up(&self, p: Held<'s, Pol>, will_rest: bool) {
        let (scheduler, shared) = (self.scheduler, p.shared);
        let spinning = self.spinning.take();
        self.owed.set(Owed::Nothing);
        self.coming.set(will_rest);
        self.thread.set_permit(None);
        p.private.release();
        let giver = Giver {
            spinning,
            will_rest,
        };
        (scheduler.idle).release(shared.id, giver, || scheduler.has_work(shared));
    }

    /// Wakes whom it must before this M stops looking and runs the G `picked`.
    #[inline]
    pub(super) fn settle(&self, picked: u64) {
        let owed = self.owed.replace(Owed::Nothing);
        if self.spinning.get() {
            self.stop_spinning();
        } else if owed != Owed::Nothing && owed != Owed::One(picked) {
            self.scheduler.idle.wake_any();
        }
    }

    fn stop_spinning(&self) {
        if self.spinning.take() {
            self.scheduler.idle.stop_spinning();
        }
    }

    #[inline]
    pub(super) fn is_locked(&self) -> bool {
        self.thread.is_locked.load(Relaxed)
    }
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Passes on a P that the monitor has retaken.
    pub(super) fn hand_off(&self, p: &Processor<Pol>) {
        let giver = Giver {
            spinning: false,
            will_rest: false,
        };
        self.idle.release(p.id, giver, || self.has_work(p));
    }
}

/// Linux lets a timed wait run 50 µs late unless told otherwise.
fn sharpen_timers() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_timerslack(1_000);
}
