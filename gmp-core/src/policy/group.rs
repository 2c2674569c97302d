//! What a policy knows of a group of goroutines.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

/// The weight of the [root group](GroupInfo::root), and the default of cgroup's `cpu.weight`.
pub const DEFAULT_WEIGHT: u32 = 100;

/// The highest weight that a group may have, as in cgroup's `cpu.weight`. The lowest is 1.
pub const MAX_WEIGHT: u32 = 10_000;

/// The settings of a `SchedGroup`, from [`G::group`](super::G::group). They are wishes, which it is
/// up to the policy to meet, and the group's owner may change them at any time.
pub struct GroupInfo {
    index: usize,
    id: AtomicU64,
    weight: AtomicU32,
    priority: AtomicI32,
    /// The bits of an `f64`, or 0 for none.
    cap: AtomicU64,
}

impl GroupInfo {
    /// A group for a simulator or a test, whose [`id`](Self::id) is its `index`. Index 0 is the root
    /// group's.
    pub const fn new(index: usize, weight: u32) -> Self {
        Self {
            index,
            id: AtomicU64::new(index as u64),
            weight: AtomicU32::new(weight),
            priority: AtomicI32::new(0),
            cap: AtomicU64::new(0),
        }
    }

    /// Gives a [new](Self::new) group a [`priority`](Self::priority).
    #[must_use]
    pub fn with_priority(self, priority: i32) -> Self {
        self.set_priority(priority);
        self
    }

    /// Gives a [new](Self::new) group a [`cap`](Self::cap).
    #[must_use]
    pub fn with_cap(self, share: f64) -> Self {
        self.set_cap(Some(share));
        self
    }

    /// The group of the goroutines that were put in no other. Its index and id are 0, its weight is
    /// [`DEFAULT_WEIGHT`], and it has no priority and no cap.
    #[inline]
    pub fn root() -> &'static Self {
        static ROOT: GroupInfo = GroupInfo::new(0, DEFAULT_WEIGHT);
        &ROOT
    }

    /// A small number that no other living group has, with which to index a `Vec`. A new group takes
    /// the lowest that is free, so what a policy keeps for each group never needs to be removed.
    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// A number that no other group of this process ever has. It tells a group from an earlier one
    /// with the same index.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// Its share of the CPU, relative to those of the other groups that have work: from 1 to
    /// [`MAX_WEIGHT`].
    #[inline]
    pub fn weight(&self) -> u32 {
        self.weight.load(Relaxed)
    }

    /// What it adds to the priority of each of its goroutines.
    /// [`G::priority`](super::G::priority) includes it.
    #[inline]
    pub fn priority(&self) -> i32 {
        self.priority.load(Relaxed)
    }

    /// The most that it may use of the time of all Ps together, even if they are otherwise idle:
    /// over 0, and at most 1.
    #[inline]
    pub fn cap(&self) -> Option<f64> {
        let bits = self.cap.load(Relaxed);
        (bits != 0).then(|| f64::from_bits(bits))
    }

    /// Makes these the settings of a new group, which takes over the index.
    pub(crate) fn begin(&self, id: u64, weight: u32) {
        self.id.store(id, Relaxed);
        self.set_weight(weight);
        self.set_priority(0);
        self.set_cap(None);
    }

    pub(crate) fn set_weight(&self, weight: u32) {
        self.weight.store(weight, Relaxed);
    }

    pub(crate) fn set_priority(&self, priority: i32) {
        self.priority.store(priority, Relaxed);
    }

    pub(crate) fn set_cap(&self, share: Option<f64>) {
        self.cap.store(share.map_or(0, f64::to_bits), Relaxed);
    }
}

impl fmt::Debug for GroupInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupInfo")
            .field("index", &self.index)
            .field("id", &self.id())
            .field("weight", &self.weight())
            .field("priority", &self.priority())
            .field("cap", &self.cap())
            .finish()
    }
}
