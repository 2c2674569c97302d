//! The call that reads a clock, and with it `Instant::now` and `SystemTime::now`.

use std::ffi::c_int;

use libc::{clockid_t, timespec};
use nix::sys::time::TimeSpec;

use crate::call::protect;
use crate::{clock, real};

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        // In a process that has run no test, this is one load.
        match gmp_core::time::virtual_now() {
            None => real::get(|f| f.clock_gettime)(clock, time),
            Some(_) => on_virtual_clock(clock, time),
        }
    }
}

/// # Safety
/// As for `clock_gettime`.
#[cold]
unsafe fn on_virtual_clock(clock: clockid_t, time: *mut timespec) -> c_int {
    let Some(reading) = protect(|| clock::read_virtual(clock)) else {
        // SAFETY: the caller's promise.
        return unsafe { real::get(|f| f.clock_gettime)(clock, time) };
    };
    // SAFETY: the caller's promise.
    unsafe { time.write(*TimeSpec::from_duration(reading).as_ref()) };
    0
}
