//! What an M does for its G without a switch: spawn, ready, and system calls.
//!
//! These run on the G's stack and thread-locals. Each reclaims the P first, so
//! the monitor cannot take it meanwhile; if the P is gone already, the call is
//! served as for any other thread.

use std::sync::atomic::Ordering::Relaxed;

use super::machine::Machine;
use super::owed::Owed;
use super::processor::{Held, Processor};
use super::timers::Timer;
use super::{Scheduler, ThreadShortage};
use crate::context::at_home;
use crate::goroutine::{Entry, Runnable};
use crate::host::Host;
use crate::jitter::jitter;
use crate::monitor::Duty;
use crate::policy::{Policy, Reason, Wake};
use crate::util::abort_on_panic;

impl<Pol: Policy<Runnable>> Host for Machine<'_, Pol> {
    fn spawn(&self, g: Entry) -> Option<Entry> {
        if self.scheduler.is_closing() {
            return Some(g);
        }
        jitter();
        self.queue_for_goroutine(g, Reason::Spawned);
        None
    }

    fn ready(&self, g: Entry) {
        self.queue_for_goroutine(g, Reason::Woken);
    }

    fn enter_syscall(&self, known_to_block: bool) {
        self.thread.cross_syscall_boundary();
        self.observe_syscall();
        let Some(p) = self.reclaim() else { return };
        if known_to_block || !self.scheduler.duties.has(Duty::RetakeSyscalls) {
            (self.scheduler.observer).hand_off(p.shared.id, self.thread.id);
            at_home(|| abort_on_panic(|| self.give_up(p, false)));
        } else {
            p.private.enter_syscall(&self.thread.grip);
        }
    }

    fn exit_syscall(&self) -> bool {
        self.thread.cross_syscall_boundary();
        self.observe_syscall();
        let (p, permit) = self.lent();
        p.lease.exit_syscall(permit)
    }

    fn lock_thread(&self) -> Result<(), ThreadShortage> {
        if !self.is_locked() {
            self.scheduler.crew.lock_thread()?;
            self.thread.is_locked.store(true, Relaxed);
        }
        Ok(())
    }
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    #[inline(always)]
    fn queue_for_goroutine(&self, g: Entry, reason: Reason) {
        abort_on_panic(
            #[inline(always)]
            || {
                let Some(mut p) = self.reclaim() else {
                    return g.send_to_runtime(reason);
                };
                if self.scheduler.observer.is_on() {
                    self.observe_ready(g.goroutine(), reason);
                }
                self.queue(&mut p, g, reason);
                self.lend(p);
                if self.owed.take() != Owed::NOTHING {
                    self.wake_peer();
                }
            },
        );
    }

    /// Queues a runnable G of any runtime. The wake-up for it is only owed.
    #[inline(always)]
    pub(super) fn queue(&self, p: &mut Held<'s, Pol>, g: Entry, reason: Reason) {
        if !self.scheduler.owns(&g) {
            g.send_to_runtime(reason);
        } else if self.scheduler.rules.uses_run_next(reason) {
            self.put_next(p, g, reason);
        } else {
            self.enqueue_from_anywhere(p, g, reason);
        }
    }

    /// As `queue`, for an M that may have lost its P.
    pub(super) fn queue_if_held(&self, p: Option<&mut Held<'s, Pol>>, g: Entry, reason: Reason) {
        match p {
            Some(p) => self.queue(p, g, reason),
            None => g.send_to_runtime(reason),
        }
    }

    #[inline(always)]
    pub(super) fn put_next(&self, p: &mut Held<'s, Pol>, g: Entry, reason: Reason) {
        self.owe(g.goroutine(), Wake::Any);
        if let Some((displaced, reason)) = p.shared.put_next(g, reason, &p.next_reason) {
            self.enqueue_from_anywhere(p, displaced, reason);
        }
    }

    #[inline(never)]
    fn enqueue_from_anywhere(&self, p: &mut Held<'s, Pol>, g: Entry, reason: Reason) {
        at_home(|| abort_on_panic(|| self.enqueue(&mut p.queues, g, reason)));
    }

    /// Gives the policy a G of this runtime. Call it on the M's thread-locals.
    #[inline(always)]
    pub(super) fn enqueue(&self, queues: &mut Pol::Local, g: Entry, reason: Reason) {
        let goroutine = g.goroutine();
        let wake = (self.scheduler.policy).enqueue(Some(queues), Runnable::new(g), reason);
        self.owe(goroutine, wake);
    }
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    pub(super) fn add_timer(&self, p: &Processor<Pol>, timer: Timer) {
        jitter();
        let deadline = timer.deadline;
        if p.timers.add(timer) {
            self.idle.timer_added(deadline);
        }
    }
}
