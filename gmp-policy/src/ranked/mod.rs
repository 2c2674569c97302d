//! What the policies that rank their Gs have in common: a queue on each P, stealing, and preemption.
//!
//! Such a policy is a [`Ranking`], which says how urgent a G is, inside a [`Ranked`].
//!
//! | a G that | goes to |
//! |---|---|
//! | is spawned or woken, and would be next on that P in any case | runnext |
//! | comes from any other thread that has a P | that P's queue |
//! | comes from a thread with none | the inbox, which the next search empties into its P's queue |
//!
//! If the G outranks one that runs, the P with the least urgent G is preempted. `search.rs` has how a
//! P then finds it, wherever it is.
//!
//! Each queue has a lock, which as a rule only its own P takes, and no thread holds two. The atomics
//! beside it order nothing. The core fences between a push and its wake-up, and between idling a P
//! and asking for work, so one of the two sides always sees the other. A search that moves Gs from
//! one queue to another announces them anew. What a P runs is only a hint: if it is out of date, a
//! G is preempted in vain, or an urgent one waits for the end of a slice.

pub(crate) mod any;
mod list;
mod preempt;
mod preset;
mod ranking;
mod runs;
mod search;
mod state;
mod table;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use gmp_core::policy::{G, Processors, Reason, Wake};

pub(crate) use self::list::{Ageing, Entry, RankedList, Taken};
pub(crate) use self::preset::{fixed_rank_policy, ranked_policy};
pub(crate) use self::ranking::{Class, NO_CLASS, Queue, Ranking};
pub use self::state::RankedLocal;
use self::state::Shared;
pub(crate) use self::table::Table;
use crate::steps::Stealing;

/// How many Gs may follow each other without a search. A search breaks up the depth-first order of
/// `join`, and `may_follow` has weighed each of them, so this is more than Go's order allows.
pub(crate) const STREAK: u32 = 256;

/// The settings of a ranked policy. A period of 0 is never.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) slice: Duration,
    pub(crate) ageing: u64,
    pub(crate) preempts: bool,
    pub(crate) poll_every: u64,
    pub(crate) stealing: Stealing,
    pub(crate) run_next: bool,
    pub(crate) join_runs_child: bool,
}

impl Tuning {
    pub(crate) fn new(slice: Duration, ageing: u64) -> Self {
        Self {
            slice,
            ageing,
            preempts: true,
            poll_every: 61,
            stealing: Stealing::GO,
            run_next: true,
            join_runs_child: true,
        }
    }
}

/// The methods that have the name of one of `Policy` do that one's job.
pub(crate) struct Ranked<T, R, Q = RankedList<T>> {
    pub(crate) ranking: R,
    pub(crate) tuning: Tuning,
    processors: Table<Shared<Q>>,
    procs: AtomicUsize,
    /// Whether any G has run that is not of `first_class`. Until then none can outrank another.
    is_mixed: AtomicBool,
    first_class: OnceLock<Class>,
    inbox: Mutex<Vec<Entry<T>>>,
    inbox_len: CachePadded<AtomicUsize>,
}

pub(crate) fn lock<V>(mutex: &Mutex<V>) -> MutexGuard<'_, V> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: G, R: Ranking<T>, Q: Queue<T, R>> Ranked<T, R, Q> {
    pub(crate) fn new(ranking: R, tuning: Tuning) -> Self {
        Self {
            ranking,
            tuning,
            processors: Table::new(),
            procs: AtomicUsize::new(0),
            is_mixed: AtomicBool::new(false),
            first_class: OnceLock::new(),
            inbox: Mutex::default(),
            inbox_len: CachePadded::default(),
        }
    }

    pub(crate) fn add_processor(&self, id: usize) -> RankedLocal {
        self.processors.get(id);
        self.procs.fetch_max(id + 1, Relaxed);
        RankedLocal::new(id)
    }

    pub(crate) fn resized(&self, procs: usize) {
        self.procs.store(procs, Relaxed);
    }

    /// Changes a P's queue, and brings the copies beside it up to date.
    #[inline(always)]
    fn change<V>(&self, shared: &Shared<Q>, change: impl FnOnce(&mut Q) -> V) -> V {
        let mut queue = lock(&shared.queue);
        let result = change(&mut queue);
        self.publish(shared, queue);
        result
    }

    #[inline(always)]
    fn publish(&self, shared: &Shared<Q>, mut queue: MutexGuard<'_, Q>) {
        shared.len.store(queue.len(), Relaxed);
        shared.first.set(queue.first(&self.ranking));
    }

    /// Adds a G to the queue of the P that owns `local`.
    #[inline(always)]
    fn admit(&self, local: &RankedLocal, queue: &mut Q, mut entry: Entry<T>) {
        // A G that was preempted goes on before its equals start. Otherwise each wake-up would begin
        // another hog, and those without checkpoints take a thread each.
        if local.interrupted.get().is_some_and(|id| id == entry.g.id()) {
            local.interrupted.set(None);
            entry.is_ahead = true;
        }
        queue.push(entry, &self.ranking);
    }

    #[inline(always)]
    fn push(&self, local: Option<&RankedLocal>, entry: Entry<T>) {
        let Some(local) = local else {
            return self.push_to_inbox(entry);
        };
        let own = self.processors.get(local.id);
        self.change(own, |queue| self.admit(local, queue, entry));
    }

    #[inline(never)]
    fn push_to_inbox(&self, entry: Entry<T>) {
        let mut inbox = lock(&self.inbox);
        inbox.push(entry);
        self.inbox_len.store(inbox.len(), Relaxed);
    }

    pub(crate) fn enqueue(&self, local: Option<&RankedLocal>, g: T, reason: Reason) -> Wake {
        let class = self.class(local, &g, reason);
        self.push(local, Entry::new(g, class));
        Wake::Any
    }

    #[inline(always)]
    fn class(&self, local: Option<&RankedLocal>, g: &T, reason: Reason) -> Class {
        let class = self.ranking.class(g, reason);
        if local.is_none_or(|local| local.class.get() != class) {
            self.ranking.meet(g);
        }
        class
    }

    #[inline(always)]
    pub(crate) fn enqueue_with(
        &self,
        local: Option<&RankedLocal>,
        g: T,
        reason: Reason,
        processors: &impl Processors,
    ) -> Wake {
        let class = self.class(local, &g, reason);
        let (near, preempts_nobody) = match local {
            Some(local) => (local.id, self.preempts_nobody(local, class, reason)),
            None => (g.last_processor().unwrap_or(0), false),
        };
        self.push(local, Entry::new(g, class));
        if preempts_nobody {
            return Wake::Any;
        }
        self.preempt_for(local, class, reason, near, processors)
    }

    /// `ids` are the numbers of the asking P and its peers.
    pub(crate) fn has_work(&self, ids: impl Iterator<Item = usize>) -> bool {
        let is_runnable = |shared: &Shared<Q>| {
            !R::IS_DYNAMIC || lock(&shared.queue).first(&self.ranking).is_some()
        };
        self.global_len() > 0 || self.occupied(ids).any(is_runnable)
    }

    pub(crate) fn throttled_until(&self, ids: impl Iterator<Item = usize>) -> Option<Instant> {
        let each = |shared: &Shared<Q>| lock(&shared.queue).throttled_until(&self.ranking);
        self.occupied(ids).filter_map(each).min()
    }

    fn occupied(&self, ids: impl Iterator<Item = usize>) -> impl Iterator<Item = &Shared<Q>> {
        let all = ids.map(|id| self.processors.get(id));
        all.filter(|shared| shared.len.load(Relaxed) > 0)
    }

    pub(crate) fn evict(&self, local: &RankedLocal) -> Vec<T> {
        let own = self.processors.get(local.id);
        own.running.set(None);
        let mut gs = self.change(own, Queue::drain);
        gs.retain(|g| !g.is_stale());
        gs
    }

    pub(crate) fn sweep(&self, local: &RankedLocal) -> usize {
        self.change(self.processors.get(local.id), Queue::sweep);
        self.local_len(local.id)
    }

    pub(crate) fn local_len(&self, id: usize) -> usize {
        self.processors.get(id).len.load(Relaxed)
    }

    #[inline]
    pub(crate) fn global_len(&self) -> usize {
        self.inbox_len.load(Relaxed)
    }

    pub(crate) fn shutting_down(&self) {
        self.ranking.shutting_down();
    }

    /// A timer's G is left out, since the core would put it there without asking `may_follow`.
    pub(crate) fn uses_run_next(&self, reason: Reason) -> bool {
        self.tuning.run_next && matches!(reason, Reason::Spawned | Reason::Woken)
    }
}

#[inline]
pub(crate) fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
