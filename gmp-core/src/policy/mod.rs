//! The seam between mechanism and policy.
//!
//! The core has the states of Gs and Ps, parking, and the sleep and wake-up of threads. A [`Policy`]
//! owns the run queues, and decides four things:
//!
//! | question | method | in Go |
//! |---|---|---|
//! | Where does a runnable G go? | [`enqueue`](Policy::enqueue), [`uses_run_next`](Policy::uses_run_next) | `runqput`, `globrunqput`, `injectglist` |
//! | Whom does that wake? | the [`Wake`] that `enqueue` returns | `wakep` |
//! | Which G runs next? | [`next`](Policy::next) | `findRunnable`, `runqget`, `runqsteal` |
//! | Is any work left? | [`has_work`](Policy::has_work) | `runqempty` |
//!
//! It sees the scheduler only through [`G`], [`P`] and [`M`], so the same source runs in the live
//! runtime, in a simulator, and against fakes in a unit test. gmp-policy has Go's policy and others.
//!
//! *Runnext* is a place on each P for one G, which the core keeps so that a wake-up need not call the
//! policy. The policy says which Gs go there, and when in its search they come out. Putting a G
//! there always wakes as [`Wake::Any`] does.
//!
//! A policy cannot be unsound. It can be slow or unfair, and it can strand a G: by keeping it for
//! ever, or by a wrong answer from `has_work`. It runs where there is no current goroutine, and a
//! panic in it aborts the process.
//!
//! # Policies that control time
//!
//! The rest of the seam is for fair shares and real priorities. All of it is optional, and costs a
//! policy nothing unless it uses it. It follows Linux's sched_ext:
//!
//! | to | use | in sched_ext |
//! |---|---|---|
//! | see each run start and stop | [`tracking`](Policy::tracking), [`running`](Policy::running), [`stopping`](Policy::stopping) | `ops.running`, `ops.stopping` |
//! | see a G end | [`ended`](Policy::ended) | `ops.exit_task` |
//! | give a run its slice | what `running` returns | `p->scx.slice` |
//! | keep a number with each G | [`G::value`] | `p->scx.dsq_vtime`, task storage |
//! | share the CPU between groups | [`G::group`], [`charge`](Policy::charge) | cgroups |
//! | keep a G from jumping the queue | [`may_follow`](Policy::may_follow) | `ops.select_cpu` |
//! | see the time, and what each P runs | [`enqueue_with`](Policy::enqueue_with), [`Processors`] | `scx_bpf_now`, `scx_bpf_cpu_rq` |
//! | preempt | [`Wake::Preempt`], [`preempts`](Policy::preempts) | `SCX_KICK_PREEMPT` |
//! | hold Gs back until a time | [`throttled_until`](Policy::throttled_until) | a BPF timer |
//!
//! A *run* is a time during which one G holds one P. On each P, `running` and `stopping` take turns,
//! and so they do for each G. Between two runs the calls come in this order:
//!
//! ```text
//! charge      the group of the G that stops, if the P reads the clock now
//! stopping    that G
//! ended       that G, if it has
//! then either   may_follow            for a direct switch, to runnext or across a `join`
//!          or   enqueue_with, next    the G if it is still runnable; the search
//! charge      the same group, if the next G is of another, for runs that were not timed yet
//! running     the next G
//! ```
//!
//! A G that blocks its thread, or computes without a checkpoint, is still on that thread when its P
//! is taken. Its run stops there and then, on the thread that takes the P. It comes to
//! `enqueue_with` later, with no P; or it finds a free P by itself, and starts a run as
//! [`Regained`](StartReason::Regained).
//!
//! If the monitor has suspended that thread, it may wake by itself just as `next` picks its G. The run
//! that has then started stops at once, as [`Blocked`](StopReason::Blocked). And while many
//! threads are suspended, the core may run one of their Gs in place of a new G that `next` has picked.
//! The new one comes back as [`Yielded`](Reason::Yielded), and the other's entry goes
//! [stale](G::is_stale).
//!
//! So that a switch stays cheap, `running`, `stopping`, `charge`, `ended` and `may_follow` may be
//! called with some goroutine's thread-locals installed. Using one there is safe, but it is then that
//! goroutine's, and may be borrowed already. Keep such state in [`Local`](Policy::Local) instead.
//!
//! # Policies that control every choice
//!
//! `gmp::testing` is a policy that makes one seed give one history. On one P with no monitor, it uses:
//!
//! | to | use |
//! |---|---|
//! | decide at each lock, channel or runtime call who runs next | a slice of zero from [`running`](Policy::running), and [`controls_choices`](Policy::controls_choices) |
//! | decide which case of a `select!` is tried first | [`choose`](Policy::choose) |
//! | know the line of each step | [`Stop::site`], [`G::spawned_at`] |
//! | keep real time out | a [`VirtualClock`](crate::time::VirtualClock) |

mod group;
mod peer_order;
mod run;
mod view;

use std::time::{Duration, Instant};

pub use self::group::{DEFAULT_WEIGHT, GroupInfo, MAX_WEIGHT};
pub use self::peer_order::PeerOrder;
pub use self::run::{Site, Start, StartReason, Stop, StopReason, Tracking};
pub use self::view::{G, M, P, Processors};

/// Go's time slice (`forcePreemptNS`), and the default of [`Policy::time_slice`].
pub const DEFAULT_TIME_SLICE: Duration = Duration::from_millis(10);

/// How long Go's thieves leave a G in runnext to its own P. See [`P::steal_next`].
pub const RUN_NEXT_GRACE: Duration = Duration::from_micros(3);

/// The numbers that the scheduling loop is tuned with, shared with gmp-policy's simulator so that
/// it models the same loop. They are not part of the API, and may change in any release.
#[doc(hidden)]
pub mod tuning {
    use std::time::Duration;

    /// A P fires its timers once in this many time slices even if its policy never does. It polls
    /// the network then too, unless a monitor does that.
    pub const BACKSTOP_TICKS: u64 = 256;
    /// How long the network may go unpolled while every P is busy.
    pub const NETPOLL_PERIOD: Duration = Duration::from_millis(10);
    /// The fewest stale queue entries that are worth a sweep.
    pub const MIN_STALE: usize = 128;
    /// How long a spinner sleeps while all it sees is a runnext that its own P is quick to empty.
    pub const SPINNER_SLEEP: Duration = Duration::from_micros(50);
    /// How long an M that a timer or the network has woken may run Gs before it wakes another. See
    /// [`Duty::WakeSuccessor`](crate::monitor::Duty::WakeSuccessor).
    pub const LONGEST_ALONE: Duration = Duration::from_micros(100);
    /// The longest that a P busy-waits in one call, since it fires no timers meanwhile.
    pub const LONGEST_PAUSE: Duration = Duration::from_millis(1);
    /// Under `Tracking::Sampled`, a P times each run while its runs average this long or longer.
    pub const SHORTEST_TIMED_RUN: Duration = Duration::from_micros(2);
    /// Otherwise it times this many together. A prime is unlikely to be the period of a workload.
    pub const RUNS_PER_SAMPLE: u32 = 61;
}

/// Why a G is runnable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// It is new.
    Spawned,
    /// Another goroutine or thread woke it.
    Woken,
    /// It called `yield_now`.
    Yielded,
    /// It used up its time slice or was [preempted](Wake::Preempt), whether it then yielded or lost
    /// its P.
    Preempted,
    /// The poller found its descriptor ready.
    Io,
    /// Its timer fired.
    Timer,
    /// It came back from a blocking call, announced or not, and found no P.
    Syscall,
    /// The P that held it was removed.
    Evicted,
}

/// Something that only a policy can know it did. See [`P::note`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It took Gs from a peer's queue. The core notes runnext steals itself.
    Stole {
        /// The peer.
        from: usize,
    },
    /// It looked into a peer's queue and got nothing.
    StealFailed,
    /// It took one G or a batch from a queue that all Ps share.
    TookGlobal,
}

/// Whom to wake for a G that was queued. Go always calls `wakep`, which is [`Any`](Self::Any).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "wakep")]
pub enum Wake {
    /// An idle P, unless a spinner is searching. Any P must be able to find it.
    Any,
    /// The P with this number, if it is idle. If it is busy, as [`Any`](Self::Any).
    Processor(usize),
    /// Nobody: the P that queued it will get to it. Without such a P, this
    /// means [`Any`](Self::Any).
    Nobody,
    /// As [`Processor`](Self::Processor), and if that P is busy, it stops its G and searches. Its
    /// search must be able to find the G that was queued.
    ///
    /// The G stops at its next checkpoint, or else when the monitor takes its P. If the P is between
    /// two runs and has picked a G already, it is that G which stops. A P that names itself between
    /// two runs is about to search, so that means [`Any`](Self::Any). See also [`Policy::preempts`].
    Preempt(usize),
}

/// Run queues, and the order in which they are searched.
///
/// ```
/// use std::collections::VecDeque;
/// use std::sync::Mutex;
/// use gmp_core::policy::{G, M, P, Policy, Reason, Wake};
///
/// /// The newest G runs first.
/// struct Stack<T>(Mutex<VecDeque<T>>);
///
/// impl<T: G> Policy<T> for Stack<T> {
///     type Local = ();
///     type Remote = ();
///
///     fn add_processor(&self, _id: usize) -> ((), ()) {
///         ((), ())
///     }
///     fn enqueue(&self, _: Option<&mut ()>, g: T, _: Reason) -> Wake {
///         self.0.lock().unwrap().push_back(g);
///         Wake::Any
///     }
///     fn next(&self, _: &mut (), _: &impl P<G = T>, _: &impl M) -> Option<T> {
///         self.0.lock().unwrap().pop_back()
///     }
///     fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
///         !self.0.lock().unwrap().is_empty()
///     }
///     fn evict(&self, _: &mut ()) -> Vec<T> {
///         Vec::new()
///     }
/// }
///
/// let runtime = gmp_core::Builder::new(Stack(Mutex::default())).build()?;
/// assert_eq!(runtime.run(|| gmp_core::spawn(|| 6 * 7).join().unwrap()), 42);
/// # Ok::<(), gmp_core::BuildError>(())
/// ```
pub trait Policy<T: G>: Send + Sync + 'static {
    /// The half of a P's queues that only its holder touches.
    type Local: Send + 'static;
    /// The half of a P's queues that other Ps see.
    type Remote: Send + Sync + 'static;

    /// Makes the queues of a new P.
    fn add_processor(&self, id: usize) -> (Self::Local, Self::Remote);

    /// Queues a G, as Go's `runqput` does; or, with no `local`, `globrunqput` and `injectglist`.
    ///
    /// `local` belongs to the calling thread's P, if it has one.
    /// Any thread may call it, the monitor's too, so it must not block for long.
    #[doc(alias = "runqput", alias = "globrunqput", alias = "injectglist")]
    fn enqueue(&self, local: Option<&mut Self::Local>, g: T, reason: Reason) -> Wake;

    /// As [`enqueue`](Self::enqueue), with a view of the time and of all Ps. This is the one that the
    /// core calls, so a policy that wraps another must forward it.
    #[inline(always)]
    fn enqueue_with(
        &self,
        local: Option<&mut Self::Local>,
        g: T,
        reason: Reason,
        _processors: &impl Processors<G = T, Remote = Self::Remote>,
    ) -> Wake {
        self.enqueue(local, g, reason)
    }

    /// Picks the G that runs next on `p`: Go's `findRunnable`, with its `runqget` and `runqsteal`.
    ///
    /// After `None` the core checks once more timers, the network and every
    /// runnext, and then lets the M sleep.
    #[doc(alias = "findRunnable", alias = "runqget", alias = "runqsteal")]
    fn next(
        &self,
        local: &mut Self::Local,
        p: &impl P<G = T, Remote = Self::Remote>,
        m: &impl M,
    ) -> Option<T>;

    /// The G that follows one which yields, if the policy can name it without a search. The core then
    /// switches straight to that G, which spares it a visit to the M's thread-locals.
    ///
    /// It is asked only while runnext is empty, none of the P's timers is due, and runs are not
    /// [tracked](Self::tracking). `tick` is the [P's](P::tick). Return what [`next`](Self::next) would
    /// pick once the yielding G was queued, or `None` for a search. The yielding G comes to
    /// [`enqueue_with`](Self::enqueue_with) straight afterwards in either case. After `Some`, that
    /// call may run on some goroutine's thread-locals, as this one always may.
    #[inline(always)]
    fn next_after_yield(&self, _local: &mut Self::Local, _tick: u64) -> Option<T> {
        None
    }

    /// Whether a spinner on the P that owns `own` would find a G. Go asks `runqempty`.
    ///
    /// An M asks this just before it sleeps. A wrong "no" strands a G; a wrong
    /// "yes" keeps a thread spinning. Any thread may ask, the monitor's too.
    #[doc(alias = "runqempty")]
    fn has_work<'a>(
        &self,
        own: &Self::Remote,
        peers: impl Iterator<Item = &'a Self::Remote>,
    ) -> bool;

    /// Empties the queues of a P that is being removed.
    fn evict(&self, local: &mut Self::Local) -> Vec<T>;

    /// Whether a G that is runnable for this reason goes to its P's
    /// runnext. The G that was there comes to [`enqueue`](Self::enqueue).
    ///
    /// The answer for [`Reason::Woken`] also says whether a G that ends switches straight to its
    /// joiner. It is asked once, when the runtime is built.
    fn uses_run_next(&self, _reason: Reason) -> bool {
        false
    }

    /// Whether `join` on a G that has not started runs that G at once. The
    /// G's queue entry goes [stale](G::is_stale). It is asked once, when the runtime is built.
    fn join_runs_child(&self) -> bool {
        false
    }

    /// How many Gs in a row the core may take from runnext or `join` without
    /// calling [`next`](Self::next). It is asked once, when the runtime is built.
    fn streak(&self) -> u32 {
        64
    }

    /// How long a G, or a chain of runnext Gs, may keep a P. It is asked once, when the runtime
    /// is built.
    ///
    /// If [`running`](Self::running) gives slices of its own, this should be the shortest of them,
    /// since a monitor goes by it in how often it looks.
    #[doc(alias = "forcePreemptNS")]
    fn time_slice(&self) -> Duration {
        DEFAULT_TIME_SLICE
    }

    /// Drops [stale](G::is_stale) entries, and returns how many entries it
    /// looked at and kept. The core waits for as many to go stale before it
    /// calls again, so a sweep may walk whole queues.
    fn sweep(&self, _local: &mut Self::Local) -> usize {
        0
    }

    /// What dumps and metrics call it. The default is the type's name, without its path and its
    /// parameters. It is asked once, when the runtime is built.
    fn name(&self) -> String {
        let full = std::any::type_name::<Self>();
        let path = full.split('<').next().unwrap_or(full);
        path.rsplit("::").next().unwrap_or(path).to_owned()
    }

    /// How many entries a P's queues hold, for reports. Any thread may ask.
    fn local_len(&self, _remote: &Self::Remote) -> usize {
        0
    }

    /// How many entries the queues hold that all Ps share, for reports.
    fn global_len(&self) -> usize {
        0
    }

    /// The number of Ps is now `procs`. Those from `procs` up will be evicted.
    ///
    /// A policy that puts Gs in other Ps' queues must keep them from one that has been evicted. It
    /// can close that queue in [`evict`](Self::evict), under the queue's own lock.
    fn resized(&self, _procs: usize) {}

    /// Whether the core calls [`running`](Self::running), [`stopping`](Self::stopping),
    /// [`charge`](Self::charge), [`ended`](Self::ended) and [`may_follow`](Self::may_follow). It is
    /// asked once, when the runtime is built.
    fn tracking(&self) -> Tracking {
        Tracking::Off
    }

    /// `g` starts a run on the P that owns `local`. Returns the length of its time slice.
    ///
    /// With `None` that is [`time_slice`](Self::time_slice), which a monitor may let a G overrun
    /// while no other wants the P. A slice that is given here ends in any case, and one of zero ends
    /// at the first checkpoint. The answer is ignored for a G that has
    /// [inherited](StartReason::Inherited) a slice.
    fn running(&self, _local: &mut Self::Local, _g: &T, _start: Start) -> Option<Duration> {
        None
    }

    /// The run of `g` on the P that owns `local` is over. The G is in no queue yet, and cannot start
    /// another run before this returns. The monitor's thread may call it, so it must not block for
    /// long.
    fn stopping(&self, _local: &mut Self::Local, _g: &T, _stop: Stop) {}

    /// Gs of `group` have held the P that owns `local` for `ran` more: Linux's `update_curr`.
    ///
    /// It is called each time that the P reads the clock, which with short runs is far less often
    /// than [`stopping`](Self::stopping). The group is the one that they started their runs in.
    #[doc(alias = "update_curr")]
    fn charge(&self, _local: &mut Self::Local, _group: &GroupInfo, _ran: Duration) {}

    /// `g` has ended, with a P or without one, and its last run has stopped. It is called once for
    /// each G, but for those that shutdown cancels or leaks.
    fn ended(&self, _g: &T) {}

    /// Whether `g` may run straight after `current`, in the same time slice and ahead of the queues.
    /// It narrows [`uses_run_next`](Self::uses_run_next) and
    /// [`join_runs_child`](Self::join_runs_child), say to Gs of one group or one priority.
    ///
    /// It is asked when `current` spawns or wakes `g`, which goes to
    /// [`enqueue_with`](Self::enqueue_with) if refused. It is asked again before each direct switch,
    /// and then the P searches instead, with `g` left in its queue or in runnext.
    fn may_follow(&self, _local: &mut Self::Local, _current: &T, _g: &T) -> bool {
        true
    }

    /// Whether a G that a timer or the network wakes may [preempt](Wake::Preempt) another. It is
    /// asked once, when the runtime is built. Other wake-ups may preempt whatever this says.
    ///
    /// A P looks at those only between two runs. With `true` the monitor does so too while every P
    /// is busy, and their Gs come to [`enqueue_with`](Self::enqueue_with) with no P.
    fn preempts(&self) -> bool {
        false
    }

    /// Whether it [preempts](Self::preempts) to get past Gs that compute for long, and not because one G
    /// is more urgent than another. It is asked once, when the runtime is built.
    ///
    /// With `true` the monitor looks at timers and the network only while it has lately seen a slice use
    /// about a millisecond of CPU time. So Gs that are slow because the machine is overloaded are left
    /// alone, and the first G that wakes beside a new hog may wait that long.
    fn preempts_only_hogs(&self) -> bool {
        false
    }

    /// The earliest time at which a search on the P that owns `own` would find a G that the policy
    /// is holding back, as it does with a group that has reached its [cap](GroupInfo::cap).
    ///
    /// It is asked whenever [`has_work`](Self::has_work) says no, which that should for such Gs. The
    /// P then goes idle, and searches again at this time. So every queued G must be covered by one of
    /// the two answers. A time that has passed counts as work.
    fn throttled_until<'a>(
        &self,
        _own: &Self::Remote,
        _peers: impl Iterator<Item = &'a Self::Remote>,
    ) -> Option<Instant> {
        None
    }

    /// The runtime is shutting down, so hold no G back any longer: each must run once more to
    /// unwind, and one that does not within the grace is leaked. The Ps that wait for
    /// [such Gs](Self::throttled_until) then search at once.
    fn shutting_down(&self) {}

    /// Whether it decides all that is otherwise left to timing or chance, as a test's policy does.
    /// It is asked once, when the runtime is built.
    ///
    /// A slice of zero then ends at a [switch point](crate::switch_point) too, and
    /// [`choose`](Self::choose) is called.
    fn controls_choices(&self) -> bool {
        false
    }

    /// The running G has several `options` that are all correct, such as the cases of a `select!`.
    /// Returns the number of the one that it is to try first, from 0, or `None` to leave it to
    /// chance. The G may hold a channel's lock, so this must not use a channel.
    fn choose(&self, _options: usize) -> Option<usize> {
        None
    }
}
