//! What a scope knows of its children, and how it waits for them.
//!
//! Two things of a child may borrow, and both are gone when [`Children::join_all`] returns:
//!
//! | what | is tracked by | and dropped by |
//! |---|---|---|
//! | its closure | the count of `running` | the child, or the runtime if it never starts |
//! | its result | its entry in `list` | the later of the child and the handle; the scope, if the handle is leaked |
//!
//! The count is what makes a scope sound. A `JoinHandle` would not do: an unwind loses it, and it
//! returns for a child that was leaked, which may still be running. We join for its other uses: to
//! learn how a child ended, and to run one that has not started.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use gmp_core::JoinHandle;

use crate::sync::WaitGroup;
use crate::util::ShortLock;

pub(super) type Payload = Box<dyn Any + Send>;

/// A shorter list is not worth sweeping.
const FIRST_SWEEP: usize = 32;

#[derive(Default)]
pub(super) struct Children {
    pub(super) running: Arc<WaitGroup>,
    list: ShortLock<List>,
    /// Why the first child failed that nobody joined.
    failure: ShortLock<Option<Payload>>,
}

#[derive(Default)]
struct List {
    entries: Vec<Arc<dyn Entry>>,
    left_by_last_sweep: usize,
}

impl Children {
    pub(super) fn add(&self, entry: Arc<dyn Entry>) {
        self.list.lock().entries.push(entry);
    }

    /// Forgets the children that are over and done with, whenever the list has doubled. A scope
    /// around an accept loop thus needs memory only for its live children.
    pub(super) fn sweep(&self) {
        let mut list = self.list.lock();
        if list.entries.len() < FIRST_SWEEP.max(2 * list.left_by_last_sweep) {
            return;
        }
        let is_spent = |entry: &mut Arc<dyn Entry>| entry.is_released() && entry.is_finished();
        let spent = Vec::from_iter(list.entries.extract_if(.., is_spent));
        list.left_by_last_sweep = list.entries.len();
        drop(list);
        spent.into_iter().for_each(|entry| self.reap(&*entry));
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
            // A handle that is still held may be a running sibling's.
            while let Some(entry) = self.pop_if(|entry| entry.is_released()) {
                self.reap(&*entry);
            }
            self.running.wait();
            // One at a time, since a result's destructor may spawn again.
            match self.pop_if(|_| true) {
                Some(entry) => self.reap(&*entry),
                None => return,
            }
        }
    }

    fn pop_if(&self, wanted: fn(&mut Arc<dyn Entry>) -> bool) -> Option<Arc<dyn Entry>> {
        self.list.lock().entries.pop_if(wanted)
    }

    fn reap(&self, entry: &dyn Entry) {
        entry.release();
        if let Some(Err(payload)) = entry.take_goroutine().map(JoinHandle::join) {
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
    released: bool,
}

impl<T> Child<T> {
    pub(super) fn new() -> Self {
        Self(ShortLock::new(Shared {
            goroutine: None,
            result: None,
            released: false,
        }))
    }

    pub(super) fn set_goroutine(&self, goroutine: JoinHandle<()>) {
        self.0.lock().goroutine = Some(goroutine);
    }

    /// Leaves `result` for the handle, or drops it outside the lock.
    pub(super) fn deliver(&self, result: T) {
        let mut shared = self.0.lock();
        if !shared.released {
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

    pub(super) fn is_finished(&self) -> bool {
        (self.0.lock().goroutine.as_ref()).is_none_or(JoinHandle::is_finished)
    }

    pub(super) fn release(&self) {
        let mut shared = self.0.lock();
        shared.released = true;
        let result = shared.result.take();
        drop(shared);
        drop(result);
    }
}

/// A [`Child`] of any type.
pub(super) trait Entry: Send + Sync {
    fn is_finished(&self) -> bool;

    fn is_released(&self) -> bool;

    /// Drops the result, or has the child do so.
    fn release(&self);

    fn take_goroutine(&self) -> Option<JoinHandle<()>>;
}

impl<T: Send> Entry for Child<T> {
    fn is_finished(&self) -> bool {
        Child::is_finished(self)
    }

    fn is_released(&self) -> bool {
        self.0.lock().released
    }

    fn release(&self) {
        Child::release(self);
    }

    fn take_goroutine(&self) -> Option<JoinHandle<()>> {
        self.0.lock().goroutine.take()
    }
}
