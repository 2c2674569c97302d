//! Keeping a goroutine on one kernel thread.

use std::marker::PhantomData;

use crate::context::{Context, Side, with_context};
use crate::sched::ThreadShortage;

/// Keeps the goroutine on its kernel thread, and others off it, until the guard
/// is dropped: Go's `LockOSThread`.
///
/// Locks nest. If the goroutine ends with a guard forgotten, its thread ends
/// too, so whatever it changed there reaches no other goroutine. On a plain
/// thread, and in `with_os_thread_locals`, this does nothing.
///
/// ```
/// let kernel_thread = || gmp::with_os_thread_locals(|| std::thread::current().id());
/// gmp::run(move || {
///     let _lock = gmp::lock_os_thread();
///     let before = kernel_thread();
///     gmp::sleep(std::time::Duration::from_millis(1));
///     assert_eq!(kernel_thread(), before);
/// });
/// ```
///
/// # Panics
/// If no thread would be left for other goroutines, because of `max_threads`
/// or a limit of the system.
#[track_caller]
pub fn lock_os_thread() -> ThreadLock {
    match ThreadLock::acquire() {
        Ok(lock) => lock,
        Err(shortage) => panic!("lock_os_thread: {shortage}"),
    }
}

/// The guard of [`lock_os_thread`].
#[derive(Debug)]
#[must_use = "the thread is locked only until this is dropped"]
pub struct ThreadLock {
    /// A guard may be left in a thread-local, for a later G to drop.
    owner: Option<u64>,
    not_send: PhantomData<*const ()>,
}

impl ThreadLock {
    #[cold]
    pub(crate) fn acquire() -> Result<Self, ThreadShortage> {
        let owner = with_own_code(|context| {
            context.as_side(Side::Runtime, |host| host.lock_thread())?;
            context.tenant.thread_locks.update(|locks| locks + 1);
            Ok(context.tenant.goroutine().id())
        });
        Ok(Self {
            owner: owner.transpose()?,
            not_send: PhantomData,
        })
    }
}

impl Drop for ThreadLock {
    /// The M learns of it at the G's next switch.
    fn drop(&mut self) {
        with_context(|context| {
            if let Some(context) = context
                && self.owner == Some(context.tenant.goroutine().id())
            {
                context.tenant.thread_locks.update(|locks| locks - 1);
            }
        });
    }
}

/// A G may lock its thread inside an announced call as well.
fn with_own_code<R>(work: impl FnOnce(&Context) -> R) -> Option<R> {
    with_context(|context| context.filter(|c| !c.is_on(Side::Runtime)).map(work))
}
