//! Makes, installs and retires blocks.
//!
//! A block begins as an [`ExitedThread`]. Its [`ExitReport`] belongs to the new kernel thread from
//! `pthread_create` until the kernel clears its `running` word, and to the creator before and after.
//! No wake-up is lost, because the kernel clears the word before it wakes, and a futex wait sleeps
//! only while the word is still set.

use std::ffi::c_void;
use std::hint::black_box;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::num::NonZeroI32;
use std::ops::Range;
use std::os::unix::thread::JoinHandleExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};
use std::{io, ptr};

use super::inherited::{BlockedSignals, PinnedToCpu};
use super::tid::Tid;
use super::{arch, check};
use crate::tls::ThreadPointer;
use crate::util::os::PAGE_SIZE;

/// `RSEQ_CPU_ID_REGISTRATION_FAILED`: readers of the rseq area must ask the kernel instead.
const RSEQ_UNREGISTERED: i32 = -2;

/// The least stack on which glibc's exit path and small destructors may be left to run.
const MIN_STACK: usize = 8 << 10;

/// Proof that the self-check passed, and what it learned. Offsets are from the thread pointer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PrivateTls {
    pub(super) writer: arch::Writer,
    pub(super) tid_offset: i16,
    pub(super) exit_word_offset: i16,
    /// The rseq area's `cpu_id`, if glibc has such an area.
    pub(super) cpu_id_offset: Option<NonZeroI32>,
    /// The bytes, in whole pages, that a block takes from the top of its region.
    pub(super) overhead: u32,
    /// No other library has replaced `malloc`.
    pub(super) has_glibc_malloc: bool,
}

impl PrivateTls {
    /// Runs the self-check, once per process. The error says why private blocks cannot be used.
    pub(crate) fn get() -> Result<PrivateTls, &'static str> {
        static RESULT: OnceLock<Result<PrivateTls, &'static str>> = OnceLock::new();
        *RESULT.get_or_init(check::run)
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
    /// - `to` is this kernel thread's own block, or a [`TlsBlock`] that is installed nowhere else and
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
    pub(crate) fn visit<T>(self, block: &mut TlsBlock, work: impl FnOnce() -> T) -> T {
        /// Has `work` and its thread-locals to itself. As `extern "C"`, it cannot unwind.
        #[inline(never)]
        extern "C" fn call<T, F: FnOnce() -> T>(work: &mut Option<F>, result: &mut Option<T>) {
            *result = work.take().map(|work| work());
        }
        let (mut work, mut result) = (Some(work), None);
        let before = self.current();
        // SAFETY: the borrow is exclusive, and thread-locals are touched only behind an opaque call.
        unsafe {
            self.install(block.pointer());
            black_box(call as extern "C" fn(&mut _, &mut _))(&mut work, &mut result);
            self.install(before);
        }
        result.expect("the closure was called")
    }

    /// Makes one block at the top of each region. The results are in the order of `regions`.
    ///
    /// It blocks the kernel thread, which meanwhile takes no signals and may be pinned, and waits
    /// for each [`BATCH`] new threads to end before it starts more. A region is refused unless
    /// its ends are page-aligned and it has room for [`MIN_STACK`] beneath the block. A region
    /// whose result is an error is free again.
    ///
    /// # Safety
    ///
    /// The regions are writable, disjoint and unused. Each stays mapped, and untouched from
    /// [`TlsBlock::stack_top`] up, until its block is retired: for ever, if the block is dropped.
    pub(crate) unsafe fn make(self, regions: &[Range<usize>]) -> Vec<io::Result<TlsBlock>> {
        // SAFETY: the caller vouches for the regions.
        let threads = unsafe {
            make_exited_threads(regions, self.region_len(MIN_STACK), arch::save_and_exit)
        };
        threads
            .into_iter()
            .map(|thread| Ok(self.block_from(thread?, Tid::take())))
            .collect()
    }

    /// Makes a block that began as a thread of std's, and so has what such a thread inherits from
    /// the caller: above all, the test harness's capture of output.
    ///
    /// It lies in memory of glibc's, with `stack_size` bytes for its destructors and none for a G.
    pub(crate) fn make_inheriting(self, stack_size: usize) -> io::Result<TlsBlock> {
        let report = ExitReport::default();
        report.running.store(1, Relaxed);
        let address = ptr::from_ref(&report).expose_provenance();
        // The thread uses the report only until it exits, for which we wait. When the block is
        // retired, this closure returns, and std ends the thread as it does any other.
        let exit = move || _ = arch::save_and_exit(ptr::with_exposed_provenance_mut(address));
        let _signals = BlockedSignals::new();
        let _cpu = PinnedToCpu::new();
        let builder = std::thread::Builder::new().stack_size(self.region_len(stack_size));
        let pthread = builder.spawn(exit)?.into_pthread_t();
        report.wait();
        Ok(self.block_from(report.exited_thread(pthread), Tid::take()))
    }

    /// Runs `work` with the threads that it starts kept on the caller's CPU. To wait for a short one
    /// on another CPU takes two wake-ups of an idle core, which cost more than the thread does.
    pub(crate) fn on_this_cpu(self, work: impl FnOnce()) {
        let _cpu = PinnedToCpu::new();
        work();
    }

    /// Replaces what the control block still says of the kernel thread that it was made on: its id,
    /// which the kernel will reuse, and its CPU.
    fn block_from(self, mut thread: ExitedThread, tid: Tid) -> TlsBlock {
        let exit_word_offset = self.exit_word_offset.into();
        thread.exit_word = thread.pointer.wrapping_add_signed(exit_word_offset);
        // SAFETY: the self-check found both fields, and no kernel thread uses the block.
        unsafe {
            thread
                .field(self.tid_offset.into())
                .store(tid.get(), Relaxed);
            if let Some(offset) = self.cpu_id_offset {
                thread.field(offset.get()).store(RSEQ_UNREGISTERED, Relaxed);
            }
        }
        TlsBlock {
            thread,
            tid: ManuallyDrop::new(tid),
        }
    }
}

/// A set of thread-locals that belongs to no kernel thread. Dropping it leaks it, region and all.
#[derive(Debug)]
#[must_use = "glibc refers to the region until the block is retired"]
pub(crate) struct TlsBlock {
    pub(super) thread: ExitedThread,
    /// A leaked block may still be installed, so its id must not be reused.
    pub(super) tid: ManuallyDrop<Tid>,
}

impl TlsBlock {
    /// What to pass to [`PrivateTls::install`].
    #[inline]
    pub(crate) fn pointer(&self) -> ThreadPointer {
        ThreadPointer(self.thread.pointer)
    }

    /// Where the free stack starts, aligned to 16 bytes. It grows down to the region's start.
    #[inline]
    pub(crate) fn stack_top(&self) -> usize {
        self.thread.saved_frame & !15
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
    pub(crate) unsafe fn retire(self) -> Result<(), (TlsBlock, io::Error)> {
        // SAFETY: the caller vouches for the block, and the self-check for its exit word.
        match unsafe { self.thread.finish() } {
            Ok(()) => {
                drop(ManuallyDrop::into_inner(self.tid));
                Ok(())
            }
            Err(error) => Err((self, error)),
        }
    }
}

/// The most kernel threads that one call to [`make_exited_threads`] starts before it waits for
/// them. Larger batches are slower, since the kernel caches only a few threads' kernel stacks.
pub(super) const BATCH: usize = 4;

/// What `pthread_create` asks for, less `CLONE_PARENT_SETTID`: the block keeps its id.
pub(super) const CLONE_FLAGS: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SYSVSEM
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SETTLS
    | libc::CLONE_CHILD_CLEARTID;

/// [`arch::save_and_exit`], or a start routine that ends in it.
type StartRoutine = extern "C" fn(*mut c_void) -> *mut c_void;

/// What a short-lived kernel thread leaves for its creator.
#[derive(Default)]
pub(super) struct ExitReport {
    /// One until the kernel clears it, at the thread's exit.
    pub(super) running: AtomicU32,
    pub(super) pointer: AtomicUsize,
    pub(super) saved_frame: AtomicUsize,
    pub(super) exit_word: AtomicUsize,
}

/// A thread that glibc takes for a live one, although its kernel thread has exited.
#[derive(Debug)]
pub(super) struct ExitedThread {
    pub(super) pthread: libc::pthread_t,
    /// Its thread pointer.
    pub(super) pointer: usize,
    /// Its stack pointer, below the registers that it saved.
    pub(super) saved_frame: usize,
    /// The word that `pthread_join` waits on, or zero while that is unknown.
    pub(super) exit_word: usize,
}

/// Makes an exited thread in each region that is page-aligned and at least `min_len` long.
///
/// # Safety
///
/// As for `PrivateTls::make`.
pub(super) unsafe fn make_exited_threads(
    regions: &[Range<usize>],
    min_len: usize,
    routine: StartRoutine,
) -> Vec<io::Result<ExitedThread>> {
    let mut exited = Vec::with_capacity(regions.len());
    let mut threads = Vec::with_capacity(regions.len().min(BATCH));
    let reports: Vec<_> = regions
        .iter()
        .take(BATCH)
        .map(|_| ExitReport::default())
        .collect();
    // A handler that ran on a new thread could leave state in its block.
    let _signals = BlockedSignals::new();
    let _cpu = PinnedToCpu::new();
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
        let reported = threads.drain(..).zip(&reports);
        exited.extend(reported.map(|(thread, report)| Ok(report.exited_thread(thread?))));
    }
    exited
}

fn validate(region: &Range<usize>, min_len: usize) -> io::Result<()> {
    let problem = if !(region.start | region.end).is_multiple_of(*PAGE_SIZE) {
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
/// As for `PrivateTls::make`, and `report` stays where it is until its `wait` has returned.
unsafe fn start(
    region: &Range<usize>,
    routine: StartRoutine,
    report: &ExitReport,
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

impl ExitReport {
    /// What the thread has reported, once `wait` has returned.
    fn exited_thread(&self, pthread: libc::pthread_t) -> ExitedThread {
        ExitedThread {
            pthread,
            pointer: self.pointer.load(Relaxed),
            saved_frame: self.saved_frame.load(Relaxed),
            exit_word: self.exit_word.load(Relaxed),
        }
    }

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

impl ExitedThread {
    /// The 32-bit field at `offset` from the thread pointer.
    ///
    /// # Safety
    ///
    /// The offset is aligned and within the block, and `finish` has not succeeded.
    pub(super) unsafe fn field(&self, offset: i32) -> &AtomicI32 {
        let address = self.pointer.wrapping_add_signed(offset as isize);
        // SAFETY: the caller's promise.
        unsafe { AtomicI32::from_ptr(ptr::with_exposed_provenance_mut(address)) }
    }

    /// Lets the thread run to its end, and joins it. After an error, nothing has changed.
    ///
    /// # Safety
    ///
    /// As for `TlsBlock::retire`; `exit_word` is known; and `self` is not used after success.
    pub(super) unsafe fn finish(&self) -> io::Result<()> {
        {
            let _signals = BlockedSignals::new();
            // SAFETY: `save_and_exit` reported all three, and the caller gives up the block and stack.
            unsafe { arch::resume(self.pointer, self.saved_frame, self.exit_word)? };
        }
        // SAFETY: the thread is joinable, and only we join it.
        if unsafe { libc::pthread_join(self.pthread, ptr::null_mut()) } != 0 {
            // Foreign code detached it, so we cannot tell when its stack is free.
            eprintln!("gmp: a goroutine's pthread_t was detached or joined by other code");
            std::process::abort();
        }
        Ok(())
    }
}

/// Memory from `malloc` that nobody uses. It is freed on whichever block is installed at its drop.
pub(super) struct Chunk(*mut c_void);

impl Chunk {
    pub(super) fn new(size: usize) -> Self {
        // SAFETY: any size will do, and a null result is only freed. Without `black_box` the compiler
        // would leave out an allocation that is never used.
        Self(black_box(unsafe { libc::malloc(size) }))
    }

    pub(super) fn address(&self) -> usize {
        self.0.addr()
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc`, and is freed once.
        unsafe { libc::free(self.0) };
    }
}

/// Has `malloc` give the system every whole page that is free.
pub(super) fn malloc_trim() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::malloc_trim(0) };
}

/// The unsafe steps of the tests in `tests.rs`, which keep the promises that are named here.
#[cfg(test)]
pub(super) mod for_tests {
    use super::*;

    /// Maps `count` regions of `len` bytes, for good.
    pub(crate) fn map_regions(count: usize, len: usize) -> Vec<Range<usize>> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, which is never unmapped.
        let base = unsafe {
            let base = libc::mmap(ptr::null_mut(), count * len, access, flags, -1, 0);
            assert_ne!(base, libc::MAP_FAILED);
            libc::madvise(base, count * len, libc::MADV_NOHUGEPAGE);
            base.expose_provenance()
        };
        let region = |i| base + i * len..base + (i + 1) * len;
        (0..count).map(region).collect()
    }

    pub(crate) fn try_make(regions: &[Range<usize>]) -> Vec<io::Result<TlsBlock>> {
        // SAFETY: the tests pass only unused parts of what `map_regions` returned.
        unsafe { PrivateTls::get().unwrap().make(regions) }
    }

    pub(crate) fn try_retire(block: TlsBlock) -> Result<(), (TlsBlock, io::Error)> {
        // SAFETY: the tests install a block only through `visit`, and never run on its stack.
        unsafe { block.retire() }
    }

    pub(crate) fn fill_with_garbage(range: Range<usize>) {
        let start = ptr::with_exposed_provenance_mut::<u8>(range.start);
        // SAFETY: the tests pass only parts of a region whose block is retired.
        unsafe { start.write_bytes(0xA5, range.len()) };
    }
}
