//! The seam for a monitor: Go's `sysmon`.
//!
//! Without one, a goroutine keeps its P until it calls the runtime. A monitor
//! watches each [`Worker`] and takes Ps back in three steps: it
//! [asks](Worker::ask_to_yield), [retakes](Worker::retake), and
//! [suspends](Worker::try_suspend). The core does each step safely; the monitor
//! decides when.
//!
//! A monitor need not do all of that. The core does whatever [`Duty`] the monitor does not take.

use std::any::Any;
use std::fmt;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::context::with_context;
use crate::diag::{PreemptStep, note_monitor_thread};
use crate::goroutine::Entry;
use crate::host::Anchor;
use crate::policy::Reason;
use crate::protocol::status::Ticket;
use crate::sched::Thread;
use crate::util::lock;

/// Watches a runtime's threads. A panic in any method aborts the process.
///
/// A monitor that starts a thread should call
/// [`ignore_this_thread`](crate::diag::ignore_this_thread) on it, unless that thread wakes or spawns
/// goroutines by some means other than [`Watched`] and [`Worker`]. The core cannot know that it
/// never will, so until then [`run`](crate::Runtime::run) does not panic at a deadlock: it writes
/// the dump to standard error once, and goes on waiting.
///
/// ```
/// use std::any::Any;
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
/// use gmp::monitor::{Monitor, Watched, Worker};
///
/// static THREADS: AtomicUsize = AtomicUsize::new(0);
///
/// /// Takes no P back. One that does keeps each `Worker`, and looks at it from a thread.
/// struct Census;
///
/// impl Monitor for Census {
///     fn start(&self, _: Watched) -> std::io::Result<()> {
///         Ok(())
///     }
///     fn attach(&self, _: Worker) -> Box<dyn Any> {
///         THREADS.fetch_add(1, Relaxed);
///         Box::new(())
///     }
///     fn wake(&self) {}
///     fn stop(&self) {}
/// }
///
/// gmp::Builder::new().monitor(Census).build()?.run(|| ());
/// assert!(THREADS.load(Relaxed) > 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Monitor: Send + Sync + 'static {
    /// Begins to watch, before the runtime has any M.
    ///
    /// # Errors
    /// The error fails `build`.
    fn start(&self, runtime: Watched) -> io::Result<()>;

    /// Called by each new M, on its own thread, which drops the guard before it ends.
    fn attach(&self, worker: Worker) -> Box<dyn Any>;

    /// A P has left the idle list, and a `SeqCst` fence has followed.
    fn wake(&self);

    /// The runtime has ended.
    fn stop(&self);
}

/// Work that the core does itself, unless the monitor [takes it over](Watched::take_duty).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Duty {
    /// The monitor [retakes](Worker::retake) the P of an [announced call](Activity::Syscall) that
    /// lasts. Otherwise every [`syscall`](crate::syscall) hands its P off at once, which is slower
    /// for a short call.
    RetakeSyscalls,
    /// The monitor calls [`Watched::poll_if_neglected`] in each round. Otherwise a busy P polls the
    /// network between time slices.
    PollNetwork,
}

/// The duties that a runtime's monitor has taken, a bit for each.
#[derive(Default)]
pub(crate) struct Duties(AtomicU8);

impl Duties {
    #[inline]
    pub(crate) fn has(&self, duty: Duty) -> bool {
        self.0.load(Relaxed) & 1 << duty as u8 != 0
    }

    fn add(&self, duty: Duty) {
        self.0.fetch_or(1 << duty as u8, Relaxed);
    }
}

/// A runtime as its monitor sees it.
#[derive(Clone)]
pub struct Watched {
    pub(crate) runtime: Anchor,
    pub(crate) time_slice: Duration,
}

impl Watched {
    /// Tells the core to leave `duty` to the monitor from now on. Call it in [`Monitor::start`], so
    /// that a monitor which wraps yours takes the duty too.
    pub fn take_duty(&self, duty: Duty) {
        self.runtime.call(|runtime| runtime.duties().add(duty));
    }

    /// The policy's time slice.
    pub fn time_slice(&self) -> Duration {
        self.time_slice
    }

    /// Whether every P is idle.
    pub fn is_idle(&self) -> bool {
        note_monitor_thread();
        self.runtime
            .call(|r| r.idle_processors() >= r.procs())
            .unwrap_or(true)
    }

    /// Whether new work would start at once, on an idle P or a spinner's.
    pub fn has_spare(&self) -> bool {
        self.runtime
            .call(|r| r.idle_processors() + r.spinners() > 0)
            .unwrap_or(true)
    }

    /// Polls the network and queues what is ready, if nobody has for `period`.
    /// Call it in each round: it also moves the clock by which a dump times waits.
    pub fn poll_if_neglected(&self, period: Duration) {
        crate::diag::clock::advance();
        self.runtime
            .call(|runtime| runtime.poll_if_neglected(period));
    }

    /// Sets the number of Ps to the CPUs available now, unless the user set it.
    /// This reads several files.
    pub fn follow_cpu_count(&self) {
        self.runtime.call(|runtime| runtime.follow_cpu_count());
    }
}

/// What an M is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// It runs no goroutine, or is in an announced call without a P.
    Idle,
    /// It runs a goroutine, with a P.
    #[non_exhaustive]
    Running {
        /// Changes with each time slice.
        slice: u64,
    },
    /// Its goroutine is in an announced call, and it still has its P.
    #[non_exhaustive]
    Syscall {
        /// Changes with each time slice.
        slice: u64,
        /// Changes with each call.
        call: u64,
    },
    /// It runs a goroutine, but its P was retaken.
    Detached,
}

/// An M as its monitor sees it.
#[derive(Clone)]
pub struct Worker {
    pub(crate) runtime: Anchor,
    pub(crate) thread: Arc<Thread>,
}

impl Worker {
    /// What it was doing a moment ago.
    pub fn activity(&self) -> Activity {
        note_monitor_thread();
        let thread = &self.thread;
        if !thread.runs_goroutine.load(Relaxed) {
            return Activity::Idle;
        }
        let honoured = |permit| self.runtime.call(|r| r.honours(permit)) == Some(true);
        let slice = thread.slice.load(Relaxed);
        match (thread.permit().is_some_and(honoured), thread.syscall()) {
            (true, None) => Activity::Running { slice },
            (true, Some(call)) => Activity::Syscall { slice, call },
            // Suspending it would leave a P with no thread to run on.
            (false, None) if self.runtime.call(|r| r.lacks_threads()) == Some(true) => {
                Activity::Idle
            }
            (false, None) => Activity::Detached,
            (false, Some(_)) => Activity::Idle,
        }
    }

    /// Whether a goroutine or a due timer could use its P. This asks the policy.
    pub fn work_waits(&self) -> bool {
        let waits = |permit| self.runtime.call(|r| r.work_waits_for(permit)) == Some(true);
        self.thread.permit().is_some_and(waits)
    }

    /// Makes its goroutine yield at the next runtime call or checkpoint.
    pub fn ask_to_yield(&self) {
        note_monitor_thread();
        let processor = self.thread.permit().map(|permit| permit.processor());
        (self.runtime).call(|r| {
            r.observer()
                .preempt(processor, self.thread.id, PreemptStep::Ask)
        });
        self.thread.ask_to_yield();
    }

    /// Gives its P to another M. False if it has none or is in a runtime call.
    ///
    /// A goroutine that was [asked to yield](Self::ask_to_yield) first comes back to the policy as
    /// [`Reason::Preempted`]. Any other is taken to have blocked, and comes as [`Reason::Syscall`].
    pub fn retake(&self) -> bool {
        self.runtime.call(|runtime| runtime.retake(&self.thread)) == Some(true)
    }

    /// Makes the goroutine of a [detached](Activity::Detached) M runnable where
    /// it stands. False on another thread, in the runtime, or under a
    /// [`NoSuspend`](crate::NoSuspend). Async-signal-safe.
    ///
    /// # Safety
    /// Call it from a signal handler. After `true`, that
    /// handler must not return until the closure given to
    /// [`queue_suspended`](Self::queue_suspended) is called, or
    /// [`try_self_wake`](Self::try_self_wake) succeeds.
    pub unsafe fn try_suspend(&self) -> bool {
        with_context(|context| {
            let Some(context) = context.filter(|context| context.may_be_suspended(&self.thread))
            else {
                return false;
            };
            let Ok(mut unqueued) = self.thread.suspension.unqueued.try_lock() else {
                return false;
            };
            if self.thread.permit().is_some() || unqueued.is_some() {
                return false;
            }
            // SAFETY: the caller keeps the thread in the handler until a claim.
            let ticket = unsafe { context.tenant.suspend_under(&self.thread) };
            self.thread.suspension.ticket.store(ticket.0, Relaxed);
            *unqueued = Some(Entry::open(context.tenant.goroutine(), ticket));
            true
        })
    }

    /// Queues the goroutine of a suspended M. Whichever M picks it gives this
    /// one its P and calls `resume`, which must not block.
    pub fn queue_suspended(&self, resume: impl FnOnce() + Send + 'static) {
        let suspension = &self.thread.suspension;
        let Some(entry) = lock(&suspension.unqueued).take() else {
            return;
        };
        // Nothing allocates or frees under this lock: the suspended thread may
        // hold the allocator's, and whoever resumes it takes this one.
        let resume: Box<dyn FnOnce() + Send> = Box::new(resume);
        let _unused = lock(&suspension.resume).replace(resume);
        let processor = entry.goroutine().last_processor();
        (self.runtime).call(|r| {
            r.observer()
                .preempt(processor, self.thread.id, PreemptStep::Suspend)
        });
        entry.send_to_runtime(Reason::Preempted);
    }

    /// Ends a suspension without a P, and voids its queue entry. False if an M
    /// has picked that entry, and is about to resume it. Async-signal-safe.
    ///
    /// # Safety
    /// Call it from the handler in which `try_suspend` succeeded.
    pub unsafe fn try_self_wake(&self) -> bool {
        let suspension = &self.thread.suspension;
        let ticket = Ticket(suspension.ticket.load(Relaxed));
        let woken = with_context(|context| context.is_some_and(|c| c.tenant.wake_itself(ticket)));
        // If the lock is held, the monitor is taking the entry itself.
        if woken && let Ok(mut unqueued) = suspension.unqueued.try_lock() {
            *unqueued = None;
        }
        woken
    }
}

impl fmt::Debug for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watched").finish_non_exhaustive()
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("id", &self.thread.id)
            .finish_non_exhaustive()
    }
}
