//! Where the records of Gs come from: Go's `gFree` lists and `allgs`.
//!
//! Records are cut from chunks that are never unmapped. So a stale pointer always finds a record,
//! and shutdown and dumps find every G by looking through the chunks. Each M caches some free
//! records, and the rest wait in one pool. A chunk that is all free goes *cold*: its memory returns
//! to the system, and it reads as dead Gs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Mutex;

use super::group::{GroupIndex, GroupRef, SpareReferences};
use super::record::{Chunk, ColdChunk, FreeRecord, Goroutine};
use super::task::ExitingRecord;
use crate::context::on_machine_tls;
use crate::util::{lock, reserve_ids};

/// How many records an M takes from the pool at once, and how many ids from the counter.
const BATCH: usize = 64;
const MOST_CACHED: usize = 2048;
/// How many free records keep their memory.
const KEPT_WARM: usize = 16 << 10;

/// A free record, and the numbers of the G that will have it.
pub(crate) struct NewG {
    pub(super) record: FreeRecord,
    pub(super) id: u64,
    pub(super) runtime_id: u64,
    /// The group that it inherits, to which it has a reference already.
    pub(super) group: GroupIndex,
}

/// One M's free records and unused ids, with which a spawn touches no shared memory.
pub(crate) struct GCache {
    runtime_id: u64,
    /// The next id, and the end of the range that is reserved: Go's `p.goidcache`.
    ids: Cell<(u64, u64)>,
    records: RefCell<Vec<FreeRecord>>,
    references: SpareReferences,
}

impl GCache {
    pub(crate) fn new(runtime_id: u64) -> Self {
        Self {
            runtime_id,
            ids: Cell::new((0, 0)),
            records: RefCell::default(),
            references: SpareReferences::new(),
        }
    }

    /// Go's `gfget`. `group` is that of the caller, which is a G.
    #[inline]
    pub(crate) fn take(&self, group: GroupIndex) -> NewG {
        if group != GroupIndex::ROOT {
            self.references.take(group);
        }
        let (mut id, mut end) = self.ids.get();
        if id == end {
            let ids = reserve_ids(BATCH as u64);
            (id, end) = (ids.start, ids.end);
        }
        self.ids.set((id + 1, end));
        let cached = self.records.borrow_mut().pop();
        NewG {
            record: cached.unwrap_or_else(|| self.refill()),
            id,
            runtime_id: self.runtime_id,
            group,
        }
    }

    /// As `take`, for a thread that is not an M of that runtime.
    pub(crate) fn take_uncached(runtime_id: u64, group: GroupRef) -> NewG {
        NewG {
            record: with_pool(|pool| pool.take(1).remove(0)),
            id: reserve_ids(1).start,
            runtime_id,
            group: group.into_index(),
        }
    }

    /// Takes over the reference to its group of a G that has ended.
    #[inline]
    pub(super) fn leave_group(&self, group: GroupIndex) {
        if group != GroupIndex::ROOT {
            self.references.put(group);
        }
    }

    /// Lets a group end that only this M keeps alive.
    pub(crate) fn release_group(&self) {
        self.references.flush();
    }

    #[cold]
    fn refill(&self) -> FreeRecord {
        with_pool(|pool| {
            let mut records = self.records.borrow_mut();
            records.extend(pool.take(BATCH));
            records.pop().expect("the pool gives one at least")
        })
    }

    #[inline]
    pub(super) fn put(&self, record: FreeRecord) {
        let mut records = self.records.borrow_mut();
        if records.len() == records.capacity() {
            make_room(&mut records);
        }
        records.push(record);
    }
}

#[cold]
fn make_room(records: &mut Vec<FreeRecord>) {
    with_pool(|pool| match records.len() {
        ..MOST_CACHED => records.reserve(BATCH),
        len => records.drain(..len / 4).for_each(|record| pool.put(record)),
    });
}

impl Drop for GCache {
    fn drop(&mut self) {
        self.release_group();
        with_pool(|pool| self.records.take().into_iter().for_each(|g| pool.put(g)));
    }
}

pub(super) fn put_uncached(record: FreeRecord) {
    with_pool(|pool| pool.put(record));
}

pub(super) fn put_exiting(record: ExitingRecord) {
    with_pool(|pool| pool.exiting.push(record));
}

/// Every record that may hold a G.
pub(super) fn all_records() -> impl Iterator<Item = &'static Goroutine> {
    let chunks: Vec<_> = with_pool(|pool| pool.warm.values().copied().collect());
    chunks.into_iter().flatten()
}

struct Pool {
    /// The chunks that may hold Gs, by address.
    warm: BTreeMap<usize, &'static Chunk>,
    /// The free records of each warm chunk that has any, by the chunk's address.
    free: BTreeMap<usize, Vec<FreeRecord>>,
    free_count: usize,
    cold: Vec<ColdChunk>,
    /// The highest generation that a chunk has lost by going cold.
    generation: u64,
    exiting: Vec<ExitingRecord>,
}

#[cold]
fn with_pool<R>(work: impl FnOnce(&mut Pool) -> R) -> R {
    static POOL: Mutex<Pool> = Mutex::new(Pool {
        warm: BTreeMap::new(),
        free: BTreeMap::new(),
        free_count: 0,
        cold: Vec::new(),
        generation: 0,
        exiting: Vec::new(),
    });
    // The monitor must never suspend the holder of this lock.
    on_machine_tls(|| work(&mut lock(&POOL)))
}

impl Pool {
    /// Takes at least one record, and at most `most`.
    fn take(&mut self, most: usize) -> Vec<FreeRecord> {
        for record in std::mem::take(&mut self.exiting) {
            match record.try_free() {
                Ok(free) => self.put(free),
                Err(record) => self.exiting.push(record),
            }
        }
        if self.free.is_empty() {
            self.add_chunk();
        }
        // Always taking from the lowest chunk lets the others become all free.
        let mut lowest = self.free.first_entry().expect("just made sure");
        let rest = lowest.get().len().saturating_sub(most);
        let taken = lowest.get_mut().split_off(rest);
        if rest == 0 {
            lowest.remove();
        }
        self.free_count -= taken.len();
        taken
    }

    fn put(&mut self, record: FreeRecord) {
        let below = self.warm.range(..=address(record.get())).next_back();
        let (&start, &chunk) = below.expect("a record in use is warm");
        let free = self.free.entry(start).or_default();
        free.push(record);
        self.free_count += 1;
        if free.len() == chunk.len() && self.free_count > KEPT_WARM {
            let generations = chunk.iter().map(|g| g.status.generation());
            self.generation = generations.fold(self.generation, u64::max);
            self.cold.push(ColdChunk::release(chunk, free));
            self.warm.remove(&start);
            self.free.remove(&start);
            self.free_count -= chunk.len();
        }
    }

    fn add_chunk(&mut self) {
        let cold = self.cold.pop().unwrap_or_else(ColdChunk::map);
        let (chunk, records) = cold.into_records(self.generation);
        self.free_count += records.len();
        self.warm.insert(address(&chunk[0]), chunk);
        self.free.insert(address(&chunk[0]), records);
    }
}

fn address(record: &Goroutine) -> usize {
    std::ptr::from_ref(record).addr()
}
