//! `accept` and `connect`, which have no flag to keep one call from blocking.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use gmp_core::time::from_now;
use gmp_core::{NoSuspend, intercept};
use gmp_netpoll::Direction;
use nix::errno::Errno;

use super::operation::{Attempt, Operation};
use crate::call::announce;
use crate::real::{self, ready_events};

/// How long a goroutine waits for one that is accepting, before it looks again.
const PAUSE: Duration = Duration::from_micros(50);
/// After this many pauses, it takes that one to be blocked in the kernel.
const MOST_PAUSES: usize = 200;

/// Waits until a connection is pending, and only then makes the `call`.
///
/// A plain thread or another process may take the connection in between. The call then blocks its
/// thread until the next one comes, and the monitor takes the P.
pub(crate) fn accept(
    fd: BorrowedFd<'_>,
    call: impl Fn() -> nix::Result<c_int>,
) -> nix::Result<c_int> {
    gmp::testing::adopt(&fd);
    Operation::new(fd, Direction::Read, "accept").run(|attempt| match attempt {
        Attempt::Plain => call(),
        Attempt::NoWait => one_at_a_time(fd, || {
            // On anything but a listener the call fails at once.
            let would_block = ready_events(fd, libc::POLLIN) == 0
                && real::socket_option(fd, libc::SO_ACCEPTCONN) == Ok(1);
            if would_block {
                Err(Errno::EAGAIN)
            } else {
                call()
            }
        }),
    })
}

/// Keeps two goroutines from seeing the same pending connection. It is no strict lock, since its
/// holder may be blocked in the kernel, and listeners may share one.
fn one_at_a_time<R>(fd: BorrowedFd<'_>, accept: impl FnOnce() -> R) -> R {
    static IS_ACCEPTING: [AtomicBool; 64] = [const { AtomicBool::new(false) }; _];
    let is_accepting = &IS_ACCEPTING[fd.as_raw_fd() as usize % IS_ACCEPTING.len()];
    for _ in 0..MOST_PAUSES {
        if !is_accepting.swap(true, Acquire) {
            break;
        }
        // A yield would not do: the holder's thread may be waiting for our core.
        intercept::park_until("accept", Some(from_now(PAUSE)), || false);
    }
    let result = accept();
    is_accepting.store(false, Release);
    result
}

/// Starts the connection without blocking, and waits for the outcome.
///
/// That takes `O_NONBLOCK`, which is set for the one system call that starts it. Only a thread that
/// reads the flags of a socket while another connects it could tell.
pub(crate) fn connect(
    fd: BorrowedFd<'_>,
    call: impl Fn() -> nix::Result<c_int>,
) -> nix::Result<c_int> {
    // The socket has an address only once the call has been made.
    let call_and_adopt = || (call(), gmp::testing::adopt(&fd)).0;
    let flags = match real::status_flags(fd) {
        Ok(flags) if flags & libc::O_NONBLOCK == 0 => flags,
        _ => return call_and_adopt(),
    };
    // A Unix socket whose listener is full fails without blocking, and no event says when to retry.
    let domain = real::socket_option(fd, libc::SO_DOMAIN);
    if !matches!(domain, Ok(libc::AF_INET | libc::AF_INET6)) {
        return announce(call);
    }
    let started = {
        let _no_suspend = NoSuspend::new();
        real::set_status_flags(fd, flags | libc::O_NONBLOCK)?;
        let started = call_and_adopt();
        real::set_status_flags(fd, flags)?;
        started
    };
    let Err(in_progress @ (Errno::EINPROGRESS | Errno::EALREADY)) = started else {
        return started;
    };
    // Once there is an outcome, the same call returns it just as it would have after blocking.
    let finish = |attempt| match attempt {
        Attempt::NoWait if ready_events(fd, libc::POLLOUT) == 0 => Err(Errno::EAGAIN),
        _ => call(),
    };
    match Operation::new(fd, Direction::Write, "connect").run(finish) {
        // This is how the kernel reports that `SO_SNDTIMEO` has run out.
        Err(Errno::EAGAIN) => Err(in_progress),
        result => result,
    }
}
