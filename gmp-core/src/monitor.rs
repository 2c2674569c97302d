//! The seam for a monitor: Go's `sysmon`.
//!
//! Without one, a goroutine keeps its P until it waits, yields or announces a call. A monitor is a
//! thread without a P that looks at each M, as a [`Worker`], many times in each time slice. Go's
//! compiler plants preemption checks, and its library announces each system call. Rust does neither,
//! so a P is taken back in up to three steps:
//!
//! 1. **[Ask](Worker::ask_to_yield).** A goroutine that has used its time slice is flagged. It
//!    yields at its next *checkpoint*: a wait, a spawn, an announced call, or a call of
//!    [`checkpoint`](crate::checkpoint). `gmp`'s channels and locks make that call too.
//! 2. **[Retake](Worker::retake).** If it does not answer, or its thread is blocked, its P is handed
//!    to another M. The goroutine goes on without a P, and looks for one at its next checkpoint.
//! 3. **[Suspend](Worker::try_suspend).** If it goes on computing, a signal puts its thread to sleep,
//!    and it is queued like any other. This keeps the cores in use down to the number of Ps.
//!
//! The core does each step safely, and the monitor decides when. gmp-sysmon has the standard one.
//! In each round it reads every worker's [`Activity`], and compares that with the round before. The
//! core cannot tell a blocked thread from a computing one, so the monitor asks the kernel:
//!
//! | it sees | and | so it |
//! |---|---|---|
//! | `Syscall`, in the same call | work waits, or the call is long | retakes |
//! | `Running`, in the same slice | the kernel has the thread asleep | retakes |
//! | `Running`, in the same slice | a whole time slice has passed, and work waits | asks, and a little later retakes |
//! | `Detached` | the thread uses CPU | signals it, to suspend it |
//! | `Detached` | the thread is asleep | leaves it alone |
//! | `Blocking` | the thread uses CPU | asks, which makes it `Detached` |
//!
//! A [policy that controls time](crate::policy#policies-that-control-time) needs more of it:
//!
//! | the policy | the monitor |
//! |---|---|
//! | gives a run a slice of its own | goes by [`Worker::time_slice`] |
//! | preempts a goroutine | is [told](Monitor::preempt_requested), and retakes if that does not answer |
//! | [preempts](Watched::preempts) for timers and the network | [fires timers](Watched::fire_timers) and polls while every P is busy |
//! | ranks its goroutines | [keeps the P](Worker::retake_and_withhold) from searching until a hog is queued |
//!
//! A monitor need not do it all. For each [`Duty`] that it does not take, the core has a slower way of
//! its own. But only a monitor retakes from a running goroutine, or suspends one. The core asks too,
//! but never because time has passed: for a [`Wake::Preempt`](crate::policy::Wake::Preempt), say, or at
//! shutdown.

use std::any::Any;
use std::fmt;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::machine::MachineShared;
use crate::sched::WeakScheduler;
use crate::stats::{PreemptStep, note_monitor_thread};
use crate::util::{clock, warn};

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
/// struct Counter;
///
/// impl Monitor for Counter {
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
/// gmp::Builder::new().monitor(Counter).build()?.run(|| ());
/// assert!(THREADS.load(Relaxed) > 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "sysmon")]
pub trait Monitor: Send + Sync + 'static {
    /// Begins to watch, before the runtime has any M.
    ///
    /// # Errors
    /// The error fails `build`.
    fn start(&self, runtime: Watched) -> io::Result<()>;

    /// Called by each new M, on its own thread, which drops the guard before it ends.
    fn attach(&self, worker: Worker) -> Box<dyn Any>;

    /// A P has left the idle list, and a `SeqCst` fence has followed. With
    /// [`Duty::WakeSuccessor`] the call may come later, once anything could have to wait for that P.
    fn wake(&self);

    /// The runtime has ended.
    fn stop(&self);

    /// The policy has [asked for a busy P](Worker::is_preempt_requested), and a `SeqCst` fence has
    /// followed. Any thread may call it, the monitor's own too, and it may do so very often.
    fn preempt_requested(&self) {}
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
    /// The monitor calls [`Watched::watch_alone`] in each round. Otherwise an M that leaves the poller
    /// always wakes the monitor, and another M to take its place, which may cost more CPU time than the
    /// goroutine that it runs.
    WakeSuccessor,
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
    pub(crate) scheduler: WeakScheduler,
    pub(crate) time_slice: Duration,
    pub(crate) preempts: bool,
    pub(crate) preempts_only_hogs: bool,
}

impl Watched {
    /// Tells the core to leave `duty` to the monitor from now on. Call it in [`Monitor::start`], so
    /// that a monitor which wraps yours takes the duty too.
    pub fn take_duty(&self, duty: Duty) {
        self.scheduler.call(|s| s.duties().add(duty));
    }

    /// The policy's time slice.
    pub fn time_slice(&self) -> Duration {
        self.time_slice
    }

    /// Says that the monitor cannot end a slice sooner than this. The core warns the user if the
    /// policy's is shorter. Call it in [`Monitor::start`].
    ///
    /// It is for gmp-sysmon, and is not part of the API.
    #[doc(hidden)]
    pub fn state_shortest_slice(&self, shortest: Duration) {
        let slice = self.time_slice;
        if slice < shortest {
            warn(format_args!(
                "the time slice is {slice:?}, but the monitor ends none sooner than {shortest:?}"
            ));
        }
    }

    /// Whether a goroutine that a timer or the network wakes may preempt another. If so, the monitor
    /// should [fire timers](Self::fire_timers) and [poll](Self::poll_if_neglected) soon while there
    /// is no [spare](Self::has_spare) P, since a P does neither in the middle of a run.
    pub fn preempts(&self) -> bool {
        self.preempts
    }

    /// Whether the policy [means to preempt only hogs](crate::Policy::preempts_only_hogs).
    pub fn preempts_only_hogs(&self) -> bool {
        self.preempts_only_hogs
    }

    /// When the earliest timer of any P is due.
    pub fn next_timer(&self) -> Option<Instant> {
        self.scheduler.call(|s| s.next_timer())?
    }

    /// Fires the due timers of every P, queues their goroutines, and returns
    /// [`next_timer`](Self::next_timer). A P that is about to search does this more cheaply itself.
    pub fn fire_timers(&self) -> Option<Instant> {
        self.scheduler.call(|s| s.fire_timers());
        self.next_timer()
    }

    /// Whether any goroutine waits for the network.
    pub fn awaits_network(&self) -> bool {
        self.scheduler.call(|s| s.poller().has_waiters()) == Some(true)
    }

    /// Whether every P is idle.
    pub fn is_idle(&self) -> bool {
        note_monitor_thread();
        self.scheduler
            .call(|s| s.idle().idle_count() >= s.procs())
            .unwrap_or(true)
    }

    /// Whether new work would start at once, on an idle P or a spinner's.
    pub fn has_spare(&self) -> bool {
        self.scheduler
            .call(|s| s.idle().idle_count() + s.idle().spinners() > 0)
            .unwrap_or(true)
    }

    /// Polls the network and queues what is ready, if nobody has for `period`.
    /// Call it in each round: it also moves the clock by which a dump times waits.
    pub fn poll_if_neglected(&self, period: Duration) {
        clock::advance();
        self.scheduler.call(|s| s.poll_if_neglected(period));
    }

    /// Wakes a successor for an M that has run alone, with nobody at the poller, for
    /// [`LONGEST_ALONE`](crate::policy::tuning::LONGEST_ALONE). Returns true if one has done so for
    /// less: the next round must then come soon, since goroutines may be waiting for it.
    ///
    /// `next_round` promises a round by that time, even if the runtime is idle. An M that runs alone
    /// does not [wake](Monitor::wake) the monitor if that is soon enough, and within
    /// [`NETPOLL_PERIOD`](crate::policy::tuning::NETPOLL_PERIOD). Call this before
    /// [`is_idle`](Self::is_idle).
    pub fn watch_alone(&self, next_round: Option<Instant>) -> bool {
        self.scheduler.call(|s| s.watch_alone(next_round)) == Some(true)
    }

    /// Sets the number of Ps to the CPUs available now, unless the user set it.
    /// This reads several files.
    pub fn follow_cpu_count(&self) {
        self.scheduler.call(|s| s.follow_cpu_count());
    }
}

/// What an M is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// There is nothing to do about it: it runs no goroutine, or is in an announced call without a P,
    /// or has no P and must not be suspended because the runtime is short of threads.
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
    /// It runs a goroutine that is expected to block. That has no P, and looks for none until it is
    /// [asked to yield](Worker::ask_to_yield). This arises only after [`Worker::note_blocked`].
    #[non_exhaustive]
    ExpectedToBlock {
        /// Changes with each time slice.
        slice: u64,
    },
}

/// An M as its monitor sees it.
#[derive(Clone)]
pub struct Worker {
    pub(crate) scheduler: WeakScheduler,
    pub(crate) machine: Arc<MachineShared>,
}

// The methods that suspend it are in `machine/suspend.rs`, and `note_blocked` is in
// `machine/blocking_runs.rs`.
impl Worker {
    /// What it was doing a moment ago. Unless that is `Detached`, this also hands off a
    /// [withheld](Self::retake_and_withhold) P.
    pub fn activity(&self) -> Activity {
        note_monitor_thread();
        let activity = self.read_activity();
        // The goroutine may have moved on just before its P was put aside for it.
        if activity != Activity::Detached {
            self.hand_off_withheld();
        }
        activity
    }

    fn read_activity(&self) -> Activity {
        let machine = &self.machine;
        if !machine.runs_goroutine.load(Relaxed) {
            return Activity::Idle;
        }
        let is_valid = |token| self.scheduler.call(|s| s.is_valid(token)) == Some(true);
        let lacks_threads = || self.scheduler.call(|s| s.idle().lacks_threads()) == Some(true);
        let slice = machine.slice.load(Relaxed);
        match (
            machine.holder.token().is_some_and(is_valid),
            machine.syscall(),
        ) {
            (true, None) => Activity::Running { slice },
            (true, Some(call)) => Activity::Syscall { slice, call },
            (false, _) if machine.is_expected_to_block() => Activity::ExpectedToBlock { slice },
            // At the thread limit, suspending it would leave no thread to run the P.
            (false, None) if lacks_threads() => Activity::Idle,
            (false, None) => Activity::Detached,
            (false, Some(_)) => Activity::Idle,
        }
    }

    /// Whether a goroutine or a due timer could use its P. This asks the policy.
    pub fn work_waits(&self) -> bool {
        let has_work = |p| self.scheduler.call(|s| s.has_work_for(p)) == Some(true);
        self.machine.processor().is_some_and(has_work)
    }

    /// The length that the policy has given to its current slice. Such a slice should be ended even
    /// if no [work waits](Self::work_waits). `None` means [`Watched::time_slice`].
    pub fn time_slice(&self) -> Option<Duration> {
        let processor = self.machine.processor()?;
        self.scheduler.call(|s| s.slice_of(processor))?
    }

    /// Whether the policy [wants its P](crate::policy::Wake::Preempt) for another goroutine. The core
    /// has asked the present one to yield already. It is true until that P next searches.
    pub fn is_preempt_requested(&self) -> bool {
        let is_requested = |p| self.scheduler.call(|s| s.is_preempt_requested(p)) == Some(true);
        self.machine.processor().is_some_and(is_requested)
    }

    /// Makes its goroutine yield at the next [checkpoint](self): Go's `preemptone`.
    #[doc(alias = "preemptone")]
    pub fn ask_to_yield(&self) {
        note_monitor_thread();
        self.observe(self.machine.processor(), PreemptStep::Ask);
        self.forget_site_if_blocking();
        self.machine.ask_to_yield();
    }

    /// Takes its P and hands that to another M: Go's `retake`, which calls `handoffp`. Returns false if
    /// it has none, or is running scheduler code just now.
    ///
    /// If the goroutine then finds no P, the policy gets it as
    /// [`Preempted`](crate::policy::Reason::Preempted) if it was [asked to yield](Self::ask_to_yield)
    /// in this time slice. Otherwise, and always after an announced call, it is taken to have
    /// blocked, and comes as [`Syscall`](crate::policy::Reason::Syscall).
    #[doc(alias = "handoffp")]
    pub fn retake(&self) -> bool {
        self.scheduler.call(|s| s.retake(&self.machine, false)) == Some(true)
    }

    /// As [`retake`](Self::retake), for a goroutine that the monitor is about to suspend. The P runs
    /// nothing until that goroutine is queued, so that the policy can pick it again if it is still the
    /// most urgent.
    ///
    /// The core passes the P on in [`queue_suspended`](Self::queue_suspended), or when the goroutine
    /// comes to a checkpoint. If neither happens soon, call [`hand_off_withheld`](Self::hand_off_withheld).
    pub fn retake_and_withhold(&self) -> bool {
        self.scheduler.call(|s| s.retake(&self.machine, true)) == Some(true)
    }

    /// Whether the P of [`retake_and_withhold`](Self::retake_and_withhold) is still withheld for it.
    pub fn has_withheld_p(&self) -> bool {
        self.machine.has_withheld()
    }

    /// Hands off the P of [`retake_and_withhold`](Self::retake_and_withhold), if there is one.
    pub fn hand_off_withheld(&self) {
        if self.has_withheld_p() {
            self.scheduler.call(|s| s.hand_off_withheld(&self.machine));
        }
    }

    pub(crate) fn observe(&self, processor: Option<usize>, step: PreemptStep) {
        self.scheduler.call(|s| {
            s.observer()
                .preempt(processor, self.machine.id, step, false)
        });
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
            .field("id", &self.machine.id)
            .finish_non_exhaustive()
    }
}
