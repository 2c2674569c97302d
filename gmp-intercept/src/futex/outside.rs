//! In a test, gives a lock in a static the time to be unlocked from outside.
//!
//! A test takes a parked goroutine for one that only its fellows can wake: it moves its clock on,
//! or reports a deadlock. But the tests of a process share its statics, such as the locks of
//! standard output and of backtraces, and any `LazyLock`. So a wait on one of those first blocks
//! the thread for a while. To the test, that is part of the step in which it came.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use nix::errno::Errno;

use super::index_of;
use crate::{clock, real};

const PATIENCE: Duration = Duration::from_millis(500);

/// The words on which that has been in vain, by their hash. It always is if the holder is another
/// goroutine of the test, which cannot run meanwhile, so it is tried only once.
static IN_VAIN: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; _];

/// Returns whether the wait is over. A futex wait may end for no reason.
pub(super) fn wait(word: &AtomicU32, expected: u32) -> bool {
    let address = word.as_ptr().addr();
    let in_vain = &IN_VAIN[index_of(address) % IN_VAIN.len()];
    if !clock::is_virtual() || in_vain.load(Relaxed) == address || !real::is_in_static(word) {
        return false;
    }
    let timed_out =
        real::futex(word, libc::FUTEX_WAIT, expected, Some(PATIENCE)) == Err(Errno::ETIMEDOUT);
    if timed_out {
        in_vain.store(address, Relaxed);
    }
    !timed_out
}
