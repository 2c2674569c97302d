//! Steps that a user adds to a composed order.

use gmp_core::policy::{G, M, P, Reason};

use crate::Step;

/// A step of your own, for [`Composed::insert`](crate::Composed::insert).
///
/// It may only choose among the built-in queues, or also [`keep`](Self::keep)
/// Gs in a queue of its own. All Ps share it.
///
/// ```
/// use std::collections::VecDeque;
/// use std::sync::Mutex;
/// use gmp_core::policy::{G, Reason};
/// use gmp_policy::{CustomStep, Position, Search, Spec, Step};
///
/// /// A fast lane for Gs with a priority.
/// struct Lane<T>(Mutex<VecDeque<T>>);
///
/// impl<T: G> CustomStep<T> for Lane<T> {
///     fn find(&self, _: &impl Search<T>) -> Option<T> {
///         self.0.lock().unwrap().pop_front()
///     }
///     fn keep(&self, g: T, _: Reason) -> Option<T> {
///         if g.priority() <= 0 {
///             return Some(g);
///         }
///         self.0.lock().unwrap().push_back(g);
///         None
///     }
///     fn kept(&self) -> usize {
///         self.0.lock().unwrap().len()
///     }
/// }
///
/// let go = "go".parse::<Spec>()?.build();
/// let policy = go.insert(Position::Before(Step::Local), Lane(Mutex::default()))?;
/// assert_eq!(gmp_core::Builder::new(policy).build()?.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait CustomStep<T: G>: Send + Sync + 'static {
    /// The G that runs next, or `None` to go on to the next step.
    fn find(&self, search: &impl Search<T>) -> Option<T>;

    /// Is offered each G that is about to be queued, and returns it unless it
    /// keeps it. A G that goes to runnext comes here only if another
    /// displaces it. [`find`](Self::find) must give a kept G to any P.
    fn keep(&self, g: T, _reason: Reason) -> Option<T> {
        Some(g)
    }

    /// How many Gs it keeps. A wrong 0 lets every thread sleep beside them.
    fn kept(&self) -> usize {
        0
    }

    /// Drops the [stale](G::is_stale) entries that it keeps. Without this they
    /// stay until `find` returns them, which is harmless.
    fn sweep(&self) {}
}

/// Where in an order a [`CustomStep`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// Before all others.
    First,
    /// Just before the first step of this kind.
    Before(Step),
    /// Just after the first step of this kind.
    After(Step),
    /// After all others.
    Last,
}

/// One P's search, as a [`CustomStep`] sees it.
pub trait Search<T: G>: Sealed {
    /// The processor that is searching.
    fn p(&self) -> &impl P<G = T>;

    /// The thread that is searching.
    fn m(&self) -> &impl M;

    /// Runs a built-in step now, whether or not the order has it.
    fn run(&self, step: Step) -> Option<T>;

    /// How many entries are in the queue of `p`, which is this P or one of its [peers](P::peers).
    fn local_len(&self, p: usize) -> usize;

    /// How many entries the global queue holds.
    fn global_len(&self) -> usize;

    /// Makes the thread a spinner, and takes from one of the [peers](P::peers) as
    /// much as the `steal` key says. Go's `runqsteal`.
    #[doc(alias = "runqsteal")]
    fn steal_from(&self, peer: usize) -> Option<T>;
}

/// The custom steps of a [`Composed`](crate::Composed), as a type: `()` for none,
/// and `(Earlier, New)` for one more. So none of them costs a virtual call.
pub trait CustomSteps<T: G>: Sealed + Send + Sync + 'static {
    #[doc(hidden)]
    const COUNT: u8;
    #[doc(hidden)]
    fn find_in(&self, index: u8, search: &impl Search<T>) -> Option<T>;
    #[doc(hidden)]
    fn offer(&self, g: T, reason: Reason) -> Option<T>;
    #[doc(hidden)]
    fn kept_by_all(&self) -> usize;
    #[doc(hidden)]
    fn sweep_all(&self);
}

#[expect(unnameable_types, reason = "so that no other crate implements it")]
pub trait Sealed {}

impl Sealed for () {}

impl<T: G> CustomSteps<T> for () {
    const COUNT: u8 = 0;

    fn find_in(&self, _: u8, _: &impl Search<T>) -> Option<T> {
        None
    }

    #[inline]
    fn offer(&self, g: T, _: Reason) -> Option<T> {
        Some(g)
    }

    fn kept_by_all(&self) -> usize {
        0
    }

    fn sweep_all(&self) {}
}

impl<Earlier, New> Sealed for (Earlier, New) {}

impl<T: G, Earlier: CustomSteps<T>, New: CustomStep<T>> CustomSteps<T> for (Earlier, New) {
    const COUNT: u8 = Earlier::COUNT + 1;

    #[inline]
    fn find_in(&self, index: u8, search: &impl Search<T>) -> Option<T> {
        if index == Earlier::COUNT {
            self.1.find(search)
        } else {
            self.0.find_in(index, search)
        }
    }

    #[inline]
    fn offer(&self, g: T, reason: Reason) -> Option<T> {
        self.1.keep(self.0.offer(g, reason)?, reason)
    }

    fn kept_by_all(&self) -> usize {
        self.0.kept_by_all() + self.1.kept()
    }

    fn sweep_all(&self) {
        self.0.sweep_all();
        self.1.sweep();
    }
}
