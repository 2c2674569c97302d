//! The calls that move bytes, and those that make connections.

use std::ffi::{c_int, c_void};

use gmp_netpoll::Direction::{self, Read, Write};
use libc::{iovec, msghdr, sockaddr, socklen_t};
use nix::errno::Errno;

use super::borrow;
use crate::call::{announce, is_on_goroutine_stack, route};
use crate::descriptor::{self, Buffers, Transfer};
use crate::real;

/// Makes a `call` on a socket, which takes the flags to make it with.
///
/// # Safety
/// The call was given `fd`, and transfers to or from `buffers`.
#[inline(always)]
unsafe fn on_socket(
    fd: c_int,
    direction: Direction,
    buffers: Buffers,
    flags: c_int,
    call: impl Fn(c_int) -> isize + Copy,
) -> isize {
    // SAFETY: the caller's promise.
    let Some(transfer) = (unsafe { borrow(fd).map(|fd| Transfer::new(fd, direction, buffers)) })
    else {
        return call(flags);
    };
    route(move || call(flags), move || transfer.on_socket(flags, call))
}

/// Makes a `call` on a descriptor of any kind.
///
/// # Safety
/// As for [`on_socket`].
#[inline(always)]
unsafe fn on_any(
    fd: c_int,
    direction: Direction,
    buffers: Buffers,
    call: impl Fn() -> isize + Copy,
) -> isize {
    // SAFETY: the caller's promise.
    let Some(transfer) = (unsafe { borrow(fd).map(|fd| Transfer::new(fd, direction, buffers)) })
    else {
        return call();
    };
    route(call, move || transfer.on_any(call))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn recv(
    fd: c_int,
    data: *mut c_void,
    length: usize,
    flags: c_int,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let call = move |flags| real::get(|f| f.recv)(fd, data, length, flags);
        on_socket(fd, Read, Buffers::one(data, length), flags, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn recvfrom(
    fd: c_int,
    data: *mut c_void,
    length: usize,
    flags: c_int,
    from: *mut sockaddr,
    from_length: *mut socklen_t,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let call =
            move |flags| real::get(|f| f.recvfrom)(fd, data, length, flags, from, from_length);
        on_socket(fd, Read, Buffers::one(data, length), flags, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
    // SAFETY: the caller's promise, which covers reading the message.
    unsafe {
        let call = move |flags| real::get(|f| f.recvmsg)(fd, message, flags);
        if !is_on_goroutine_stack() || message.is_null() {
            return call(flags);
        }
        // Control messages could come with any part, and there is one buffer for them all.
        if flags & libc::MSG_WAITALL != 0 && (*message).msg_controllen > 0 {
            return announce(move || call(flags));
        }
        let buffers = Buffers::Many((*message).msg_iov, (*message).msg_iovlen);
        on_socket(fd, Read, buffers, flags, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn send(
    fd: c_int,
    data: *const c_void,
    length: usize,
    flags: c_int,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let call = move |flags| real::get(|f| f.send)(fd, data, length, flags);
        on_socket(fd, Write, Buffers::one(data, length), flags, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sendto(
    fd: c_int,
    data: *const c_void,
    length: usize,
    flags: c_int,
    to: *const sockaddr,
    to_length: socklen_t,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let call = move |flags| real::get(|f| f.sendto)(fd, data, length, flags, to, to_length);
        if is_on_goroutine_stack() && is_unix_address(to, to_length) {
            return route(
                move || call(flags),
                move || descriptor::send_to_unix_address(flags, call),
            );
        }
        on_socket(fd, Write, Buffers::one(data, length), flags, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
    // SAFETY: the caller's promise, which covers reading the message.
    unsafe {
        let call = move |flags| real::get(|f| f.sendmsg)(fd, message, flags);
        if !is_on_goroutine_stack() || message.is_null() {
            return call(flags);
        }
        if is_unix_address((*message).msg_name.cast(), (*message).msg_namelen) {
            return route(
                move || call(flags),
                move || descriptor::send_to_unix_address(flags, call),
            );
        }
        let buffers = Buffers::Many((*message).msg_iov, (*message).msg_iovlen);
        on_socket(fd, Write, buffers, flags, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn read(fd: c_int, data: *mut c_void, length: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let call = move || real::get(|f| f.read)(fd, data, length);
        on_any(fd, Read, Buffers::one(data, length), call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn readv(fd: c_int, buffers: *const iovec, count: c_int) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let call = move || real::get(|f| f.readv)(fd, buffers, count);
        on_any(fd, Read, Buffers::Many(buffers, count as usize), call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn write(fd: c_int, data: *const c_void, length: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let call = move || real::get(|f| f.write)(fd, data, length);
        on_any(fd, Write, Buffers::one(data, length), call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn writev(fd: c_int, buffers: *const iovec, count: c_int) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let call = move || real::get(|f| f.writev)(fd, buffers, count);
        on_any(fd, Write, Buffers::Many(buffers, count as usize), call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn accept(
    fd: c_int,
    from: *mut sockaddr,
    length: *mut socklen_t,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { on_listener(fd, move || real::get(|f| f.accept)(fd, from, length)) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn accept4(
    fd: c_int,
    from: *mut sockaddr,
    length: *mut socklen_t,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let call = move || unsafe { real::get(|f| f.accept4)(fd, from, length, flags) };
    if flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0 {
        return call();
    }
    // SAFETY: the caller's promise.
    unsafe { on_listener(fd, call) }
}

/// # Safety
/// The call was given `fd`.
unsafe fn on_listener(fd: c_int, call: impl Fn() -> c_int + Copy) -> c_int {
    // SAFETY: the caller's promise.
    let Some(fd) = (unsafe { borrow(fd) }) else {
        return call();
    };
    route(call, move || {
        descriptor::accept(fd, move || Errno::result(call()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn connect(fd: c_int, to: *const sockaddr, length: socklen_t) -> c_int {
    // SAFETY: the caller's promise.
    let call = move || unsafe { real::get(|f| f.connect)(fd, to, length) };
    // SAFETY: the caller's promise.
    let Some(fd) = (unsafe { borrow(fd) }) else {
        return call();
    };
    route(call, move || {
        descriptor::connect(fd, move || Errno::result(call()))
    })
}

/// # Safety
/// `address` is null, or has `length` bytes.
unsafe fn is_unix_address(address: *const sockaddr, length: socklen_t) -> bool {
    !address.is_null()
        && length as usize >= size_of::<libc::sa_family_t>()
        // SAFETY: the caller's promise, and the family comes first.
        && c_int::from(unsafe { address.cast::<libc::sa_family_t>().read_unaligned() }) == libc::AF_UNIX
}
