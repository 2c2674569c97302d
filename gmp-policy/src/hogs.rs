//! How the default policy answers quickly beside Gs that only compute.
//!
//! It does not track runs, which would cost every switch. It goes by what it is told in any case: a
//! G that had to be stopped is a *hog*, and a G that a timer or the network wakes with no P at hand
//! was found by the monitor, because no P was searching. The monitor looks for such Gs only while it has
//! lately seen a slice use much CPU time, so an overloaded machine alone makes few hogs.
//!
//! | queue | holds | is served |
//! |---|---|---|
//! | `woken` | such a woken G, for which a P is preempted | first, but for one search in 8 |
//! | `interrupted` | a hog that was preempted within its slice | last, the newest first |
//! | `expired` | a hog whose slice is over | after those, the oldest first |
//!
//! So that hogs do not starve, a P keeps count of the time that it gives to other Gs while they wait,
//! and each unit of their own time pays off three. When it owes one slice, or 10 ms if that is less,
//! they go before all but the woken. When it owes three slices, a hog gets one that nothing preempts.
//! So hogs keep a quarter of the P.
//!
//! While the queues are empty, all this costs a search one load. One lock guards them, and their
//! length is copied to an atomic that orders nothing, as with the global queue.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use gmp_core::policy::{DEFAULT_TIME_SLICE, Event, G, P, Processors, Reason, Wake};

use crate::global_queue::{GlobalQueue, KEPT_CAPACITY};
use crate::local_queue::{LocalQueue, Thief};
use crate::ranked::lock;

/// The most woken Gs that a P takes in a row while others wait.
const WOKEN_IN_A_ROW: u32 = 7;
/// Other Gs may have this many times as much of a P as the hogs that wait for it.
const OTHERS_PER_HOG: u32 = 3;
/// How many Ps a wake-up chooses from, so that its cost does not grow with their number.
const PS_PER_WAKE: usize = 16;
/// With more interrupted hogs than this for each P, they go on before other Gs start. Otherwise each
/// wake-up would begin another, and those without checkpoints take a thread each.
const MOST_INTERRUPTED: usize = 2;

pub(crate) struct Hogs<T> {
    len: CachePadded<AtomicUsize>,
    woken_len: AtomicUsize,
    interrupted_len: AtomicUsize,
    /// How often the queues have become empty. An *episode* lasts from one such time to the next,
    /// and what a P owes the hogs lapses with it.
    episodes: AtomicU64,
    queues: Mutex<Queues<T>>,
}

struct Queues<T> {
    woken: VecDeque<T>,
    /// Each with the time at which its slice began.
    interrupted: VecDeque<(T, Instant)>,
    expired: VecDeque<T>,
    /// When an expired hog was last taken, or the first was queued.
    expired_served: Option<Instant>,
    /// By the number of the P.
    processors: Vec<Known>,
}

/// What is known of the G that a P runs.
#[derive(Clone, Copy, Default)]
struct Known {
    /// The id of the hog that it took last, and the time at which that one's slice began.
    hog: Option<(u64, Instant)>,
    preempted_at: Option<Instant>,
    /// When it began a slice that is not to be preempted.
    shielded_at: Option<Instant>,
}

/// Whose turn it is on one P. Its holder keeps this.
#[derive(Default)]
pub(crate) struct Turns {
    woken_in_a_row: Cell<u32>,
    /// The time that it has given to other Gs while hogs waited, less what hogs have had for it.
    owed: Cell<Duration>,
    /// When `owed` was last brought up to date, and in which episode.
    counted: Cell<Option<(Instant, u64)>>,
    /// Whether it has run a hog since then.
    runs_hog: Cell<bool>,
}

impl Turns {
    /// What the P owes the hogs at this time.
    fn owed_at(&self, now: Instant, episode: u64) -> Duration {
        let counted = self.counted.replace(Some((now, episode)));
        let (since, of) = counted.unwrap_or((now, episode));
        let (owed, passed) = (self.owed.get(), now - since);
        self.owed.set(if self.runs_hog.take() {
            owed.saturating_sub(passed.saturating_mul(OTHERS_PER_HOG))
        } else if of == episode {
            owed + passed
        } else {
            Duration::ZERO
        });
        self.owed.get()
    }
}

impl<T> Queues<T> {
    fn known(&mut self, id: usize) -> &mut Known {
        let len = self.processors.len().max(id + 1);
        self.processors.resize(len, Known::default());
        &mut self.processors[id]
    }

    fn expire(&mut self, g: T, now: Instant) {
        if self.expired.is_empty() {
            self.expired_served = Some(now);
        }
        self.expired.push_back(g);
    }
}

impl<T: G> Hogs<T> {
    pub(crate) fn new() -> Self {
        Self {
            len: CachePadded::default(),
            woken_len: AtomicUsize::new(0),
            interrupted_len: AtomicUsize::new(0),
            episodes: AtomicU64::new(0),
            queues: Mutex::new(Queues {
                woken: VecDeque::new(),
                interrupted: VecDeque::new(),
                expired: VecDeque::new(),
                expired_served: None,
                processors: Vec::new(),
            }),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    fn change<R>(&self, change: impl FnOnce(&mut Queues<T>) -> R) -> R {
        let mut queues = lock(&self.queues);
        let result = change(&mut queues);
        gmp_core::shrink_if_sparse(&mut queues.woken, KEPT_CAPACITY);
        gmp_core::shrink_if_sparse(&mut queues.expired, KEPT_CAPACITY);
        let (woken, interrupted) = (queues.woken.len(), queues.interrupted.len());
        let len = woken + interrupted + queues.expired.len();
        self.woken_len.store(woken, Relaxed);
        self.interrupted_len.store(interrupted, Relaxed);
        self.len.store(len, Relaxed);
        if len == 0 {
            self.episodes.fetch_add(1, Relaxed);
        }
        result
    }

    /// Whether a G belongs in one of these queues.
    #[inline(always)]
    pub(crate) fn takes(has_p: bool, reason: Reason) -> bool {
        reason == Reason::Preempted || !has_p && matches!(reason, Reason::Timer | Reason::Io)
    }

    #[cold]
    pub(crate) fn enqueue(
        &self,
        g: T,
        reason: Reason,
        slice: Duration,
        processors: &impl Processors<Remote = Thief<T>>,
    ) -> Wake {
        if reason != Reason::Preempted {
            return self.wake(g, slice, processors);
        }
        let now = processors.now();
        self.change(|queues| {
            let known = g.last_processor().map(|id| queues.known(id));
            let known = known.map(std::mem::take).unwrap_or_default();
            // Of a G that was not known to be a hog, the slice counts from its first preemption.
            let hog = known.hog.filter(|&(id, _)| id == g.id());
            let began = hog.map(|(_, began)| began).or(known.preempted_at);
            match began.filter(|&began| known.preempted_at.is_some() && now - began < slice) {
                Some(began) => queues.interrupted.push_back((g, began)),
                None => queues.expire(g, now),
            }
        });
        Wake::Any
    }

    /// Queues a woken G, and preempts the P that has gone longest without a search.
    fn wake(&self, g: T, slice: Duration, processors: &impl Processors<Remote = Thief<T>>) -> Wake {
        let (procs, now) = (processors.count(), processors.now());
        let first = g.last_processor().filter(|&id| id < procs).unwrap_or(0);
        let near = (first..procs).chain(0..first).take(PS_PER_WAKE);
        let any_is_idle = near.clone().any(|id| processors.is_idle(id));
        self.change(|queues| {
            queues.woken.push_back(g);
            let last_disturbed = |id| {
                let known = queues.known(id);
                let is_shielded = known.shielded_at.is_some_and(|at| now - at < slice);
                let searched = processors.remote(id).heartbeat().last();
                (!is_shielded && !any_is_idle).then_some((searched.max(known.preempted_at), id))
            };
            match near.filter_map(last_disturbed).min() {
                Some((_, victim)) => {
                    queues.known(victim).preempted_at = Some(now);
                    Wake::Preempt(victim)
                }
                None => Wake::Any,
            }
        })
    }

    /// The first step of a search, while [`len`](Self::len) is not 0. `just_woken` fires the P's
    /// timers and takes its runnext, since such a G goes before a hog whose turn it is.
    #[cold]
    #[inline(never)]
    pub(crate) fn first(
        &self,
        local: &LocalQueue<T>,
        p: &impl P<G = T>,
        slice: Duration,
        global: &GlobalQueue<T>,
        just_woken: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let (turns, now) = (&local.turns, p.now());
        let owed = turns.owed_at(now, self.episodes.load(Relaxed));

        let is_overdue = owed >= slice.saturating_mul(OTHERS_PER_HOG);
        let in_a_row = turns.woken_in_a_row.take();
        if in_a_row >= WOKEN_IN_A_ROW && !(local.is_empty() && global.is_empty()) {
            return None;
        }
        let take_woken = || {
            turns.woken_in_a_row.set(in_a_row.saturating_add(1));
            self.take_woken(p)
        };
        if self.woken_len.load(Relaxed) > 0 && !is_overdue {
            return take_woken();
        }
        let many_are_interrupted =
            self.interrupted_len.load(Relaxed) > MOST_INTERRUPTED * p.count();
        // However long the slice, a G that yields until a hog is done must soon let that hog run.
        if owed < slice.min(DEFAULT_TIME_SLICE) && !many_are_interrupted {
            return None;
        }
        // A hog's turn is none for the Gs in the other queues, so the count goes on.
        turns.woken_in_a_row.set(in_a_row);
        just_woken().or_else(|| {
            let hog = self.take_hog(local, p, slice, now, is_overdue);
            hog.or_else(take_woken)
        })
    }

    /// The last step of a search that has found nothing else.
    #[inline]
    pub(crate) fn last(
        &self,
        local: &LocalQueue<T>,
        p: &impl P<G = T>,
        slice: Duration,
    ) -> Option<T> {
        if self.len() == 0 {
            return None;
        }
        self.take_woken(p)
            .or_else(|| self.take_hog(local, p, slice, p.now(), false))
    }

    #[cold]
    fn take_woken(&self, p: &impl P<G = T>) -> Option<T> {
        let g = self.change(|queues| queues.woken.pop_front())?;
        p.note(Event::TookGlobal);
        Some(g)
    }

    #[cold]
    fn take_hog(
        &self,
        local: &LocalQueue<T>,
        p: &impl P<G = T>,
        slice: Duration,
        now: Instant,
        shields: bool,
    ) -> Option<T> {
        // This comes first, since taking the last hog ends the episode.
        local.turns.owed_at(now, self.episodes.load(Relaxed));
        let g = self.change(|queues| {
            let is_over = |(_, began): &mut (T, Instant)| now - *began >= slice;
            while let Some((g, _)) = queues.interrupted.pop_front_if(is_over) {
                queues.expire(g, now);
            }
            // New hogs may keep coming, each of which is interrupted at first.
            let is_overdue = |served| now - served >= slice.saturating_mul(2);
            let is_overdue =
                !queues.expired.is_empty() && queues.expired_served.is_some_and(is_overdue);
            let (g, began) = match queues.interrupted.pop_back_if(|_| !is_overdue) {
                Some(interrupted) => interrupted,
                None => {
                    queues.expired_served = Some(now);
                    (queues.expired.pop_front()?, now)
                }
            };
            *queues.known(p.id()) = Known {
                hog: Some((g.id(), began)),
                preempted_at: None,
                shielded_at: shields.then_some(now),
            };
            Some(g)
        })?;
        local.turns.runs_hog.set(true);
        p.note(Event::TookGlobal);
        Some(g)
    }
}
