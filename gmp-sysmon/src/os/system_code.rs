//! Where libc and the loader are mapped. A thread in there may hold a lock that everyone needs.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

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

static RANGES: OnceLock<Vec<Range<usize>>> = OnceLock::new();

/// Finds nothing in a static executable, where libc cannot be told from the program.
pub(super) fn locate() {
    RANGES.get_or_init(|| {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        // SAFETY: `collect` gets the vector that it expects, and only during this call.
        unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut ranges).cast()) };
        ranges
    });
}

/// Async-signal-safe.
pub(super) fn contains(address: usize) -> bool {
    RANGES
        .get()
        .is_some_and(|ranges| ranges.iter().any(|range| range.contains(&address)))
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
        let code = headers
            .iter()
            .filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & libc::PF_X != 0);
        ranges.extend(code.map(|header| {
            let start = (info.dlpi_addr as usize).wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        }));
    }
    0
}
