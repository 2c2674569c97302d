//! What an M does for its G without a switch: spawn, ready, and system calls.
//!
//! These run on the G's stack and thread-locals. Each reclaims the P first, so
//! the monitor cannot take it meanwhile; if the P is gone already, the call is
//! served as for any other thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::machine::{Machine, Owed};
use super::processor::{Held, Processor};
use super::timers::Timer;
use super::{Scheduler, ThreadShortage, reserve_ids};
use crate::context::at_home;
use crate::goroutine::Runnable;
use crate::host::{Birth, Handle, Host};
use crate::policy::{G, Policy, Reason, Wake};
use crate::util::abort_on_panic;

/// How many ids an M reserves at once.
const ID_BATCH: u64 = 256;

impl<Pol: Policy<Runnable>> Host for Machine<'_, Pol> {
    fn birth(&self) -> Birth {
        let (mut id, mut end) = self.ids.get();
        if id == end {
            let ids = reserve_ids(ID_BATCH);
            (id, end) = (ids.start, ids.end);
        }
        self.ids.set((id + 1, end));
        Birth {
            id,
            runtime_id: self.scheduler.id,
            anchor: Arc::clone(&self.anchor),
        }
    }

    fn spawn(&self, g: Runnable) -> Result<(), Runnable> {
        abort_on_panic(|| {
            let Some(mut p) = self.reclaim() else {
                return at_home(|| self.scheduler.spawn(g));
            };
            let spawned = match p
                .shared
                .registry
                .add(g.goroutine(), &self.scheduler.closing)
            {
                true => Ok(self.queue(Some(&mut p), g, Reason::Spawned)),
                false => Err(g),
            };
            self.return_to_goroutine(p);
            spawned
        })
    }

    fn ready(&self, g: Runnable) {
        abort_on_panic(|| {
            let mut p = self.reclaim();
            self.queue(p.as_mut(), g, Reason::Woken);
            if let Some(p) = p {
                self.return_to_goroutine(p);
            }
        });
    }

    fn enter_syscall(&self, known_to_block: bool) {
        self.thread.cross_syscall_boundary();
        if known_to_block || self.scheduler.monitor.is_none() {
            if let Some(p) = self.reclaim() {
                at_home(|| abort_on_panic(|| self.give_up(p, false)));
            }
        } else if let Some((p, permit)) = self.lent() {
            p.lease.enter_syscall(permit.loan());
        }
    }

    fn exit_syscall(&self) -> bool {
        self.thread.cross_syscall_boundary();
        (self.lent()).is_some_and(|(p, permit)| p.lease.exit_syscall(permit.loan()))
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
    /// Queues a runnable G of any runtime. With a P, the wake-up is only owed.
    #[inline]
    pub(super) fn queue(&self, p: Option<&mut Held<'s, Pol>>, g: Runnable, reason: Reason) {
        match p {
            Some(p) if self.scheduler.owns(&g) => match self.scheduler.policy.uses_run_next(reason)
            {
                true => self.put_next(p, g, reason),
                false => self.enqueue(p, g, reason),
            },
            _ => queue_without_processor(g, reason),
        }
    }

    #[inline]
    pub(super) fn put_next(&self, p: &mut Held<'s, Pol>, g: Runnable, reason: Reason) {
        self.owe(g.id(), Wake::Any);
        if let Some((displaced, reason)) = p.next.put(p.shared, g, reason) {
            self.enqueue(p, displaced, reason);
        }
    }

    #[inline]
    fn enqueue(&self, p: &mut Held<'s, Pol>, g: Runnable, reason: Reason) {
        let (id, policy) = (g.id(), &self.scheduler.policy);
        let wake = at_home(|| abort_on_panic(|| policy.enqueue(Some(&mut p.queues), g, reason)));
        self.owe(id, wake);
    }

    #[inline]
    fn return_to_goroutine(&self, p: Held<'s, Pol>) {
        p.private.lend();
        if self.owed.replace(Owed::Nothing) != Owed::Nothing {
            self.scheduler.idle.wake_any();
        }
    }
}

#[cold]
fn queue_without_processor(g: Runnable, reason: Reason) {
    g.send_to_runtime(match reason {
        Reason::Preempted => Reason::Syscall,
        other => other,
    });
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    pub(super) fn add_timer(&self, p: &Processor<Pol>, timer: Timer) {
        let deadline = timer.deadline;
        if p.timers.add(timer) {
            self.idle.timer_added(deadline);
        }
    }
}
