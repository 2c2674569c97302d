//! What each group has used, on all Ps together.
//!
//! Every field is an atomic of its own, and none orders anything. A reading that is out of date
//! gives some group one slice too early, which its virtual run time then makes up for.
//!
//! Virtual times are `f64`s, which lose precision over the years where an integer would overflow.
//! They are never negative, so their bits compare as they do.

use std::cmp::Reverse;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use gmp_core::policy::GroupInfo;

use crate::ranked::{Table, nanos};

/// The most slices that a group can be owed: EEVDF's limit on lag.
const MOST_LAG: f64 = 4.0;
/// By how many slices a group must be behind another to preempt it, or to move to its P.
const GRANULARITY: f64 = 0.5;
/// A capped group can save up its share of this much time.
const CAP_BURST: Duration = Duration::from_millis(20);
/// The longest that one charge holds a group, so that no cap is too small to count with.
const LONGEST_HOLD: Duration = Duration::from_secs(3600);
/// Priorities that differ by a multiple of this share a virtual clock.
const CLOCKS: usize = 64;

/// The smallest runs first.
pub(super) type Urgency = (Reverse<i32>, u64);

#[derive(Default)]
struct Group {
    /// One more than the id of the group that has this index, or 0.
    id: AtomicU64,
    weight: AtomicU32,
    priority: AtomicI32,
    is_capped: AtomicBool,
    /// The time by which its cap has paid for all that it has run. It is held until then.
    release: AtomicU64,
    /// The nanoseconds that it has run, each divided by its weight at the time.
    virtual_time: CachePadded<AtomicU64>,
}

/// Real times are nanoseconds since `origin`.
pub(super) struct Groups {
    pub(super) slice: Duration,
    groups: Table<Group>,
    /// The greatest virtual time at which a group was picked. Each priority has its own, or the time
    /// of an urgent group would make all those below it seem owed alike.
    clocks: CachePadded<[AtomicU64; CLOCKS]>,
    origin: OnceLock<Instant>,
    /// The latest time that a P has told of. It is kept up only while some group is held.
    now: AtomicU64,
    /// The latest `release` of any group.
    last_release: AtomicU64,
}

impl Groups {
    pub(super) fn new(slice: Duration) -> Self {
        Self {
            slice,
            groups: Table::new(),
            clocks: CachePadded::new([const { AtomicU64::new(0) }; CLOCKS]),
            origin: OnceLock::new(),
            now: AtomicU64::new(0),
            last_release: AtomicU64::new(0),
        }
    }

    /// Copies a group's settings, which can be read only while one of its Gs is at hand.
    #[inline]
    pub(super) fn read_settings(&self, info: &GroupInfo) {
        let group = self.groups.get(info.index());
        if group.id.load(Relaxed) != info.id() + 1
            || group.weight.load(Relaxed) != info.weight()
            || group.priority.load(Relaxed) != info.priority()
            || group.is_capped.load(Relaxed) != info.cap().is_some()
        {
            Self::change_settings(group, info);
        }
    }

    #[cold]
    fn change_settings(group: &Group, info: &GroupInfo) {
        group.weight.store(info.weight(), Relaxed);
        group.is_capped.store(info.cap().is_some(), Relaxed);
        let is_new = group.id.swap(info.id() + 1, Relaxed) != info.id() + 1;
        let has_moved = group.priority.swap(info.priority(), Relaxed) != info.priority();
        if is_new || has_moved {
            // It starts as a group that has been idle does.
            group.virtual_time.store(0, Relaxed);
        }
        if is_new || info.cap().is_none() {
            group.release.store(0, Relaxed);
        }
    }

    #[inline]
    fn clock(&self, group: &Group) -> &AtomicU64 {
        &self.clocks[group.priority.load(Relaxed) as usize % CLOCKS]
    }

    /// One slice, in the group's virtual time.
    fn virtual_slice(&self, group: &Group) -> f64 {
        nanos(self.slice) as f64 / f64::from(group.weight.load(Relaxed).max(1))
    }

    /// The virtual time with these bits, moved up to where the group is owed no more than it may be.
    fn limit_lag(&self, group: &Group, bits: u64) -> f64 {
        let clock = f64::from_bits(self.clock(group).load(Relaxed));
        f64::from_bits(bits).max(clock - MOST_LAG * self.virtual_slice(group))
    }

    /// The group's place in the order, if it were to run for `slices` more.
    fn urgency_after(&self, index: usize, slices: f64) -> Urgency {
        let group = self.groups.get(index);
        let time = self.limit_lag(group, group.virtual_time.load(Relaxed));
        let time = time + slices * self.virtual_slice(group);
        (Reverse(group.priority.load(Relaxed)), time.to_bits())
    }

    pub(super) fn urgency(&self, index: usize) -> Urgency {
        self.urgency_after(index, 0.0)
    }

    /// Whether the first group should clearly run before the other.
    #[inline(never)]
    pub(super) fn is_owed_more(&self, index: usize, other: usize) -> bool {
        !self.is_held(index)
            && (self.is_held(other) || self.urgency_after(index, GRANULARITY) < self.urgency(other))
    }

    /// A search has found no group that is owed more than this one.
    #[inline]
    pub(super) fn note_pick(&self, index: usize) {
        let group = self.groups.get(index);
        let (clock, time) = (self.clock(group), group.virtual_time.load(Relaxed));
        if time > clock.load(Relaxed) {
            clock.fetch_max(time, Relaxed);
        }
    }

    pub(super) fn charge(&self, info: &GroupInfo, ran: Duration) {
        self.read_settings(info);
        let group = self.groups.get(info.index());
        let cost = nanos(ran) as f64 / f64::from(info.weight().max(1));
        let add = |bits| Some((self.limit_lag(group, bits) + cost).to_bits());
        _ = group.virtual_time.fetch_update(Relaxed, Relaxed, add);
    }

    #[inline]
    pub(super) fn is_capped(&self, index: usize) -> bool {
        self.groups.get(index).is_capped.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn is_held(&self, index: usize) -> bool {
        let now = self.now.load(Relaxed);
        self.last_release.load(Relaxed) > now && self.groups.get(index).release.load(Relaxed) > now
    }

    /// The time until which the group is held, which may have passed.
    pub(super) fn release(&self, index: usize) -> Option<Instant> {
        let release = self.groups.get(index).release.load(Relaxed);
        Some(*self.origin.get()? + Duration::from_nanos(release))
    }

    /// Takes away what the group has saved beyond [`CAP_BURST`], and says whether it may run.
    #[inline(never)]
    pub(super) fn begin_capped_run(&self, index: usize, now: Instant) -> bool {
        let earliest = self.set_time(now).saturating_sub(nanos(CAP_BURST));
        let release = &self.groups.get(index).release;
        if release.load(Relaxed) < earliest {
            release.fetch_max(earliest, Relaxed);
        }
        !self.is_held(index)
    }

    /// A group with a tenth of all Ps pays for each millisecond on one of two Ps with five.
    pub(super) fn charge_cap(&self, info: &GroupInfo, ran: Duration, procs: usize) {
        // Without an origin, no run has begun under a cap yet.
        if let (Some(cap), Some(_)) = (info.cap(), self.origin.get()) {
            let price = (nanos(ran) as f64 / (cap * procs as f64)) as u64;
            let price = price.min(nanos(LONGEST_HOLD));
            let release = &self.groups.get(info.index()).release;
            let release = release.fetch_add(price, Relaxed) + price;
            self.last_release.fetch_max(release, Relaxed);
        }
    }

    /// Reads the time if some group may be held.
    #[inline]
    pub(super) fn advance(&self, now: impl FnOnce() -> Instant) {
        if self.last_release.load(Relaxed) > self.now.load(Relaxed) {
            self.set_time(now());
        }
    }

    fn set_time(&self, now: Instant) -> u64 {
        let now = nanos(now - *self.origin.get_or_init(|| now));
        if now > self.now.load(Relaxed) {
            self.now.fetch_max(now, Relaxed);
        }
        now
    }

    pub(super) fn release_all(&self) {
        self.now.store(u64::MAX, Relaxed);
    }
}
