//! A global allocator that sees kernel threads, not goroutines.
//!
//! The runtime allocates too, so this is called from everywhere: in a G, in the scheduler between two
//! Gs, and by the destructors of the thread-locals of a stack that is being freed. That is safe because
//! `with_os_thread_locals` and `with_os_thread_index` neither allocate, lock nor switch goroutines.
//!
//! A visit to the thread's own thread-locals writes the thread pointer twice, which costs more than
//! the allocation. So each M has a [`Cache`] of small free blocks, and visits once for a batch.
//!
//! # Who may touch a cache
//!
//! Only the thread that has its index, inside `with_os_thread_index`. So there is no lock, and:
//!
//! | when | the cache |
//! |---|---|
//! | the wrapped allocator or a signal handler allocates in mid-call | is passed over, since a nested call gets no index |
//! | the thread is suspended, or blocks | holds up no other thread |
//! | the thread ends | goes with the index to a later thread |
//! | another thread forks | is never used in the child, where the index stays taken |
//! | the `Allocator` is dropped | is given back. Each value has caches of its own. |

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::panic::UnwindSafe;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, iter};

use gmp_core::{OS_THREAD_INDEXES, with_os_thread_index, with_os_thread_locals};

/// Gives an allocator one cache for each kernel thread, not each goroutine.
///
/// mimalloc and jemalloc keep whole pages for every thread that allocates. The
/// system's allocator needs no wrapper.
///
/// ```
/// use gmp::os_thread::Allocator;
///
/// #[global_allocator]
/// static ALLOCATOR: Allocator<mimalloc::MiMalloc> = Allocator::new(mimalloc::MiMalloc);
///
/// assert_eq!(gmp::run(|| vec![7; 6].iter().sum::<i32>()), 42);
/// ```
///
/// If `A` is zero-sized, as those two are, blocks of up to 1 KiB are rounded up to 8 bytes or a
/// multiple of 16, and each thread of a runtime keeps less than 256 KiB of free ones at hand. So an
/// allocator that counts calls belongs around this wrapper, and a block must be freed through the
/// wrapper if and only if it was allocated through it. Any other `A` gets every call as it is.
pub struct Allocator<A> {
    inner: A,
    /// By the thread's index. Each is null, or a block from `inner`.
    caches: [AtomicPtr<Cache>; OS_THREAD_INDEXES],
}

// The cells in a cache would deny this, but an allocator never unwinds.
impl<A: UnwindSafe> UnwindSafe for Allocator<A> {}

impl<A> Allocator<A> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> Self {
        let caches = [const { AtomicPtr::new(ptr::null_mut()) }; _];
        Self { inner, caches }
    }

    /// The wrapped allocator.
    pub const fn get_ref(&self) -> &A {
        &self.inner
    }
}

impl<A: GlobalAlloc + Sync> Allocator<A> {
    /// `None` for a block that is never cached. An allocator with fields may hold its heap in them, or
    /// borrow it, and then its owner may move or reset that heap once all blocks seem to be free.
    #[inline]
    fn class_of(layout: Layout) -> Option<Class> {
        Class::of(layout).filter(|_| size_of::<A>() == 0)
    }

    /// Calls `work` with this thread's cache, if it can have one.
    #[inline(always)]
    fn with_cache<R>(&self, work: impl FnOnce(&Cache) -> R) -> Option<R> {
        with_os_thread_index(|index| {
            let place = &self.caches[index];
            let cache = NonNull::new(place.load(Relaxed)).or_else(|| self.add_cache(place))?;
            // SAFETY: it lives until `self` is dropped, and the index makes it ours for this call.
            Some(work(unsafe { cache.as_ref() }))
        })?
    }

    #[cold]
    fn add_cache(&self, place: &AtomicPtr<Cache>) -> Option<NonNull<Cache>> {
        // SAFETY: a cache is not zero-sized.
        let cache = NonNull::new(unsafe { self.alloc_uncached(Layout::new::<Cache>()) })?.cast();
        // SAFETY: the block is new, and has the layout of a cache.
        unsafe { cache.write(Cache::new::<A>()) };
        place.store(cache.as_ptr(), Relaxed);
        Some(cache)
    }

    /// Fills half of an empty list, and takes a block from it.
    #[cold]
    fn refill(&self, list: &FreeList, class: Class) -> *mut u8 {
        let mut batch = FreeList::default();
        let filling = &mut batch;
        with_os_thread_locals(move || {
            // SAFETY: no class is zero-sized.
            let blocks =
                iter::from_fn(|| NonNull::new(unsafe { self.inner.alloc(class.layout()) }));
            for block in blocks.take(class.most_kept() / 2) {
                // SAFETY: the block is new, and of a class.
                unsafe { filling.push(block) };
            }
        });
        list.head.swap(&batch.head);
        list.len.swap(&batch.len);
        list.pop().map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// Frees half of a full list.
    #[cold]
    fn spill(&self, list: &FreeList, class: Class) {
        let batch = FreeList::default();
        for block in iter::from_fn(|| list.pop()).take(class.most_kept() / 2) {
            // SAFETY: it comes straight from another list.
            unsafe { batch.push(block) };
        }
        with_os_thread_locals(move || {
            while let Some(block) = batch.pop() {
                // SAFETY: every block of this class came from `inner`, with this layout.
                unsafe { self.inner.dealloc(block.as_ptr(), class.layout()) };
            }
        });
    }

    /// Pointers travel as `AtomicPtr` only because that is `Send`: any thread may free a block.
    ///
    /// # Safety
    /// As for `GlobalAlloc::alloc` on `inner`.
    #[inline(never)]
    unsafe fn alloc_uncached(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        with_os_thread_locals(|| AtomicPtr::new(unsafe { self.inner.alloc(layout) })).into_inner()
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc` on `inner`.
    #[inline(never)]
    unsafe fn dealloc_uncached(&self, old: *mut u8, layout: Layout) {
        let old = AtomicPtr::new(old);
        // SAFETY: the caller's promise.
        with_os_thread_locals(|| unsafe { self.inner.dealloc(old.into_inner(), layout) });
    }
}

// SAFETY: every block comes from `A` and goes back to it with one layout: that of its class, which is
// at least as large and as aligned as the caller's, or else the caller's own. A block is in a list
// only while no caller has it. Nothing here unwinds unless `A` does, which it must not.
unsafe impl<A: GlobalAlloc + Sync> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(class) = Self::class_of(layout) else {
            // SAFETY: the caller's promise.
            return unsafe { self.alloc_uncached(layout) };
        };
        let cached = self.with_cache(|cache| {
            let list = &cache.lists[class.0];
            (list.pop()).map_or_else(|| self.refill(list, class), NonNull::as_ptr)
        });
        // SAFETY: no class is zero-sized.
        cached.unwrap_or_else(|| unsafe { self.alloc_uncached(class.layout()) })
    }

    #[inline]
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        let Some(class) = Self::class_of(layout) else {
            // SAFETY: the caller's promise.
            return unsafe { self.dealloc_uncached(old, layout) };
        };
        let cached = self.with_cache(|cache| {
            let list = &cache.lists[class.0];
            if list.len.get() >= class.most_kept() {
                self.spill(list, class);
            }
            // SAFETY: the caller gives up a block that was allocated in this class.
            unsafe { list.push(NonNull::new_unchecked(old)) };
        });
        // SAFETY: it was allocated with this layout.
        cached.unwrap_or_else(|| unsafe { self.dealloc_uncached(old, class.layout()) });
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if Self::class_of(layout).is_none() {
            // SAFETY: the caller's promise.
            let zeroed = || AtomicPtr::new(unsafe { self.inner.alloc_zeroed(layout) });
            return with_os_thread_locals(zeroed).into_inner();
        }
        // SAFETY: the caller's promise, and the block has at least the bytes that are written.
        unsafe {
            let new = self.alloc(layout);
            if !new.is_null() {
                new.write_bytes(0, layout.size());
            }
            new
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the size fits this alignment.
        let new_layout = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        match (Self::class_of(layout), Self::class_of(new_layout)) {
            (None, None) => {
                let old = AtomicPtr::new(old);
                // SAFETY: the caller's promise.
                let resize = || unsafe { self.inner.realloc(old.into_inner(), layout, size) };
                with_os_thread_locals(|| AtomicPtr::new(resize())).into_inner()
            }
            (before, after) if before == after => old,
            // SAFETY: the caller's promise, and both blocks have the bytes that are copied.
            _ => unsafe {
                let new = self.alloc(new_layout);
                if !new.is_null() {
                    new.copy_from_nonoverlapping(old, size.min(layout.size()));
                    self.dealloc(old, layout);
                }
                new
            },
        }
    }
}

impl<A> Drop for Allocator<A> {
    fn drop(&mut self) {
        let inner = AtomicPtr::new(ptr::from_mut(&mut self.inner).cast::<()>());
        let caches = self.caches.iter_mut();
        with_os_thread_locals(|| {
            for cache in caches.filter_map(|place| NonNull::new(*place.get_mut())) {
                // SAFETY: the cache was made for this allocator, which no thread can be using.
                unsafe { (cache.as_ref().release)(cache, inner.load(Relaxed)) };
            }
        });
    }
}

impl<A: Default> Default for Allocator<A> {
    fn default() -> Self {
        Self::new(A::default())
    }
}

impl<A: fmt::Debug> fmt::Debug for Allocator<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Allocator").field(&self.inner).finish()
    }
}

/// A size of small blocks: 8 bytes for class 0, and otherwise this many times 16. mimalloc and jemalloc
/// round to such sizes in any case.
#[derive(Clone, Copy, PartialEq)]
struct Class(usize);

impl Class {
    const SMALLEST: usize = 8;
    const STEP: usize = 16;
    const LARGEST: usize = 1024;
    const COUNT: usize = Self::LARGEST / Self::STEP + 1;

    #[inline]
    fn of(layout: Layout) -> Option<Self> {
        let (size, align) = (layout.size(), layout.align());
        if size.max(align) <= Self::SMALLEST {
            return Some(Self(0));
        }
        (size <= Self::LARGEST && align <= Self::STEP).then(|| Self(size.div_ceil(Self::STEP)))
    }

    #[inline]
    const fn layout(self) -> Layout {
        let (size, align) = match self.0 {
            0 => (Self::SMALLEST, Self::SMALLEST),
            steps => (steps * Self::STEP, Self::STEP),
        };
        // SAFETY: both alignments are powers of two, and the size is small.
        unsafe { Layout::from_size_align_unchecked(size, align) }
    }

    /// The longest that a list gets. Larger blocks get shorter ones, to bound the whole cache.
    #[inline]
    fn most_kept(self) -> usize {
        match self.layout().size() {
            0..=128 => 32,
            129..=256 => 16,
            257..=512 => 8,
            _ => 4,
        }
    }
}

/// One thread's free blocks.
struct Cache {
    lists: [FreeList; Class::COUNT],
    /// [`release`] for the wrapped allocator, which `Drop` cannot know to be one.
    release: unsafe fn(NonNull<Cache>, *const ()),
}

impl Cache {
    fn new<A: GlobalAlloc>() -> Self {
        Self {
            lists: std::array::from_fn(|_| FreeList::default()),
            release: release::<A>,
        }
    }
}

/// Frees a cache and its blocks.
///
/// # Safety
/// `inner` must point to the `A` that they came from, and nobody may use the cache again.
unsafe fn release<A: GlobalAlloc>(cache: NonNull<Cache>, inner: *const ()) {
    // SAFETY: the caller's promise. Each block came from `A` with the layout that it is freed with.
    unsafe {
        let inner = &*inner.cast::<A>();
        for (class, list) in cache.as_ref().lists.iter().enumerate() {
            while let Some(block) = list.pop() {
                inner.dealloc(block.as_ptr(), Class(class).layout());
            }
        }
        inner.dealloc(cache.as_ptr().cast(), Layout::new::<Cache>());
    }
}

/// Free blocks, the newest first. Each holds the address of the next in its first word.
#[derive(Default)]
struct FreeList {
    head: Cell<Option<NonNull<u8>>>,
    len: Cell<usize>,
}

// SAFETY: it owns its blocks, and any thread may free a block.
unsafe impl Send for FreeList {}

impl FreeList {
    /// # Safety
    /// The block must be of some [`Class`], and is the list's from here on.
    #[inline]
    unsafe fn push(&self, block: NonNull<u8>) {
        // SAFETY: a block of any class has the size and the alignment of a pointer, at least.
        unsafe { block.cast().write(self.head.replace(Some(block))) };
        self.len.update(|len| len + 1);
    }

    #[inline]
    fn pop(&self) -> Option<NonNull<u8>> {
        let block = self.head.get()?;
        // SAFETY: `push` wrote this word, and the block has been ours since.
        self.head.set(unsafe { block.cast().read() });
        self.len.update(|len| len - 1);
        Some(block)
    }
}
