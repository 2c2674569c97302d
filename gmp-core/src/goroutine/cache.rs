//! Where the records of Gs come from: Go's `gFree` lists and `allgs`.
//!
//! Records are cut from chunks that are never unmapped. So a stale pointer always finds a record,
//! and shutdown and dumps find every G by looking through the chunks. Each M caches some free
//! records, and the rest wait in one pool. A chunk that is all free goes *cold*: its memory returns
//! to the system, and it reads as dead Gs.
//!
//! A waker that outlives its G wakes the record's next G for no reason, which would change a test's
//! history. So [isolated](Isolation) runtimes have a second pool, and cache nothing. A record that
//! one of them frees stays out of use until that runtime ends, and is then the last to be taken.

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
            record: with_pool(|pool| pool.take(runtime_id, 1).remove(0)),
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
            let mut taken = pool.take(self.runtime_id, BATCH);
            let record = taken.pop().expect("the pool gives one at least");
            self.records.borrow_mut().extend(taken);
            record
        })
    }

    #[inline]
    pub(super) fn put(&self, record: FreeRecord) {
        let mut records = self.records.borrow_mut();
        if records.len() == records.capacity() {
            return self.put_when_full(&mut records, record);
        }
        records.push(record);
    }

    /// The cache of an isolated runtime never has room, and so all its records come this way.
    #[cold]
    fn put_when_full(&self, records: &mut Vec<FreeRecord>, record: FreeRecord) {
        with_pool(|pool| {
            match records.len() {
                _ if pool.withheld.contains_key(&self.runtime_id) => return pool.put(record),
                len @ ..MOST_CACHED => records.reserve_exact(len.max(BATCH).min(MOST_CACHED - len)),
                len => records.drain(..len / 4).for_each(|record| pool.put(record)),
            }
            records.push(record);
        });
    }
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

/// Every record that may hold a G of that runtime.
pub(super) fn all_records(runtime_id: u64) -> impl Iterator<Item = &'static Goroutine> {
    let chunks = with_pool(|pools| Vec::from_iter(pools.of(runtime_id).warm.values().copied()));
    chunks.into_iter().flatten()
}

/// While it lives, a runtime takes its records from the second pool.
pub(crate) struct Isolation(u64);

impl Isolation {
    pub(crate) fn new(runtime_id: u64) -> Self {
        with_pool(|pools| pools.withheld.insert(runtime_id, Vec::new()));
        Self(runtime_id)
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        with_pool(|pools| {
            let withheld = pools.withheld.remove(&self.0).unwrap_or_default();
            withheld.into_iter().for_each(|record| pools.put(record));
        });
    }
}

struct Pools {
    ordinary: Pool,
    isolated: Pool,
    /// The records that each isolated runtime has freed, by its id.
    withheld: BTreeMap<u64, Vec<FreeRecord>>,
    exiting: Vec<ExitingRecord>,
}

#[cold]
fn with_pool<R>(work: impl FnOnce(&mut Pools) -> R) -> R {
    static POOLS: Mutex<Pools> = Mutex::new(Pools {
        ordinary: Pool::new(),
        isolated: Pool::new(),
        withheld: BTreeMap::new(),
        exiting: Vec::new(),
    });
    // The monitor must never suspend the holder of this lock.
    on_machine_tls(|| work(&mut lock(&POOLS)))
}

impl Pools {
    fn of(&mut self, runtime_id: u64) -> &mut Pool {
        if self.withheld.contains_key(&runtime_id) {
            return &mut self.isolated;
        }
        &mut self.ordinary
    }

    /// Takes at least one record, and at most `most`.
    fn take(&mut self, runtime_id: u64, most: usize) -> Vec<FreeRecord> {
        for record in std::mem::take(&mut self.exiting) {
            match record.try_free() {
                Ok(free) => self.put(free),
                Err(record) => self.exiting.push(record),
            }
        }
        if self.withheld.contains_key(&runtime_id) {
            return self.isolated.take(|free| vec![free.remove(0)]);
        }
        (self.ordinary).take(|free| free.split_off(free.len().saturating_sub(most)))
    }

    fn put(&mut self, record: FreeRecord) {
        if !self.isolated.holds(record.get()) {
            return self.ordinary.put(record);
        }
        match self.withheld.get_mut(&record.get().runtime_id()) {
            Some(withheld) => withheld.push(record),
            None => self.isolated.put(record),
        }
    }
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
}

impl Pool {
    const fn new() -> Self {
        Self {
            warm: BTreeMap::new(),
            free: BTreeMap::new(),
            free_count: 0,
            cold: Vec::new(),
            generation: 0,
        }
    }

    fn holds(&self, record: &Goroutine) -> bool {
        let below = self.warm.range(..=address(record)).next_back();
        below.is_some_and(|(start, _)| address(record) - start < size_of::<Chunk>())
    }

    /// Lets `pick` take some of the free records of one chunk, of which the latest freed is last.
    fn take(
        &mut self,
        pick: impl FnOnce(&mut Vec<FreeRecord>) -> Vec<FreeRecord>,
    ) -> Vec<FreeRecord> {
        if self.free.is_empty() {
            self.add_chunk();
        }
        // Always taking from the lowest chunk lets the others become all free.
        let mut lowest = self.free.first_entry().expect("just made sure");
        let taken = pick(lowest.get_mut());
        if lowest.get().is_empty() {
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
