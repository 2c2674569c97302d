//! The once-only checks.
//!
//! Each goroutine, message and other value carries a [`Token`]. Every token must
//! be dropped exactly once. A goroutine's or a message's must also be *spent*,
//! by running or arriving, exactly once; or at most once, if a shutdown cuts it short.
//!
//! The books are static and a token is only a number, so they stay sound when a
//! bug has copied one. Their counts order nothing, and so hide no missing fence
//! behind an acquire or a release.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

/// Far more than one episode issues.
const CAPACITY: usize = 1 << 18;
const SPENT: u8 = 1;
const DROPPED: u8 = 2;

/// By number, in a ring.
static MARKS: [AtomicU8; CAPACITY] = [const { AtomicU8::new(0) }; CAPACITY];
static NEXT: AtomicU64 = AtomicU64::new(0);
/// The first number of this episode.
static FIRST: AtomicU64 = AtomicU64::new(0);
static ISSUED: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
static UNSPENT: AtomicU64 = AtomicU64::new(0);
static UNDROPPED: AtomicU64 = AtomicU64::new(0);
static SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Goroutine,
    Message,
    /// Need not be spent.
    Value,
}

#[derive(Debug)]
pub(super) struct Token {
    kind: Kind,
    number: u64,
}

impl Token {
    pub(super) fn new(kind: Kind) -> Self {
        let number = NEXT.fetch_add(1, Relaxed);
        let in_episode = number - FIRST.load(Relaxed);
        assert!(in_episode < CAPACITY as u64, "an episode ran away");
        ISSUED[kind as usize].fetch_add(1, Relaxed);
        UNSPENT.fetch_add((kind != Kind::Value).into(), Relaxed);
        UNDROPPED.fetch_add(1, Relaxed);
        MARKS[number as usize % CAPACITY].store(0, Relaxed);
        Self { kind, number }
    }

    /// Its goroutine runs, or its message has arrived.
    pub(super) fn spend(&self) {
        assert!(self.mark(SPENT) == 0, "{self:?} ran or arrived twice");
        UNSPENT.fetch_sub((self.kind != Kind::Value).into(), Relaxed);
    }

    /// Returns the marks that it had before.
    fn mark(&self, mark: u8) -> u8 {
        let this_episode = FIRST.load(Relaxed)..NEXT.load(Relaxed);
        assert!(
            this_episode.contains(&self.number),
            "{self:?} is of no living episode"
        );
        MARKS[self.number as usize % CAPACITY].fetch_or(mark, Relaxed)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        let before = self.mark(DROPPED);
        assert!(before & DROPPED == 0, "{self:?} was dropped twice");
        let excused = self.kind == Kind::Value || is_shutting_down();
        assert!(before == SPENT || excused, "{self:?} never ran or arrived");
        UNDROPPED.fetch_sub(1, Relaxed);
    }
}

/// Begins an episode. All earlier tokens have been dropped.
pub(super) fn open() {
    FIRST.store(NEXT.load(Relaxed), Relaxed);
    UNSPENT.store(0, Relaxed);
    SHUTTING_DOWN.store(false, Relaxed);
}

/// From now on a goroutine may fail to run, and a message to arrive.
pub(super) fn expect_shutdown() {
    SHUTTING_DOWN.store(true, Relaxed);
}

pub(super) fn is_shutting_down() -> bool {
    SHUTTING_DOWN.load(Relaxed)
}

pub(super) fn unspent() -> u64 {
    UNSPENT.load(Relaxed)
}

pub(super) fn undropped() -> u64 {
    UNDROPPED.load(Relaxed)
}

/// Changes whenever a token is issued, spent or dropped.
pub(super) fn progress() -> [u64; 3] {
    [NEXT.load(Relaxed), unspent(), undropped()]
}

/// The tokens of each [`Kind`] in all episodes.
pub(super) fn totals() -> [u64; 3] {
    ISSUED.each_ref().map(|count| count.load(Relaxed))
}
