//! Lets a context reach waits that do not name it.

use std::cell::RefCell;
use std::fmt;

use gmp_core::goroutine_local_send;

use super::Context;
use crate::chan::timer::{self, Timer};

/// The context that is bound to one goroutine.
#[derive(Default)]
struct Bound(RefCell<Option<Context>>);

impl Context {
    /// Runs `work` with this context tied to the current goroutine, so that it reaches libraries
    /// which know nothing of contexts.
    ///
    /// With the crate `gmp-intercept` enabled, a wait on a socket inside `work` then fails
    /// when the context ends: with `ETIMEDOUT` at its deadline, and with `ECANCELED` if it is
    /// cancelled. A call that need not wait still succeeds. Pipes, sleeps, locks and gmp's own
    /// waits go on.
    ///
    /// An inner `bind` hides an outer one until it returns. Goroutines that `work` spawns do not
    /// inherit the context, but a [`Group`](crate::Group) binds its own in its body and in each
    /// member. On a plain thread this only runs `work`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use gmp::context::Context;
    ///
    /// gmp::run(|| {
    ///     let request = Context::background().with_timeout(Duration::from_secs(5));
    ///     request.bind(|| assert_eq!(Context::bound().deadline(), request.deadline()));
    ///     assert_eq!(Context::bound().deadline(), None);
    /// });
    /// ```
    pub fn bind<R>(&self, work: impl FnOnce() -> R) -> R {
        let Some(bound) = goroutine_local_send(Bound::default) else {
            return work();
        };
        let outer = bound.0.replace(Some(self.clone()));
        let _restore = scopeguard::guard(outer, |outer| drop(bound.0.replace(outer)));
        work()
    }

    /// The context of the innermost [`bind`](Self::bind) of the current goroutine, or else the
    /// background.
    pub fn bound() -> Context {
        let bound = goroutine_local_send(Bound::default).and_then(|bound| bound.0.borrow().clone());
        bound.unwrap_or_default()
    }

    /// Has the caller woken from a [`park`](crate::wait::park) when the context is cancelled, until
    /// the result is dropped. This is for a wait of your own: subscribe, [`check`](Self::check), and
    /// then park no longer than the [`deadline`](Self::deadline), at which nobody is woken.
    ///
    /// ```
    /// let (context, canceller) = gmp::context::Context::background().with_cancel();
    /// let _subscription = context.subscribe();
    /// std::thread::spawn(move || canceller.cancel());
    /// while context.check().is_ok() {
    ///     gmp::wait::park_until("the end", context.deadline());
    /// }
    /// ```
    pub fn subscribe(&self) -> Subscription<'_> {
        Subscription {
            _timer: self.done.timer().map(Timer::subscribe),
        }
    }
}

/// The guard of [`Context::subscribe`].
#[must_use = "the caller is woken only until this is dropped"]
pub struct Subscription<'a> {
    _timer: Option<timer::Subscription<'a>>,
}

impl fmt::Debug for Subscription<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
