//! The self-check. It finds the fields we write, and tries a block from birth to retirement.
//!
//! The steps are ordered so that each relies only on those before it. A step that fails leaks the
//! trial's mapping, since glibc may still refer to it.

use std::cell::Cell;
use std::ffi::CStr;
use std::num::{NonZeroI32, NonZeroUsize};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use nix::sched::sched_getcpu;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::block::{ExitedThread, PrivateTls, TlsBlock, make_exited_threads};
use super::{arch, tid};
use crate::util::os::PAGE_SIZE;

/// The error says why private blocks cannot be used.
type Checked<T = ()> = Result<T, &'static str>;

/// Address space for the trials: room for the static thread-locals of any program we could serve.
const TRIAL_LEN: NonZeroUsize = NonZeroUsize::new(8 << 20).unwrap();

/// Neither a real thread id nor a real CPU.
const MARKER: i32 = tid::IDS.start - 1;

pub(super) fn run() -> Checked<PrivateTls> {
    let version = glibc_version().ok_or("glibc's version is unreadable")?;
    require(version >= (2, 34), "glibc is older than 2.34")?;
    require(
        symbol::<u8>(c"pthread_create").is_some(),
        "glibc is linked statically",
    )?;
    require(!cfg!(thread_sanitizer), "ThreadSanitizer is on")?;
    require(!arch::has_shadow_stack(), "shadow stacks are enabled")?;

    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | MapFlags::MAP_STACK;
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let mapping = unsafe { mmap_anonymous(None, TRIAL_LEN, access, flags) }
        .map_err(|_| "no memory could be mapped for the self-check")?;
    let start = mapping.as_ptr().expose_provenance();
    let region = start..start + TRIAL_LEN.get();
    // SAFETY: the region is ours, and each step that succeeds leaves it unused.
    unsafe {
        let tls = find_layout(&region, version)?;
        try_a_block(tls, &region)?;
        // A failure would only leak address space.
        let _ = munmap(mapping, TRIAL_LEN.get());
        Ok(tls)
    }
}

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn glibc_version() -> Option<(u32, u32)> {
    // SAFETY: glibc returns a static C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let mut numbers = version.to_str().ok()?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn symbol<T>(name: &CStr) -> Option<NonNull<T>> {
    // SAFETY: the name is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.cast())
}

fn has_glibc_malloc() -> bool {
    // SAFETY: the names are C strings. This loads nothing, and glibc is never unloaded.
    let own = unsafe {
        let glibc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        (!glibc.is_null()).then(|| libc::dlsym(glibc, c"malloc".as_ptr()))
    };
    own.is_some_and(|own| symbol(c"malloc") == NonNull::new(own))
}

/// Learns the layout of a block from an exited thread.
///
/// # Safety
///
/// As for `PrivateTls::make`.
unsafe fn find_layout(region: &Range<usize>, version: (u32, u32)) -> Checked<PrivateTls> {
    // SAFETY: the caller vouches for the region.
    let made =
        unsafe { make_exited_threads(slice::from_ref(region), 0, arch::report_exit_word_and_exit) };
    let thread = made.into_iter().flatten().next().ok_or(NO_THREAD)?;
    let control = find_control_block(&thread, region)?;
    require(
        thread.exit_word != 0,
        "the kernel does not answer PR_GET_TID_ADDRESS",
    )?;
    let exit_word_offset = offset_in(&thread, thread.exit_word)
        .filter(|offset| control.contains(offset))
        .ok_or("the word that pthread_join waits on is outside the control block")?;
    // Each of these can fail with the exited thread still fit to be finished.
    let guards = same_guards(&thread);
    let tid_offset = find_tid(&thread, control);
    let cpu_id_offset = find_cpu_id(&thread, region, version);
    // SAFETY: the exited thread was never installed, and the kernel told its exit word.
    unsafe { thread.finish() }.map_err(|_| NO_CLONE)?;
    guards?;
    Ok(PrivateTls {
        writer: arch::Writer::detect(),
        tid_offset: tid_offset?,
        exit_word_offset,
        cpu_id_offset: cpu_id_offset?,
        overhead: (region.end - thread.saved_frame).next_multiple_of(*PAGE_SIZE) as u32,
        has_glibc_malloc: has_glibc_malloc(),
    })
}

pub(super) const NO_THREAD: &str = "no thread could be created for the self-check";
const NO_CLONE: &str = "the kernel refused the thread that retires a block";

fn offset_in(thread: &ExitedThread, address: usize) -> Option<i16> {
    i16::try_from(address.checked_signed_diff(thread.pointer)?).ok()
}

/// The offsets of the control block. It starts where its `pthread_t` points, and ends at the thread
/// pointer if it lies below that, and else with the region.
fn find_control_block(thread: &ExitedThread, region: &Range<usize>) -> Checked<Range<i16>> {
    let start = thread.pthread as usize;
    require(
        [
            region.start,
            thread.saved_frame,
            start,
            thread.pointer,
            region.end,
        ]
        .is_sorted()
            && (start | thread.pointer).is_multiple_of(8),
        "glibc did not put the control block at the top of the given stack",
    )?;
    let end = if start < thread.pointer {
        thread.pointer
    } else {
        region.end
    };
    let offsets = offset_in(thread, start).zip(offset_in(thread, end));
    let (start, end) =
        offsets.ok_or("glibc's control block is implausibly large or far from the stack's top")?;
    Ok(start..end)
}

fn same_guards(thread: &ExitedThread) -> Checked {
    // SAFETY: the ABI puts both words in every control block, and they never change.
    let read = |address| unsafe { ptr::with_exposed_provenance::<usize>(address).read() };
    let same = |offset| read(thread.pointer + offset) == read(arch::thread_pointer() + offset);
    require(
        arch::GUARD_OFFSETS.into_iter().all(same),
        "threads differ in their stack canary or pointer guard",
    )
}

/// The id that glibc has on record for a thread. The kernel's ABI packs it into the CPU clock's id.
pub(super) fn recorded_tid(thread: &ExitedThread) -> Option<i32> {
    let mut clock = 0;
    // SAFETY: the thread is not joined yet.
    let code = unsafe { libc::pthread_getcpuclockid(thread.pthread, &mut clock) };
    (code == 0).then_some(!(clock >> 3))
}

/// Finds the field that holds the thread's id and whose change glibc notices.
fn find_tid(thread: &ExitedThread, control: Range<i16>) -> Checked<i16> {
    let tid = recorded_tid(thread).ok_or("glibc noticed that a kernel thread had ended")?;
    let is_tid = |&offset: &i16| {
        // SAFETY: the offset is aligned and within the control block.
        let field = unsafe { thread.field(offset.into()) };
        let swapped = field.compare_exchange(tid, MARKER, Relaxed, Relaxed);
        if swapped.is_err() {
            return false;
        }
        // Another field may hold the same number, so ask glibc whether the id has changed.
        let noticed = recorded_tid(thread) == Some(MARKER);
        field.store(tid, Relaxed);
        noticed
    };
    control
        .step_by(4)
        .find(is_tid)
        .ok_or("the thread id is not in the control block")
}

/// Finds `cpu_id`, the second field of the kernel's `struct rseq`, as `<sys/rseq.h>` describes.
fn find_cpu_id(
    thread: &ExitedThread,
    region: &Range<usize>,
    version: (u32, u32),
) -> Checked<Option<NonZeroI32>> {
    let Some(area) = symbol::<isize>(c"__rseq_offset") else {
        return require(
            version < (2, 35),
            "glibc does not say where its rseq area is",
        )
        .map(|()| None);
    };
    // SAFETY: the symbol is a constant `ptrdiff_t`.
    let offset = unsafe { area.read() } + 4;
    let address = thread.pointer.wrapping_add_signed(offset);
    require(
        (thread.saved_frame..region.end).contains(&address) && address.is_multiple_of(4),
        "the rseq area is outside the block",
    )?;
    Ok(NonZeroI32::new(offset as i32))
}

static DESTRUCTORS_RUN: AtomicU32 = AtomicU32::new(0);

struct CountsDrop;

impl Drop for CountsDrop {
    fn drop(&mut self) {
        DESTRUCTORS_RUN.fetch_add(1, Relaxed);
    }
}

thread_local! {
    static VISITS: Cell<u32> = const { Cell::new(0) };
    static COUNTS_DROP: CountsDrop = const { CountsDrop };
}

/// Makes, uses and retires a block, as the runtime will.
///
/// # Safety
///
/// As for `PrivateTls::make`.
unsafe fn try_a_block(tls: PrivateTls, region: &Range<usize>) -> Checked {
    // SAFETY: the caller vouches for the region.
    let made = unsafe { tls.make(slice::from_ref(region)) };
    let mut block = made.into_iter().flatten().next().ok_or(NO_THREAD)?;
    let checked = check_block(tls, &mut block);
    let runs_before = DESTRUCTORS_RUN.load(Relaxed);
    // SAFETY: the block is no longer installed, and its stack was never used.
    unsafe { block.retire() }.map_err(|_| NO_CLONE)?;
    checked?;
    require(
        (runs_before, DESTRUCTORS_RUN.load(Relaxed)) == (0, 1),
        "retiring a block did not run its destructors once",
    )
}

fn check_block(tls: PrivateTls, block: &mut TlsBlock) -> Checked {
    let visit = || VISITS.replace(VISITS.get() + 1);
    let own = tls.current();
    let visits = [
        visit(),
        tls.visit(block, visit),
        tls.visit(block, visit),
        visit(),
    ];
    require(
        visits == [0, 0, 1, 1],
        "a block's thread-locals are not its own",
    )?;
    tls.visit(block, || COUNTS_DROP.with(|_| ()));

    // SAFETY: `pthread_self` has no preconditions.
    let identify = || (tls.current(), unsafe { libc::pthread_self() });
    let identity = tls.visit(block, identify);
    require(
        identity == (block.pointer(), block.thread.pthread) && tls.current() == own,
        "glibc does not follow the thread pointer",
    )?;
    require(
        recorded_tid(&block.thread) == Some(block.tid.get()),
        "glibc ignores a block's id",
    )?;

    check_rseq(tls, block)
}

/// Proves that the field we mark is the one `sched_getcpu` reads, and that it heeds the mark.
fn check_rseq(tls: PrivateTls, block: &mut TlsBlock) -> Checked {
    let Some(offset) = tls.cpu_id_offset else {
        return Ok(());
    };
    // SAFETY: `find_layout` found the offset within the block.
    let swap_cpu_id =
        |block: &TlsBlock, cpu| unsafe { block.thread.field(offset.get()) }.swap(cpu, Relaxed);
    let mark = swap_cpu_id(block, MARKER);
    let read_back = tls.visit(block, sched_getcpu);
    swap_cpu_id(block, mark);
    require(
        read_back == Ok(MARKER as usize),
        "sched_getcpu does not read the rseq area",
    )?;
    let asked = tls.visit(block, sched_getcpu);
    require(
        asked.is_ok_and(|cpu| cpu < MARKER as usize),
        "sched_getcpu fails on a block",
    )
}
