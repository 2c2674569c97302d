//! Small tools that several modules share.

use std::ops::{Deref, DerefMut};
use std::panic::{self, Location, PanicHookInfo};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::thread;

use gmp_core::{GoroutineBuilder, NoSuspend, SchedGroup};

/// A lock that blocks the thread, so taking it never unwinds or switches goroutines.
///
/// Its holder must not park or run the user's code, destructors included. The monitor does not
/// suspend the holder, since every thread that wants the lock would then stall too.
#[derive(Debug, Default)]
pub(crate) struct ShortLock<T>(Mutex<T>);

impl<T> ShortLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> ShortGuard<'_, T> {
        let no_suspend = NoSuspend::new();
        ShortGuard {
            guard: self.0.lock().unwrap_or_else(PoisonError::into_inner),
            _no_suspend: no_suspend,
        }
    }

    /// Runs `work` under the lock. The caller gets, and drops, the result after the unlock.
    #[inline]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.lock())
    }
}

/// The fields are dropped in order, so the lock is free before the thread can be suspended again.
pub(crate) struct ShortGuard<'a, T> {
    guard: MutexGuard<'a, T>,
    _no_suspend: NoSuspend,
}

impl<T> Deref for ShortGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for ShortGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// Who asked for a goroutine that another one spawns later, on its behalf.
pub(crate) struct Origin {
    place: &'static Location<'static>,
    group: Option<SchedGroup>,
}

impl Origin {
    #[track_caller]
    pub(crate) fn caller() -> Self {
        Self {
            place: Location::caller(),
            group: SchedGroup::current(),
        }
    }

    /// The settings with which the goroutine is as if its origin had spawned it.
    pub(crate) fn builder(&self) -> GoroutineBuilder {
        let builder = GoroutineBuilder::new().spawned_at(self.place);
        match &self.group {
            Some(group) => builder.sched_group(group),
            None => builder.no_sched_group(),
        }
    }
}

/// Puts `hook` in front of the process's panic hook, unless `installed` says that it is there. It
/// returns whether the panic goes on to that earlier hook.
pub(crate) fn wrap_panic_hook(installed: &Once, hook: fn(&PanicHookInfo<'_>) -> bool) {
    // A thread that is panicking may not set a hook.
    if thread::panicking() {
        return;
    }
    installed.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if hook(panic) {
                previous(panic);
            }
        }));
    });
}
