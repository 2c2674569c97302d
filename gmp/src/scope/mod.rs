//! Goroutines that borrow from their parent.

// To erase the lifetime of what a child borrows. `children` says why that is sound.
#![allow(unsafe_code)]

mod children;

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use gmp_core::{Aborted, GoroutineBuilder, JoinHandle, Runtime, SpawnError, park, switch_point};

pub(crate) use self::children::wait_for_end;
use self::children::{AnyChild, Child, Children, Payload};
use crate::sync::{Counted, Limit, deadline_after};

/// Runs `body`, which may spawn goroutines that borrow from the caller, and waits for them all.
///
/// It is [`std::thread::scope`] for goroutines. On a plain thread, use [`Scope::spawn_on`].
///
/// ```
/// gmp::run(|| {
///     let mut numbers = [1, 2, 3, 4];
///     gmp::scope(|scope| {
///         for half in numbers.chunks_mut(2) {
///             scope.spawn(|| half.reverse());
///         }
///     });
///     assert_eq!(numbers, [2, 1, 4, 3]);
/// });
/// ```
///
/// A child cannot borrow what dies before the scope ends:
///
/// ```compile_fail,E0373
/// gmp::scope(|scope| {
///     let short_lived = 1;
///     scope.spawn(|| short_lived + 1);
/// });
/// ```
///
/// Neither the scope nor a handle can get out:
///
/// ```compile_fail,E0521
/// let mut escaped = None;
/// gmp::scope(|scope| escaped = Some(scope));
/// ```
///
/// ```compile_fail,E0521
/// let mut escaped = None;
/// gmp::scope(|scope| escaped = Some(scope.spawn(|| ())));
/// ```
///
/// What a child borrows stays borrowed until the scope ends:
///
/// ```compile_fail,E0505
/// let text = String::new();
/// let borrowed = &text;
/// gmp::scope(|scope| {
///     scope.spawn(|| borrowed.len());
///     drop(text);
/// });
/// ```
///
/// # Panics
/// Once every child has ended: if `body` panicked, or if a child that was not joined by hand
/// panicked, could not start, or was ended by the shutdown of another runtime.
///
/// # Shutdown
/// The unwind of a shutdown also waits for every child. If a child is leaked, the scope lasts as
/// long as that child does, which is usually for ever: a goroutine is leaked with it, and a plain
/// thread stays blocked. If the shutdown of the caller's runtime cuts a child short, the scope
/// never returns as if the work were done. The caller is unwound, or leaked where it cannot be.
#[track_caller]
pub fn scope<'env, F, T>(body: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let scope = Scope {
        children: Children::default(),
        scope: PhantomData,
        env: PhantomData,
    };
    // Nothing may leave this function, by return or by unwind, while a child still borrows.
    let result = catch_unwind(AssertUnwindSafe(|| body(&scope)));
    let mut unwinds = Vec::new();
    scope.children.join_all(&mut unwinds);

    // The body's panic comes first, then an unwind that hit the wait, then a child's failure.
    let result = result.unwrap_or_else(|payload| resume_unwind(payload));
    if let Some(payload) = unwinds.into_iter().next() {
        resume_unwind(payload);
    }
    if let Some(failure) = scope.children.take_failure() {
        fail(failure);
    }
    result
}

/// Reports the failure of a child that nobody joined.
#[cold]
#[track_caller]
fn fail(failure: Payload) -> ! {
    match failure.downcast_ref() {
        // The runtime knows whether we can be unwound, and does so in the park.
        Some(Aborted::Shutdown) if is_shutting_down() => loop {
            park("shutdown");
        },
        Some(aborted) => panic!("a scoped goroutine did not finish: {aborted}"),
        None => panic!("a scoped goroutine panicked"),
    }
}

/// Whether the caller's runtime refuses new goroutines.
fn is_shutting_down() -> bool {
    let probe = GoroutineBuilder::new().spawn(|| ()).map(JoinHandle::join);
    matches!(probe, Ok(Err(why)) if why.downcast_ref() == Some(&Aborted::Shutdown))
}

/// Spawns the goroutines of a [`scope`]. They may borrow it, to spawn more.
///
/// `'scope` is how long they may run, and `'env` is the life of what they borrow.
pub struct Scope<'scope, 'env: 'scope> {
    children: Children,
    // Invariant, so that `'scope` cannot shrink to fit a shorter borrow.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

type Work<'a> = Box<dyn FnOnce() + Send + 'a>;

impl<'scope> Scope<'scope, '_> {
    /// Runs `work` on a new goroutine of the current runtime.
    ///
    /// What it captures and what it returns must be `Send`:
    ///
    /// ```compile_fail,E0277
    /// let shared = std::cell::Cell::new(1);
    /// gmp::scope(|scope| drop(scope.spawn(|| shared.set(2))));
    /// ```
    ///
    /// ```compile_fail,E0277
    /// gmp::scope(|scope| drop(scope.spawn(|| std::rc::Rc::new(1))));
    /// ```
    ///
    /// # Panics
    /// Outside a runtime; use [`spawn_on`](Self::spawn_on) there.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, work: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let (child, work) = self.prepare(work);
        self.add_child(child, gmp_core::spawn(|| work.run()))
    }

    /// Like [`spawn`](Self::spawn), with the settings of `builder`.
    ///
    /// ```
    /// use gmp::GoroutineBuilder;
    ///
    /// let length = gmp::run(|| {
    ///     let text = String::from("deeply nested");
    ///     let parser = GoroutineBuilder::new().name("parser").stack_size(8 << 20);
    ///     gmp::scope(|scope| scope.spawn_with(parser, || text.len()).unwrap().join().unwrap())
    /// });
    /// assert_eq!(length, 13);
    /// ```
    ///
    /// # Errors
    /// There is no current runtime, or a setting is out of range.
    #[track_caller]
    pub fn spawn_with<F, T>(
        &'scope self,
        builder: GoroutineBuilder,
        work: F,
    ) -> Result<ScopedJoinHandle<'scope, T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let (child, work) = self.prepare(work);
        Ok(self.add_child(child, builder.spawn(|| work.run())?))
    }

    /// Like [`spawn_with`](Self::spawn_with), on `runtime` and from any thread.
    ///
    /// ```
    /// use gmp::GoroutineBuilder;
    ///
    /// let runtime = gmp::Builder::new().build()?;
    /// let mut answer = 0;
    /// gmp::scope(|scope| {
    ///     scope.spawn_on(&runtime, GoroutineBuilder::new(), || answer = 42).map(drop)
    /// })?;
    /// assert_eq!(answer, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// A setting is out of range.
    #[track_caller]
    pub fn spawn_on<F, T>(
        &'scope self,
        runtime: &Runtime,
        builder: GoroutineBuilder,
        work: F,
    ) -> Result<ScopedJoinHandle<'scope, T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let (child, work) = self.prepare(work);
        Ok(self.add_child(child, builder.spawn_on(runtime, || work.run())?))
    }

    /// Wraps `work` in a `'static` closure that stores its result, and that the scope waits for.
    fn prepare<F, T>(&'scope self, work: F) -> (Arc<Child<T>>, Counted<Work<'static>>)
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        self.children.reap_finished();
        let child = Arc::new(Child::new());
        let shared = Arc::clone(&child);
        let work: Work<'scope> = Box::new(move || shared.deliver(work()));
        // SAFETY: only the lifetime changes. The count covers the box until it has run or been
        // dropped, and `scope` neither returns nor unwinds until the count is zero.
        let work = unsafe { mem::transmute::<Work<'scope>, Work<'static>>(work) };
        (child, self.children.running.counted(work))
    }

    fn add_child<T: Send + 'scope>(
        &'scope self,
        child: Arc<Child<T>>,
        goroutine: JoinHandle<()>,
    ) -> ScopedJoinHandle<'scope, T> {
        let id = goroutine.id();
        child.set_goroutine(goroutine);
        let erased: Arc<dyn AnyChild + 'scope> = child.clone();
        // SAFETY: only the lifetime changes, and `scope` empties the list before it ends.
        let erased =
            unsafe { mem::transmute::<Arc<dyn AnyChild + 'scope>, Arc<dyn AnyChild>>(erased) };
        self.children.add(erased);
        ScopedJoinHandle {
            child,
            id,
            scope: PhantomData,
        }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("running", &self.children.running.count())
            .finish_non_exhaustive()
    }
}

/// The right to wait for the result of a scoped goroutine.
///
/// If it is dropped or leaked, the scope joins the goroutine and drops the result.
pub struct ScopedJoinHandle<'scope, T> {
    child: Arc<Child<T>>,
    id: u64,
    scope: PhantomData<&'scope ()>,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits for the goroutine to end.
    ///
    /// # Errors
    /// The payload of its panic, or an [`Aborted`]. The scope then does not panic for it.
    #[track_caller]
    pub fn join(self) -> thread::Result<T> {
        self.child.join()
    }

    /// Like [`join`](Self::join), but gives up after `timeout`. The scope still waits for the
    /// goroutine.
    ///
    /// # Errors
    /// The handle, if the goroutine has not ended.
    #[track_caller]
    pub fn try_join_for(self, timeout: Duration) -> Result<thread::Result<T>, Self> {
        self.join_within(deadline_after(timeout))
    }

    /// Like [`try_join_for`](Self::try_join_for), but gives up at `deadline`.
    ///
    /// # Errors
    /// The handle, if the goroutine has not ended.
    #[track_caller]
    pub fn try_join_until(self, deadline: Instant) -> Result<thread::Result<T>, Self> {
        self.join_within(Some(deadline))
    }

    #[track_caller]
    pub(crate) fn join_within(self, limit: impl Limit) -> Result<thread::Result<T>, Self> {
        if self.child.wait_for_end(limit) {
            Ok(self.join())
        } else {
            Err(self)
        }
    }

    /// Whether `join` would return at once.
    #[track_caller]
    pub fn is_finished(&self) -> bool {
        switch_point("is_finished");
        self.child.is_finished()
    }

    /// A number that no other goroutine of this process has.
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl<T> Drop for ScopedJoinHandle<'_, T> {
    fn drop(&mut self) {
        self.child.detach();
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
