//! Private blocks on glibc. The safety argument is at the head of the parent module.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod check;
mod husk;
#[cfg(test)]
mod tests;
mod tid;

use std::hint::black_box;
use std::io;
use std::mem::ManuallyDrop;
use std::num::NonZeroI32;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use self::husk::Husk;
use self::tid::Tid;
use super::ThreadPointer;

/// `RSEQ_CPU_ID_REGISTRATION_FAILED`: readers of the rseq area must ask the kernel instead.
const RSEQ_UNREGISTERED: i32 = -2;

/// The least stack on which glibc's exit path and small destructors may be left to run.
const MIN_STACK: usize = 8 << 10;

/// Proof that the self-check passed, and what it learned. Offsets are from the thread pointer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Support {
    writer: arch::Writer,
    tid_offset: i16,
    exit_word_offset: i16,
    /// The rseq area's `cpu_id`, if glibc has such an area.
    cpu_id_offset: Option<NonZeroI32>,
    /// The bytes, in whole pages, that a block takes from the top of its region.
    overhead: u32,
}

impl Support {
    /// Runs the self-check, once per process. The error says why private blocks cannot be used.
    pub(crate) fn get() -> Result<Support, &'static str> {
        static VERDICT: OnceLock<Result<Support, &'static str>> = OnceLock::new();
        *VERDICT.get_or_init(check::run)
    }

    /// How long a region must be to hold a block and this much stack.
    pub(crate) fn region_len(self, stack_size: usize) -> usize {
        libc::PTHREAD_STACK_MIN.max(stack_size + self.overhead as usize)
    }

    /// The block that is installed on this kernel thread.
    #[inline(always)]
    pub(crate) fn current(self) -> ThreadPointer {
        ThreadPointer(arch::thread_pointer())
    }

    /// Makes this kernel thread use the thread-locals of `to`. It is a compiler barrier for memory.
    ///
    /// # Safety
    ///
    /// - `to` is this kernel thread's own block, or a [`Block`] that is installed nowhere else and
    ///   whose last use happens before this call. A thread has its own block back before it ends.
    /// - The compiler takes the address of a thread-local for a constant, and may compute it
    ///   anywhere in a function, barrier or not. So the caller, and whatever it is inlined into,
    ///   reaches thread-locals (`errno` too) only through calls that cannot be inlined.
    #[inline(always)]
    pub(crate) unsafe fn install(self, to: ThreadPointer) {
        // SAFETY: the caller's promise.
        unsafe { self.writer.write(to.0) };
    }

    /// Calls `work` on this stack but with the thread-locals of `block`. It aborts if that panics.
    #[inline(never)]
    pub(crate) fn visit<T>(self, block: &mut Block, work: impl FnOnce() -> T) -> T {
        /// Has `work` and its thread-locals to itself. As `extern "C"`, it cannot unwind.
        #[inline(never)]
        extern "C" fn call<T, F: FnOnce() -> T>(work: &mut Option<F>, result: &mut Option<T>) {
            *result = work.take().map(|work| work());
        }
        let (mut work, mut result) = (Some(work), None);
        let home = self.current();
        // SAFETY: the borrow is exclusive, and thread-locals are touched only behind an opaque call.
        unsafe {
            self.install(block.pointer());
            black_box(call as extern "C" fn(&mut _, &mut _))(&mut work, &mut result);
            self.install(home);
        }
        result.expect("the closure was called")
    }

    /// Makes one block at the top of each region. The results are in the order of `regions`.
    ///
    /// It blocks the kernel thread, which meanwhile stays on its CPU and takes no signals, and waits
    /// for each [`husk::BATCH`] new threads to end before it starts more. A region is refused unless
    /// its ends are page-aligned and it has room for [`MIN_STACK`] beneath the block. A region
    /// whose result is an error is free again.
    ///
    /// # Safety
    ///
    /// The regions are writable, disjoint and unused. Each stays mapped, and untouched from
    /// [`Block::stack_top`] up, until its block is retired: for ever, if the block is dropped.
    pub(crate) unsafe fn make(self, regions: &[Range<usize>]) -> Vec<io::Result<Block>> {
        // SAFETY: the caller vouches for the regions.
        let husks = unsafe { husk::make(regions, self.region_len(MIN_STACK), arch::abandon) };
        husks
            .into_iter()
            .map(|husk| Ok(self.adopt(husk?, Tid::take())))
            .collect()
    }

    /// Cuts a husk's last ties to the kernel thread that it was made on.
    fn adopt(self, mut husk: Husk, tid: Tid) -> Block {
        husk.exit_word = (husk.pointer).wrapping_add_signed(self.exit_word_offset.into());
        // SAFETY: the self-check found both fields, and no kernel thread runs on the husk.
        unsafe {
            husk.field(self.tid_offset.into()).store(tid.get(), Relaxed);
            if let Some(offset) = self.cpu_id_offset {
                husk.field(offset.get()).store(RSEQ_UNREGISTERED, Relaxed);
            }
        }
        Block {
            husk,
            tid: ManuallyDrop::new(tid),
        }
    }
}

/// A set of thread-locals that belongs to no kernel thread. Dropping it leaks it, region and all.
#[derive(Debug)]
#[must_use = "glibc refers to the region until the block is retired"]
pub(crate) struct Block {
    husk: Husk,
    /// A leaked block may still be installed, so its id must not be reused.
    tid: ManuallyDrop<Tid>,
}

impl Block {
    /// What to pass to [`Support::install`].
    #[inline]
    pub(crate) fn pointer(&self) -> ThreadPointer {
        ThreadPointer(self.husk.pointer)
    }

    /// Where the free stack starts, aligned to 16 bytes. It grows down to the region's start.
    #[inline]
    pub(crate) fn stack_top(&self) -> usize {
        self.husk.saved_frame & !15
    }

    /// Runs the block's thread-local destructors and frees all that glibc holds for it. The region
    /// may then be reused or unmapped.
    ///
    /// The destructors are user code and this call waits for them. They run on the region's stack,
    /// on a new kernel thread with signals blocked. If that thread cannot be had, the block comes
    /// back unchanged.
    ///
    /// # Safety
    ///
    /// The block is installed nowhere and will not be again, its last use happens before this call,
    /// and nothing lives on its stack.
    pub(crate) unsafe fn retire(self) -> Result<(), (Block, io::Error)> {
        // SAFETY: the caller vouches for the block, and the self-check for its exit word.
        match unsafe { self.husk.finish() } {
            Ok(()) => {
                drop(ManuallyDrop::into_inner(self.tid));
                Ok(())
            }
            Err(error) => Err((self, error)),
        }
    }
}
