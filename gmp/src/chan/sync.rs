//! All that the channels take from the machine and the scheduler. The loom models replace this
//! file and run the others unchanged.

pub(super) use std::cell::Cell;
use std::sync::atomic::AtomicU64;
pub(super) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::time::Duration;
use std::{hint, thread};

pub(super) use gmp_core::policy::Site;
pub(super) use gmp_core::steplog::Action;
pub(super) use gmp_core::time::now;
pub(super) use gmp_core::{
    NoSuspend, Object, Operation, RuntimeHandle, Waker, choose as choose_first, in_goroutine,
    park_until, switch_point,
};

pub(super) use crate::time::thread::ScheduledWake;

/// An `UnsafeCell` with loom's interface.
pub(super) struct UnsafeCell<T: ?Sized>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(super) fn new(value: T) -> Self {
        Self(value.into())
    }
}

impl<T: ?Sized> UnsafeCell<T> {
    pub(super) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// The waker of the calling goroutine, or `None` on a plain thread.
pub(super) fn current_goroutine() -> Option<Waker> {
    in_goroutine().then(Waker::current)
}

/// Waits before another try at a lock that was found taken `failures` times.
///
/// Even the first pause is far longer than the lock is held. The holder then gets through a run of
/// operations with the channel in its own cache, which beats taking turns. A holder that is still
/// there after the pauses has lost its core, so we give up ours.
pub(super) fn back_off(failures: u32) {
    match failures {
        0..16 => (0..32 << failures.min(2)).for_each(|_| hint::spin_loop()),
        16..32 => thread::yield_now(),
        _ => thread::sleep(Duration::from_micros(50)),
    }
}

/// A different seed at each call, made without a thread-local.
pub(super) fn fresh_seed() -> u64 {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    fastrand::Rng::with_seed(CALLS.fetch_add(1, Ordering::Relaxed)).u64(..)
}
