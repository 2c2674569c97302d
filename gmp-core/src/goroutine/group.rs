//! The records of `SchedGroup`s.
//!
//! A G's record has room for only a 16-bit [`GroupIndex`], which leads into one table for the
//! process. Like the records of Gs, those of groups are reused and never freed. So a policy may read
//! the group of a stale entry, and nobody needs a lock to find one.
//!
//! A group lives while it has *references*: one for each handle, for each G in it, and for each P
//! whose clock is timing it. The root group has index 0, counts no references and always lives.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_utils::CachePadded;

use crate::context::on_machine_tls;
use crate::policy::{DEFAULT_WEIGHT, GroupInfo};
use crate::util::lock;

/// How many [`SchedGroup`](crate::SchedGroup)s a process may have at once.
pub const MAX_SCHED_GROUPS: usize = u16::MAX as usize;

/// How many records the table grows by.
const CHUNK: usize = 64;
/// How many references an M takes at once for the Gs that it spawns.
const BATCH: usize = 64;

static TABLE: [OnceLock<Box<[GroupRecord]>>; (MAX_SCHED_GROUPS + 1) / CHUNK] =
    [const { OnceLock::new() }; _];

struct GroupRecord {
    info: GroupInfo,
    /// The runtime that it was last [used in](GroupRef::note_runtime).
    last_runtime: AtomicU64,
    /// Every P writes these, so they are kept away from the settings, which every P reads.
    counts: CachePadded<Counts>,
}

#[derive(Default)]
struct Counts {
    references: AtomicUsize,
    /// The nanoseconds that Ps have charged to it.
    charged: AtomicU64,
    /// The most CPU time that anybody has been told of.
    reported: AtomicU64,
}

/// What is seldom needed of each group, and which indices are free.
struct Registry {
    /// By index, less one.
    details: Vec<Details>,
    free: BinaryHeap<Reverse<u16>>,
    last_id: u64,
}

#[derive(Default)]
struct Details {
    name: Arc<str>,
    /// The runtimes that it has been used in.
    runtimes: Vec<u64>,
}

fn with_registry<R>(work: impl FnOnce(&mut Registry) -> R) -> R {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
        details: Vec::new(),
        free: BinaryHeap::new(),
        last_id: 0,
    });
    // The monitor must never suspend the holder of this lock.
    on_machine_tls(|| work(&mut lock(&REGISTRY)))
}

/// Names a group, without keeping it alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GroupIndex(pub(crate) u16);

impl GroupIndex {
    pub(crate) const ROOT: Self = Self(0);

    #[inline]
    pub(crate) fn info(self) -> &'static GroupInfo {
        match self {
            Self::ROOT => GroupInfo::root(),
            _ => &self.record().info,
        }
    }

    /// One more reference to a group that is known to have one.
    #[inline]
    pub(crate) fn share(self) -> GroupRef {
        self.retain(1);
        GroupRef(self)
    }

    /// As `share`, for a group that may have ended. One with no reference left is about to be freed,
    /// and must not come back to life.
    pub(crate) fn try_share(self) -> Option<GroupRef> {
        let one_more = |count| (count != 0).then_some(count + 1);
        let retain = || {
            let references = &self.record().counts.references;
            references.fetch_update(Acquire, Relaxed, one_more).is_ok()
        };
        (self == Self::ROOT || retain()).then(|| GroupRef(self))
    }

    #[inline]
    fn record(self) -> &'static GroupRecord {
        let index = usize::from(self.0);
        let make = || {
            let first = index - index % CHUNK;
            let record = |index| GroupRecord {
                info: GroupInfo::new(index, DEFAULT_WEIGHT),
                last_runtime: AtomicU64::new(0),
                counts: CachePadded::default(),
            };
            (first..first + CHUNK).map(record).collect()
        };
        &TABLE[index / CHUNK].get_or_init(make)[index % CHUNK]
    }

    #[inline]
    fn retain(self, count: usize) {
        if self != Self::ROOT {
            self.record().counts.references.fetch_add(count, Relaxed);
        }
    }

    #[inline]
    pub(super) fn release(self, count: usize) {
        if self != Self::ROOT && count != 0 {
            self.release_counted(count);
        }
    }

    #[inline(never)]
    fn release_counted(self, count: usize) {
        // As for an `Arc`, this orders all use of the record before its reuse.
        if self.record().counts.references.fetch_sub(count, AcqRel) == count {
            with_registry(|registry| {
                registry.details[self.in_registry()] = Details::default();
                registry.free.push(Reverse(self.0));
            });
        }
    }

    fn in_registry(self) -> usize {
        usize::from(self.0) - 1
    }
}

/// One reference to a group.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct GroupRef(GroupIndex);

impl GroupRef {
    pub(crate) const ROOT: Self = Self(GroupIndex::ROOT);

    /// Makes a group, unless there are [`MAX_SCHED_GROUPS`] already.
    pub(crate) fn new(name: Arc<str>, weight: u32) -> Option<Self> {
        with_registry(|registry| {
            let index = match registry.free.pop() {
                Some(Reverse(index)) => GroupIndex(index),
                None => {
                    let index = u16::try_from(registry.details.len() + 1).ok()?;
                    registry.details.push(Details::default());
                    GroupIndex(index)
                }
            };
            registry.details[index.in_registry()].name = name;
            registry.last_id += 1;
            let record = index.record();
            record.info.begin(registry.last_id, weight);
            record.last_runtime.store(0, Relaxed);
            record.counts.charged.store(0, Relaxed);
            record.counts.reported.store(0, Relaxed);
            Some(index.share())
        })
    }

    /// The living groups that have been used in a runtime, by index.
    pub(crate) fn all_in(runtime_id: u64) -> Vec<Self> {
        with_registry(|registry| {
            let all = (1..=u16::MAX).map(GroupIndex).zip(&registry.details);
            all.filter(|(_, details)| details.runtimes.contains(&runtime_id))
                .filter_map(|(index, _)| index.try_share())
                .collect()
        })
    }

    #[inline]
    pub(crate) fn index(&self) -> GroupIndex {
        self.0
    }

    /// The name of a group other than the root.
    pub(crate) fn name(&self) -> Arc<str> {
        with_registry(|registry| Arc::clone(&registry.details[self.0.in_registry()].name))
    }

    /// Notes that a G of this runtime is put in the group. `on_first` is called at least for the
    /// first such G.
    pub(crate) fn note_runtime(&self, runtime_id: u64, on_first: impl FnOnce()) {
        if self.0 == GroupIndex::ROOT || self.0.record().last_runtime.load(Acquire) == runtime_id {
            return;
        }
        with_registry(|registry| {
            let runtimes = &mut registry.details[self.0.in_registry()].runtimes;
            if !runtimes.contains(&runtime_id) {
                runtimes.push(runtime_id);
            }
        });
        on_first();
        // Pairs with the load above, so that whoever skips `on_first` sees what it did.
        self.0.record().last_runtime.store(runtime_id, Release);
    }

    #[inline]
    pub(crate) fn charge(&self, nanos: u64) {
        if self.0 != GroupIndex::ROOT {
            // Pairs with `cpu_nanos`.
            self.0.record().counts.charged.fetch_add(nanos, Release);
        }
    }

    /// All that was charged to it, plus what `uncharged` finds that Ps have yet to charge. A P
    /// restarts its clock before it charges, so no time is counted twice. Some may be missed for a
    /// moment, so the answer is kept from going back.
    pub(crate) fn cpu_nanos(&self, uncharged: impl FnOnce() -> u64) -> u64 {
        let counts = &self.0.record().counts;
        let total = counts.charged.load(Acquire) + uncharged();
        counts.reported.fetch_max(total, Relaxed).max(total)
    }

    /// Leaves the reference with the caller, who stores the index in a G's record.
    #[inline]
    pub(super) fn into_index(self) -> GroupIndex {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Clone for GroupRef {
    fn clone(&self) -> Self {
        self.0.share()
    }
}

impl Drop for GroupRef {
    #[inline]
    fn drop(&mut self) {
        self.0.release(1);
    }
}

impl fmt::Debug for GroupRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.info().fmt(f)
    }
}

/// References to one group that an M keeps in stock, so that most Gs of that group begin and end
/// without writing to the count that all Ms share.
pub(super) struct SpareReferences {
    group: Cell<GroupIndex>,
    count: Cell<usize>,
}

impl SpareReferences {
    pub(super) fn new() -> Self {
        Self {
            group: Cell::new(GroupIndex::ROOT),
            count: Cell::new(0),
        }
    }

    /// Gives the caller one more reference to a group that is known to have one.
    #[inline(never)]
    pub(super) fn take(&self, group: GroupIndex) {
        if self.group.get() != group || self.count.get() == 0 {
            self.flush();
            group.retain(BATCH);
            self.group.set(group);
            self.count.set(BATCH);
        }
        self.count.update(|count| count - 1);
    }

    #[inline(never)]
    pub(super) fn put(&self, group: GroupIndex) {
        if self.group.get() == group {
            self.count.update(|count| count + 1);
        } else {
            group.release(1);
        }
    }

    pub(super) fn flush(&self) {
        let group = self.group.replace(GroupIndex::ROOT);
        group.release(self.count.take());
    }
}
