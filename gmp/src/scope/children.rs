//! What a scope knows of its children, and how it waits for them.
//!
//! Two things of a child may borrow, and both are gone when [`Children::join_all`] returns:
//!
//! | what | is tracked by | and dropped by |
//! |---|---|---|
//! | its closure | the count of `running` | the child, or the runtime if it never starts |
//! | its result | its place in `list` | the later of the child and the handle; the scope, if the handle is leaked |
//!
//! The count is what makes a scope sound. A `JoinHandle` would not do: an unwind loses it, and it
//! returns for a child that was leaked, which may still be running. We join for its other uses: to
//! learn how a child ended, and to run one that has not started.

#![deny(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use gmp_core::{JoinHandle, Waker, checkpoint};

use crate::sync::{Limit, WaitGroup};
use crate::util::ShortLock;

pub(super) type Payload = Box<dyn Any + Send>;

/// A shorter list is not worth searching for finished children.
const MIN_LEN_TO_REAP: usize = 32;

#[derive(Default)]
pub(super) struct Children {
    pub(super) running: Arc<WaitGroup>,
    list: ShortLock<List>,
    /// Why the first child failed that nobody joined.
    failure: ShortLock<Option<Payload>>,
}

#[derive(Default)]
struct List {
    children: Vec<Arc<dyn AnyChild>>,
    len_after_last_reap: usize,
}

impl Children {
    pub(super) fn add(&self, child: Arc<dyn AnyChild>) {
        self.list.lock().children.push(child);
    }

    /// Reaps the children that have ended and whose handles are gone, whenever the list has
    /// doubled. A scope around an accept loop thus needs memory only for its live children.
    pub(super) fn reap_finished(&self) {
        let mut list = self.list.lock();
        if list.children.len() < MIN_LEN_TO_REAP.max(2 * list.len_after_last_reap) {
            return;
        }
        let is_done = |child: &mut Arc<dyn AnyChild>| child.is_detached() && child.is_finished();
        let done = Vec::from_iter(list.children.extract_if(.., is_done));
        let live = list.children.len();
        list.len_after_last_reap = live;
        list.children.shrink_to(4 * MIN_LEN_TO_REAP.max(live));
        // Reaping may run the user's destructors, which must not happen under the lock.
        drop(list);
        done.into_iter().for_each(|child| self.reap(&*child));
    }

    /// Waits for every child and drops every result. It never unwinds, but collects in `unwinds`
    /// what tried to: a shutdown, or the panic of a destructor.
    pub(super) fn join_all(&self, unwinds: &mut Vec<Payload>) {
        while let Err(payload) = catch_unwind(AssertUnwindSafe(|| self.try_join_all())) {
            unwinds.push(payload);
        }
    }

    fn try_join_all(&self) {
        loop {
            // First the children whose handles are gone. A handle that still exists may be held
            // by a running sibling, which must remain able to join it.
            while let Some(child) = self.pop_if(|child| child.is_detached()) {
                self.reap(&*child);
            }
            self.running.wait();
            // No child is running now, so any that are left have leaked handles or have just
            // ended. We reap one and start over, since its result's destructor may spawn again.
            match self.pop_if(|_| true) {
                Some(child) => self.reap(&*child),
                None => return,
            }
        }
    }

    fn pop_if(&self, wanted: fn(&mut Arc<dyn AnyChild>) -> bool) -> Option<Arc<dyn AnyChild>> {
        self.list.lock().children.pop_if(wanted)
    }

    /// Drops the child's result, waits for it to end, and keeps its panic if that is the first.
    fn reap(&self, child: &dyn AnyChild) {
        child.detach();
        if let Some(Err(payload)) = child.take_goroutine().map(JoinHandle::join) {
            let mut failure = self.failure.lock();
            if failure.is_none() {
                *failure = Some(payload);
            }
        }
    }

    pub(super) fn take_failure(&self) -> Option<Payload> {
        self.failure.lock().take()
    }
}

/// What a child, its handle and its scope share.
pub(super) struct Child<T>(ShortLock<Shared<T>>);

struct Shared<T> {
    goroutine: Option<JoinHandle<()>>,
    result: Option<T>,
    /// Nobody will ask for the result.
    detached: bool,
}

impl<T> Child<T> {
    pub(super) fn new() -> Self {
        Self(ShortLock::new(Shared {
            goroutine: None,
            result: None,
            detached: false,
        }))
    }

    pub(super) fn set_goroutine(&self, goroutine: JoinHandle<()>) {
        self.0.lock().goroutine = Some(goroutine);
    }

    /// Leaves `result` for the handle, or drops it outside the lock.
    pub(super) fn deliver(&self, result: T) {
        let mut shared = self.0.lock();
        if !shared.detached {
            shared.result = Some(result);
        }
    }

    #[track_caller]
    pub(super) fn join(&self) -> thread::Result<T> {
        let goroutine = self.0.lock().goroutine.take();
        if let Some(goroutine) = goroutine {
            goroutine.join()?;
        }
        // Only a destructor that the ending scope runs can come too late.
        let result = self.0.lock().result.take();
        result.ok_or_else(|| Box::new("the scope has already dropped this result") as Payload)
    }

    /// Waits until `join` would return at once. False if the limit came first.
    #[track_caller]
    pub(super) fn wait_for_end(&self, limit: impl Limit) -> bool {
        // We may not park under the lock. The scope does not miss the goroutine meanwhile: it looks
        // for that only once the handle is gone, or no child is running.
        let Some(mut goroutine) = self.0.with(|shared| shared.goroutine.take()) else {
            return true;
        };
        let has_ended = wait_for_end(&mut goroutine, limit);
        self.set_goroutine(goroutine);
        has_ended
    }

    pub(super) fn is_finished(&self) -> bool {
        let shared = self.0.lock();
        shared
            .goroutine
            .as_ref()
            .is_none_or(JoinHandle::is_finished)
    }

    /// Gives up the result. If it is there already, it is dropped outside the lock.
    pub(super) fn detach(&self) {
        let mut shared = self.0.lock();
        shared.detached = true;
        let result = shared.result.take();
        drop(shared);
        drop(result);
    }
}

/// Waits until `goroutine` can be joined at once. False if the limit came first.
#[track_caller]
pub(crate) fn wait_for_end<T>(goroutine: &mut JoinHandle<T>, limit: impl Limit) -> bool {
    checkpoint();
    goroutine.wake_at_end(Waker::current());
    while !goroutine.is_finished() && !limit.has_passed() {
        limit.park("join");
    }
    goroutine.is_finished()
}

/// A [`Child`] of any type.
pub(super) trait AnyChild: Send + Sync {
    fn is_finished(&self) -> bool;

    fn is_detached(&self) -> bool;

    /// Drops the result, or has the child do so.
    fn detach(&self);

    fn take_goroutine(&self) -> Option<JoinHandle<()>>;
}

impl<T: Send> AnyChild for Child<T> {
    fn is_finished(&self) -> bool {
        Child::is_finished(self)
    }

    fn is_detached(&self) -> bool {
        self.0.lock().detached
    }

    fn detach(&self) {
        Child::detach(self);
    }

    fn take_goroutine(&self) -> Option<JoinHandle<()>> {
        self.0.lock().goroutine.take()
    }
}
