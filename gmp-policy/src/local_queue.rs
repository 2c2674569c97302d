//! A P's own run queue, Go's `runq`: one handle for the M that holds the P, and one for thieves.
//!
//! In the policies of this crate only the holder adds Gs. The holder and any number of thieves take
//! them.

use std::cell::Cell;
use std::sync::Arc;
use std::{fmt, iter, mem};

use gmp_core::policy::{G, Reason};
use gmp_core::{RingPusher, RunRing};

use crate::global_queue::GlobalQueue;
use crate::hogs::Turns;
use crate::ranked::RankedLocal;
use crate::shared_queue::{Discipline, SharedQueue};
use crate::stall::{Heartbeat, StallCheck};

/// The holder's end of a P's queue, which takes no lock.
///
/// Keep it in a policy's `Local`, and its [`Thief`] in the `Remote`. A policy with several levels or
/// groups keeps one for each.
///
/// ```
/// use gmp_core::policy::{G, M, P, Policy, Reason, Wake};
/// use gmp_policy::{LocalQueue, Thief};
///
/// /// A queue for each P, and one for the Gs that come from a thread without a P.
/// struct Stealing<T>(Thief<T>);
///
/// impl<T: G> Policy<T> for Stealing<T> {
///     type Local = LocalQueue<T>;
///     type Remote = Thief<T>;
///
///     fn add_processor(&self, _id: usize) -> (LocalQueue<T>, Thief<T>) {
///         LocalQueue::unbounded()
///     }
///     fn enqueue(&self, local: Option<&mut LocalQueue<T>>, g: T, _: Reason) -> Wake {
///         match local {
///             Some(local) => local.push_back(g),
///             None => self.0.push_back(g),
///         }
///         Wake::Any
///     }
///     fn next(
///         &self,
///         local: &mut LocalQueue<T>,
///         p: &impl P<G = T, Remote = Thief<T>>,
///         m: &impl M,
///     ) -> Option<T> {
///         self.0.pop().into_iter().for_each(|g| local.push_back(g));
///         local.pop().or_else(|| {
///             m.start_spinning();
///             p.peers().find_map(|peer| p.remote(peer).steal(32, local))
///         })
///     }
///     fn has_work<'a>(&self, own: &Thief<T>, mut peers: impl Iterator<Item = &'a Thief<T>>) -> bool {
///         !self.0.is_empty() || !own.is_empty() || peers.any(|peer| !peer.is_empty())
///     }
///     fn evict(&self, local: &mut LocalQueue<T>) -> Vec<T> {
///         local.drain()
///     }
/// }
///
/// let runtime = gmp_core::Builder::new(Stealing(LocalQueue::unbounded().1)).build()?;
/// assert_eq!(runtime.run(|| gmp_core::spawn(|| 6 * 7).join().unwrap()), 42);
/// # Ok::<(), gmp_core::BuildError>(())
/// ```
pub struct LocalQueue<T> {
    shared: Arc<Shared<T>>,
    pusher: RingPusher,
    capacity: usize,
    /// Never less than the queue's length, since it counts all but what thieves take. It spares a
    /// push the cost of reading the true length until the queue may be full. It wraps if Gs are added
    /// through a [`Thief`], which only makes the next push read that length.
    len_at_most: Cell<usize>,
    /// How many searches this P has made. Counted only where it stands in for the P's tick.
    searches: Cell<u64>,
    /// The tick at which the global queue has its next turn.
    global_turn: Cell<u64>,
    /// The G that follows a yield has been taken, and the one that yielded is yet to be queued.
    is_yield_answered: Cell<bool>,
    pub(crate) stall_check: StallCheck,
    pub(crate) turns: Turns,
    /// For a [`Composed`](crate::Composed) that ranks its Gs, and so keeps none in this queue.
    pub(crate) ranked: RankedLocal,
}

/// The end of a [`LocalQueue`] that any thread may use. A clone leads to the same queue.
pub struct Thief<T> {
    shared: Arc<Shared<T>>,
}

struct Shared<T> {
    entries: SharedQueue<T>,
    heartbeat: Heartbeat,
    /// The number of its P, in the policies of this crate.
    id: usize,
}

impl<T: G> LocalQueue<T> {
    /// Both ends of an empty queue that gives out its oldest G first, and grows as needed.
    pub fn unbounded() -> (Self, Thief<T>) {
        Self::new(0, usize::MAX - 1, Discipline::Fifo)
    }

    pub(crate) fn new(id: usize, capacity: usize, discipline: Discipline) -> (Self, Thief<T>) {
        let (pusher, ring) = RunRing::new();
        let shared = Arc::new(Shared {
            entries: SharedQueue::new(discipline, ring),
            heartbeat: Heartbeat::default(),
            id,
        });
        let queue = Self {
            shared: Arc::clone(&shared),
            pusher,
            capacity,
            len_at_most: Cell::new(0),
            searches: Cell::new(0),
            global_turn: Cell::new(0),
            is_yield_answered: Cell::new(false),
            stall_check: StallCheck::new(),
            turns: Turns::default(),
            ranked: RankedLocal::new(id),
        };
        (queue, Thief { shared })
    }

    pub(crate) fn heartbeat(&self) -> &Heartbeat {
        &self.shared.heartbeat
    }

    pub(crate) fn searches(&self) -> u64 {
        self.searches.get()
    }

    pub(crate) fn count_search(&self) {
        self.searches.update(|searches| searches + 1);
    }

    /// True once for each multiple of `period` that `tick` has reached, and never if `period` is 0.
    ///
    /// With a period of 1 it is always true. A P that found nothing wakes at the same tick, and its
    /// order may have no other step for the global queue.
    #[inline]
    pub(crate) fn take_global_turn(&self, period: u64, tick: u64) -> bool {
        let is_due = self.is_global_turn(period, tick);
        if is_due && period > 1 {
            let next_multiple = (tick - tick % period).saturating_add(period);
            self.global_turn.set(next_multiple);
        }
        is_due
    }

    #[inline]
    fn is_global_turn(&self, period: u64, tick: u64) -> bool {
        tick >= self.global_turn.get() && period != 0
    }

    /// `Policy::next_after_yield`, for an order in which this queue comes straight after the stall
    /// check, timers, runnext, and the global queue's turn in each `period`.
    #[inline(always)]
    pub(crate) fn pop_after_yield(&self, period: u64, tick: u64) -> Option<T> {
        // In a search the yielding G would come first, and make a full queue overflow.
        let may_be_full = self.len_at_most.get() >= self.capacity;
        if may_be_full || self.stall_check.is_next() || self.is_global_turn(period, tick) {
            return None;
        }
        let g = self.pop()?;
        // This stands in for a search, so it counts as one.
        self.stall_check.wants_clock();
        self.is_yield_answered.set(true);
        Some(g)
    }

    /// Whether a G that has yielded would have others ahead of it here. In an empty queue it would be
    /// picked again at once, ahead of the global queue.
    #[inline]
    pub(crate) fn has_others_to_yield_to(&self) -> bool {
        self.is_yield_answered.take() || !self.is_empty()
    }

    /// Whether it holds no entry, stale or not.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shared.entries.is_empty()
    }

    /// How many entries it holds, the stale ones too.
    pub fn len(&self) -> usize {
        self.shared.entries.len()
    }

    /// Adds `g` behind the others.
    #[inline]
    pub fn push_back(&self, g: T) {
        self.push_within_room(g);
    }

    /// How many more Gs fit. Thieves can only make this grow.
    pub(crate) fn room(&self) -> usize {
        self.len_at_most.set(self.shared.entries.len());
        self.capacity.saturating_sub(self.len_at_most.get())
    }

    fn half(&self) -> usize {
        self.capacity.div_ceil(2)
    }

    /// To be told of each G that the holder is about to queue, wherever it goes.
    #[inline]
    pub(crate) fn note_enqueue(&self, reason: Reason) {
        if reason == Reason::Preempted {
            // The last search was a whole slice ago, however quick those before it were.
            self.stall_check.cut_countdown();
        }
    }

    /// Takes the holder's next G. Go's `runqget`, apart from runnext, which the core keeps.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        let g = self.shared.entries.pop()?;
        self.len_at_most.update(|len| len.wrapping_sub(1));
        Some(g)
    }

    /// Adds `g`. If the queue is full, its older half and `g` go to `overflow`, as a rule. Go's
    /// `runqput`.
    #[inline]
    pub(crate) fn push(&self, g: T, overflow: &GlobalQueue<T>) {
        if self.len_at_most.get() < self.capacity {
            self.push_within_room(g);
        } else {
            self.push_or_overflow(g, overflow);
        }
    }

    /// Adds a G for which the caller has seen room.
    #[inline]
    pub(crate) fn push_within_room(&self, g: T) {
        self.len_at_most.update(|len| len.wrapping_add(1));
        self.shared.entries.push_own(&self.pusher, g);
    }

    /// Go's `runqputslow`.
    #[cold]
    fn push_or_overflow(&self, g: T, overflow: &GlobalQueue<T>) {
        if self.room() > 0 {
            // Thieves have taken some Gs since the length was last read.
            return self.push_within_room(g);
        }
        // Moving half at once pays for the global lock only once in many pushes.
        let mut moved = Vec::with_capacity(self.half() + 1);
        let is_newcomer_started = g.has_started();
        moved.extend(self.take_live(self.half()).chain([g]));
        // In a burst of spawns, the few Gs that have woken meanwhile stay. In the global queue they
        // would wait for thousands of first starts, each of which has to make a stack.
        let started = moved.iter().filter(|g| g.has_started()).count();
        if started == 0 || 2 * started >= moved.len() {
            return overflow.extend(moved.into_iter());
        }
        let newcomer = moved.pop_if(|_| is_newcomer_started);
        let older = Vec::from_iter(moved.extract_if(.., |g| g.has_started()).take(started));
        // This comes first, so that an M which is going to sleep finds work in one queue or the other.
        overflow.extend(moved.into_iter());
        // They keep their order, or each overflow would put the older ones last again.
        let staying = older.into_iter().chain(self.drain()).chain(newcomer);
        staying.for_each(|g| self.push_within_room(g));
    }

    /// Drops the stale entries, and returns how many others there are. The queue cannot remove
    /// from its middle, so each live entry is taken from the front and put at the back.
    pub fn sweep(&self) -> usize {
        let live = self.take_live(self.shared.entries.len());
        live.map(|g| self.push_within_room(g)).count()
    }

    /// Empties it, and returns the entries that are not stale, oldest first.
    pub fn drain(&self) -> Vec<T> {
        self.take_live(usize::MAX).collect()
    }

    /// Takes out the oldest entries, `most` at most, and yields those that are not stale.
    fn take_live(&self, most: usize) -> impl Iterator<Item = T> {
        iter::from_fn(|| self.shared.entries.pop_oldest())
            .take(most)
            .inspect(|_| self.len_at_most.update(|len| len.wrapping_sub(1)))
            .filter(|g| !g.is_stale())
    }
}

impl<T: G> Thief<T> {
    pub(crate) fn id(&self) -> usize {
        self.shared.id
    }

    pub(crate) fn heartbeat(&self) -> &Heartbeat {
        &self.shared.heartbeat
    }

    /// Whether the queue holds no entry, stale or not.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shared.entries.is_empty()
    }

    /// How many entries the queue holds, the stale ones too.
    pub fn len(&self) -> usize {
        self.shared.entries.len()
    }

    /// Adds `g` behind the others, from any thread.
    #[inline]
    pub fn push_back(&self, g: T) {
        self.shared.entries.push(g);
    }

    /// Takes the oldest G.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        // A look at an empty queue costs two loads, where a take also fences.
        (!self.is_empty()).then(|| self.shared.entries.pop_oldest())?
    }

    /// Takes the older half, rounded up, but `most` at most. Returns the G that its discipline runs
    /// first, and puts the rest into `own`, the thief's queue. Go's `runqsteal` and `runqgrab`.
    ///
    /// The M should be a spinner, since Gs on their way between two queues are seen in neither.
    pub fn steal(&self, most: usize, own: &LocalQueue<T>) -> Option<T> {
        // Most attempts find nothing. A look costs two loads, where a take also fences.
        if self.is_empty() {
            return None;
        }
        let half = self.len().div_ceil(2);
        let batch = half.min(most).min(own.half()).clamp(1, own.room() + 1);
        let mut stolen = iter::from_fn(|| self.shared.entries.pop_oldest()).take(batch);
        let mut first_to_run = stolen.next()?;
        for mut newer in stolen {
            if self.shared.entries.discipline() == Discipline::Lifo {
                mem::swap(&mut first_to_run, &mut newer);
            }
            own.push_within_room(newer);
        }
        Some(first_to_run)
    }
}

impl<T> Clone for Thief<T> {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
        }
    }
}

impl<T> fmt::Debug for LocalQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "LocalQueue({} of {})",
            self.shared.entries.len(),
            self.capacity
        )
    }
}

impl<T> fmt::Debug for Thief<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Thief({} to steal from)", self.shared.entries.len())
    }
}
