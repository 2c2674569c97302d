//! Learning where a program blocks without announcing it. Go needs none of this, since its library
//! announces every call.
//!
//! The monitor takes some hundred microseconds to find a blocked thread, and the P does nothing
//! meanwhile. That is no matter once in a while, but it caps a server whose every request blocks. So
//! the runtime remembers the *sites* whose runs block: where the G was spawned, and where it last
//! stopped. A run from such a site hands its P off as it begins, as if it had called `blocking`.
//!
//! Nobody sees whether that run does block. So a site is granted only a number of hand-offs, and
//! then keeps its P again. If the monitor soon finds it blocked once more, the next grant is twice as
//! large. Thus a site that has stopped blocking wastes about as many hand-offs as it has had use for.
//!
//! All of this is a guess, so the counts order nothing, and updates that race may be lost.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// After a block, this many runs are looked up. A program that does not block looks up none.
const WATCHED_RUNS: u32 = 1024;
/// A program *keeps blocking* from this many blocks on, each within the watch of the one before.
const FREQUENT: u32 = 8;
/// A hand-off costs a fraction of a retake, so it pays even if only one in this many runs blocks.
const RUNS_PER_BLOCK: u32 = 4;
/// A site is granted two to the power of its streak, from the first of these up to the second.
const FIRST_GRANT: u32 = 4;
const LARGEST_GRANT: u32 = 9;
const SITES: usize = 61;

pub(crate) struct BlockingSites {
    /// How many more runs are to be looked up.
    watched_runs: AtomicU32,
    /// How many blocks there have been since that was last zero.
    blocks: AtomicU32,
    /// Of two sites that want the same entry, the one that blocked last has it.
    entries: [Entry; SITES],
}

#[derive(Default)]
struct Entry {
    site: AtomicUsize,
    /// How many blocks have come with few runs between them.
    streak: AtomicU32,
    /// How many runs have kept their P since the last block.
    runs: AtomicU32,
    /// What is left of its grant.
    hand_offs: AtomicU32,
}

impl BlockingSites {
    pub(super) fn new() -> Self {
        Self {
            watched_runs: AtomicU32::new(0),
            blocks: AtomicU32::new(0),
            entries: std::array::from_fn(|_| Entry::default()),
        }
    }

    #[inline(always)]
    pub(crate) fn is_watching(&self) -> bool {
        self.watched_runs.load(Relaxed) != 0
    }

    /// Counts a run that begins at `site`, and returns whether it should hand its P off.
    pub(crate) fn should_hand_off(&self, site: usize) -> bool {
        if let Some(entry) = self.find(site) {
            if count_down(&entry.hand_offs) {
                return true;
            }
            entry.runs.fetch_add(1, Relaxed);
        }
        count_down(&self.watched_runs);
        false
    }

    /// Counts a block, and returns whether the program keeps blocking. `site` is given if a hand-off
    /// at the start of that run would have been right.
    pub(crate) fn note_block(&self, site: Option<usize>) -> bool {
        let was_watching = self.watched_runs.swap(WATCHED_RUNS, Relaxed) != 0;
        let blocks = extend(&self.blocks, was_watching);
        if let Some(site) = site {
            let entry = &self.entries[site % SITES];
            let is_known = entry.site.swap(site, Relaxed) == site;
            let is_soon = entry.runs.swap(0, Relaxed) <= RUNS_PER_BLOCK;
            let streak = extend(&entry.streak, was_watching && is_known && is_soon);
            let grant = u32::from(streak >= FIRST_GRANT) << streak.min(LARGEST_GRANT);
            entry.hand_offs.store(grant, Relaxed);
        }
        blocks >= FREQUENT
    }

    /// A run from `site` has computed at length without a P, so the site must start again.
    pub(crate) fn forget(&self, site: usize) {
        if let Some(entry) = self.find(site) {
            entry.streak.store(0, Relaxed);
            entry.hand_offs.store(0, Relaxed);
        }
    }

    fn find(&self, site: usize) -> Option<&Entry> {
        Some(&self.entries[site % SITES]).filter(|entry| entry.site.load(Relaxed) == site)
    }
}

/// Returns false if the count was zero already.
fn count_down(count: &AtomicU32) -> bool {
    let less = |count: u32| count.checked_sub(1);
    count.fetch_update(Relaxed, Relaxed, less).is_ok()
}

/// Adds one to a streak that `goes_on`, and else begins a new one. Returns its length.
fn extend(streak: &AtomicU32, goes_on: bool) -> u32 {
    let before = if goes_on { streak.load(Relaxed) } else { 0 };
    let length = before.saturating_add(1);
    streak.store(length, Relaxed);
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    const SITE: usize = 1000;

    /// How many of these runs are handed off, if each `period`th of those that are not blocks.
    fn hand_offs(sites: &BlockingSites, runs: usize, period: usize) -> usize {
        let mut kept = 0;
        for _ in 0..runs {
            if !(sites.is_watching() && sites.should_hand_off(SITE)) {
                kept += 1;
                if kept % period == 0 {
                    sites.note_block(Some(SITE));
                }
            }
        }
        runs - kept
    }

    #[test]
    fn a_site_that_always_blocks_is_nearly_always_handed_off_and_no_other_is() {
        let sites = BlockingSites::new();
        assert!(hand_offs(&sites, 10_000, 1) > 9_950);
        assert!(!sites.should_hand_off(SITE + 1) && !sites.should_hand_off(SITE + SITES));
    }

    #[test]
    fn a_site_that_seldom_blocks_is_never_handed_off() {
        assert_eq!(hand_offs(&BlockingSites::new(), 10_000, 5), 0);
    }

    #[test]
    fn once_blocking_stops_so_do_the_hand_offs_and_then_the_watch() {
        let sites = BlockingSites::new();
        hand_offs(&sites, 10_000, 1);
        assert!(hand_offs(&sites, 2_000, usize::MAX) <= 512);
        assert!(!sites.is_watching());
        assert!(!sites.note_block(None), "one block is not frequent");
    }
}
