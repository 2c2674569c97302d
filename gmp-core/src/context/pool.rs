//! The free stacks of the whole process: Go's `stackpool`.
//!
//! A new stack costs page faults and, in private mode, the creation of a thread. So stacks outlive
//! their runtime, and can be [made ahead](Reservation). After a burst, a trimmer thread frees the
//! surplus that has long been unused, and ends when none is left.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use super::shrink::{LONG_UNUSED, Shrinker};
use super::spawn_helper_thread;
use super::stack::{GStack, MAX_NEW_BATCH, StackKind, has_forked};
use crate::util::lock;

/// The address space of the stacks of one kind that the trimmer leaves alone.
const KEPT_BYTES: usize = 16 << 20;

/// Held while a stack is out of the pool to be freed or shrunk, so that `trim_all` waits for it.
static TRIMMING: Mutex<()> = Mutex::new(());

struct Pool {
    lists: Vec<FreeList>,
    trimmer_running: bool,
}

/// The pool's stacks of one kind.
struct FreeList {
    kind: StackKind,
    /// Those that may hold pages which they do not need, and since when each is free. The oldest
    /// comes first.
    used: VecDeque<(Instant, GStack)>,
    /// Those that have been shrunk, or were reserved and have never run.
    shrunk: Vec<GStack>,
    /// The sum of all [`Reservation`]s.
    reserved: usize,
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
                used: VecDeque::new(),
                shrunk: Vec::new(),
                reserved: 0,
            });
            self.lists.len() - 1
        });
        &mut self.lists[index]
    }
}

/// Changes a list, and starts the trimmer if that leaves a surplus.
fn change_list(kind: StackKind, change: impl FnOnce(&mut FreeList)) {
    let mut locked = pool();
    let list = locked.list(kind);
    change(list);
    if !list.has_surplus() || std::mem::replace(&mut locked.trimmer_running, true) {
        return;
    }
    // A locked M has the spawner create the thread, and the spawner may be waiting for the pool.
    drop(locked);
    let trimmer = std::thread::Builder::new().name("gmp-trim".into());
    if spawn_helper_thread(trimmer, trim_until_small).is_err() {
        // The next stacks that come back try again.
        pool().trimmer_running = false;
    }
}

impl FreeList {
    fn len(&self) -> usize {
        self.used.len() + self.shrunk.len()
    }

    fn has_surplus(&self) -> bool {
        self.len() > self.reserved.max(KEPT_BYTES / self.kind.size)
    }

    fn take_oldest_if(&mut self, is_wanted: impl FnOnce(Instant) -> bool) -> Option<GStack> {
        let (_, stack) = self.used.pop_front_if(|(since, _)| is_wanted(*since))?;
        Some(stack)
    }

    fn take_long_unused(&mut self) -> Option<GStack> {
        self.take_oldest_if(|since| since.elapsed() >= LONG_UNUSED)
    }

    fn shrink_to_fit(&mut self) {
        if self.used.len() < self.used.capacity() / 4 {
            self.used.shrink_to_fit();
        }
        if self.shrunk.len() < self.shrunk.capacity() / 4 {
            self.shrunk.shrink_to_fit();
        }
    }
}

/// Takes the `wanted` stacks that were used last, or all if there are fewer. The very last is last.
pub(super) fn take_from_pool(kind: StackKind, wanted: usize) -> Vec<GStack> {
    let mut pool = pool();
    let FreeList { used, shrunk, .. } = pool.list(kind);
    let from_used = wanted.min(used.len());
    let from_shrunk = shrunk.len().min(wanted - from_used);
    let used = used.drain(used.len() - from_used..).map(|(_, stack)| stack);
    let shrunk = shrunk.drain(shrunk.len() - from_shrunk..);
    shrunk.chain(used).collect()
}

pub(super) fn put_in_pool(kind: StackKind, stacks: impl IntoIterator<Item = GStack>) {
    change_list(kind, |list| {
        let now = Instant::now();
        list.used
            .extend(stacks.into_iter().map(|stack| (now, stack)));
    });
}

pub(super) fn put_shrunk_in_pool(kind: StackKind, stacks: impl IntoIterator<Item = GStack>) {
    change_list(kind, |list| list.shrunk.extend(stacks));
}

/// Makes some stacks for any P to take, unless the pool has `wanted` already. Returns whether it did.
pub(crate) fn fill_pool(kind: StackKind, wanted: usize) -> bool {
    let missing = wanted.saturating_sub(pool().list(kind).len());
    let made = (missing > 0).then(|| GStack::make(kind, missing.min(MAX_NEW_BATCH)));
    made.is_some_and(|made| made.map(|stacks| put_in_pool(kind, stacks)).is_ok())
}

/// Shrinks one stack that has long been in the pool. Returns false if there is none.
pub(crate) fn shrink_one_in_pool(shrinker: &mut Shrinker) -> bool {
    // The trimmer may hold this while it waits for a user's destructor, which the caller must not.
    let Ok(_trimming) = TRIMMING.try_lock() else {
        return false;
    };
    let Some(stack) = pool().lists.iter_mut().find_map(FreeList::take_long_unused) else {
        return false;
    };
    shrinker.shrink_free(&stack);
    put_shrunk_in_pool(stack.kind(), [stack]);
    true
}

/// Stacks that were made ahead. While this lives, the trimmer leaves so many in the pool.
pub(crate) struct Reservation {
    kind: StackKind,
    count: usize,
}

impl Reservation {
    /// Makes those that the pool does not have yet, on up to `threads` threads at once.
    pub(crate) fn new(kind: StackKind, count: usize, threads: usize) -> io::Result<Self> {
        let mut missing = 0;
        change_list(kind, |list| {
            list.reserved += count;
            missing = count.min(list.reserved.saturating_sub(list.len()));
        });
        let reservation = Self { kind, count };
        let make = |mut left: usize| {
            while left > 0 {
                let stacks = GStack::make(kind, left.min(MAX_NEW_BATCH))?;
                left -= stacks.len();
                put_shrunk_in_pool(kind, stacks);
            }
            io::Result::Ok(())
        };
        let threads = threads.min(missing / MAX_NEW_BATCH).max(1);
        let share = missing / threads;
        std::thread::scope(|scope| {
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, move || make(share));
            let helpers = Vec::from_iter((1..threads).map(start).map_while(Result::ok));
            make(missing - share * helpers.len())?;
            let mut results = helpers.into_iter().map(|helper| helper.join());
            results.try_for_each(|result| result.expect("making stacks does not panic"))
        })?;
        Ok(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // After a `fork` the list has started again from zero.
        change_list(self.kind, |list| {
            list.reserved = list.reserved.saturating_sub(self.count)
        });
    }
}

fn trim_until_small() {
    loop {
        std::thread::sleep(LONG_UNUSED);
        trim(|list| {
            let has_surplus = list.has_surplus();
            has_surplus.then(|| list.shrunk.pop().or_else(|| list.take_long_unused()))?
        });
        let mut pool = pool();
        if !pool.lists.iter().any(FreeList::has_surplus) {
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
    trim(|list| list.shrunk.pop().or_else(|| list.take_oldest_if(|_| true)))
}

/// Frees stacks while `take` finds any. They go one at a time, so that a new burst can still have the
/// rest.
fn trim(take: impl Fn(&mut FreeList) -> Option<GStack>) -> usize {
    let take_one = || {
        let mut pool = pool();
        pool.lists
            .iter_mut()
            .find_map(|list| take(list).inspect(|_| list.shrink_to_fit()))
    };
    let _trimming = lock(&TRIMMING);
    std::iter::from_fn(take_one).map(GStack::destroy).count()
}
