//! Where libc and the loader are mapped. A thread in there may hold a lock that everyone needs.
//!
//! A thread that lives in `memcpy` or in the kernel would then never be suspended, so the parts where
//! it holds no such lock are told apart. A wrong guess costs time, until the thread wakes itself.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

use crate::suspend::Place;

/// How their file names start. Before glibc 2.34, threads and `dlopen` had libraries of their own.
const NAMES: [&str; 7] = [
    "libc.so",
    "libc-2.",
    "libc.musl",
    "ld-",
    "libpthread",
    "libdl.so",
    "libdl-2.",
];

/// Functions that take no lock and call nothing, and how many bytes from the start of each are taken
/// to be its code. That covers its longest variant, and what follows a shorter one is as harmless.
const LOCK_FREE: (&[&CStr], usize) = (
    &[
        c"memcpy", c"memmove", c"memset", c"memcmp", c"memchr", c"memrchr", c"strlen", c"strchr",
        c"strcmp",
    ],
    4096,
);
/// Likewise, the functions that make a system call while a lock of the allocator's may be held.
const UNDER_LOCKS: (&[&CStr], usize) = (
    &[
        c"brk",
        c"mmap",
        c"munmap",
        c"mremap",
        c"madvise",
        c"mprotect",
        c"fork",
        c"_Fork",
    ],
    256,
);

/// The instruction that makes a system call.
const SYSTEM_CALL: &[u8] = if cfg!(target_arch = "x86_64") {
    &[0x0f, 0x05]
} else {
    &[0x01, 0x00, 0x00, 0xd4]
};

/// Ranges of addresses.
struct Map {
    /// All code of libc and the loader.
    system: Vec<Range<usize>>,
    lock_free: Vec<Range<usize>>,
    under_locks: Vec<Range<usize>>,
}

static MAP: OnceLock<Map> = OnceLock::new();

/// Finds nothing in a static executable, where libc cannot be told from the program.
pub(super) fn locate() {
    MAP.get_or_init(|| {
        let mut system: Vec<Range<usize>> = Vec::new();
        // SAFETY: `collect` gets the vector that it expects, and only during this call.
        unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut system).cast()) };
        let mut under_locks = functions(UNDER_LOCKS);
        // The loader makes its own system calls, and all of them under its lock.
        // SAFETY: the call takes no pointer.
        let loader = unsafe { libc::getauxval(libc::AT_BASE) } as usize;
        let above = system
            .iter()
            .filter(|code| loader != 0 && code.start >= loader);
        under_locks.extend(above.min_by_key(|code| code.start).cloned());
        Map {
            system,
            lock_free: functions(LOCK_FREE),
            under_locks,
        }
    });
}

/// Where the variants of these functions are that the loader has chosen for this CPU.
fn functions((names, length): (&[&CStr], usize)) -> Vec<Range<usize>> {
    // SAFETY: each name is a C string.
    let find = |name: &&CStr| unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }.addr();
    let starts = names.iter().map(find).filter(|&start| start != 0);
    starts.map(|start| start..start + length).collect()
}

/// Async-signal-safe.
///
/// # Safety
///
/// `context` must be a handler's third argument.
pub(super) unsafe fn place_of(context: *const libc::ucontext_t) -> Place {
    let within = |ranges: &[Range<usize>], address| ranges.iter().any(|r| r.contains(&address));
    // SAFETY: the caller's promise.
    let address = unsafe { interrupted_at(context) };
    let Some(map) = MAP.get().filter(|map| within(&map.system, address)) else {
        return Place::Program;
    };
    // `realloc` copies under its lock, so it matters who has called.
    // SAFETY: the caller's promise, and the thread was in a function of libc's.
    if within(&map.lock_free, address) && !within(&map.system, unsafe { leaf_caller(context) }) {
        return Place::LockFreeFunction;
    }
    let before = address - SYSTEM_CALL.len();
    if within(&map.system, before) && !within(&map.under_locks, address) {
        // SAFETY: `system` holds only segments that are readable, and that stay mapped.
        let code = unsafe { slice::from_raw_parts(before as *const u8, SYSTEM_CALL.len()) };
        if code == SYSTEM_CALL {
            return Place::AfterSystemCall;
        }
    }
    Place::SystemCode
}

/// The address of the instruction that the signal interrupted.
///
/// # Safety
///
/// `context` must be a handler's third argument.
unsafe fn interrupted_at(context: *const libc::ucontext_t) -> usize {
    // SAFETY: the kernel filled in the machine context.
    #[cfg(target_arch = "x86_64")]
    let address = unsafe { (*context).uc_mcontext.gregs[libc::REG_RIP as usize] };
    // SAFETY: the kernel filled in the machine context.
    #[cfg(target_arch = "aarch64")]
    let address = unsafe { (*context).uc_mcontext.pc };
    // Never reached: `Signal::install` refuses these.
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let address = context;
    address as usize
}

/// Where the interrupted function returns to, if it has no frame.
///
/// # Safety
///
/// As for [`interrupted_at`], and the thread's stack pointer must point into its stack.
unsafe fn leaf_caller(context: *const libc::ucontext_t) -> usize {
    // SAFETY: the caller's promise.
    #[cfg(target_arch = "x86_64")]
    let address = unsafe {
        ((*context).uc_mcontext.gregs[libc::REG_RSP as usize] as *const usize).read_unaligned()
    };
    // SAFETY: the kernel filled in the machine context. This is the link register.
    #[cfg(target_arch = "aarch64")]
    let address = unsafe { (*context).uc_mcontext.regs[30] } as usize;
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let address = context.addr();
    address
}

/// Adds an object's code segments to `ranges`, if it is one of [`NAMES`].
///
/// # Safety
///
/// `info` must come from `dl_iterate_phdr`, and `ranges` be an unshared `Vec<Range<usize>>`.
unsafe extern "C" fn collect(
    info: *mut libc::dl_phdr_info,
    _: usize,
    ranges: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    let (info, ranges) = unsafe { (&*info, &mut *ranges.cast::<Vec<Range<usize>>>()) };
    if info.dlpi_name.is_null() {
        return 0;
    }
    // SAFETY: the loader's names are C strings.
    let path = unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes();
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    if NAMES
        .iter()
        .any(|prefix| name.starts_with(prefix.as_bytes()))
    {
        // SAFETY: a loaded library has this many program headers at this address.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        const READABLE_CODE: u32 = libc::PF_R | libc::PF_X;
        let code = headers
            .iter()
            .filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & READABLE_CODE == READABLE_CODE);
        ranges.extend(code.map(|header| {
            let start = (info.dlpi_addr as usize).wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        }));
    }
    0
}
