//! What a policy sees of the scheduler: [`G`], [`P`], [`M`], and in `enqueue` all [`Processors`].

use std::panic::Location;
use std::time::{Duration, Instant};

use super::{Event, GroupInfo, Reason, Wake};

/// A runnable goroutine, as a policy holds it.
///
/// Dropping one does not lose the goroutine: the core takes it back and runs it.
pub trait G: Send + 'static {
    /// A number that no other goroutine of this process has.
    fn id(&self) -> u64;

    /// Its own priority plus that of its [group](Self::group). Higher is more urgent; 0 is normal.
    fn priority(&self) -> i32 {
        0
    }

    /// The deadline it was spawned with.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// The group that it shares the CPU with, which for most Gs is [`GroupInfo::root`].
    fn group(&self) -> &GroupInfo {
        GroupInfo::root()
    }

    /// The number that the policy keeps with this goroutine, such as a level or a virtual run time.
    /// It is 0 until it is [set](Self::set_value), in a child too, and it ends with the goroutine.
    fn value(&self) -> u64 {
        0
    }

    /// Sets the [`value`](Self::value). Through a [stale](Self::is_stale) entry it does nothing.
    /// In the live runtime, a goroutine whose value is set takes 128 bytes more.
    fn set_value(&self, _value: u64) {}

    /// Where it was spawned.
    fn spawned_at(&self) -> Option<&'static Location<'static>> {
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
    /// from [`Policy::next`](super::Policy::next) and the core will. Its other answers may by now be
    /// those of another goroutine, so read a sort key once, when it is queued.
    fn is_stale(&self) -> bool {
        false
    }
}

/// The processor that is searching for a G.
pub trait P {
    /// The goroutines that it schedules.
    type G: G;
    /// The policy's [`Remote`](super::Policy::Remote).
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

    /// All Ps, as [`enqueue_with`](super::Policy::enqueue_with) sees them. Pass it on to that from
    /// the closures of [`fire_timers`](Self::fire_timers) and [`poll_network`](Self::poll_network).
    ///
    /// The default is made of the methods above, and so shows no running G.
    fn processors(&self) -> impl Processors<G = Self::G, Remote = Self::Remote> {
        SeenFrom(self)
    }
}

/// The Ps as any thread sees them, and the time. Each answer was true a moment ago, and costs
/// nothing unless it is asked for.
pub trait Processors {
    /// The goroutines that they schedule.
    type G: G;
    /// The policy's [`Remote`](super::Policy::Remote).
    type Remote;

    /// The number of the calling thread's P, if it has one.
    fn own(&self) -> Option<usize>;

    /// How many Ps there are.
    fn count(&self) -> usize;

    /// Whether no M holds that P.
    fn is_idle(&self, processor: usize) -> bool;

    /// The shared half of that P's queues. If the number of Ps is being lowered, a G that is put
    /// there may come too late for [`evict`](super::Policy::evict): see
    /// [`resized`](super::Policy::resized).
    fn remote(&self, processor: usize) -> &Self::Remote;

    /// Calls `look` with the G that runs on that P. It may have stopped by now, so only read it.
    ///
    /// It gives `None` if the P is idle or between two runs, and may always do so unless the policy
    /// [tracks runs](super::Policy::tracking). A P between two runs may have picked a G already, so
    /// a policy that would preempt the least urgent G should preempt such a P too.
    fn running<R>(&self, _processor: usize, _look: impl FnOnce(&Self::G) -> R) -> Option<R> {
        None
    }

    /// The time: the real one, or in a simulator the simulated one.
    fn now(&self) -> Instant;

    /// The time at which the caller's P last read the clock to [time a run](super::Tracking). It is
    /// much cheaper than [`now`](Self::now), which it falls back to if there is no such reading.
    /// It stands still while a G runs.
    fn coarse_now(&self) -> Instant {
        self.now()
    }
}

/// The default of [`P::processors`].
struct SeenFrom<'a, Searching: ?Sized>(&'a Searching);

impl<Searching: P + ?Sized> Processors for SeenFrom<'_, Searching> {
    type G = Searching::G;
    type Remote = Searching::Remote;

    fn own(&self) -> Option<usize> {
        Some(self.0.id())
    }

    fn count(&self) -> usize {
        self.0.count()
    }

    fn is_idle(&self, processor: usize) -> bool {
        self.0.is_idle(processor)
    }

    fn remote(&self, processor: usize) -> &Self::Remote {
        self.0.remote(processor)
    }

    fn now(&self) -> Instant {
        self.0.now()
    }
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
