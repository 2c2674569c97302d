//! Scoped goroutines that fail together: Go's `errgroup`.
//!
//! The limit works as a semaphore: each member holds one of its permits.
//!
//! | a piece of work is | until |
//! |---|---|
//! | in the backlog | a member ends and passes its permit on, or finds the context ended and drops it |
//! | a member, which holds one permit | it returns, unwinds, or is dropped unstarted by a shutdown |
//!
//! No work is stranded. It joins the backlog only while every permit is held, under the lock that a
//! member gives its permit back under, so some member has yet to look at the backlog.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{fmt, iter, mem};

use gmp_core::Runtime;

use crate::chan::discard::drop_each;
use crate::chan::{Sender, bounded};
use crate::context::{Cancelled, Canceller, Context};
use crate::util::{Origin, ShortLock};
use crate::{Scope, scope};

/// A [`scope()`] with a limit on concurrency, in which the first error cancels the rest.
///
/// ```
/// use std::io;
///
/// use gmp::Group;
/// use gmp::context::Context;
///
/// gmp::run(|| {
///     let mut numbers = [1, 2, 3, 4];
///     Group::new(&Context::background()).limit(2).run(|group| {
///         for number in &mut numbers {
///             group.spawn(|_| Ok(*number *= 10))?;
///         }
///         io::Result::Ok(())
///     })?;
///     assert_eq!(numbers, [10, 20, 30, 40]);
///
///     let failed = Group::new(&Context::background()).run(|group| {
///         group.spawn(|group| Err(group.context().wait().into()))?;
///         group.spawn(|_| Err(io::Error::other("no disk")))?;
///         Ok(())
///     });
///     assert_eq!(failed.unwrap_err().to_string(), "no disk");
///     io::Result::Ok(())
/// })?;
/// # io::Result::Ok(())
/// ```
///
/// A member cannot borrow what dies before the group ends:
///
/// ```compile_fail,E0373
/// gmp::Group::new(&Default::default()).run(|group| {
///     let short_lived = 1;
///     group.spawn(|_| Ok(println!("{short_lived}")))
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use = "it starts nothing until `run`"]
#[doc(alias = "errgroup")]
pub struct Group<'env> {
    parent: Context,
    limit: usize,
    runtime: Option<&'env Runtime>,
}

impl<'env> Group<'env> {
    /// A group with no limit, whose context will be a child of `parent`.
    pub fn new(parent: &Context) -> Self {
        Self {
            parent: parent.clone(),
            limit: usize::MAX,
            runtime: None,
        }
    }

    /// The most members that exist at once. Each holds one of that many permits.
    ///
    /// # Panics
    /// If `limit` is zero.
    #[track_caller]
    pub fn limit(self, limit: usize) -> Self {
        assert!(limit > 0, "a group's limit must be at least 1");
        Self { limit, ..self }
    }

    /// Runs the members on `runtime` in place of the caller's. A plain thread needs this.
    pub fn on(self, runtime: &'env Runtime) -> Self {
        let runtime = Some(runtime);
        Self { runtime, ..self }
    }

    /// Runs `body`, waits for all the members that it and they spawn, and ends the group's context.
    /// That context is [bound](Context::bind) in `body` and in each member.
    ///
    /// # Errors
    /// The first error of `body` or a member. Work that is refused or dropped because the context
    /// has ended counts as failing with [`Cancelled`], so `Ok` means that all of it was done.
    ///
    /// # Panics
    /// As [`scope()`] does. A panic cancels the rest, as an error does.
    #[track_caller]
    pub fn run<F, T, E>(self, body: F) -> Result<T, E>
    where
        F: for<'scope> FnOnce(&GroupScope<'scope, 'env, E>) -> Result<T, E>,
        E: From<Cancelled> + Send + 'env,
    {
        let (context, canceller) = self.parent.with_cancel();
        let failure = Arc::new(Failure {
            canceller,
            first_error: ShortLock::new(None),
        });
        let value = scope(|scope| {
            let shared = Arc::new(Shared {
                scope,
                runtime: self.runtime,
                context: context.clone(),
                failure: failure.clone(),
                permits: ShortLock::new(Permits {
                    free: self.limit,
                    backlog: VecDeque::new(),
                }),
            });
            let is_member = false;
            failure.run_or_cancel(|| context.bind(|| body(&GroupScope { shared, is_member })))
        });
        match failure.first_error.with(Option::take) {
            Some(error) => Err(error),
            None => Ok(value.expect("the body's error would be on record")),
        }
    }
}

/// Spawns the members of a [`Group`]. Each is handed one too, to read the context and spawn more.
pub struct GroupScope<'scope, 'env: 'scope, E> {
    shared: Arc<Shared<'scope, 'env, E>>,
    is_member: bool,
}

impl<'scope, 'env, E: From<Cancelled> + Send + 'env> GroupScope<'scope, 'env, E> {
    /// Ends at the first error, with the parent, or when the group is over.
    pub fn context(&self) -> &Context {
        &self.shared.context
    }

    /// Runs `work` on a goroutine of its own, once the limit allows. Work starts in order.
    ///
    /// At the limit, the group's body waits until `work` has a permit. A member does not wait, but
    /// leaves `work` queued: members that all waited for each other's permits would deadlock.
    ///
    /// # Errors
    /// The context ended before `work` had a permit. It is dropped.
    ///
    /// # Panics
    /// Outside a runtime, unless the group was given one with [`Group::on`].
    #[track_caller]
    pub fn spawn<F>(&self, work: F) -> Result<(), Cancelled>
    where
        F: FnOnce(&Self) -> Result<(), E> + Send + 'scope,
    {
        let shared = &self.shared;
        if let Err(cancelled) = shared.context.check() {
            shared.failure.record(cancelled.clone().into());
            return Err(cancelled);
        }
        let work = Work::new(work);
        let admitted = shared.permits.with(|permits| {
            if permits.take() {
                return Ok(work);
            }
            let (on_start, started) = (!self.is_member).then(|| bounded(1)).unzip();
            permits.backlog.push_back(Queued { work, on_start });
            Err(started)
        });
        match admitted {
            Ok(work) => shared.start(work),
            Err(None) => {}
            Err(Some(started)) => {
                // Work that has its permit is no error, even if the context has ended since.
                if shared.context.recv(&started).is_err() && started.is_empty() {
                    shared.context.check()?;
                }
            }
        }
        Ok(())
    }

    /// As [`spawn`](Self::spawn), but only if there is a permit now and the context is live. If
    /// not, it drops `work` and returns false, which is no error of the group's.
    #[must_use = "the work may have been dropped"]
    #[track_caller]
    pub fn try_spawn<F>(&self, work: F) -> bool
    where
        F: FnOnce(&Self) -> Result<(), E> + Send + 'scope,
    {
        let shared = &self.shared;
        let has_permit = shared.context.check().is_ok() && shared.permits.with(Permits::take);
        if has_permit {
            shared.start(Work::new(work));
        }
        has_permit
    }
}

impl<E> fmt::Debug for GroupScope<'_, '_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupScope")
            .field("context", &self.shared.context)
            .finish_non_exhaustive()
    }
}

type Body<'scope, 'env, E> =
    Box<dyn FnOnce(&GroupScope<'scope, 'env, E>) -> Result<(), E> + Send + 'scope>;

struct Work<'scope, 'env, E> {
    body: Body<'scope, 'env, E>,
    origin: Origin,
}

impl<'scope, 'env, E> Work<'scope, 'env, E> {
    #[track_caller]
    fn new<F>(body: F) -> Self
    where
        F: FnOnce(&GroupScope<'scope, 'env, E>) -> Result<(), E> + Send + 'scope,
    {
        Self {
            body: Box::new(body),
            origin: Origin::caller(),
        }
    }
}

struct Shared<'scope, 'env: 'scope, E> {
    scope: &'scope Scope<'scope, 'env>,
    runtime: Option<&'env Runtime>,
    context: Context,
    failure: Arc<Failure<E>>,
    permits: ShortLock<Permits<Work<'scope, 'env, E>>>,
}

impl<'scope, 'env, E: From<Cancelled> + Send + 'env> Shared<'scope, 'env, E> {
    /// Makes a member of `work`, for which the caller has a permit.
    #[track_caller]
    fn start(self: &Arc<Self>, work: Work<'scope, 'env, E>) {
        let member = Member {
            group: GroupScope {
                shared: self.clone(),
                is_member: true,
            },
            has_run: false,
        };
        let builder = work.origin.builder();
        let run = move || member.run(work.body);
        let spawned = match self.runtime {
            None => self.scope.spawn_with(builder, run),
            Some(runtime) => self.scope.spawn_on(runtime, builder, run),
        };
        if let Err(error) = spawned {
            panic!("{error}");
        }
    }

    fn pass_permit_on(self: &Arc<Self>) {
        let Some(next) = self.permits.with(Permits::pass_on) else {
            return;
        };
        match self.context.check() {
            Ok(()) => {
                self.start(next.work);
                // Last, because a send may unwind at shutdown. The body may have stopped waiting.
                if let Some(on_start) = next.on_start {
                    let _ = on_start.try_send(());
                }
            }
            Err(cancelled) => {
                self.failure.record(cancelled.into());
                // Now, since a member may be waiting for something that this work holds.
                let backlog = self.permits.with(Permits::give_up);
                drop_each(iter::once(next).chain(backlog));
            }
        }
    }
}

/// Holds a permit, and passes it on however the work ends.
struct Member<'scope, 'env: 'scope, E: From<Cancelled> + Send + 'env> {
    group: GroupScope<'scope, 'env, E>,
    has_run: bool,
}

impl<'scope, 'env, E: From<Cancelled> + Send + 'env> Member<'scope, 'env, E> {
    fn run(mut self, work: Body<'scope, 'env, E>) {
        let shared = &self.group.shared;
        let work = || shared.context.bind(|| work(&self.group));
        shared.failure.run_or_cancel(work);
        self.has_run = true;
    }
}

impl<'env, E: From<Cancelled> + Send + 'env> Drop for Member<'_, 'env, E> {
    fn drop(&mut self) {
        if !self.has_run {
            // So nothing is spawned from an unwind, or from outside a goroutine.
            self.group.shared.failure.cancel();
        }
        self.group.shared.pass_permit_on();
    }
}

struct Permits<W> {
    /// Zero unless the backlog is empty.
    free: usize,
    backlog: VecDeque<Queued<W>>,
}

struct Queued<W> {
    work: W,
    /// Tells the group's body that the work has a permit, or by disconnecting that it was dropped.
    on_start: Option<Sender<()>>,
}

impl<W> Permits<W> {
    fn take(&mut self) -> bool {
        let had_one = self.free > 0;
        self.free -= usize::from(had_one);
        had_one
    }

    /// Gives the caller's permit to the oldest in the backlog, or else frees it.
    fn pass_on(&mut self) -> Option<Queued<W>> {
        let next = self.backlog.pop_front();
        gmp_core::shrink_if_sparse(&mut self.backlog, 64);
        self.free += usize::from(next.is_none());
        next
    }

    /// Frees the caller's permit, and empties the backlog.
    fn give_up(&mut self) -> VecDeque<Queued<W>> {
        self.free += 1;
        mem::take(&mut self.backlog)
    }
}

/// The first error, and the means to cancel the rest. It outlives the scope.
struct Failure<E> {
    canceller: Canceller,
    first_error: ShortLock<Option<E>>,
}

impl<E> Failure<E> {
    /// Runs `work`, and cancels the group if it fails or unwinds.
    fn run_or_cancel<T>(&self, work: impl FnOnce() -> Result<T, E>) -> Option<T> {
        struct CancelOnUnwind<'a, E>(&'a Failure<E>);
        impl<E> Drop for CancelOnUnwind<'_, E> {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }

        let guard = CancelOnUnwind(self);
        let result = work();
        mem::forget(guard);
        result.map_err(|error| self.record(error)).ok()
    }

    /// The error goes on record first, so that none of those it provokes can get ahead of it.
    fn record(&self, error: E) {
        let _later_error = self.first_error.with(|first| match first {
            Some(_) => Some(error),
            None => first.replace(error),
        });
        self.cancel();
    }

    fn cancel(&self) {
        self.canceller.cancel_with("a part of the group failed");
    }
}
