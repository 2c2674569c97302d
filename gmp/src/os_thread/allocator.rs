//! A global allocator that sees kernel threads, not goroutines.
//!
//! The runtime allocates too, so this is called from everywhere: in a G, in the
//! scheduler between two Gs, and by the destructors of the thread-locals of a stack
//! that is being freed.
//! That is safe because `with_os_thread_locals` neither allocates, locks nor
//! switches goroutines, and only calls its closure on a stack that is not a G's.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::AtomicPtr;

use crate::with_os_thread_locals;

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
#[derive(Debug, Default)]
pub struct Allocator<A>(A);

impl<A> Allocator<A> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }

    /// The wrapped allocator.
    pub const fn get_ref(&self) -> &A {
        &self.0
    }
}

// SAFETY: each call reaches `A` once, with the same arguments, and returns its
// result. It unwinds only if `A` does, which `A` must not. Pointers travel as
// `AtomicPtr` only because that is `Send`: any thread may free an allocation.
unsafe impl<A: GlobalAlloc + Sync> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        with_os_thread_locals(|| AtomicPtr::new(unsafe { self.0.alloc(layout) })).into_inner()
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let zeroed = || AtomicPtr::new(unsafe { self.0.alloc_zeroed(layout) });
        with_os_thread_locals(zeroed).into_inner()
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let old = AtomicPtr::new(old);
        // SAFETY: the caller's promise.
        let resized = || AtomicPtr::new(unsafe { self.0.realloc(old.into_inner(), layout, size) });
        with_os_thread_locals(resized).into_inner()
    }

    #[inline]
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        let old = AtomicPtr::new(old);
        // SAFETY: the caller's promise.
        with_os_thread_locals(|| unsafe { self.0.dealloc(old.into_inner(), layout) });
    }
}
