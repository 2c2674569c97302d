//! All that the locks take from the machine and the scheduler. The loom models replace this file
//! and run the others unchanged.

use std::panic::catch_unwind;
pub(super) use std::sync::atomic::AtomicU64;

pub(super) use gmp_core::steplog::Action;
pub(super) use gmp_core::time::now;
pub(super) use gmp_core::{
    NoSuspend, Object, Operation, Waker, checkpoint, park_until, switch_point, with_switch_points,
};

pub(super) use crate::util::{ShortGuard, ShortLock};

/// Where a leaked goroutine stops. Not even the unwind of the shutdown gets it out.
#[cold]
pub(super) fn park_for_ever() -> ! {
    loop {
        let _ = catch_unwind(|| park_until("shutdown", None));
    }
}

/// How often a goroutine looks again at a taken lock before it parks.
pub(super) const SPINS: u32 = 4;

/// The pause before each of those looks.
pub(super) fn pause() {
    (0..30).for_each(|_| std::hint::spin_loop());
}
