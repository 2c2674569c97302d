//! In a test, gives a lock in a static the time to be unlocked from outside.
//!
//! A test takes a parked goroutine for one that only its fellows can wake: it moves its clock on,
//! or reports a deadlock. But the tests of a process share its statics, such as the locks of
//! standard output and of backtraces, and any `LazyLock`. So a wait on one of those first blocks
//! the thread for a while. To the test, that is part of the step in which it came.

use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use gmp_core::{NoSuspend, RuntimeHandle};
use nix::errno::Errno;

use super::index_of;
use crate::{clock, real};

const PATIENCE: Duration = Duration::from_millis(500);
const SLOTS: usize = 256;

/// The address of a word, and the test in which it was waited on.
type Mark = Option<(usize, RuntimeHandle)>;

/// The waits that have been in vain, by the hash of their address. One always is if the holder is
/// another goroutine of the test, which cannot run meanwhile, so each test tries a word only once.
static IN_VAIN: Mutex<[Mark; SLOTS]> = Mutex::new([const { None }; _]);

/// Returns whether the wait is over. A futex wait may end for no reason.
pub(super) fn wait(word: &AtomicU32, expected: u32) -> bool {
    if !clock::is_virtual() || !real::is_in_static(word) {
        return false;
    }
    let address = word.as_ptr().addr();
    let mark = RuntimeHandle::current().map(|test| (address, test));
    if with_slot(address, |slot| *slot == mark) {
        return false;
    }
    let waited = real::futex(word, libc::FUTEX_WAIT, expected, Some(PATIENCE));
    let timed_out = waited == Err(Errno::ETIMEDOUT);
    if timed_out {
        with_slot(address, |slot| *slot = mark);
    }
    !timed_out
}

fn with_slot<R>(address: usize, work: impl FnOnce(&mut Mark) -> R) -> R {
    // This lock is in a static too, and a wait for it must not come back here.
    let _no_parking = NoSuspend::new();
    let mut marks = IN_VAIN.lock().unwrap_or_else(PoisonError::into_inner);
    work(&mut marks[index_of(address) % SLOTS])
}
