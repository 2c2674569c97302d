//! The calls that do not wait, but change how a later one must. We only take note of them.

use std::ffi::{c_int, c_ulong, c_void};

use libc::{sighandler_t, sigset_t, socklen_t};

use crate::call::{announce_if, is_enabled};
use crate::descriptor::changes;
use crate::{real, signals};

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    // This comes first, since another thread may reuse the number as soon as it is closed.
    changes::note_new_file(fd);
    // SAFETY: the caller's promise.
    unsafe { real::get(|f| f.close)(fd) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup2(old: c_int, new: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let result = unsafe { real::get(|f| f.dup2)(old, new) };
    changes::note_new_file(new);
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let result = unsafe { real::get(|f| f.dup3)(old, new, flags) };
    changes::note_new_file(new);
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fcntl(fd: c_int, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    let call = || unsafe { real::get(|f| f.fcntl)(fd, command, argument) };
    match command {
        libc::F_SETLKW | libc::F_OFD_SETLKW => {
            // SAFETY: the caller's promise, and these commands take a `flock`.
            let lock = unsafe { argument.cast::<libc::flock>().as_ref() };
            announce_if(
                lock.is_some_and(|lock| c_int::from(lock.l_type) != libc::F_UNLCK),
                call,
            )
        }
        libc::F_SETFL => changes::note_new_mode(call),
        _ => call(),
    }
}

/// C code that is compiled for large files calls this name. On a 64-bit system it is the same.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fcntl64(fd: c_int, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { fcntl(fd, command, argument) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    let call = || unsafe { real::get(|f| f.ioctl)(fd, request, argument) };
    match request {
        libc::FIONBIO => changes::note_new_mode(call),
        _ => call(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    length: socklen_t,
) -> c_int {
    // SAFETY: the caller's promise.
    let call = || unsafe { real::get(|f| f.setsockopt)(fd, level, name, value, length) };
    match (level, name) {
        (libc::SOL_SOCKET, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO) => changes::note_new_mode(call),
        (libc::SOL_SOCKET, libc::SO_RCVLOWAT) => {
            changes::note_low_water_mark();
            call()
        }
        _ => call(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sigaction(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller's promise. libc reads the action as well.
    let changed = unsafe { new.as_ref() }.and_then(signals::note_action);
    let changed = changed.filter(|_| is_enabled());
    let new = changed.as_ref().map_or(new, |changed| changed);
    // SAFETY: the caller's promise, and our copy of the action outlives the call.
    unsafe { real::get(|f| f.sigaction)(number, new, old) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn signal(number: c_int, handler: sighandler_t) -> sighandler_t {
    signals::note_handler(handler, 0);
    // SAFETY: the caller's promise.
    unsafe { real::get(|f| f.signal)(number, handler) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sigprocmask(
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    if !new.is_null() {
        signals::note_mask_change();
    }
    // SAFETY: the caller's promise.
    unsafe { real::get(|f| f.sigprocmask)(how, new, old) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_sigmask(
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    if !new.is_null() {
        signals::note_mask_change();
    }
    // SAFETY: the caller's promise.
    unsafe { real::get(|f| f.pthread_sigmask)(how, new, old) }
}
