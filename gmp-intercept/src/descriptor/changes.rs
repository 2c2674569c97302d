//! Counts the calls that put a [cache](super::cache) out of date. All of it is async-signal-safe.
//!
//! Some changes are never counted, as those made by `fclose`, by a raw system call, or by another
//! process. So the counts may only make things quicker, and nothing may depend on them for good.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::call::is_enabled;

/// Numbers that are this far apart share their counts, which only costs a needless check.
const NUMBERS: usize = 1 << 14;

static FILES: [AtomicU32; NUMBERS] = [const { AtomicU32::new(0) }; _];
/// A mode is shared by all duplicates of a descriptor, and we do not know which those are. So there
/// is one count for the process.
static MODES: AtomicU64 = AtomicU64::new(0);
static USES_LOW_WATER_MARK: AtomicBool = AtomicBool::new(false);
/// The [`file_key`] of a regular file, for each number that has lately been one.
static REGULAR_FILES: [AtomicU64; 256] = [const { AtomicU64::new(0) }; _];

/// The counts at one moment. What was found out after it holds while they stay the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) file: u32,
    mode: u64,
}

impl Version {
    pub(super) fn of(fd: RawFd) -> Self {
        // These pair with the additions below, so a change that is counted has been made.
        Self {
            file: FILES[fd as usize % NUMBERS].load(Acquire),
            mode: MODES.load(Acquire),
        }
    }
}

/// The number is being closed, or has come to name another file.
#[inline]
pub(crate) fn note_new_file(fd: RawFd) {
    if is_enabled() {
        FILES[fd as usize % NUMBERS].fetch_add(1, Release);
    }
}

/// Makes a call that may change `O_NONBLOCK` or a timeout.
#[inline]
pub(crate) fn note_new_mode<R>(call: impl FnOnce() -> R) -> R {
    let result = call();
    if is_enabled() {
        MODES.fetch_add(1, Release);
    }
    result
}

pub(crate) fn note_low_water_mark() {
    USES_LOW_WATER_MARK.store(true, Relaxed);
}

/// Whether `SO_RCVLOWAT` has been set on any socket. Few programs do, and the rest need not ask.
pub(super) fn uses_low_water_mark() -> bool {
    USES_LOW_WATER_MARK.load(Relaxed)
}

/// Returns what `classify` does, but remembers when that is `None`, so that reading a regular file
/// costs no second system call. If that is out of date, a call blocks that could have parked.
pub(super) fn unless_regular_file<T>(fd: RawFd, classify: impl FnOnce() -> Option<T>) -> Option<T> {
    let (entry, key) = (
        &REGULAR_FILES[fd as usize % REGULAR_FILES.len()],
        file_key(fd),
    );
    if entry.load(Relaxed) == key {
        return None;
    }
    let kind = classify();
    if kind.is_none() {
        entry.store(key, Relaxed);
    }
    kind
}

/// Tells the present file of a number from earlier ones, and from those of other numbers. It is not 0.
fn file_key(fd: RawFd) -> u64 {
    (fd as u64 + 1) << 32 | u64::from(Version::of(fd).file)
}
