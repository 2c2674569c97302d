//! **M**: a kernel thread that runs Gs.
//!
//! An M alternates between two states. With a P, it runs the [scheduling loop](schedule). Without
//! one, it sleeps or blocks in the poller. This file has that alternation, and the usual ways in which
//! an M gets and gives up a P. An M also passes its P to a locked or suspended one, and retires one
//! that is surplus.
//!
//! | module | holds | in Go |
//! |---|---|---|
//! | [`schedule`] | the loop, and what becomes of a G that stops | `schedule`, `park_m`, `goexit0` |
//! | [`search`] | finding the next G | `findRunnable` |
//! | [`execute`] | getting that G ready to run | `execute`, `startlockedm` |
//! | [`polls`] | a task between two polls, and the stack that it leaves | |
//! | [`calls`] | what the M does for a G that keeps running | `newproc`, `ready`, `entersyscall` |
//! | [`alone`] | short runs that wake no other thread | |
//! | [`runs`] | when a run starts and stops, for a policy or a group that times them | |
//! | [`blocking_runs`] | running a G without a P, where Gs keep blocking | |
//! | [`suspend`] | stopping a hog's thread, and resuming it | `doSigPreempt` |
//! | [`shared`] | the half of an M that other threads see | |
//! | [`spawner`] | creating Ms | `newm`, `templateThread` |
//! | [`observe`] | events for diagnostics | `traceLocker` |

mod alone;
mod blocking_runs;
mod calls;
mod execute;
mod observe;
mod polls;
mod runs;
mod schedule;
mod search;
mod shared;
mod spawner;
#[allow(unsafe_code)]
mod suspend;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;

use self::alone::LeftPoller;
use self::calls::DeferredWake;
pub(crate) use self::calls::DynMachine;
pub(crate) use self::shared::MachineShared;
pub(crate) use self::spawner::start;
use crate::config::Mode;
use crate::context::{MachineContext, SignalStack, on_machine_tls, set_template_thread};
use crate::goroutine::{GCache, GRef, Runnable};
use crate::monitor::{Duty, Worker};
use crate::policy::{Policy, Reason, StopReason};
use crate::processor::{PinnedP, Processor};
use crate::protocol::idle::{Assignment, Parker, Releaser};
use crate::protocol::p_status::LocalHolder;
use crate::sched::Scheduler;
use crate::stats::{MachineSteps, Role, RoleGuard, ThreadClock};
use crate::util::jitter::jitter;
use crate::util::{clock, os};

thread_local! {
    static RUNTIME_ID: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The runtime that the calling kernel thread is an M of.
#[inline(never)]
pub(crate) fn runtime_of_this_thread() -> Option<u64> {
    on_machine_tls(|| RUNTIME_ID.get())
}

/// Go's `m`, or the half of it that only its own thread touches.
struct Machine<'s, Pol: Policy<Runnable>> {
    scheduler: &'s Scheduler<Pol>,
    shared: Arc<MachineShared>,
    holder: LocalHolder<'s>,
    context: MachineContext,
    parker: Arc<Parker>,
    /// The P that it holds, or held last: Go's `m.p` and `m.oldp`.
    last_p: Cell<&'s Processor<Pol>>,
    spinning: Cell<bool>,
    /// It has been a spinner since the last run that was timed.
    has_spun: Cell<bool>,
    /// True while the idle lists count on this M to ask for a P soon: just after it was created, and
    /// after it has run out of work. If a P gets work meanwhile, they need not wake a second M.
    is_waking: Cell<bool>,
    /// It must run no more Gs: one has ended while locked to it, and may have changed the thread; or
    /// the system has no thread to spare for making a stack.
    must_exit: Cell<bool>,
    /// It may make an announced call. See `sched/call_permits.rs`.
    has_call_permit: Cell<bool>,
    deferred_wake: Cell<DeferredWake>,
    /// Set if it has come from the poller with work, for as long as it then has a P.
    left_poller: Cell<Option<LeftPoller>>,
    /// Set while it runs [`alone`].
    alone_since: Cell<Option<u64>>,
    /// Whether the current G's run was reported to the observer, so that its stop must be too.
    is_observed: Cell<bool>,
    thread_clock: ThreadClock,
    /// Takes down its Gs' steps, if the program is recorded.
    steps: Option<Box<MachineSteps<'s>>>,
    /// A digest of other Ps' runnext from its last failed search, and the time of that. See
    /// `SearchResult::PeerIsBusy`.
    peer_versions: Cell<(u64, u64)>,
    random: Cell<fastrand::Rng>,
    /// A buffer for the Gs that timers or the poller wake, kept to save an allocation.
    woken: Cell<Vec<GRef>>,
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Go's `mstart`: the whole life of an M's thread.
    fn main(
        scheduler: &'s Scheduler<Pol>,
        shared: &'s Arc<MachineShared>,
        signal_stack: SignalStack,
    ) {
        RUNTIME_ID.set(Some(scheduler.id));
        let _role = RoleGuard::new(Role::Machine);
        let (threads, this) = (Arc::clone(&scheduler.threads), Arc::clone(shared));
        set_template_thread(move |job| threads.submit_helper(&this, job));
        scheduler.threads.machine_started();

        let private_tls = scheduler.config.stacks.private;
        let g_cache = GCache::new(scheduler.id);
        let log = scheduler.observer.steps.as_ref();
        let machine = Self {
            scheduler,
            shared: Arc::clone(shared),
            holder: shared.holder.local(),
            context: MachineContext::new(
                signal_stack,
                private_tls,
                Arc::clone(shared),
                g_cache,
                log.is_some(),
            ),
            parker: Arc::default(),
            last_p: Cell::new(scheduler.processor(0)),
            spinning: Cell::new(false),
            has_spun: Cell::new(false),
            is_waking: Cell::new(true),
            must_exit: Cell::new(false),
            has_call_permit: Cell::new(false),
            deferred_wake: Cell::default(),
            left_poller: Cell::new(None),
            alone_since: Cell::new(None),
            is_observed: Cell::new(false),
            thread_clock: ThreadClock::new(),
            steps: log.map(|log| Box::new(MachineSteps::new(log, &shared.notes.suspended))),
            peer_versions: Cell::default(),
            random: Cell::default(),
            woken: Cell::default(),
        };
        let _attached = scheduler.monitor.as_ref().map(|monitor| {
            monitor.attach(Worker {
                scheduler: scheduler.weak.clone(),
                machine: Arc::clone(shared),
            })
        });

        while let Some(p) = machine.wait_for_p() {
            machine.schedule(p);
            machine.note_lost_p();
            machine.context.g_cache.release_group();
        }
        scheduler.hand_off_withheld(shared);
    }

    /// Go's `stopm`. Sleeps, or blocks in the poller, until there is a P to run. `None` ends the
    /// thread.
    fn wait_for_p(&self) -> Option<PinnedP<'s, Pol>> {
        let Scheduler { idle, threads, .. } = self.scheduler;
        self.return_call_permit();
        if self.must_exit.get() {
            threads.remove_when_childless(&self.shared);
            return None;
        }
        if self.is_locked() {
            // Go's `stoplockedm`. This M may run only its own G. Whichever M picks that G from a
            // queue sends us its P.
            return Some(self.acquire(self.shared.wait_for_next_p()));
        }
        let mut has_children = false;
        loop {
            // One M for each P stays for good, and one more for the poller or a blocking call. A
            // spare M that goes to the poller has no timeout there, so it can stay as well.
            let kept = self.scheduler.procs() + 1;
            let timeout = threads.spare_timeout(kept, has_children);
            let p = match idle.stop_machine(&self.parker, self.is_waking.take(), timeout) {
                Assignment::Search(p) => Some(self.acquire(p)),
                Assignment::Poll => self.block_in_poller(),
                Assignment::TimedOut => {
                    // A child process may be killed when the thread that started it ends.
                    has_children = os::has_child_processes();
                    if !has_children && threads.remove_if_spare(&self.shared, kept) {
                        return None;
                    }
                    None
                }
                Assignment::Exit => return None,
            };
            if let Some(p) = p {
                p.processor.counters.count_wake_up();
                // The idle lists have counted us as a spinner already.
                self.spinning.set(true);
                return Some(p);
            }
        }
    }

    /// Go's blocking `netpoll`. Waits for the network until the earliest timer of any P, and takes
    /// an idle P if either has work for it.
    fn block_in_poller(&self) -> Option<PinnedP<'s, Pol>> {
        let scheduler = self.scheduler;
        let deadline = scheduler
            .idle
            .begin_poll(|| scheduler.earliest_real_timer());
        let mut woken = self.woken.take();
        jitter();
        scheduler.wait_for_network(deadline, &mut woken);
        jitter();

        // Virtual time may move as soon as we have left the poller, so these must be queued by then.
        if scheduler.virtual_time.is_some() {
            woken.drain(..).for_each(|g| g.inject(Reason::Io));
            fence(Release); // Pairs with `Scheduler::advance_time`.
        }
        // Due timers are left to the search that follows.
        let now = scheduler.now();
        let found_work = !woken.is_empty() || deadline <= now;
        let mut p = scheduler.idle.end_poll(found_work).map(|p| {
            if found_work && scheduler.duties.has(Duty::WakeSuccessor) {
                self.note_left_poller(now);
                self.acquire_to_search(p)
            } else {
                self.acquire(p)
            }
        });
        self.is_waking.set(p.is_none());
        // If other Ms have taken all idle Ps meanwhile, the Gs go to the global queue.
        for g in woken.drain(..) {
            if p.is_some() && scheduler.observer.is_on() {
                self.observe_ready(g.goroutine(), Reason::Io);
            }
            self.queue_or_inject(p.as_mut(), g, Reason::Io);
        }
        self.keep_for_woken(woken);
        p
    }

    /// Keeps the emptied list for the next Gs that wake together, but not the room of a burst.
    fn keep_for_woken(&self, mut woken: Vec<GRef>) {
        woken.shrink_to(1024);
        self.woken.set(woken);
    }

    /// Go's `acquirep`. Takes up a P that the idle lists or another M has assigned to this one.
    fn acquire(&self, id: usize) -> PinnedP<'s, Pol> {
        let p = self.acquire_to_search(id);
        self.scheduler.wake_monitor();
        p
    }

    /// As `acquire`, for an M that may run [`alone`]. `stop_spinning` wakes the monitor if need be.
    fn acquire_to_search(&self, id: usize) -> PinnedP<'s, Pol> {
        let processor = self.scheduler.processor(id);
        jitter();
        let guard = self.holder.acquire(&processor.status);
        let mut p = PinnedP { processor, guard };
        // This is the coarse clock by which a dump times waits. It stood still if all Ps were idle.
        clock::advance();
        self.scheduler.wake_scavenger();
        self.last_p.set(processor);
        processor.preemption.set_holder(&self.shared);
        if p.reserved.is_none() {
            // Whatever the P runs first on this M begins a new slice.
            p.slice.end();
        } else if p.slice.is_over() && self.scheduler.monitor.is_some() {
            // The reserved G inherits the P's slice, which is over. But `set_holder` has just reset
            // the monitor's timing, so the monitor would not ask the G to yield. We do that for it.
            self.shared.preempt.store(true, Relaxed);
        }
        p
    }

    /// Lets the monitor retake the P from now on, because a G is about to run its own code.
    #[inline(always)]
    fn unpin_p(&self, p: PinnedP<'s, Pol>) {
        self.holder.unpin(p.guard);
    }

    /// Pins the P for scheduler code, when a G calls or switches to its M. `None` if the monitor
    /// has retaken it.
    #[inline(always)]
    fn pin_p(&self) -> Option<PinnedP<'s, Pol>> {
        let processor = self.last_p.get();
        match self.holder.pin(&processor.status) {
            Some(guard) => Some(PinnedP { processor, guard }),
            None => self.pin_another_p(),
        }
    }

    /// Tries again with the P that it was given while suspended. `None` after a plain retake.
    #[cold]
    fn pin_another_p(&self) -> Option<PinnedP<'s, Pol>> {
        let processor = self.current_p();
        let guard = self.holder.pin(&processor.status)?;
        Some(PinnedP { processor, guard })
    }

    /// The P that it holds or held last. While it was suspended, it may have been given another.
    fn current_p(&self) -> &'s Processor<Pol> {
        if let Some(token) = self.shared.holder.token()
            && token.processor() != self.last_p.get().id
        {
            on_machine_tls(|| self.last_p.set(self.scheduler.processor(token.processor())));
        }
        self.last_p.get()
    }

    /// An M that takes the P from our announced call leaves us the token. With it we would seem to
    /// have a P, and could not be suspended.
    #[cold]
    fn forget_stale_token(&self) {
        // A suspension just after the call may have brought us another P, whose token must stay.
        if let Some(token) = self.shared.holder.token()
            && !self.current_p().status.is_valid(token)
        {
            self.holder.forget_token();
        }
    }

    /// Go's `exitsyscallTryGetP`, for an M whose P was retaken. It takes the same P back if the new
    /// holder is in a system call itself, and otherwise any idle one.
    #[cold]
    fn try_get_p(&self) -> Option<PinnedP<'s, Pol>> {
        let last = self.last_p.get();
        self.holder.forget_token();
        let id = if last.status.retake_from_syscall() {
            last.id
        } else {
            self.scheduler.idle.take(last.id)?
        };
        jitter();
        Some(on_machine_tls(|| {
            let mut p = self.acquire(id);
            // If we have taken it from a system call, that G's run is still open.
            self.scheduler
                .leave_run(p.processor, &mut p, StopReason::Blocked);
            p
        }))
    }

    /// Go's `releasep`, followed by a hand-off. The P goes to another M if it has work, and to the idle
    /// list if not. `is_free` says that this M goes on to wait for any P, and so can be counted on.
    fn release(&self, mut p: PinnedP<'s, Pol>, is_free: bool) {
        // A run is open only if its G is about to block in a call.
        self.scheduler
            .leave_run(p.processor, &mut p, StopReason::Blocked);
        jitter();
        let releaser = Releaser {
            spinning: self.spinning.take(),
            is_free,
        };
        // The hand-off looks at every queue, which covers any wake-up that we had put off.
        self.deferred_wake.set(DeferredWake::NONE);
        self.end_alone();
        self.is_waking.set(is_free);
        self.scheduler.give_up_stacks(p.processor, &mut p);
        self.holder.release(p.guard);
        self.scheduler.hand_off(p.processor, releaser);
    }

    #[inline]
    fn is_in_threads_mode(&self) -> bool {
        self.scheduler.config.mode == Mode::Threads
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.shared.is_locked.load(Relaxed)
    }
}
