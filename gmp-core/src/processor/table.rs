//! Go's `allp`: the table of Ps, which thieves and the monitor read without a lock while it grows.
//!
//! An entry never moves and lasts as long as the table; a P that is not wanted
//! is only retired. Growing publishes a longer index, and the epoch frees the
//! old one when its last reader has left.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, LazyLock, Mutex};

use crossbeam_epoch::{Atomic, Collector, Guard, LocalHandle, Owned};

use crate::util::lock;

/// Not the default collector, whose pin may run anybody's deferred destructors.
static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);

thread_local! {
    static READER: LocalHandle = COLLECTOR.register();
}

struct Index<T>(Vec<NonNull<T>>);

// SAFETY: an index only lends out `&T`, and dropping it touches no `T`.
unsafe impl<T: Sync> Send for Index<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Index<T> {}

pub(crate) struct Table<T> {
    index: Atomic<Index<T>>,
    entries: Mutex<Vec<Arc<T>>>,
}

impl<T: Sync + 'static> Table<T> {
    pub(crate) fn new() -> Self {
        Self {
            index: Atomic::new(Index(Vec::new())),
            entries: Mutex::default(),
        }
    }

    /// Call it on the M's thread-locals. Each set of thread-locals that pins becomes a
    /// reader that all others must check.
    #[inline(never)]
    pub(crate) fn read(&self) -> TableGuard<'_, T> {
        let guard = READER.try_with(LocalHandle::pin);
        TableGuard {
            table: self,
            guard: guard.unwrap_or_else(|_| COLLECTOR.register().pin()),
        }
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.entries).len()
    }

    /// Adds entries until there are `len`.
    pub(crate) fn grow(&self, len: usize, make: impl FnMut(usize) -> T) {
        let mut entries = lock(&self.entries);
        let missing = entries.len()..len;
        if missing.is_empty() {
            return;
        }
        entries.extend(missing.map(make).map(Arc::new));
        let index = Index(entries.iter().map(|entry| (&**entry).into()).collect());
        let guard = self.read().guard;
        // Pairs with the load in `get`.
        let old = self.index.swap(Owned::new(index), AcqRel, &guard);
        // SAFETY: no reader that pins from now on can reach the old index.
        unsafe { guard.defer_destroy(old) };
        guard.flush();
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: readers borrow the table, so there are none.
        drop(unsafe { std::mem::take(&mut self.index).into_owned() });
    }
}

pub(crate) struct TableGuard<'t, T> {
    table: &'t Table<T>,
    guard: Guard,
}

impl<'t, T> TableGuard<'t, T> {
    #[inline]
    pub(crate) fn get(&self, id: usize) -> &'t T {
        // SAFETY: the index is never null, and our guard keeps it alive.
        let index = unsafe { self.table.index.load(Acquire, &self.guard).deref() };
        // SAFETY: the table owns every entry that an index ever named.
        unsafe { index.0[id].as_ref() }
    }
}
