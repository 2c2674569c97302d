//! Checks that each goroutine runs once, each message arrives once, and each value is dropped once.
//!
//! Each of them carries a [`Tracked`], which must be dropped exactly once. That of a goroutine or a
//! message must also be consumed exactly once, when it runs or arrives. After a shutdown has begun,
//! it may be dropped without that.
//!
//! A `Tracked` holds only a number, and its state is in statics. So a bug that duplicates one fails
//! an assertion here, where a `Box` would be freed twice. All accesses are `Relaxed`: an acquire or
//! a release here could supply an ordering that the runtime lacks, and so hide that bug.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

/// Far more than one iteration creates.
const CAPACITY: usize = 1 << 18;
const CONSUMED: u8 = 1;
const DROPPED: u8 = 2;

/// The `CONSUMED` and `DROPPED` flags of each [`Tracked`], at its number modulo the capacity.
static FLAGS: [AtomicU8; CAPACITY] = [const { AtomicU8::new(0) }; CAPACITY];
static NEXT: AtomicU64 = AtomicU64::new(0);
/// The first number of this iteration.
static FIRST: AtomicU64 = AtomicU64::new(0);
static CREATED: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
static UNCONSUMED: AtomicU64 = AtomicU64::new(0);
static UNDROPPED: AtomicU64 = AtomicU64::new(0);
static SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Goroutine,
    Message,
    /// Need not be consumed.
    Value,
}

#[derive(Debug)]
pub(super) struct Tracked {
    kind: Kind,
    number: u64,
}

impl Tracked {
    pub(super) fn new(kind: Kind) -> Self {
        let number = NEXT.fetch_add(1, Relaxed);
        let in_iteration = number - FIRST.load(Relaxed);
        assert!(
            in_iteration < CAPACITY as u64,
            "an iteration tracks too many values"
        );
        CREATED[kind as usize].fetch_add(1, Relaxed);
        UNCONSUMED.fetch_add((kind != Kind::Value).into(), Relaxed);
        UNDROPPED.fetch_add(1, Relaxed);
        FLAGS[number as usize % CAPACITY].store(0, Relaxed);
        Self { kind, number }
    }

    /// Its goroutine runs, or its message has arrived.
    pub(super) fn consume(&self) {
        assert!(
            self.set_flag(CONSUMED) == 0,
            "{self:?} ran or arrived twice"
        );
        UNCONSUMED.fetch_sub((self.kind != Kind::Value).into(), Relaxed);
    }

    /// Sets a flag, and returns the flags that were set before.
    fn set_flag(&self, flag: u8) -> u8 {
        let this_iteration = FIRST.load(Relaxed)..NEXT.load(Relaxed);
        assert!(
            this_iteration.contains(&self.number),
            "{self:?} is not from this iteration"
        );
        FLAGS[self.number as usize % CAPACITY].fetch_or(flag, Relaxed)
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let before = self.set_flag(DROPPED);
        assert!(before & DROPPED == 0, "{self:?} was dropped twice");
        let may_be_unconsumed = self.kind == Kind::Value || is_shutting_down();
        assert!(
            before == CONSUMED || may_be_unconsumed,
            "{self:?} never ran or arrived"
        );
        UNDROPPED.fetch_sub(1, Relaxed);
    }
}

/// Begins an iteration. All values of earlier ones have been dropped.
pub(super) fn begin_iteration() {
    FIRST.store(NEXT.load(Relaxed), Relaxed);
    UNCONSUMED.store(0, Relaxed);
    SHUTTING_DOWN.store(false, Relaxed);
}

/// From now on a goroutine may fail to run, and a message to arrive.
pub(super) fn expect_shutdown() {
    SHUTTING_DOWN.store(true, Relaxed);
}

pub(super) fn is_shutting_down() -> bool {
    SHUTTING_DOWN.load(Relaxed)
}

pub(super) fn unconsumed() -> u64 {
    UNCONSUMED.load(Relaxed)
}

pub(super) fn undropped() -> u64 {
    UNDROPPED.load(Relaxed)
}

/// Changes whenever a [`Tracked`] is created, consumed or dropped.
pub(super) fn progress() -> [u64; 3] {
    [NEXT.load(Relaxed), unconsumed(), undropped()]
}

/// How many of each [`Kind`] were created, in all iterations.
pub(super) fn totals() -> [u64; 3] {
    CREATED.each_ref().map(|count| count.load(Relaxed))
}
