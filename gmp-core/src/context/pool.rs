//! Where free stacks wait: a small cache on each P, and one pool for the process. Go has
//! `mcache.stackcache` and `stackpool`.
//!
//! A new stack costs page faults and, in private mode, the creation of a thread. So the stack that
//! was used last is used first, and stacks outlive their runtime. After a burst, a trimmer thread
//! frees those that went unused for a whole period, and ends when few are left.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::spawn_helper_thread;
use super::stack::{GStack, SpareMemory, StackKind, has_forked};
use crate::util::lock;

/// How many stacks move between a P's cache and the pool at once.
const TRANSFER: usize = 32;
/// The most stacks that are made in one go, during which the P runs no G.
const MAX_NEW_BATCH: usize = 16;
/// The address space of the stacks of one kind that the trimmer leaves alone.
const KEPT_BYTES: usize = 16 << 20;
const TRIM_PERIOD: Duration = Duration::from_secs(2);

/// A P's own free stacks, of the kind that its runtime's Gs use by default.
pub(crate) struct StackCache {
    kind: StackKind,
    /// The least recently used comes first.
    stacks: Vec<GStack>,
    /// How many to make at once. It doubles each time, so that a small program makes few.
    new_batch: usize,
    /// In an isolated runtime: the free stacks with thread-locals that `stacks` does not hold. They
    /// never go to the pool, and end with the cache.
    isolated: Option<Vec<GStack>>,
    /// What `renew` has left of stacks of the default kind, whose pages need not fault again.
    spares: Vec<SpareMemory>,
}

impl StackCache {
    pub(crate) fn new(kind: StackKind, is_isolated: bool) -> Self {
        Self {
            kind,
            stacks: Vec::new(),
            new_batch: 1,
            isolated: (is_isolated && kind.private.is_some()).then(Vec::new),
            spares: Vec::new(),
        }
    }

    /// A stack of the default kind, if that takes no lock and no system call.
    #[inline]
    pub(crate) fn take_cached(&mut self) -> Option<GStack> {
        self.stacks.pop()
    }

    /// Go's `stackalloc`. Tries the cache, then the pool, and then makes a stack.
    pub(crate) fn take(&mut self, kind: StackKind) -> io::Result<GStack> {
        if kind == self.kind
            && let Some(stack) = self.stacks.pop()
        {
            return Ok(stack);
        }
        if let Some((free, tls)) = self.isolated.as_mut().zip(kind.private) {
            return match free.iter().rposition(|stack| stack.kind() == kind) {
                Some(index) => Ok(free.swap_remove(index)),
                None => {
                    GStack::make_inheriting(kind, tls, self.spares.pop_if(|_| kind == self.kind))
                }
            };
        }
        let stack = if kind != self.kind {
            match take_from_pool(kind, 1).pop() {
                None => GStack::make(kind, 1)?.pop(),
                pooled => pooled,
            }
        } else {
            self.refill()?;
            self.stacks.pop()
        };
        Ok(stack.expect("`GStack::make` gives one stack at least"))
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        self.stacks = take_from_pool(self.kind, TRANSFER);
        if self.stacks.is_empty() {
            self.stacks = GStack::make(self.kind, self.new_batch)?;
            self.new_batch = MAX_NEW_BATCH.min(2 * self.new_batch);
        }
        Ok(())
    }

    /// Go's `stackfree`.
    #[inline]
    pub(crate) fn put(&mut self, stack: GStack) {
        if stack.kind() != self.kind {
            return self.put_other_kind(stack);
        }
        self.stacks.push(stack);
        if self.stacks.len() > 2 * TRANSFER && self.isolated.is_none() {
            put_in_pool(self.kind, self.stacks.drain(..TRANSFER));
        }
    }

    #[cold]
    fn put_other_kind(&mut self, stack: GStack) {
        match &mut self.isolated {
            Some(free) if stack.kind().private.is_some() => free.push(stack),
            _ => Self::put_uncached(stack),
        }
    }

    /// As `put`, for an M that has no P.
    #[cold]
    pub(crate) fn put_uncached(stack: GStack) {
        put_in_pool(stack.kind(), [stack]);
    }

    /// Makes a stack for any P to take, if it can.
    pub(crate) fn add_to_pool(kind: StackKind) {
        put_in_pool(kind, GStack::make(kind, 1).unwrap_or_default());
    }

    /// Moves all its stacks to the pool.
    pub(crate) fn flush(&mut self) {
        match &mut self.isolated {
            Some(free) => free.append(&mut self.stacks),
            None => put_in_pool(self.kind, self.stacks.drain(..)),
        }
    }

    /// In an isolated runtime, ends the thread-locals of every free stack, so that later Gs get new
    /// ones. It waits for their destructors.
    pub(crate) fn renew(&mut self) {
        if let Some(others) = &mut self.isolated {
            others.drain(..).for_each(GStack::destroy);
            (self.spares).extend(self.stacks.drain(..).filter_map(GStack::into_memory));
        }
    }
}

impl Drop for StackCache {
    fn drop(&mut self) {
        self.renew();
        self.flush();
    }
}

struct Pool {
    lists: Vec<FreeList>,
    trimmer_running: bool,
}

/// The pool's stacks of one kind.
struct FreeList {
    kind: StackKind,
    /// The least recently used comes first.
    stacks: VecDeque<GStack>,
    /// The fewest that it has held since the last trim. So many were not needed in that time.
    unused: usize,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool::EMPTY);
    let mut pool = lock(&POOL);
    if has_forked() {
        // The child has no trimmer, and cannot use its parent's stacks. This leaks them.
        *pool = Pool::EMPTY;
    }
    pool
}

impl Pool {
    const EMPTY: Self = Self {
        lists: Vec::new(),
        trimmer_running: false,
    };

    fn list(&mut self, kind: StackKind) -> &mut FreeList {
        let index = self.lists.iter().position(|list| list.kind == kind);
        let index = index.unwrap_or_else(|| {
            self.lists.push(FreeList {
                kind,
                stacks: VecDeque::new(),
                unused: 0,
            });
            self.lists.len() - 1
        });
        &mut self.lists[index]
    }
}

impl FreeList {
    fn surplus(&self) -> usize {
        self.stacks
            .len()
            .saturating_sub(KEPT_BYTES / self.kind.size)
    }
}

fn take_from_pool(kind: StackKind, wanted: usize) -> Vec<GStack> {
    let mut pool = pool();
    let list = pool.list(kind);
    let left = list.stacks.len().saturating_sub(wanted);
    list.unused = list.unused.min(left);
    list.stacks.drain(left..).collect()
}

fn put_in_pool(kind: StackKind, stacks: impl IntoIterator<Item = GStack>) {
    let mut pool = pool();
    let list = pool.list(kind);
    list.stacks.extend(stacks);
    if list.surplus() > 0 && !pool.trimmer_running {
        // If no thread can be had now, the next stacks that come back try again.
        let trimmer = std::thread::Builder::new().name("gmp-trim".into());
        pool.trimmer_running = spawn_helper_thread(trimmer, trim_until_small).is_ok();
    }
}

fn trim_until_small() {
    loop {
        for list in &mut pool().lists {
            list.unused = list.stacks.len();
        }
        std::thread::sleep(TRIM_PERIOD);
        trim(|list| list.unused.min(list.surplus()));
        let mut pool = pool();
        if pool.lists.iter().all(|list| list.surplus() == 0) {
            pool.trimmer_running = false;
            return;
        }
    }
}

/// Frees every stack in the pool, and returns how many there were.
pub(crate) fn trim_all() -> usize {
    // A destructor that a trim is waiting for would wait for that trim in turn.
    if GStack::is_caller_being_destroyed() {
        return 0;
    }
    trim(|list| list.stacks.len())
}

/// Frees the least recently used stacks while `excess` finds any. They go one at a time, so that a
/// new burst can still have the rest.
fn trim(excess: impl Fn(&FreeList) -> usize) -> usize {
    /// Makes `trim_all` wait for a stack that the trimmer is freeing.
    static TRIMMING: Mutex<()> = Mutex::new(());
    let take_oldest = || {
        let mut pool = pool();
        let list = pool.lists.iter_mut().find(|list| excess(list) > 0)?;
        list.unused = list.unused.saturating_sub(1);
        let stack = list.stacks.pop_front();
        if list.stacks.len() < list.stacks.capacity() / 4 {
            list.stacks.shrink_to_fit();
        }
        stack
    };
    let _trimming = lock(&TRIMMING);
    std::iter::from_fn(take_oldest).map(GStack::destroy).count()
}
