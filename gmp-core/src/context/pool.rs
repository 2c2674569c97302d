//! Where vacant slots wait: a small cache on each P, and one pool per process.
//!
//! A cold slot costs page faults and, in private mode, a thread's creation. So
//! the slot used last is used first, and slots outlive their runtime. After a
//! burst, a trimmer thread frees those that went unused for a whole period, and
//! ends when little is left.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once};
use std::time::Duration;

use super::{Kind, Slot};
use crate::util::lock;

/// How many slots move between a P's cache and the pool at once.
const TRANSFER: usize = 32;
/// The most slots made in one go, during which the P runs no G.
const MAX_COLD_BATCH: usize = 16;
/// The address space of the slots of one kind that the trimmer leaves alone.
const KEPT_BYTES: usize = 16 << 20;
const TRIM_PERIOD: Duration = Duration::from_secs(2);

/// Held while slots are freed, so that `trim_slots` waits for the trimmer.
static TRIMMING: Mutex<()> = Mutex::new(());

struct Pool {
    shelves: Vec<Shelf>,
    trimmer_running: bool,
}

struct Shelf {
    kind: Kind,
    /// Coldest first.
    slots: VecDeque<Slot>,
    /// The fewest slots there were since the last trim.
    unused: usize,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool::EMPTY);
    let mut pool = lock(&POOL);
    if has_forked() {
        // The child has no trimmer, and its glibc has forgotten our blocks: it
        // would leave a library that it loads uninitialized in them. Leak them.
        *pool = Pool::EMPTY;
    }
    pool
}

/// Whether this process is the child of a `fork` since the last call.
fn has_forked() -> bool {
    static FORKED: AtomicBool = AtomicBool::new(false);
    static WATCHING: Once = Once::new();

    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }

    WATCHING.call_once(|| {
        // SAFETY: the handler is async-signal-safe.
        let code = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        assert_eq!(code, 0, "no memory for a fork handler");
    });
    FORKED.swap(false, Relaxed)
}

impl Pool {
    const EMPTY: Self = Self {
        shelves: Vec::new(),
        trimmer_running: false,
    };

    fn shelf(&mut self, kind: Kind) -> &mut Shelf {
        let index = self.shelves.iter().position(|shelf| shelf.kind == kind);
        let index = index.unwrap_or_else(|| {
            self.shelves.push(Shelf {
                kind,
                slots: VecDeque::new(),
                unused: 0,
            });
            self.shelves.len() - 1
        });
        &mut self.shelves[index]
    }
}

impl Shelf {
    fn surplus(&self) -> usize {
        let kept = KEPT_BYTES / self.kind.stack_size;
        self.slots.len().saturating_sub(kept)
    }
}

fn borrow(kind: Kind, wanted: usize) -> Vec<Slot> {
    let mut pool = pool();
    let shelf = pool.shelf(kind);
    let left = shelf.slots.len().saturating_sub(wanted);
    shelf.unused = shelf.unused.min(left);
    shelf.slots.drain(left..).collect()
}

fn give_back(kind: Kind, slots: impl IntoIterator<Item = Slot>) {
    let mut pool = pool();
    let shelf = pool.shelf(kind);
    shelf.slots.extend(slots);
    if shelf.surplus() > 0 && !pool.trimmer_running {
        // If no thread can be had now, the next slots to come back try again.
        let trimmer = std::thread::Builder::new().name("gmp-trim".into());
        pool.trimmer_running = super::spawn_helper_thread(trimmer, trim_until_small).is_ok();
    }
}

fn trim_until_small() {
    loop {
        for shelf in &mut pool().shelves {
            shelf.unused = shelf.slots.len();
        }
        std::thread::sleep(TRIM_PERIOD);
        trim(|shelf| shelf.unused.min(shelf.surplus()));
        let mut pool = pool();
        if pool.shelves.iter().all(|shelf| shelf.surplus() == 0) {
            pool.trimmer_running = false;
            return;
        }
    }
}

/// Frees the coldest slots while `excess` finds any. They go one at a time, so
/// that a new burst can still have the rest.
fn trim(excess: impl Fn(&Shelf) -> usize) -> usize {
    let coldest = || {
        let mut pool = pool();
        let shelf = pool.shelves.iter_mut().find(|shelf| excess(shelf) > 0)?;
        shelf.unused = shelf.unused.saturating_sub(1);
        let slot = shelf.slots.pop_front();
        if shelf.slots.len() < shelf.slots.capacity() / 4 {
            shelf.slots.shrink_to_fit();
        }
        slot
    };
    let _trimming = lock(&TRIMMING);
    std::iter::from_fn(coldest).map(Slot::destroy).count()
}

/// Frees every pooled stack now, and returns how many there were.
///
/// In private mode this waits for the destructors of their thread-locals; called
/// from one of those, it does nothing. It leaves the few stacks that each P of a
/// live runtime keeps at hand. There is seldom a need for it: the pool shrinks by
/// itself a few seconds after a burst.
///
/// ```
/// let runtime = gmp::Builder::new().build()?;
/// runtime.run(|| ());
/// drop(runtime);
/// assert!(gmp::trim_slots() > 0);
/// # Ok::<(), gmp::BuildError>(())
/// ```
pub fn trim_slots() -> usize {
    if Slot::is_retiring_here() {
        return 0;
    }
    crate::blocking(|| trim(|shelf| shelf.slots.len()))
}

/// A P's own slots, of the kind that its runtime's Gs use by default.
pub(crate) struct SlotCache {
    kind: Kind,
    /// Coldest first.
    slots: Vec<Slot>,
    /// Doubles while slots keep having to be made, so a small program makes few.
    cold_batch: usize,
}

impl SlotCache {
    pub(crate) fn new(kind: Kind) -> Self {
        Self {
            kind,
            slots: Vec::new(),
            cold_batch: 1,
        }
    }

    /// A slot of the usual kind, if that takes no lock and no system call.
    #[inline]
    pub(crate) fn take_cached(&mut self) -> Option<Slot> {
        self.slots.pop()
    }

    pub(crate) fn take(&mut self, kind: Kind) -> io::Result<Slot> {
        let slot = if kind != self.kind {
            match borrow(kind, 1).pop() {
                None => Slot::make(kind, 1)?.pop(),
                pooled => pooled,
            }
        } else {
            if self.slots.is_empty() {
                self.refill()?;
            }
            self.slots.pop()
        };
        Ok(slot.expect("`Slot::make` gives one slot at least"))
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        self.slots = borrow(self.kind, TRANSFER);
        if self.slots.is_empty() {
            self.slots = Slot::make(self.kind, self.cold_batch)?;
            self.cold_batch = MAX_COLD_BATCH.min(2 * self.cold_batch);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn put(&mut self, slot: Slot) {
        if slot.kind() != self.kind {
            return Self::put_in_pool(slot);
        }
        self.slots.push(slot);
        if self.slots.len() > 2 * TRANSFER {
            give_back(self.kind, self.slots.drain(..TRANSFER));
        }
    }

    /// For an M that has no P.
    #[cold]
    pub(crate) fn put_in_pool(slot: Slot) {
        give_back(slot.kind(), [slot]);
    }

    pub(crate) fn flush(&mut self) {
        give_back(self.kind, self.slots.drain(..));
    }
}

impl Drop for SlotCache {
    fn drop(&mut self) {
        self.flush();
    }
}
