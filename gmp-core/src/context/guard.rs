//! The guard below each stack: mapping it, and handling a fault in it.
//!
//! Stacks cannot grow, so each has a guard that faults when it is touched. They are cut from slabs:
//!
//! ```text
//! one slab:  | guard | stack 0 | guard | stack 1 | ...      stacks grow down
//! ```
//!
//! A guard made by `mprotect` splits the mapping, which stops a process near
//! 32,000 stacks (`vm.max_map_count`). Linux 6.13 can mark a guard in the page
//! tables instead, and then a million stacks need a few mappings.
//!
//! Our signal handler turns a fault in a guard into a message. For any other fault, the handler that
//! was there before is called as the kernel would call it, with its mask and
//! flags, but for one thing: it runs on the thread's signal stack, if there is one, whether or not it
//! asked for that with `SA_ONSTACK`.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::io::{self, Cursor, Write};
use std::mem;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, OnceLock};

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

use super::{Context, with_context};
use crate::util::lock;
use crate::util::os::PAGE_SIZE;
#[cfg(target_os = "linux")]
use crate::util::syscalls::has_seccomp_filter;

/// Rust touches every page of a large frame in turn, but C need not, and a frame that is larger than
/// the guard reaches past it into the next stack. glibc has fixed frames of up to 33 KB, and takes up
/// to 64 KiB with `alloca`. The page beyond that is for the rest of such a frame. It also puts the
/// usual stacks an odd number of pages apart, which spreads their tops over the sets of the TLB.
///
/// A guard takes no memory but its entries in the page tables, which are 136 bytes with 4 KiB pages.
const MIN_GUARD: usize = 68 << 10;
const MAX_SLAB: usize = 32 << 20;

// From Linux's `mman-common.h`.
const MADV_POPULATE_WRITE: c_int = 23;
const MADV_GUARD_INSTALL: c_int = 102;

/// Whether the kernel marks guards in the page tables. The first guard finds out.
static MARKS_GUARDS: OnceLock<bool> = OnceLock::new();

/// For each slab with room, by stack size and then address: a bit per free stack.
static FREE: Mutex<BTreeMap<(usize, usize), u64>> = Mutex::new(BTreeMap::new());

/// A mapped stack with a guard below it. Dropping one leaks it.
pub(super) struct StackMemory {
    slab: usize,
    index: usize,
    size: usize,
}

impl StackMemory {
    pub(super) fn new(size: usize) -> io::Result<Self> {
        let size = size.next_multiple_of(*PAGE_SIZE);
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

    /// Gives the pages below `address` back to the system. They read as zeroes afterwards.
    ///
    /// # Safety
    /// Nothing below `address` is in use.
    pub(super) unsafe fn release_below(&self, address: usize) {
        let start = self.usable().start;
        let length = address.saturating_sub(start).min(self.size);
        let length = length - length % *PAGE_SIZE;
        // SAFETY: the range is ours and unused. A failure only keeps the pages.
        let _ = unsafe { mman::madvise(pointer(start), length, MmapAdvise::MADV_DONTNEED) };
    }

    /// Faults in the top `pages` of each stack with one system call, where the kernel can. That costs
    /// less than their faults would, one by one.
    pub(super) fn populate(stacks: &[Self], pages: usize) {
        let top = |stack: &Self| stack.usable().end - pages * *PAGE_SIZE..stack.usable().end;
        if stacks.len() > 1 {
            // SAFETY: this advice changes no memory's contents.
            unsafe { advise_each(stacks.iter().map(top), MADV_POPULATE_WRITE) };
        }
    }

    /// Gives the memory back to the system, and the slab once all of it is free.
    ///
    /// # Safety
    /// Nothing may use the stack's memory any more.
    pub(super) unsafe fn free(self) {
        // SAFETY: the caller's promise.
        unsafe { self.release_below(self.usable().end) };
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
    MIN_GUARD.next_multiple_of(*PAGE_SIZE)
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
    NonNull::new(ptr::with_exposed_provenance_mut(address)).expect("no slab is at address 0")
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
    let starts = (0..stacks_per_slab(size)).map(|index| slab + index * stride(size));
    let guards = starts.clone().map(|start| start..start + guard_size());
    // SAFETY: the ranges lie in the new mapping, which nothing uses yet.
    if MARKS_GUARDS.get() == Some(&true) && unsafe { advise_each(guards, MADV_GUARD_INSTALL) } {
        return Ok(slab);
    }
    for start in starts {
        // SAFETY: as above.
        if let Err(errno) = unsafe { install_guard(start) } {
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
    let start = pointer(start).as_ptr();
    // SAFETY: the caller's promise.
    let accepted = unsafe { libc::madvise(start, guard_size(), MADV_GUARD_INSTALL) } == 0;
    // Emulators accept advice that they ignore, so have the kernel read the
    // first guard as a path: it must fault.
    // SAFETY: `access` only reads, and reports a bad address as an error.
    let faults = || Errno::result(unsafe { libc::access(start.cast(), libc::F_OK) });
    accepted && *MARKS_GUARDS.get_or_init(|| faults() == Err(Errno::EFAULT))
}

/// One `madvise` for many ranges, which Linux has since 6.15. Returns whether it covered them all.
///
/// # Safety
/// The advice must be sound for each range.
#[cfg(target_os = "linux")]
unsafe fn advise_each(ranges: impl Iterator<Item = Range<usize>>, advice: c_int) -> bool {
    /// `PIDFD_SELF_THREAD`, from `linux/fcntl.h`. An older kernel takes it for a bad descriptor.
    const THIS_THREAD: c_int = -10_000;

    // This is only a speed-up, and a filter may kill the process for a call that it does not list.
    if has_seccomp_filter() {
        return false;
    }
    let vector = Vec::from_iter(ranges.map(|range| libc::iovec {
        iov_base: pointer(range.start).as_ptr(),
        iov_len: range.len(),
    }));
    let (call, first, count) = (libc::SYS_process_madvise, vector.as_ptr(), vector.len());
    // SAFETY: the caller's promise. The kernel only reads the vector.
    let advised = unsafe { libc::syscall(call, THIS_THREAD, first, count, advice, 0) };
    usize::try_from(advised) == Ok(vector.iter().map(|range| range.iov_len).sum())
}

/// # Safety
/// None is needed here.
#[cfg(not(target_os = "linux"))]
unsafe fn advise_each(_: impl Iterator<Item = Range<usize>>, _: c_int) -> bool {
    false
}

fn exhausted(errno: Errno, action: &str, limit: &str) -> io::Error {
    let message = format!("cannot {action} another stack ({errno}): out of {limit}");
    io::Error::new(io::Error::from(errno).kind(), message)
}

/// macOS reports a touched guard as a bus error.
const FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
/// The `si_code`s of real faults. A signal that a process sent has a lower one on Linux, and a higher
/// one on macOS and FreeBSD.
const KERNEL_CODES: Range<c_int> = 1..0x1_0000;
const SIGNAL_STACK_SIZE: usize = 128 << 10;

/// For each of [`FAULTS`].
static PREVIOUS: [OnceLock<PreviousAction>; 2] = [const { OnceLock::new() }; 2];

type InfoHandler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The stack that one M's signal handlers will run on, since a G's may be full: Go's `gsignal`.
pub(crate) struct SignalStack(Option<StackMemory>);

/// A [`SignalStack`] that the kernel knows of. It stays on the thread that installed it.
pub(super) struct InstalledSignalStack {
    stack: SignalStack,
    previous: libc::stack_t,
}

impl SignalStack {
    pub(crate) fn new() -> io::Result<Self> {
        StackMemory::new(SIGNAL_STACK_SIZE).map(|memory| Self(Some(memory)))
    }

    /// Makes it the calling thread's.
    pub(super) fn install(self) -> InstalledSignalStack {
        let stack = self.0.as_ref().expect("it has memory until it is dropped");
        install_handler();
        let ours = libc::stack_t {
            ss_sp: ptr::with_exposed_provenance_mut(stack.usable().start),
            ss_size: stack.usable().len(),
            ss_flags: 0,
        };
        let mut previous = ours;
        // SAFETY: the memory is ours until `drop` has taken it back.
        let result = unsafe { libc::sigaltstack(&ours, &mut previous) };
        assert_eq!(result, 0, "sigaltstack: {}", io::Error::last_os_error());
        InstalledSignalStack {
            stack: self,
            previous,
        }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        if let Some(memory) = self.0.take() {
            // SAFETY: it was never installed, or the kernel has been told to forget it.
            unsafe { memory.free() };
        }
    }
}

impl Drop for InstalledSignalStack {
    fn drop(&mut self) {
        // SAFETY: the previous stack is std's or none, and outlives the thread's closure. `stack_t`
        // is not `Send`, so this is the installing thread.
        if unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) } != 0 {
            // The kernel may still use the memory, so it is leaked.
            self.stack.0 = None;
        }
    }
}

/// The signals that the calling thread blocks, a bit for each.
pub(super) fn blocked_signals() -> u64 {
    // SAFETY: all zeroes is a valid set, and with no new mask the call only fills it.
    let mask = unsafe {
        let mut mask = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        mask
    };
    // SAFETY: the set is valid, and a number that is no signal only makes the call fail.
    let is_blocked = |bit: &c_int| unsafe { libc::sigismember(&mask, bit + 1) } == 1;
    (0..64).filter(is_blocked).map(|bit| 1 << bit).sum()
}

fn install_handler() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for (signal, previous) in FAULTS.into_iter().zip(&PREVIOUS) {
            // Saved before ours is installed, so that `on_fault` always finds it.
            let previous = previous.get_or_init(|| PreviousAction::of(signal));
            let mut ours = previous.action;
            ours.sa_sigaction = on_fault as InfoHandler as usize;
            // With the previous mask and these flags, the kernel itself blocks the signals and
            // restarts the calls that it would have for the previous handler.
            ours.sa_flags &= libc::SA_NODEFER | libc::SA_RESTART;
            ours.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
            if previous.action.sa_sigaction == libc::SIG_IGN {
                // An ignored signal interrupts no call, and this comes closest.
                ours.sa_flags |= libc::SA_RESTART;
            }
            // SAFETY: `on_fault` has the type that `SA_SIGINFO` asks for. It is async-signal-safe, but
            // for one read of a thread-local, which may allocate in a library that `dlopen` loaded.
            let result = unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
            assert_eq!(result, 0, "sigaction: {}", io::Error::last_os_error());
        }
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, registers: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an `SA_SIGINFO` handler.
    let (address, code) = unsafe { ((*info).si_addr().addr(), (*info).si_code) };
    let from_kernel = KERNEL_CODES.contains(&code);
    with_context(|context| match context {
        Some(context) if from_kernel && context.guard.contains(&address) => report(context),
        _ => {}
    });

    // The signal is not ours, so do what the kernel would have done without us.
    let previous = PREVIOUS[usize::from(signal != FAULTS[0])].get();
    let previous = previous.expect("it was saved before this handler was installed");
    match previous.handler_for_delivery() {
        // A signal that was sent can be ignored. A real fault cannot, and kills.
        libc::SIG_IGN if !from_kernel => {}
        // SAFETY: all zeroes is the default action, which runs no code of ours. The signal kills
        // as soon as it is not blocked, which is when we return at the latest.
        libc::SIG_DFL | libc::SIG_IGN => unsafe {
            libc::sigaction(signal, &mem::zeroed(), ptr::null_mut());
            libc::raise(signal);
        },
        handler if previous.action.sa_flags & libc::SA_SIGINFO != 0 => {
            // SAFETY: whoever installed the handler gave its type by that flag.
            let handler = unsafe { mem::transmute::<usize, InfoHandler>(handler) };
            handler(signal, info, registers);
        }
        handler => {
            // SAFETY: without that flag, a handler has this type.
            let handler = unsafe { mem::transmute::<usize, extern "C" fn(c_int)>(handler) };
            handler(signal);
        }
    }
}

/// What a signal did before our handler was installed.
struct PreviousAction {
    action: libc::sigaction,
    /// Whether a handler with `SA_RESETHAND` has had its one call.
    is_reset: AtomicBool,
}

impl PreviousAction {
    fn of(signal: c_int) -> Self {
        // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it.
        let action = unsafe {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        };
        let is_reset = AtomicBool::new(false);
        Self { action, is_reset }
    }

    /// The handler, `SIG_DFL` or `SIG_IGN` that one delivery of the signal goes to.
    ///
    /// We do the work of `SA_RESETHAND` here. Left to the kernel it would remove our own handler,
    /// and a later overflow would get no message.
    fn handler_for_delivery(&self) -> libc::sighandler_t {
        let handler = self.action.sa_sigaction;
        let resets = self.action.sa_flags & libc::SA_RESETHAND != 0 && handler != libc::SIG_IGN;
        // Of several threads that fault at once, the swap lets one call the handler.
        if resets && self.is_reset.swap(true, Relaxed) {
            libc::SIG_DFL
        } else {
            handler
        }
    }
}

fn report(context: &Context) -> ! {
    // No allocation and no lock: the G may have overflowed inside either.
    let mut message = Cursor::new([0; 512]);
    let _ = writeln!(
        message,
        "\ngmp: stack overflow in {}, which has {} bytes of stack; raise `stack_size`",
        context.state, context.kind.size,
    );
    let length = message.position() as usize;
    let _ = nix::unistd::write(io::stderr(), &message.get_ref()[..length]);
    std::process::abort()
}
