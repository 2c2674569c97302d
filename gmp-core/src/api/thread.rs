//! A goroutine and the kernel thread beneath it: locking the two together, and whose locals it sees.

use std::any::Any;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use super::syscall::blocking;
use crate::context::{Code, Context, on_machine_tls, trim_all, with_context};
use crate::goroutine::Locals;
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
#[doc(alias = "LockOSThread")]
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
    /// The G that took it. The guard may be left in a thread-local, for a later G to drop.
    owner: Option<u64>,
    not_send: PhantomData<*const ()>,
}

impl ThreadLock {
    #[cold]
    pub(super) fn acquire() -> Result<Self, ThreadShortage> {
        let owner = with_own_code(|context| {
            context.call_machine(Code::Scheduler, |machine| machine.lock_thread())?;
            context.state.thread_locks.update(|locks| locks + 1);
            Ok(context.state.goroutine().id())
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
                && self.owner == Some(context.state.goroutine().id())
            {
                context.state.thread_locks.update(|locks| locks - 1);
            }
        });
    }
}

/// Runs `work` on the thread-locals of the kernel thread, not the goroutine's. Go runs such
/// work on `g0`, through `systemstack`.
///
/// In private mode a goroutine costs a library what a thread costs. Where that
/// is too much, as with crossbeam-epoch or arc-swap under tens of thousands of
/// goroutines, call the library through this. There is no current goroutine in
/// `work`: a wait there blocks the thread. In other modes, only that holds.
///
/// ```
/// let runtime = gmp::Builder::new().build()?;
/// runtime.run(|| {
///     gmp::with_os_thread_locals(|| {
///         crossbeam_epoch::pin().flush();
///         assert!(!gmp::in_goroutine());
///     });
/// });
/// # Ok::<(), gmp::BuildError>(())
/// ```
///
/// Nothing that is tied to either side's thread-locals may cross to the other:
///
/// ```compile_fail,E0277
/// let guard = gmp::with_os_thread_locals(|| std::io::stdout().lock());
/// ```
///
/// ```compile_fail,E0277
/// let counted = std::rc::Rc::new(());
/// gmp::with_os_thread_locals(|| drop(counted));
/// ```
#[doc(alias = "systemstack", alias = "g0")]
pub fn with_os_thread_locals<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    on_machine_tls(|| catch_unwind(AssertUnwindSafe(work)))
        .unwrap_or_else(|panic| resume_unwind(panic))
}

/// Calls `work` with an index that only this kernel thread has, for a table with a place for each
/// thread. That costs far less than [`with_os_thread_locals`], since no thread-locals change. Go's
/// `procPin` serves `sync.Pool` in the same way.
///
/// No two calls with one index overlap, in the whole process, and each sees what the earlier ones
/// wrote. A thread that ends leaves its index to a later one. There is no current goroutine in `work`.
///
/// It returns `None`, and does not call `work`:
/// - if the caller is not a goroutine with thread-locals of its own, as inside `work` itself;
/// - while other threads have all [`OS_THREAD_INDEXES`](crate::OS_THREAD_INDEXES) indexes.
///
/// ```
/// use gmp_core::{OS_THREAD_INDEXES, with_os_thread_index};
///
/// assert_eq!(with_os_thread_index(|index| index), None);
/// gmp::run(|| {
///     with_os_thread_index(|index| {
///         assert!(index < OS_THREAD_INDEXES);
///         assert_eq!(with_os_thread_index(|index| index), None);
///     });
/// });
/// ```
///
/// It is for `gmp`'s allocator wrapper, and is not part of the API.
#[doc(hidden)]
#[inline(always)]
pub fn with_os_thread_index<R>(work: impl FnOnce(usize) -> R) -> Option<R> {
    with_context(|context| {
        let context = context.filter(|c| !c.runs(Code::Scheduler) && !c.shares_thread_locals())?;
        context.call_machine(Code::Scheduler, |_| context.thread_index().map(work))
    })
}

/// The current goroutine's one value of type `T`, made by `init` at its first use.
///
/// The goroutine lets go of it when its closure has returned, before `join`
/// does, and the latest first. That holds in every mode. `None` on a plain
/// thread and on an M's own thread-locals.
///
/// A [task](crate::spawn_async) that has such a value keeps its stack between polls, since the value
/// may be tied to that stack's thread-locals. [`goroutine_local_send`] spares it that.
pub fn goroutine_local<T: Any>(init: impl FnOnce() -> T) -> Option<Rc<T>> {
    find_or_add_local(init, Locals::add)
}

/// As [`goroutine_local`], for a value that can go with a task from one stack to the next. It does
/// so if the result has been dropped by the end of the poll.
pub fn goroutine_local_send<T: Any + Send>(init: impl FnOnce() -> T) -> Option<Rc<T>> {
    find_or_add_local(init, Locals::add_send)
}

fn find_or_add_local<T: Any>(
    init: impl FnOnce() -> T,
    add: impl FnOnce(&Locals, T) -> Rc<T>,
) -> Option<Rc<T>> {
    with_own_code(|context| context.state.locals.find())?.or_else(|| {
        // The context is not borrowed meanwhile: `init` may suspend a coroutine of the user's own,
        // and a later G may resume it.
        let value = init();
        with_own_code(|context| add(&context.state.locals, value))
    })
}

/// Frees every pooled stack now, and returns how many there were.
///
/// In private mode this waits for the destructors of their thread-locals; called
/// from one of those, it does nothing. It leaves the few stacks that each P of a
/// live runtime keeps at hand. There is seldom a need for it: the pool shrinks by
/// itself a few seconds after a burst.
///
/// ```
/// let runtime = gmp::Builder::new().build()?;
/// runtime.run(|| ());
/// drop(runtime);
/// assert!(gmp::trim_slots() > 0);
/// # Ok::<(), gmp::BuildError>(())
/// ```
pub fn trim_slots() -> usize {
    blocking(trim_all)
}

/// Calls `work` if the caller is a G's own code, inside an announced call or not.
fn with_own_code<R>(work: impl FnOnce(&Context) -> R) -> Option<R> {
    with_context(|context| context.filter(|c| !c.runs(Code::Scheduler)).map(work))
}
