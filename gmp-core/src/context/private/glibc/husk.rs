//! Husks: threads that glibc believes in, whose kernel threads have ended.
//!
//! A [`Report`] belongs to the new kernel thread from `pthread_create` until the kernel clears its
//! `running` word, and to the creator before and after. No wake-up is lost, because the kernel
//! clears the word before it wakes, and a futex wait sleeps only while the word is still set.

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use super::arch;
use crate::context::stack::PAGE;

/// The most kernel threads that one call to [`make`] starts before it waits for them. Larger
/// batches are no faster.
pub(super) const BATCH: usize = 16;

/// What `pthread_create` asks for, less `CLONE_PARENT_SETTID`: the block keeps its id.
pub(super) const CLONE_FLAGS: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SYSVSEM
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SETTLS
    | libc::CLONE_CHILD_CLEARTID;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// [`arch::abandon`], or a start routine that ends in it.
type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

/// What a short-lived kernel thread leaves for its creator.
#[derive(Default)]
pub(super) struct Report {
    pub(super) running: AtomicU32,
    pub(super) pointer: AtomicUsize,
    pub(super) saved_frame: AtomicUsize,
    pub(super) exit_word: AtomicUsize,
}

#[derive(Debug)]
pub(super) struct Husk {
    pub(super) thread: libc::pthread_t,
    pub(super) pointer: usize,
    pub(super) saved_frame: usize,
    /// The word that `pthread_join` waits on, or zero while that is unknown.
    pub(super) exit_word: usize,
}

/// Makes a husk in each region that is page-aligned and at least `min_len` long.
///
/// # Safety
///
/// As for `Support::make`.
pub(super) unsafe fn make(
    regions: &[Range<usize>],
    min_len: usize,
    routine: Routine,
) -> Vec<io::Result<Husk>> {
    let mut husks = Vec::with_capacity(regions.len());
    let mut threads = Vec::with_capacity(regions.len().min(BATCH));
    let reports: Vec<_> = regions
        .iter()
        .take(BATCH)
        .map(|_| Report::default())
        .collect();
    let _signals = BlockedSignals::new();
    let _cpu = Pinned::new();
    for batch in regions.chunks(BATCH) {
        // Nothing from here to the end of the waits may unwind, for the threads borrow `reports`.
        for (region, report) in batch.iter().zip(&reports) {
            // SAFETY: the caller vouches for the region, and we wait for the report below.
            threads.push(
                validate(region, min_len).and_then(|()| unsafe { start(region, routine, report) }),
            );
        }
        // Last first: by the time that one has ended most others have, which saves their wake-ups.
        for report in reports.iter().rev() {
            report.wait();
        }
        husks.extend(threads.drain(..).zip(&reports).map(|(thread, report)| {
            Ok(Husk {
                thread: thread?,
                pointer: report.pointer.load(Relaxed),
                saved_frame: report.saved_frame.load(Relaxed),
                exit_word: report.exit_word.load(Relaxed),
            })
        }));
    }
    husks
}

fn validate(region: &Range<usize>, min_len: usize) -> io::Result<()> {
    let problem = if !(region.start | region.end).is_multiple_of(*PAGE) {
        "the stack is not page-aligned"
    } else if region.len() < min_len {
        "the stack is too small to hold the program's thread-locals"
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::InvalidInput, problem))
}

/// # Safety
///
/// As for `Support::make`, and `report` stays where it is until [`Report::wait`] has returned.
unsafe fn start(
    region: &Range<usize>,
    routine: Routine,
    report: &Report,
) -> io::Result<libc::pthread_t> {
    let mut attributes = MaybeUninit::uninit();
    let attributes = attributes.as_mut_ptr();
    let mut thread = 0;
    let stack = ptr::with_exposed_provenance_mut(region.start);
    let argument = ptr::from_ref(report).cast_mut().cast();
    report.running.store(1, Relaxed);
    // SAFETY: the attributes are initialized first, which cannot fail in glibc, and destroyed last.
    // The caller vouches for the stack and the report.
    let code = unsafe {
        libc::pthread_attr_init(attributes);
        let mut code = libc::pthread_attr_setstack(attributes, stack, region.len());
        if code == 0 {
            code = libc::pthread_create(&mut thread, attributes, routine, argument);
        }
        libc::pthread_attr_destroy(attributes);
        code
    };
    if code != 0 {
        report.running.store(0, Relaxed);
        return Err(io::Error::from_raw_os_error(code));
    }
    Ok(thread)
}

impl Report {
    /// Waits until the kernel is done with the thread's memory.
    fn wait(&self) {
        // Acquire pairs with the kernel's store at exit, which follows all of the thread's own.
        while self.running.load(Acquire) != 0 {
            let forever = ptr::null::<libc::timespec>();
            // SAFETY: the word is valid. The futex is not private, because the kernel's wake is not.
            unsafe { libc::syscall(libc::SYS_futex, &self.running, libc::FUTEX_WAIT, 1, forever) };
        }
    }
}

impl Husk {
    /// The 32-bit field at `offset` from the thread pointer.
    ///
    /// # Safety
    ///
    /// The offset is aligned and within the block, and the husk is not finished.
    pub(super) unsafe fn field(&self, offset: i32) -> &AtomicI32 {
        let address = self.pointer.wrapping_add_signed(offset as isize);
        // SAFETY: the caller's promise.
        unsafe { AtomicI32::from_ptr(ptr::with_exposed_provenance_mut(address)) }
    }

    /// Lets the thread run to its end, and joins it. After an error, nothing has changed.
    ///
    /// # Safety
    ///
    /// As for `Block::retire`; `exit_word` is known; and the husk is not used after success.
    pub(super) unsafe fn finish(&self) -> io::Result<()> {
        {
            let _signals = BlockedSignals::new();
            // SAFETY: `abandon` reported all three, and the caller gives up the block and stack.
            unsafe { arch::resume(self.pointer, self.saved_frame, self.exit_word)? };
        }
        // SAFETY: the thread is joinable, and only we join it.
        if unsafe { libc::pthread_join(self.thread, ptr::null_mut()) } != 0 {
            // Foreign code detached it, so we cannot tell when its stack is free.
            eprintln!("gmp: a goroutine's pthread_t was detached or joined by other code");
            std::process::abort();
        }
        Ok(())
    }
}

/// Blocks this kernel thread's signals while it lives, so that new threads inherit a full mask.
struct BlockedSignals(Option<SigSet>);

impl BlockedSignals {
    fn new() -> Self {
        Self(SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).ok())
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            // Setting a mask fails only on a bad argument.
            let _ = before.thread_set_mask();
        }
    }
}

/// Keeps this kernel thread, and so the threads it creates, on its current CPU while it lives.
///
/// Left alone, the kernel puts a new thread on another CPU. If that one is busy, the thread waits
/// out a time slice there, and we with it. Here it gets the CPU that we give up to wait.
///
/// This is only a speed-up, so it is left out under a seccomp filter, which may kill the process for
/// `sched_setaffinity`. systemd's `SystemCallFilter=~@resources` does.
struct Pinned(CpuSet);

impl Pinned {
    fn new() -> Option<Self> {
        if has_seccomp_filter() {
            return None;
        }
        let before = sched_getaffinity(THIS_THREAD).ok()?;
        let mut here = CpuSet::new();
        here.set(sched_getcpu().ok()?).ok()?;
        sched_setaffinity(THIS_THREAD, &here).ok()?;
        Some(Self(before))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // Another thread has put a filter on this one meanwhile. Staying on one CPU is the lesser
        // harm.
        if has_seccomp_filter() {
            return;
        }
        // The kernel remembers what a thread asked for, and keeps it to that when its cpuset grows.
        // So ask for every CPU, and for fewer only if we had fewer than that gives.
        let mut every_cpu = CpuSet::new();
        (0..CpuSet::count()).for_each(|cpu| every_cpu.set(cpu).expect("the index is in range"));
        let _ = sched_setaffinity(THIS_THREAD, &every_cpu);
        if sched_getaffinity(THIS_THREAD) != Ok(self.0) {
            // It fails only if those CPUs were all taken away, and then any other will do.
            let _ = sched_setaffinity(THIS_THREAD, &self.0);
        }
    }
}

/// Whether a seccomp filter may be in force on this kernel thread. Nothing tells what it forbids.
fn has_seccomp_filter() -> bool {
    // SAFETY: the call takes no pointer.
    let mode = unsafe { libc::prctl(libc::PR_GET_SECCOMP) };
    // A kernel without seccomp refuses the question, but so may a filter.
    mode != 0
}
