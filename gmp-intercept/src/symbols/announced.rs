//! The calls that cannot park, and tell the scheduler that they may block.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{
    addrinfo, fd_set, id_t, idtype_t, pid_t, pthread_t, rusage, siginfo_t, sockaddr, socklen_t,
    timeval,
};

use crate::call::{announce, announce_if};
use crate::real;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: the caller's promise.
    announce(move || unsafe { real::get(|f| f.getaddrinfo)(node, service, hints, found) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getnameinfo(
    address: *const sockaddr,
    length: socklen_t,
    host: *mut c_char,
    host_length: socklen_t,
    service: *mut c_char,
    service_length: socklen_t,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    announce(move || unsafe {
        real::get(|f| f.getnameinfo)(
            address,
            length,
            host,
            host_length,
            service,
            service_length,
            flags,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fsync(fd: c_int) -> c_int {
    // SAFETY: the caller's promise.
    announce(move || unsafe { real::get(|f| f.fsync)(fd) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fdatasync(fd: c_int) -> c_int {
    // SAFETY: the caller's promise.
    announce(move || unsafe { real::get(|f| f.fdatasync)(fd) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn msync(address: *mut c_void, length: usize, flags: c_int) -> c_int {
    // SAFETY: the caller's promise.
    announce(move || unsafe { real::get(|f| f.msync)(address, length, flags) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn flock(fd: c_int, operation: c_int) -> c_int {
    let may_block = operation & (libc::LOCK_UN | libc::LOCK_NB) == 0;
    // SAFETY: the caller's promise.
    announce_if(may_block, move || unsafe {
        real::get(|f| f.flock)(fd, operation)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t {
    // SAFETY: the caller's promise.
    announce_if(options & libc::WNOHANG == 0, move || unsafe {
        real::get(|f| f.waitpid)(pid, status, options)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn waitid(
    kind: idtype_t,
    id: id_t,
    info: *mut siginfo_t,
    options: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    announce_if(options & libc::WNOHANG == 0, move || unsafe {
        real::get(|f| f.waitid)(kind, id, info, options)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn wait4(
    pid: pid_t,
    status: *mut c_int,
    options: c_int,
    usage: *mut rusage,
) -> pid_t {
    // SAFETY: the caller's promise.
    announce_if(options & libc::WNOHANG == 0, move || unsafe {
        real::get(|f| f.wait4)(pid, status, options, usage)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_join(thread: pthread_t, result: *mut *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    announce(move || unsafe { real::get(|f| f.pthread_join)(thread, result) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn select(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    // SAFETY: the caller's promise.
    let may_block = unsafe { timeout.as_ref() }.is_none_or(|t| (t.tv_sec, t.tv_usec) != (0, 0));
    // SAFETY: the caller's promise.
    announce_if(may_block, move || unsafe {
        real::get(|f| f.select)(count, read, write, except, timeout)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sendfile64(
    to: c_int,
    from: c_int,
    offset: *mut i64,
    count: usize,
) -> isize {
    // SAFETY: the caller's promise.
    announce(move || unsafe { real::get(|f| f.sendfile64)(to, from, offset, count) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn splice(
    from: c_int,
    from_offset: *mut i64,
    to: c_int,
    to_offset: *mut i64,
    count: usize,
    flags: c_uint,
) -> isize {
    // SAFETY: the caller's promise.
    announce(move || unsafe {
        real::get(|f| f.splice)(from, from_offset, to, to_offset, count, flags)
    })
}
