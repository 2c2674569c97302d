//! The mechanism of a G/M/P scheduler: Go's design, in Rust, with the run queues left to a
//! [`Policy`].
//!
//! Most programs want the `gmp` crate, which composes this one with a policy, a monitor and a poller,
//! and adds channels, locks and sockets. This page is for those who compose a scheduler of their own,
//! or want to know how one works.
//!
//! ```
//! let runtime = gmp_core::Builder::new(gmp_policy::Go::new())
//!     .monitor(gmp_sysmon::RuntimeMonitor::default())
//!     .procs(2)
//!     .build()?;
//! let answer = runtime.run(|| {
//!     let child = gmp_core::spawn(|| 6 * 7);
//!     child.join().unwrap()
//! });
//! assert_eq!(answer, 42);
//! # Ok::<(), gmp_core::BuildError>(())
//! ```
//!
//! # G, M and P
//!
//! - A **G** is a goroutine: a closure and, from its first run, a stack. There may be millions. One
//!   that polls a future is a [*task*](#a-future-as-a-goroutine).
//! - An **M** is a kernel thread. It runs one G at a time, and the scheduler in between.
//! - A **P** is what an M must hold to run Gs. It carries a run queue, timers and free stacks. There is
//!   usually one for each core.
//!
//! ```text
//!   global queue:  G G G                 waiting, in no queue:  G G G G G
//!
//!   P0  runnext G   queue G G G          P1  runnext -   queue G          P2  idle
//!   |                                    |
//!   M1  runs a G                         M2  runs a G         M3  blocked in a call, with its G
//!                                                             M4  asleep, or in the poller
//! ```
//!
//! M and P are two things so that a thread can block without holding up the Gs that are queued behind
//! it: the P just moves to another M. An M whose P runs dry *steals* from other Ps' queues, and is a
//! *spinner* while it looks. *Runnext* is a place on each P for the G that was spawned or woken last,
//! which runs before the queue while its data is still in the cache.
//!
//! The core keeps the states, the switch, and the sleep and wake-up of threads. Three traits supply
//! the rest:
//!
//! | trait | decides | the standard one |
//! |---|---|---|
//! | [`Policy`] | where a runnable G goes, and which runs next | `gmp-policy` |
//! | [`Monitor`] | when to take a P from a G that blocks or hogs | `gmp-sysmon` |
//! | [`Poller`] | which Gs the network has made ready | `gmp-netpoll` |
//!
//! # The life of one goroutine
//!
//! The steps below are those under Go's policy. Each names its function, and links to its file.
//!
//! **It is spawned.** [`spawn`] takes a free record and stores the closure in it (`create` in
//! [goroutine/task.rs]). The M puts the G in its P's runnext, and moves the G that was there to the
//! queue (`queue_and_wake` in [machine/calls.rs]). If a P is idle and no M spins, it wakes one
//! (`wake_any` in [protocol/idle.rs]). The parent goes on running.
//!
//! **It runs.** Each M with a P is in the one loop (`schedule` in [machine/schedule.rs]). It asks the
//! policy for a G (`find_runnable` in [machine/search.rs]), gives that G a stack if it has none
//! (`execute` in [machine/execute.rs]), and switches to it (`resume` in [context/switch.rs]). The
//! outermost frame of that stack calls the closure (`run_goroutine` in [goroutine/task.rs]). If its
//! parent waits or joins before any M has picked it, the parent's M switches straight to it instead
//! (`prepare_direct` in [machine/schedule.rs]).
//!
//! **It waits**, say on a channel. The channel keeps the G's [`Waker`] and calls [`park`], which
//! switches back to the loop (`park_for` in [api/park.rs]). The M marks the G as waiting (`park` in
//! [goroutine/record.rs]), and runs another. If that one is in runnext, the M switches straight to it,
//! without the policy (`claim_direct` in [machine/schedule.rs]).
//!
//! **It is woken.** The sender calls [`Waker::wake`], which makes the G runnable (`wake` in
//! [protocol/g_status.rs]). The sender's M then queues it as it would a new G, and the sender goes on
//! running. A thread that has no P uses the global queue (`inject` in [sched/mod.rs]). Timers and the
//! poller wake Gs during a search (`queue_woken` in [machine/search.rs]).
//!
//! **It blocks its thread.** With [`syscall`] it *announces* the call, and the M keeps its P in a state
//! from which anybody may take it (`enter_syscall` in [machine/calls.rs]). If the call lasts, the
//! monitor takes the P and hands it to another M (`retake` in [sched/preempt.rs]). It does the same to a
//! thread that blocks unannounced ([protocol/p_status.rs]). Afterwards the G needs a P again: its old
//! one, an idle one, or a turn in the global queue (`after_retake` in [machine/schedule.rs]).
//!
//! **It hogs the CPU.** After a time slice, if work waits, the [monitor] asks it to yield, which it does at its next
//! *checkpoint*: a wait, a spawn, an announced call, or a call of [`checkpoint`]. If it does not, the
//! monitor retakes its P as above. If it goes on computing even so, a signal puts its thread to sleep
//! until a P picks the G again ([machine/suspend.rs]).
//!
//! **It ends.** It stores its result and switches to the loop for the last time (`run_goroutine` in
//! [goroutine/task.rs]). The M keeps its stack for the next G, and switches straight to the G that
//! waits in [`JoinHandle::join`], if one does.
//!
//! When an M finds no G, it puts its P on the idle list and sleeps (`wait_for_p` in [machine/mod.rs]).
//! [protocol/idle.rs] argues why it never sleeps through work.
//!
//! # A future as a goroutine
//!
//! [`spawn_async`] makes a *task*: a G with a future in the place of its closure. It has the same
//! record, states and queues, and its life differs in three steps:
//!
//! - **It is polled** in each run, on a free stack (`run_future` in [goroutine/task.rs]). A poll may
//!   wait, block or hog, all as above.
//! - **It is pending.** It parks, or yields if it has been woken meanwhile (`stop_between_polls` in
//!   [goroutine/future.rs]). No frame of it is left, so the M takes the stack back (`free_stack_of_task` in
//!   [machine/polls.rs]), or runs the next G on it at once (`pass_stack` in [machine/polls.rs]).
//! - **It is woken** by its future's waker, which is the address of its record (`wake_from_future` in
//!   [goroutine/waker.rs]). From there on it is like a G that has not started.
//!
//! # Sharing the CPU
//!
//! Go's policy treats all Gs alike. One that gives each [`SchedGroup`] its share, or keeps priorities,
//! uses [more of the seam](policy#policies-that-control-time), and adds these steps to a G's life:
//!
//! - **It is timed.** A policy that asks for [tracking](Policy::tracking) is told as each run starts and
//!   stops, and the time is charged to the G's group (`start_run` in [sched/runs.rs]). A direct switch
//!   first asks it whether the next G may follow (`choose_next_timed` in [machine/runs.rs]).
//! - **It is preempted** for a more urgent G. The policy names a P as it queues that G, and the G on
//!   that P is asked to yield as a hog is (`preempt` in [sched/preempt.rs]).
//! - **It is held back**, because its group has reached a cap. Its P goes idle until the time that the
//!   policy names (`set_alarm_unless_due` in [sched/mod.rs]).
//!
//! # Taking time and chance out
//!
//! `gmp::testing` makes one seed give one history with a [policy](policy#policies-that-control-every-choice)
//! and these, all of which are public:
//!
//! - **Time is virtual.** With a [`VirtualClock`](time::VirtualClock) there is one P, and a G keeps it
//!   through a blocking call. When its search finds nothing, the clock moves the time, and it searches
//!   again (`advance_time` in [sched/mod.rs]). All waits read that time through [`time::now`].
//! - **Every call is a place to switch.** A slice of zero ends at the next checkpoint, or at a
//!   [`switch_point`], which stands where a checkpoint would cost too much, as at an unlock.
//! - **Nothing is inherited.** An [isolated](Builder::isolate) runtime makes its own thread-locals
//!   (`make_inheriting` in [context/stack.rs]), and reuses no G's record ([goroutine/cache.rs]).
//!
//! # Where to change what
//!
//! | to change | go to |
//! |---|---|
//! | which queue a G joins, the order of the search, stealing | [`Policy::enqueue`], [`Policy::next`] |
//! | whether a spawn or a wake-up uses runnext, and whether `join` runs its child | [`Policy::uses_run_next`], [`Policy::join_runs_child`] |
//! | whether queueing a G wakes an idle P | the [`Wake`](policy::Wake) that `enqueue` returns. A G that goes to runnext always does (`put_run_next` in [machine/calls.rs]). |
//! | whether queueing a G stops a running one | [`Wake::Preempt`](policy::Wake::Preempt), from [`Policy::enqueue_with`] |
//! | the length of a time slice | [`Policy::time_slice`]; for each run, [`Policy::running`], with tracking |
//! | which Gs inherit a time slice | [`Policy::may_follow`], with tracking; beyond that, both ways to the next G: `claim_direct` in [machine/schedule.rs], and `search` in [machine/search.rs] |
//! | how soon a hog or a blocked thread loses its P | your [`Monitor`], or gmp-sysmon's `Config` |
//! | whether an announced call keeps its P at first | [`blocking`] in place of [`syscall`]; for all calls, the monitor's [`Duty`](monitor::Duty) |
//! | whether a hog is suspended by signal | gmp-sysmon's `RuntimeMonitor::without_suspension` |
//! | how time moves | your [`VirtualClock`](time::VirtualClock) |
//! | what Gs can wait for | a new wait on [`park`] and [`Waker`], as `gmp`'s channels are; any future; your [`Poller`]; or, from inside libc, [`intercept`] |
//!
//! Anything else about what follows a G that stops is in the loop. For instance, a child runs only
//! once its parent stops or a thief takes it. To run it first, `spawn` would switch with a new
//! `SwitchReason`, for which the loop queues the parent and switches straight to the child.
//!
//! # The layers of the source
//!
//! Each module names only those below it. `tests/layers.rs` checks that, and lists the few exceptions,
//! which are there because a G, its stack, its M and its scheduler must point to each other.
//!
//! | module | holds |
//! |---|---|
//! | `api` | what users call: `spawn`, `park`, `syscall`, `Runtime` |
//! | [`diag`] | dumps, deadlock detection, recording |
//! | `machine` | **M**: the loop, the search, and what an M does for its G |
//! | `sched` | what all Ms share: the idle lists, the threads, resizing, shutdown |
//! | `processor` | **P**: runnext, the time slice, its run's clock, timers |
//! | [`monitor`], `poller` | two of the three traits |
//! | `clock` | virtual time, and the trait that moves it |
//! | `stats`, `config` | counters and events; settings |
//! | `goroutine` | **G**: its record, its closure or future, its result, its waker, its group |
//! | `context` | stacks, and the switch |
//! | `tls` | thread-locals of a G's own, which make it safe to move a G between threads |
//! | [`steplog`] | the file that a program is recorded in, for a replay |
//! | [`policy`] | the third trait |
//! | `protocol` | the state machines that loom checks |
//! | `util` | small tools |
//!
//! # Go's names
//!
//! | in Go | here | in |
//! |---|---|---|
//! | `g` | `Goroutine` | [goroutine/record.rs] |
//! | `m` | `Machine` | [machine/mod.rs] |
//! | `p` | `Processor` | [processor/mod.rs] |
//! | `sched` | `Scheduler` | [sched/mod.rs] |
//! | `g0`, `gogo` | `Switcher` | [context/switch.rs] |
//! | `mcall` | `switch_to_machine` | [context/switch.rs] |
//! | `getg` | `with_goroutine` | [context/switch.rs] |
//! | `systemstack` | `on_machine_tls` | [context/switch.rs] |
//! | `casgstatus` | `GStatus` | [protocol/g_status.rs] |
//! | `newproc` | `spawn` | [api/spawn.rs] |
//! | `newproc1` | `create` | [goroutine/task.rs] |
//! | `goexit0` | `finish` | [machine/schedule.rs] |
//! | `gfget`, `gfput` | `GCache` | [goroutine/cache.rs] |
//! | `stackalloc`, `stackfree` | `StackCache` | [context/cache.rs] |
//! | `shrinkstack` | `Shrinker` | [context/shrink.rs] |
//! | `schedule` | `schedule` | [machine/schedule.rs] |
//! | `findRunnable` | `find_runnable` | [machine/search.rs] |
//! | `runqget`, `runqsteal`, `stealWork` | `next` | [policy/mod.rs] |
//! | `execute` | `execute` | [machine/execute.rs] |
//! | `runq` | `RunRing` | [goroutine/ring.rs] |
//! | `runnext` | `RunNext` | [goroutine/run_next.rs] |
//! | `schedtick`, `inheritTime` | `TimeSlice` | [processor/mod.rs] |
//! | `Gosched` | `yield_now` | [api/park.rs] |
//! | `gopark` | `park` | [api/park.rs] |
//! | `park_m` | `park` | [machine/schedule.rs] |
//! | `goready` | `wake` | [goroutine/waker.rs] |
//! | `ready` | `ready` | [machine/calls.rs] |
//! | `runqput` | `queue` | [machine/calls.rs] |
//! | `injectglist`, `globrunqput` | `inject` | [sched/mod.rs] |
//! | `wakep` | `wake_any` | [protocol/idle.rs] |
//! | `startm` | `start_machine` | [protocol/idle.rs] |
//! | `stopm` | `stop_machine` | [protocol/idle.rs] |
//! | `resetspinning` | `stop_spinning` | [protocol/idle.rs] |
//! | `newm`, `templateThread` | `new_machine` | [machine/spawner.rs] |
//! | `mstart` | `main` | [machine/mod.rs] |
//! | `acquirep` | `acquire` | [machine/mod.rs] |
//! | `releasep` | `release` | [machine/mod.rs] |
//! | `procPin` | `pin_p` | [machine/mod.rs] |
//! | `handoffp` | `hand_off` | [sched/mod.rs] |
//! | `entersyscall`, `entersyscallblock` | `enter_syscall` | [machine/calls.rs] |
//! | `exitsyscall` | `exit_syscall` | [machine/calls.rs] |
//! | `exitsyscallTryGetP` | `try_get_p` | [machine/mod.rs] |
//! | `sysmon` | `Monitor` | [monitor.rs] |
//! | `retake` | `retake` | [sched/preempt.rs] |
//! | `preemptone` | `ask_to_yield` | [monitor.rs] |
//! | `doSigPreempt` | `try_suspend` | [machine/suspend.rs] |
//! | `LockOSThread` | `lock_os_thread` | [api/thread.rs] |
//! | `startlockedm` | `pass_on` | [machine/execute.rs] |
//! | `netpoll` | `poll_network` | [sched/netpoll.rs] |
//! | `timers` | `Timers` | [processor/timers.rs] |
//! | `procresize` | `resize` | [sched/resize.rs] |
//! | `checkdead` | `wait_or_report_deadlock` | [diag/deadlock.rs] |
//!
//! # Features
//!
//! - `backtrace` (default): the stacks of parked goroutines in a dump. Without it, a dump says that
//!   they are left out, and the scavenger cannot shrink those stacks.
//! - `jitter`: random delays where threads race, for a stress test.
//!
//! [api/park.rs]: ../src/gmp_core/api/park.rs.html
//! [api/spawn.rs]: ../src/gmp_core/api/spawn.rs.html
//! [api/thread.rs]: ../src/gmp_core/api/thread.rs.html
//! [context/cache.rs]: ../src/gmp_core/context/cache.rs.html
//! [context/shrink.rs]: ../src/gmp_core/context/shrink.rs.html
//! [context/stack.rs]: ../src/gmp_core/context/stack.rs.html
//! [context/switch.rs]: ../src/gmp_core/context/switch.rs.html
//! [diag/deadlock.rs]: ../src/gmp_core/diag/deadlock.rs.html
//! [goroutine/cache.rs]: ../src/gmp_core/goroutine/cache.rs.html
//! [goroutine/future.rs]: ../src/gmp_core/goroutine/future.rs.html
//! [goroutine/record.rs]: ../src/gmp_core/goroutine/record.rs.html
//! [goroutine/ring.rs]: ../src/gmp_core/goroutine/ring.rs.html
//! [goroutine/run_next.rs]: ../src/gmp_core/goroutine/run_next.rs.html
//! [goroutine/task.rs]: ../src/gmp_core/goroutine/task.rs.html
//! [goroutine/waker.rs]: ../src/gmp_core/goroutine/waker.rs.html
//! [machine/calls.rs]: ../src/gmp_core/machine/calls.rs.html
//! [machine/execute.rs]: ../src/gmp_core/machine/execute.rs.html
//! [machine/mod.rs]: ../src/gmp_core/machine/mod.rs.html
//! [machine/polls.rs]: ../src/gmp_core/machine/polls.rs.html
//! [machine/runs.rs]: ../src/gmp_core/machine/runs.rs.html
//! [machine/schedule.rs]: ../src/gmp_core/machine/schedule.rs.html
//! [machine/search.rs]: ../src/gmp_core/machine/search.rs.html
//! [machine/spawner.rs]: ../src/gmp_core/machine/spawner.rs.html
//! [machine/suspend.rs]: ../src/gmp_core/machine/suspend.rs.html
//! [monitor.rs]: ../src/gmp_core/monitor.rs.html
//! [policy/mod.rs]: ../src/gmp_core/policy/mod.rs.html
//! [processor/mod.rs]: ../src/gmp_core/processor/mod.rs.html
//! [processor/timers.rs]: ../src/gmp_core/processor/timers.rs.html
//! [protocol/g_status.rs]: ../src/gmp_core/protocol/g_status.rs.html
//! [protocol/idle.rs]: ../src/gmp_core/protocol/idle.rs.html
//! [protocol/p_status.rs]: ../src/gmp_core/protocol/p_status.rs.html
//! [sched/mod.rs]: ../src/gmp_core/sched/mod.rs.html
//! [sched/netpoll.rs]: ../src/gmp_core/sched/netpoll.rs.html
//! [sched/preempt.rs]: ../src/gmp_core/sched/preempt.rs.html
//! [sched/resize.rs]: ../src/gmp_core/sched/resize.rs.html
//! [sched/runs.rs]: ../src/gmp_core/sched/runs.rs.html

#![deny(unsafe_code)]

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

mod api;
mod clock;
mod config;
mod context;
pub mod diag;
mod goroutine;
mod machine;
pub mod monitor;
pub mod policy;
mod poller;
mod processor;
mod protocol;
mod sched;
mod stats;
pub mod steplog;
mod tls;
mod util;

pub use api::builder::Builder;
pub use api::group::{
    SchedGroup, SchedGroupError, current_priority, set_priority, set_sched_group,
};
pub use api::intercept;
pub use api::operation::{Object, Operation};
pub use api::park::{
    NoSuspend, checkpoint, choose, park, park_until, park_with, sleep, sleep_until, switch_point,
    with_switch_points, yield_now,
};
pub use api::runtime::{Runtime, RuntimeHandle};
pub use api::spawn::{
    GoroutineBuilder, JoinHandle, SpawnError, current_id, enclosing_id, in_goroutine, spawn,
};
pub use api::syscall::{blocking, syscall};
pub use api::task::{TaskTimer, note_wait, spawn_async};
pub use api::thread::{
    ThreadLock, goroutine_local, goroutine_local_send, lock_os_thread, trim_slots,
    with_os_thread_index, with_os_thread_locals,
};
pub use api::time;
pub use config::{BuildError, MAX_PROCS, MAX_RESERVE, MAX_STACK_SIZE, MIN_STACK_SIZE, Mode};
pub use context::spawn_helper_thread;
pub use goroutine::{Aborted, MAX_SCHED_GROUPS, RingPusher, RunRing, Runnable, Waker};
pub use monitor::Monitor;
pub use policy::Policy;
pub use poller::Poller;
pub use protocol::g_status::State;
pub use stats::Counters;
#[cfg(feature = "jitter")]
pub use util::jitter::{jitter_point, set_jitter};
#[doc(hidden)]
pub use util::shrink_if_sparse;
pub use util::thread_index::OS_THREAD_INDEXES;
