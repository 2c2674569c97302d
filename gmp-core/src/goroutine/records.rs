//! Where the records of Gs come from: Go's `allgs` and `gfree`.
//!
//! Records are cut from chunks that are never unmapped, so a stale pointer
//! always finds a record, and shutdown finds every G by looking through them.
//! Each M keeps some free records at hand; the rest wait in one pool. The memory
//! of a chunk that is all free goes back to the system, and reads as dead Gs.

use std::alloc::{Layout, handle_alloc_error};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

use super::{Birth, Goroutine};
use crate::context::at_home;
use crate::sched::reserve_ids;
use crate::util::{abort_on_panic, lock};

type Record = &'static Goroutine;
/// A whole number of pages, whatever their size.
type Chunk = [Goroutine; (64 << 10) / size_of::<Goroutine>()];

/// How many records an M takes from the pool at once, and ids from the counter.
const BATCH: usize = 64;
const MOST_AT_HAND: usize = 2048;
/// The free records whose memory the pool keeps.
const KEPT_WARM: usize = 16 << 10;

static POOL: Mutex<Pool> = Mutex::new(Pool {
    warm: BTreeMap::new(),
    free: BTreeMap::new(),
    free_count: 0,
    cold: Vec::new(),
    serial: 0,
    leaving: Vec::new(),
});

struct Pool {
    /// The chunks that may hold Gs, by address.
    warm: BTreeMap<usize, &'static Chunk>,
    /// The free records of each warm chunk that has any.
    free: BTreeMap<usize, Vec<Record>>,
    free_count: usize,
    cold: Vec<&'static Chunk>,
    /// The highest serial number that a cold chunk has forgotten.
    serial: u64,
    /// Records whose joiner was quicker to leave than their G.
    leaving: Vec<Record>,
}

/// Off the G's side, so that the monitor never suspends the lock's holder.
#[cold]
fn with_pool<R>(work: impl FnOnce(&mut Pool) -> R) -> R {
    at_home(|| abort_on_panic(|| work(&mut lock(&POOL))))
}

impl Pool {
    /// From the lowest chunk, so that the others can drain.
    fn take(&mut self, most: usize) -> Vec<Record> {
        let left: Vec<_> = (self.leaving.extract_if(.., |g| g.status.is_dead())).collect();
        for record in left {
            // SAFETY: the joiner had left, and now the G has.
            unsafe { record.clear_options() };
            self.put(record);
        }
        if self.free.is_empty() {
            self.warm_a_chunk();
        }
        let mut lowest = self.free.first_entry().expect("just made sure");
        let rest = lowest.get().len().saturating_sub(most);
        let taken = lowest.get_mut().split_off(rest);
        if rest == 0 {
            lowest.remove();
        }
        self.free_count -= taken.len();
        taken
    }

    fn put(&mut self, record: Record) {
        let below = self.warm.range(..=address(record)).next_back();
        let (&start, &chunk) = below.expect("a record in use is warm");
        let free = self.free.entry(start).or_default();
        free.push(record);
        self.free_count += 1;
        if free.len() == chunk.len() && self.free_count > KEPT_WARM {
            self.cool(chunk);
        }
    }

    fn warm_a_chunk(&mut self) {
        let chunk = self.cold.pop().unwrap_or_else(map_chunk);
        chunk.iter().for_each(|g| g.status.restore(self.serial));
        self.warm.insert(address(&chunk[0]), chunk);
        (self.free).insert(address(&chunk[0]), chunk.iter().rev().collect());
        self.free_count += chunk.len();
    }

    fn cool(&mut self, chunk: &'static Chunk) {
        self.serial = (chunk.iter().map(|g| g.status.serial())).fold(self.serial, u64::max);
        self.warm.remove(&address(&chunk[0]));
        self.free.remove(&address(&chunk[0]));
        self.free_count -= chunk.len();
        self.cold.push(chunk);
        let start = NonNull::from(chunk).cast();
        // SAFETY: every field is an atomic or a cell, and may become zero. The
        // cells of a free record own nothing, and nobody looks at them.
        let _ = unsafe { mman::madvise(start, size_of::<Chunk>(), MmapAdvise::MADV_DONTNEED) };
    }
}

fn address(record: Record) -> usize {
    std::ptr::from_ref(record).addr()
}

fn map_chunk() -> &'static Chunk {
    let length = NonZeroUsize::new(size_of::<Chunk>()).expect("a chunk holds records");
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: a new mapping, where the kernel chooses, disturbs nothing.
    match unsafe { mman::mmap_anonymous(None, length, access, MapFlags::MAP_PRIVATE) } {
        // SAFETY: it is aligned, zeroed, which is valid, and never unmapped.
        Ok(mapping) => unsafe { mapping.cast().as_ref() },
        Err(_) => handle_alloc_error(Layout::new::<Chunk>()),
    }
}

/// What one M gives its new Gs without touching shared memory.
pub(crate) struct Nursery {
    runtime_id: u64,
    /// The next id, and the end of the range that is reserved.
    ids: Cell<(u64, u64)>,
    at_hand: RefCell<Vec<Record>>,
}

impl Nursery {
    pub(crate) fn new(runtime_id: u64) -> Self {
        Self {
            runtime_id,
            ids: Cell::new((0, 0)),
            at_hand: RefCell::default(),
        }
    }

    #[inline]
    pub(crate) fn birth(&self) -> Birth {
        let (mut id, mut end) = self.ids.get();
        if id == end {
            let ids = reserve_ids(BATCH as u64);
            (id, end) = (ids.start, ids.end);
        }
        self.ids.set((id + 1, end));
        let at_hand = self.at_hand.borrow_mut().pop();
        Birth {
            record: at_hand.unwrap_or_else(|| self.refill()),
            id,
            runtime_id: self.runtime_id,
        }
    }

    /// For a thread that is not an M of that runtime.
    pub(crate) fn birth_outside(runtime_id: u64) -> Birth {
        Birth {
            record: with_pool(|pool| pool.take(1))[0],
            id: reserve_ids(1).start,
            runtime_id,
        }
    }

    #[cold]
    fn refill(&self) -> Record {
        with_pool(|pool| {
            let mut at_hand = self.at_hand.borrow_mut();
            at_hand.extend(pool.take(BATCH));
            at_hand.pop().expect("the pool gives one at least")
        })
    }

    #[inline]
    fn keep(&self, record: Record) {
        let mut at_hand = self.at_hand.borrow_mut();
        if at_hand.len() == at_hand.capacity() {
            make_room(&mut at_hand);
        }
        at_hand.push(record);
    }
}

#[cold]
fn make_room(at_hand: &mut Vec<Record>) {
    with_pool(|pool| match at_hand.len() {
        ..MOST_AT_HAND => at_hand.reserve(BATCH),
        len => at_hand.drain(..len / 4).for_each(|record| pool.put(record)),
    });
}

impl Drop for Nursery {
    fn drop(&mut self) {
        with_pool(|pool| self.at_hand.take().into_iter().for_each(|g| pool.put(g)));
    }
}

impl Goroutine {
    /// Lets a new G have the record, as soon as this one is dead.
    ///
    /// # Safety
    /// The caller is the later of the G and its joiner to leave the outcome,
    /// and does not use the record again.
    #[inline]
    pub(super) unsafe fn recycle(&'static self, nursery: Option<&Nursery>) {
        // Shutdown may still be taking the waiter out of an abandoned record.
        if self.outcome.is_abandoned() {
            return;
        }
        if !self.status.is_dead() {
            return with_pool(|pool| pool.leaving.push(self));
        }
        // SAFETY: the caller's promise, and the G is dead.
        unsafe { self.clear_options() };
        match nursery {
            Some(nursery) => nursery.keep(self),
            None => with_pool(|pool| pool.put(self)),
        }
    }

    /// # Safety
    /// Neither the G nor its joiner uses the record any more.
    #[inline]
    unsafe fn clear_options(&self) {
        if !self.options.load(Relaxed).is_null() {
            // SAFETY: the caller's promise.
            unsafe { self.free_options() };
        }
    }
}

/// Every record that may hold a G.
pub(super) fn all() -> impl Iterator<Item = Record> {
    let chunks: Vec<_> = with_pool(|pool| pool.warm.values().copied().collect());
    chunks.into_iter().flatten()
}
