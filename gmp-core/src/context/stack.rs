//! Guarded stacks, cut from slabs.
//!
//! ```text
//! one slab:  | guard | stack 0 | guard | stack 1 | ...      stacks grow down
//! ```
//!
//! A guard made by `mprotect` splits the mapping, which stops a process near
//! 32,000 stacks (`vm.max_map_count`). Linux 6.13 can mark a guard in the page
//! tables instead, and then a million stacks need a few mappings.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{LazyLock, Mutex};

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

use crate::util::lock;

/// Rust touches every page of a large frame in turn, but C need not, and a frame that is larger than
/// the guard reaches past it into the next stack. glibc has fixed frames of up to 33 KB, and takes up
/// to 64 KiB with `alloca`. The page beyond that is for the rest of such a frame. It also puts the
/// usual stacks an odd number of pages apart, which spreads their tops over the sets of the TLB.
///
/// A guard takes no memory but its entries in the page tables, which are 136 bytes with 4 KiB pages.
const MIN_GUARD: usize = 68 << 10;
const MAX_SLAB: usize = 32 << 20;

pub(super) static PAGE: LazyLock<usize> = LazyLock::new(|| {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().expect("POSIX requires a page size") as usize
});

/// For each slab with room, by stack size and then address: a bit per free stack.
static FREE: Mutex<BTreeMap<(usize, usize), u64>> = Mutex::new(BTreeMap::new());

/// A mapped stack with a guard below it. Dropping one leaks it.
pub(super) struct Stack {
    slab: usize,
    index: usize,
    size: usize,
}

impl Stack {
    pub(super) fn new(size: usize) -> io::Result<Self> {
        let size = size.next_multiple_of(*PAGE);
        let mut free = lock(&FREE);
        // Take from the lowest slab that has room, so that the others can empty and be unmapped.
        let (slab, mask) = match free.range((size, 0)..=(size, usize::MAX)).next() {
            Some((&(_, slab), &mask)) => (slab, mask),
            None => {
                // Mapping takes many system calls, and other threads need not wait for them.
                drop(free);
                let slab = map_slab(size)?;
                free = lock(&FREE);
                (slab, all_free(size))
            }
        };
        // The lowest bit is our stack. A slab with no bit left is not listed.
        match mask & (mask - 1) {
            0 => free.remove(&(size, slab)),
            rest => free.insert((size, slab), rest),
        };
        let index = mask.trailing_zeros() as usize;
        Ok(Self { slab, index, size })
    }

    pub(super) fn usable(&self) -> Range<usize> {
        let start = self.guard().end;
        start..start + self.size
    }

    pub(super) fn guard(&self) -> Range<usize> {
        let start = self.slab + self.index * stride(self.size);
        start..start + guard_size()
    }

    /// Gives the memory back to the system, and the slab once all of it is free.
    ///
    /// # Safety
    /// Nothing may use the stack's memory any more.
    pub(super) unsafe fn free(self) {
        let start = pointer(self.usable().start);
        // SAFETY: the range is ours and unused. A failure only keeps the pages.
        let _ = unsafe { mman::madvise(start, self.size, MmapAdvise::MADV_DONTNEED) };
        let mut free = lock(&FREE);
        let mask = free.entry((self.size, self.slab)).or_default();
        *mask |= 1 << self.index;
        // SAFETY: every stack of the slab is free, and we hold the lock.
        if *mask == all_free(self.size) && unsafe { unmap_slab(self.slab, self.size) }.is_ok() {
            free.remove(&(self.size, self.slab));
        }
    }
}

fn guard_size() -> usize {
    MIN_GUARD.next_multiple_of(*PAGE)
}

fn stride(size: usize) -> usize {
    guard_size() + size
}

fn stacks_per_slab(size: usize) -> usize {
    (MAX_SLAB / stride(size)).clamp(1, u64::BITS as usize)
}

fn all_free(size: usize) -> u64 {
    u64::MAX >> (u64::BITS as usize - stacks_per_slab(size))
}

fn pointer(address: usize) -> NonNull<c_void> {
    NonNull::new(std::ptr::with_exposed_provenance_mut(address)).expect("no slab is at address 0")
}

fn map_slab(size: usize) -> io::Result<usize> {
    let length = stacks_per_slab(size) * stride(size);
    let length = NonZeroUsize::new(length).expect("a slab holds a guard at least");
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let flags = MapFlags::MAP_PRIVATE;
    // Most of a stack is never touched, so it should not count against the system's memory. The
    // other systems have no such flag, or ignore it.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let flags = flags | MapFlags::MAP_NORESERVE;
    // SAFETY: a new mapping, where the kernel chooses, disturbs nothing.
    let mapping =
        unsafe { mman::mmap_anonymous(None, length, access, flags) }.map_err(|errno| {
            let limits = "address space (ulimit -v, vm.overcommit_memory) or vm.max_map_count";
            exhausted(errno, "map", limits)
        })?;
    // A huge page would commit whole stacks at their first touch.
    #[cfg(target_os = "linux")]
    // SAFETY: advice on our own mapping; kernels without huge pages refuse it.
    let _ = unsafe { mman::madvise(mapping, length.get(), MmapAdvise::MADV_NOHUGEPAGE) };

    let slab = mapping.as_ptr().expose_provenance();
    for index in 0..stacks_per_slab(size) {
        // SAFETY: the range lies in the new mapping, which nothing uses yet.
        if let Err(errno) = unsafe { install_guard(slab + index * stride(size)) } {
            // SAFETY: as above.
            let _ = unsafe { unmap_slab(slab, size) };
            let limit = "mappings (vm.max_map_count; before Linux 6.13 a stack takes two)";
            return Err(exhausted(errno, "guard", limit));
        }
    }
    Ok(slab)
}

/// # Safety
/// Nothing may use any stack of the slab.
unsafe fn unmap_slab(slab: usize, size: usize) -> nix::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { mman::munmap(pointer(slab), stacks_per_slab(size) * stride(size)) }
}

/// # Safety
/// The guard's range must be mapped by us and unused.
unsafe fn install_guard(start: usize) -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: the caller's promise.
    if unsafe { mark_guard(start) } {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { mman::mprotect(pointer(start), guard_size(), ProtFlags::PROT_NONE) }
}

/// Tries the guard that costs no mapping.
///
/// # Safety
/// As for [`install_guard`].
#[cfg(target_os = "linux")]
unsafe fn mark_guard(start: usize) -> bool {
    const MADV_GUARD_INSTALL: libc::c_int = 102;
    static WORKS: std::sync::OnceLock<bool> = std::sync::OnceLock::new();

    let start = pointer(start).as_ptr();
    // SAFETY: the caller's promise.
    let accepted = unsafe { libc::madvise(start, guard_size(), MADV_GUARD_INSTALL) } == 0;
    // Emulators accept advice that they ignore, so have the kernel read the
    // first guard as a path: it must fault.
    // SAFETY: `access` only reads, and reports a bad address as an error.
    let faults = || Errno::result(unsafe { libc::access(start.cast(), libc::F_OK) });
    accepted && *WORKS.get_or_init(|| faults() == Err(Errno::EFAULT))
}

fn exhausted(errno: Errno, action: &str, limit: &str) -> io::Error {
    let message = format!("cannot {action} another stack ({errno}): out of {limit}");
    io::Error::new(io::Error::from(errno).kind(), message)
}
