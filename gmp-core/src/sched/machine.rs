//! An M: Go's `schedule` loop, and how it gets and gives up a P.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::os::{has_child_processes, with_precise_timers};
use super::owed::Owed;
use super::processor::{Held, Processor};
use super::search::Outcome;
use super::{Scheduler, Thread};
use crate::context::{Home, HomeKit, at_home, set_template_thread};
use crate::diag::{Enrolment, clock};
use crate::goroutine::{Claimed, Entry, Nursery, Runnable};
use crate::host::{Anchor, Handle};
use crate::jitter::jitter;
use crate::monitor::Worker;
use crate::policy::tuning::SPINNER_SLEEP;
use crate::policy::{Policy, Reason};
use crate::protocol::idle::{Bed, Duty, Giver};
use crate::protocol::lease::Permit;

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
    /// It must run no more Gs: one ended while locked to it, or its thread is needed for a stack.
    pub(super) tainted: Cell<bool>,
    pub(super) owed: Cell<Owed>,
    /// What it saw of other Ps' run-next slots in its last search.
    pub(super) peer_stamps: Cell<u64>,
    pub(super) random: Cell<fastrand::Rng>,
    /// Room for the Gs that timers or the poller wake at once.
    pub(super) scratch: Cell<Vec<Entry>>,
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// The whole life of an M's thread.
    pub(super) fn main(scheduler: &'s Scheduler<Pol>, thread: Arc<Thread>, kit: HomeKit) {
        RUNTIME.set(Some(scheduler.id));
        let _enrolment = Enrolment::of_machine();
        let (crew, this) = (Arc::clone(&scheduler.crew), Arc::clone(&thread));
        set_template_thread(move |job| crew.submit(&this, job));
        scheduler.crew.report_for_duty();
        let machine = Self {
            scheduler,
            home: Home::new(
                kit,
                scheduler.config.private(),
                Arc::clone(&thread),
                Nursery::new(scheduler.id),
            ),
            thread,
            bed: Arc::default(),
            last: Cell::new(scheduler.processor(0)),
            spinning: Cell::new(false),
            coming: Cell::new(true),
            tainted: Cell::new(false),
            owed: Cell::default(),
            peer_stamps: Cell::new(0),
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
                self.settle(None);
                self.thread.clear_permit();
                self.scheduler.retire(p, &self.thread.grip);
                return None;
            }
            match self.search(&mut p) {
                Outcome::Found(g) => return Some((p, g)),
                Outcome::Stale => {}
                Outcome::PeerAboutToRunIt if !self.is_locked() => {
                    with_precise_timers(|| std::thread::sleep(SPINNER_SLEEP))
                }
                Outcome::PeerAboutToRunIt | Outcome::Nothing => break,
            }
        }
        self.give_up(p, !self.is_locked());
        None
    }

    /// Go's `stopm`: sleeps, or watches timers and the network, until there is
    /// a P to serve. `None` ends the thread.
    fn await_processor(&self) -> Option<Held<'s, Pol>> {
        let Scheduler { idle, crew, .. } = self.scheduler;
        if self.tainted.get() {
            crew.release(&self.thread, has_child_processes);
            return None;
        }
        if self.is_locked() {
            return Some(self.acquire(self.thread.await_post()));
        }
        let mut stays = false;
        loop {
            let wanted = self.scheduler.procs() + 1;
            let patience =
                crew.spare_timeout(wanted, self.scheduler.config.spare_thread_timeout, stays);
            let p = match idle.rest(&self.bed, self.coming.take(), patience) {
                Duty::Search(p) => Some(self.acquire(p)),
                Duty::Watch => self.watch(),
                Duty::Spare if has_child_processes() => {
                    stays = true;
                    None
                }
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
        jitter();
        match scheduler.time_until(deadline) {
            None => scheduler.poller.wait(None, &mut collect),
            timeout => with_precise_timers(|| scheduler.poller.wait(timeout, &mut collect)),
        }
        let now = scheduler.now();
        scheduler.network.last_poll.store(now, Relaxed);

        jitter();
        let found_work = !ready.is_empty() || deadline <= now;
        let mut p = scheduler
            .idle
            .end_watch(found_work)
            .map(|p| self.acquire(p));
        self.coming.set(p.is_none());
        for g in ready.drain(..) {
            if p.is_some() && scheduler.observer.is_on() {
                self.observe_ready(g.goroutine(), Reason::Io);
            }
            self.queue_if_held(p.as_mut(), g, Reason::Io);
        }
        self.scratch.set(ready);
        p
    }

    /// Takes up a P that `protocol::idle` or another M has assigned to us.
    fn acquire(&self, id: usize) -> Held<'s, Pol> {
        let shared = self.scheduler.processor(id);
        jitter();
        let (private, permit) = shared.lease.acquire(&self.thread.grip);
        let mut p = Held { shared, private };
        clock::advance();
        self.last.set(shared);
        self.thread.set_permit(permit);
        self.thread.begin_slice();
        if p.reserved.is_none() {
            p.slice.end();
        } else if p.slice.is_spent() && self.scheduler.monitor.is_some() {
            // As the monitor would have asked, had the slice stayed on one thread.
            self.thread.attention.store(true, Relaxed);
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
        self.thread.clear_permit();
        let id = match last.lease.retake_from_syscall() {
            true => last.id,
            false => self.scheduler.idle.take(last.id)?,
        };
        jitter();
        Some(at_home(|| self.acquire(id)))
    }

    /// Lends the P to the G that is about to run.
    #[inline(always)]
    pub(super) fn lend(&self, p: Held<'s, Pol>) {
        p.private.lend(&self.thread.grip);
    }

    /// Takes the P back from the G, unless the monitor has taken it first.
    #[inline(always)]
    pub(super) fn reclaim(&self) -> Option<Held<'s, Pol>> {
        let (shared, permit) = self.lent();
        // SAFETY: the permit is this M's. Only its G, or the code that follows
        // that G's switch, calls this, and the M lent its P before either.
        let private = unsafe { shared.lease.reclaim(permit, &self.thread.grip) }?;
        Some(Held { shared, private })
    }

    #[inline(always)]
    pub(super) fn lent(&self) -> (&'s Processor<Pol>, Permit) {
        let permit = self.thread.permit_or_none();
        if permit.processor() != self.last.get().id {
            self.follow(permit);
        }
        (self.last.get(), permit)
    }

    /// We may have been given another P while suspended.
    #[cold]
    fn follow(&self, permit: Permit) {
        if permit != Permit::NONE {
            at_home(|| self.last.set(self.scheduler.processor(permit.processor())));
        }
    }

    /// Makes the P idle. The caller must pass it on.
    pub(super) fn release(&self, p: Held<'s, Pol>) {
        self.thread.clear_permit();
        p.private.release(&self.thread.grip);
    }

    /// Go's `handoffp`, and the end of its `findRunnable`.
    pub(super) fn give_up(&self, p: Held<'s, Pol>, will_rest: bool) {
        let (scheduler, shared) = (self.scheduler, p.shared);
        jitter();
        let spinning = self.spinning.take();
        self.owed.set(Owed::NOTHING);
        self.coming.set(will_rest);
        self.release(p);
        let giver = Giver {
            spinning,
            will_rest,
        };
        (scheduler.idle).release(shared.id, giver, || scheduler.has_work(shared));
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
