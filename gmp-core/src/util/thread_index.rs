//! Small numbers that each belong to one thread at a time, so that a table can have a place for each.
//!
//! A bit for each number says whether it is taken. There is no lock, since an allocator asks for a
//! number. In the child of a `fork`, the numbers of the threads that it lacks stay taken, and so
//! nobody sees what those threads left half done.

use std::cell::OnceCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Every index that [`with_os_thread_index`](crate::with_os_thread_index) gives is below this.
///
/// It is for `gmp`'s allocator wrapper, and is not part of the API.
#[doc(hidden)]
pub const OS_THREAD_INDEXES: usize = 256;

const BITS: usize = u64::BITS as usize;

static TAKEN: [AtomicU64; OS_THREAD_INDEXES / BITS] = [const { AtomicU64::new(0) }; _];

/// One thread's number, which is taken at its first use and given back on drop.
#[derive(Default)]
pub(crate) struct ThreadIndex(OnceCell<usize>);

impl ThreadIndex {
    /// `None` while other threads have all the numbers.
    #[inline]
    pub(crate) fn get(&self) -> Option<usize> {
        self.0.get().copied().or_else(|| self.take_lowest())
    }

    #[cold]
    fn take_lowest(&self) -> Option<usize> {
        let index = TAKEN.iter().enumerate().find_map(|(number, word)| {
            let set_lowest_zero = |bits: u64| Some(bits | bits.checked_add(1)?);
            // Pairs with `drop`, so that we see all that the last owner did with the number.
            let before = word.fetch_update(Acquire, Relaxed, set_lowest_zero).ok()?;
            Some(number * BITS + before.trailing_ones() as usize)
        })?;
        Some(*self.0.get_or_init(|| index))
    }
}

impl Drop for ThreadIndex {
    fn drop(&mut self) {
        if let Some(index) = self.0.take() {
            TAKEN[index / BITS].fetch_and(!(1 << (index % BITS)), Release);
        }
    }
}
