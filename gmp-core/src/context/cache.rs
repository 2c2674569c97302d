//! The free stacks that a P keeps at hand: Go's `mcache.stackcache`.
//!
//! The stack that was used last is used first. A cache that is empty or too full turns to the
//! [pool](super::pool), and makes new stacks only if that is empty too.

use std::{io, mem};

use super::pool::{put_in_pool, put_shrunk_in_pool, take_from_pool};
use super::shrink::Shrinker;
use super::stack::{GStack, MAX_NEW_BATCH, SpareMemory, StackKind};

/// How many stacks move between a P's cache and the pool at once.
const TRANSFER: usize = 32;

/// A P's own free stacks, of the kind that its runtime's Gs use by default.
pub(crate) struct StackCache {
    kind: StackKind,
    /// The least recently used comes first.
    stacks: Vec<GStack>,
    /// How many to make at once. It doubles each time, so that a small program makes few.
    new_batch: usize,
    /// It has had to make a full batch.
    is_in_burst: bool,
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
            is_in_burst: false,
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
            self.is_in_burst = self.new_batch == MAX_NEW_BATCH;
            self.new_batch = MAX_NEW_BATCH.min(2 * self.new_batch);
        }
        Ok(())
    }

    /// Whether it has made many stacks since the last call, and is likely to need more.
    #[inline]
    pub(crate) fn take_burst(&mut self) -> bool {
        self.is_in_burst && mem::take(&mut self.is_in_burst)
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

    /// Puts a stack straight in the pool.
    #[cold]
    pub(crate) fn put_uncached(stack: GStack) {
        put_in_pool(stack.kind(), [stack]);
    }

    /// Moves to a new cache the stacks on which no G has started since the last call.
    pub(crate) fn split_off_unused(&mut self) -> Self {
        let is_unused = |stack: &mut GStack| !stack.context().has_run.replace(false);
        let mut unused = Self::new(self.kind, false);
        unused.stacks.extend(self.stacks.extract_if(.., is_unused));
        unused
    }

    /// Shrinks one of its stacks, and moves it to the pool. Returns false if it has none.
    pub(crate) fn shrink_one(&mut self, shrinker: &mut Shrinker) -> bool {
        let Some(stack) = self.stacks.pop() else {
            return false;
        };
        shrinker.shrink_free(&stack);
        put_shrunk_in_pool(self.kind, [stack]);
        true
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
        let Some((others, tls)) = self.isolated.as_mut().zip(self.kind.private) else {
            return;
        };
        tls.on_this_cpu(|| {
            others.drain(..).for_each(GStack::destroy);
            (self.spares).extend(self.stacks.drain(..).filter_map(GStack::into_memory));
        });
    }
}

impl Drop for StackCache {
    fn drop(&mut self) {
        self.renew();
        self.flush();
    }
}
