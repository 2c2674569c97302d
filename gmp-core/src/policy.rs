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

use std::time::{Duration, Instant};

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
    /// The longest that a P busy-waits in one call, since it fires no timers meanwhile.
    pub const LONGEST_PAUSE: Duration = Duration::from_millis(1);
}

/// A runnable goroutine, as a policy holds it.
///
/// Dropping one does not lose the goroutine: the core takes it back and runs it.
pub trait G: Send + 'static {
    /// A number that no other goroutine of this process has.
    fn id(&self) -> u64;

    /// The priority it was spawned with. Higher is more urgent; 0 is normal.
    fn priority(&self) -> i32 {
        0
    }

    /// The deadline it was spawned with.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// The P that ran it last.
    fn last_processor(&self) -> Option<usize> {
        None
    }

    /// Whether it has run before, and so holds a stack.
    fn has_started(&self) -> bool;

    /// Whether the goroutine was run by other means, such as a `join`, while
    /// this entry was queued. A stale entry stays stale. Drop it, or return it
    /// from [`Policy::next`] and the core will. Its other answers may by now be
    /// those of another goroutine, so read a sort key once, when it is queued.
    fn is_stale(&self) -> bool {
        false
    }
}

/// The processor that is searching for a G.
pub trait P {
    /// The goroutines that it schedules.
    type G: G;
    /// The policy's [`Policy::Remote`].
    type Remote;

    /// Its number, from 0.
    fn id(&self) -> usize;

    /// How many Ps there are.
    fn count(&self) -> usize;

    /// How many time slices it has begun: Go's `schedtick`. A G from runnext inherits the current
    /// slice and does not count, unless that slice is over.
    #[doc(alias = "schedtick")]
    fn tick(&self) -> u64;

    /// The number of every other P, once each, in a new random order.
    fn peers(&self) -> impl Iterator<Item = usize>;

    /// Whether no M holds that P.
    fn is_idle(&self, peer: usize) -> bool;

    /// The shared half of that P's queues.
    fn remote(&self, peer: usize) -> &Self::Remote;

    /// Empties its own runnext.
    #[doc(alias = "runnext")]
    fn take_next(&self) -> Option<Self::G>;

    /// Takes the G in a peer's runnext, if it is still there after
    /// `grace`. The peer is usually about to run it, with a warm cache. A
    /// grace of over 1 ms counts as 1 ms.
    fn steal_next(&self, peer: usize, grace: Duration) -> Option<Self::G>;

    /// Fires the due timers of the P numbered `owner`. Each G that they wake
    /// goes to this P's runnext or to `enqueue`. True if there were any.
    fn fire_timers(&self, owner: usize, enqueue: impl FnMut(Self::G, Reason) -> Wake) -> bool;

    /// Polls the network without blocking, unless another M is at it. Each
    /// ready G goes as in [`fire_timers`](Self::fire_timers).
    fn poll_network(&self, enqueue: impl FnMut(Self::G, Reason) -> Wake) -> bool;

    /// Asks for a wake-up on behalf of Gs that were moved between queues, and
    /// that an M going to sleep may have missed meanwhile.
    fn announce(&self, wake: Wake);

    /// Reports what the policy did, for counters and traces.
    fn note(&self, _event: Event) {}

    /// The time: the real one, or in a simulator the simulated one.
    fn now(&self) -> Instant;

    /// Busy-waits for a short while: `duration`, but no more than 1 ms.
    fn pause(&self, duration: Duration);
}

/// The thread that is searching for a G.
///
/// While a *spinner* searches, new work wakes no other thread. An M should
/// become one before it looks into other Ps' queues.
pub trait M {
    /// Whether it is a spinner.
    fn is_spinning(&self) -> bool;

    /// Makes it a spinner until its search ends.
    #[doc(alias = "becomeSpinning")]
    fn start_spinning(&self);

    /// How many spinners there are.
    #[doc(alias = "nmspinning")]
    fn spinners(&self) -> usize;

    /// How many Ps are not idle.
    fn busy_processors(&self) -> usize;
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
    /// It used up its time slice, whether it then yielded or lost its P.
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

    /// How many entries a P's queues hold, for reports. Any thread may ask.
    fn local_len(&self, _remote: &Self::Remote) -> usize {
        0
    }

    /// How many entries the queues hold that all Ps share, for reports.
    fn global_len(&self) -> usize {
        0
    }

    /// The number of Ps is now `procs`. Those from `procs` up will be evicted.
    fn resized(&self, _procs: usize) {}
}

/// Every P but one, in the order that Go's thieves use: from a random start, by
/// a random stride that is coprime to their number.
#[derive(Clone, Debug)]
#[doc(alias = "randomOrder", alias = "stealOrder")]
pub struct PeerOrder {
    own: usize,
    count: usize,
    position: usize,
    stride: usize,
    left: usize,
}

impl PeerOrder {
    /// The numbers below `count` other than `own`, in an order that `random` picks.
    pub fn new(own: usize, count: usize, random: u64) -> Self {
        let modulus = count.max(1);
        let mut stride = (random >> 32) as usize % modulus + 1;
        while greatest_common_divisor(stride, modulus) != 1 {
            stride += 1;
        }
        Self {
            own,
            count,
            position: random as u32 as usize % modulus,
            stride,
            left: count,
        }
    }
}

impl Iterator for PeerOrder {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        loop {
            self.left = self.left.checked_sub(1)?;
            self.position = (self.position + self.stride) % self.count;
            if self.position != self.own {
                return Some(self.position);
            }
        }
    }
}

fn greatest_common_divisor(mut a: usize, mut b: usize) -> usize {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
