//! A gmp runtime as the monitor's host, and an M as its worker.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gmp_core::monitor::{Activity, Watched, Worker};
use gmp_core::policy::tuning::NETPOLL_PERIOD;

use super::hogs::{HogMemory, SliceCpu};
use crate::os::Thread;
use crate::retake::ThreadStats;
use crate::util::{earliest, lock};
use crate::{Config, Event, Host, Limits, Sample, Suspend, Ticket};

/// How often the number of CPUs is read again, as in Go's `sysmonUpdateGOMAXPROCS`.
const CPU_COUNT_PERIOD: Duration = Duration::from_secs(1);
/// For this long after an unannounced block, the monitor expects more of them.
const BLOCK_MEMORY: Duration = Duration::from_secs(1);
/// A P that stays in one slice for this long neglects timers and the network. The monitor serves
/// them in its place, until it has seen no such slice for the second span.
const LONG_SLICE: Duration = Duration::from_micros(200);
const LONG_SLICE_MEMORY: Duration = Duration::from_millis(3);
/// The monitor then serves them at most this often.
const SERVICE_PERIOD: Duration = Duration::from_micros(100);
/// How long a G has to answer the policy's request for its P, unless the user has set a grace.
const URGENT_GRACE: Duration = Duration::from_micros(100);
/// How long a hog's P waits for that hog to be suspended, and how long if a G has asked for the P.
/// Until then the hog uses the P's core, and no other.
const LONGEST_HOLD: Duration = Duration::from_millis(2);
const LONGEST_URGENT_HOLD: Duration = Duration::from_micros(300);

pub(super) struct RuntimeHost {
    runtime: Watched,
    suspends: bool,
    wakes_successors: bool,
    urgent_grace: Duration,
    busy_sleep: Duration,
    /// Only the monitor's thread takes this lock.
    memory: Mutex<Memory>,
}

struct Memory {
    /// When this round began.
    now: Instant,
    cpus_counted: Instant,
    /// When an M was last found blocked, or in a long slice, unless that is long ago.
    last_block: Option<Instant>,
    last_long_slice: Option<Instant>,
    hogs: HogMemory,
    /// The hogs whose Ps may still be held for them, and until when.
    holds: Vec<(Worker, Instant)>,
}

/// The monitor's record of one M.
pub(super) struct Machine {
    worker: Worker,
    thread: Thread,
    /// The slice that it was last seen in with a P, and since which round.
    last_slice: Mutex<(u64, Instant, SliceCpu)>,
    /// New slices seen on any M of the runtime. The monitor counts them, so the count also stands
    /// still if it is the monitor that waits for a suspended thread.
    progress: Arc<AtomicU64>,
}

impl Machine {
    /// Call it on the M's own thread.
    pub(super) fn new(worker: Worker, progress: Arc<AtomicU64>) -> Self {
        Self {
            worker,
            thread: Thread::current(),
            last_slice: Mutex::new((0, Instant::now(), SliceCpu::default())),
            progress,
        }
    }
}

impl RuntimeHost {
    pub(super) fn new(
        runtime: Watched,
        config: &Config,
        suspends: bool,
        wakes_successors: bool,
    ) -> Self {
        let now = Instant::now();
        Self {
            runtime,
            suspends,
            wakes_successors,
            urgent_grace: config.chosen_grace.unwrap_or(URGENT_GRACE),
            busy_sleep: config.pace(),
            memory: Mutex::new(Memory {
                now,
                cpus_counted: now,
                last_block: None,
                last_long_slice: None,
                hogs: HogMemory::default(),
                holds: Vec::new(),
            }),
        }
    }

    /// Notes that `machine` has a P and is in this slice, and returns whether work could use that P.
    fn note_slice(&self, machine: &Machine, slice: u64) -> bool {
        let (mut memory, mut last) = (lock(&self.memory), lock(&machine.last_slice));
        if last.0 != slice {
            *last = (slice, memory.now, SliceCpu::default());
            machine.progress.fetch_add(1, Relaxed);
        } else if memory.now - last.1 >= LONG_SLICE {
            let now = memory.now;
            memory.last_long_slice = Some(now);
            if self.runtime.preempts_only_hogs() && last.2.shows_hog(machine.thread.cpu_time()) {
                memory.hogs.note_hog(now);
            }
        }
        // While no P is spare, nobody waits on the network, so work may wait there unseen. It is
        // worth allowing for that only in a program that blocks.
        machine.worker.work_waits() || memory.last_block.is_some() && !self.has_spare()
    }

    /// Fires timers and polls the network for Ps that do not, so that the Gs which wake can preempt
    /// them. Returns when to do so again.
    fn serve_busy_ps(&self, now: Instant) -> Option<Instant> {
        self.runtime.poll_if_neglected(SERVICE_PERIOD);
        let next_timer = self.runtime.fire_timers();
        next_timer.map(|at| at.max(now + SERVICE_PERIOD))
    }

    /// Looks after an M that runs alone. Returns when to do so again.
    fn watch_alone(&self, now: Instant) -> Option<Instant> {
        // With this promise, the Ms that the next timers wake need not wake us: one round serves all
        // of them. While the network is awaited they must in any case.
        let next_timer = (self.runtime.next_timer()).filter(|_| !self.runtime.awaits_network());
        let next_round = next_timer.map(|at| at.max(now) + NETPOLL_PERIOD);
        if self.runtime.watch_alone(next_round) {
            return Some(now + self.busy_sleep);
        }
        next_round
    }
}

impl Host for RuntimeHost {
    type Worker = Machine;

    fn sample(&self, machine: &Machine) -> Sample {
        match machine.worker.activity() {
            Activity::Running { slice, .. } => Sample::Running {
                slice,
                work_waits: self.note_slice(machine, slice),
            },
            Activity::Syscall { slice, call, .. } => Sample::InCall {
                slice,
                call,
                work_waits: self.note_slice(machine, slice),
            },
            Activity::Detached => Sample::Detached,
            Activity::ExpectedToBlock { slice, .. } => Sample::Blocking { slice },
            _ => Sample::Idle,
        }
    }

    fn limits(&self, machine: &Machine, sample: Sample) -> Limits {
        if machine.worker.is_preempt_requested() {
            return Limits {
                slice: Some(Duration::ZERO),
                grace: Some(self.urgent_grace),
                may_run_on: false,
            };
        }
        let slice = machine.worker.time_slice();
        // Nothing is scheduled during a slice, however long the policy has made it. Suspended threads
        // must not take that for a stall.
        if slice.is_some_and(|slice| slice > self.runtime.time_slice()) {
            machine.progress.fetch_add(1, Relaxed);
        }
        Limits {
            slice,
            grace: None,
            may_run_on: slice.is_none() && !sample.work_waits(),
        }
    }

    fn is_idle(&self) -> bool {
        self.runtime.is_idle()
    }

    fn has_spare(&self) -> bool {
        self.runtime.has_spare()
    }

    fn overrun(&self, machine: &Arc<Machine>, _slice: u64) {
        // For a request of the policy's, the core has asked already.
        if !machine.worker.is_preempt_requested() {
            machine.worker.ask_to_yield();
        }
    }

    fn blocked(&self, machine: &Arc<Machine>, is_early: bool) {
        lock(&self.memory).last_block = Some(Instant::now());
        machine.worker.note_blocked(is_early);
    }

    fn stuck(&self, machine: &Arc<Machine>, _: Sample, event: Event) -> bool {
        let worker = &machine.worker;
        if !self.suspends || !event.is_hog() {
            return worker.retake();
        }
        let longest = if worker.is_preempt_requested() {
            LONGEST_URGENT_HOLD
        } else {
            LONGEST_HOLD
        };
        // The list grows before the P is taken. An allocation may have to wait for a suspended thread,
        // and the P must not be held meanwhile.
        let holds = &mut lock(&self.memory).holds;
        holds.retain(|(other, _)| other.has_withheld_p());
        holds.push((worker.clone(), Instant::now() + longest));
        worker.retake_and_withhold()
    }

    fn suspended(&self, machine: &Arc<Machine>, ticket: Ticket) {
        machine.worker.queue_suspended(move || _ = ticket.resume());
    }

    fn chores(&self, now: Instant) -> Option<Instant> {
        // This thread queues only Gs that await I/O or a timer or are suspended, and those are no
        // deadlock.
        gmp_core::diag::ignore_this_thread();
        self.runtime.poll_if_neglected(NETPOLL_PERIOD);
        let mut memory = lock(&self.memory);
        memory.now = now;
        if now - memory.cpus_counted >= CPU_COUNT_PERIOD {
            memory.cpus_counted = now;
            self.runtime.follow_cpu_count();
        }
        memory.last_block.take_if(|at| now - *at >= BLOCK_MEMORY);
        (memory.last_long_slice).take_if(|at| now - *at >= LONG_SLICE_MEMORY);

        memory.holds.retain(|(worker, until)| {
            if now >= *until {
                worker.hand_off_withheld();
            }
            worker.has_withheld_p()
        });
        let mut due = memory.holds.iter().map(|&(_, until)| until).min();
        if memory.last_long_slice.is_some()
            && self.runtime.preempts()
            && (!self.runtime.preempts_only_hogs() || memory.hogs.has_hogs(now))
            && !self.has_spare()
        {
            due = earliest(due, self.serve_busy_ps(now));
        }
        if self.wakes_successors {
            due = earliest(due, self.watch_alone(now));
        }
        due
    }
}

// SAFETY: each method is one atomic load or one async-signal-safe call of the core.
unsafe impl Suspend for Machine {
    fn try_suspend(&self, _generation: u32) -> bool {
        // SAFETY: this type is private, so only the handler calls this. It then sleeps until the
        // ticket that `suspended` queues is resumed, or `try_self_wake` succeeds.
        unsafe { self.worker.try_suspend() }
    }

    fn host_progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    fn try_self_wake(&self, _generation: u32) -> bool {
        // SAFETY: only the handler in which `try_suspend` succeeded calls this.
        unsafe { self.worker.try_self_wake() }
    }
}
