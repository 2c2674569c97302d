//! `poll` and `epoll_wait`: waits for any of several descriptors.
//!
//! The answer always comes from the user's own call, made with no timeout. Our poller only says when
//! to make it again. No edge is lost, since the marks are taken before that call, and each
//! descriptor is armed anew for each of the user's calls.

use std::ffi::{c_int, c_short};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use gmp_core::time::{from_now, has_passed, now};
use gmp_core::{Waker, intercept};
use gmp_netpoll::{Direction, Wait};
use smallvec::SmallVec;

use super::cache::Cache;
use super::cancellation::{Cancellation, may_fail};
use crate::call::announce;

/// Each descriptor costs a system call to arm. For more than these, a thread is cheaper.
pub(crate) const MOST_POLLED: usize = 64;

type List<T> = SmallVec<[T; 2]>;

/// One direction of one descriptor.
pub(crate) struct Interest<'a>(BorrowedFd<'a>, Direction);

impl<'a> Interest<'a> {
    pub(crate) fn of_poll(entries: impl Iterator<Item = (BorrowedFd<'a>, c_short)>) -> List<Self> {
        const WRITING: c_short = libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND;
        let mut interests = List::new();
        for (fd, events) in entries {
            if events & WRITING != 0 {
                interests.push(Self(fd, Direction::Write));
            }
            // An entry with no events waits for an error or a hang-up, which either direction gets.
            if events & !WRITING != 0 || events == 0 {
                interests.push(Self(fd, Direction::Read));
            }
        }
        interests
    }
}

pub(crate) fn poll(
    interests: &[Interest<'_>],
    timeout: Option<Duration>,
    call: impl Fn(Option<Duration>) -> nix::Result<c_int>,
) -> nix::Result<c_int> {
    let may_fail = || interests.iter().any(|Interest(fd, _)| may_fail(*fd));
    wait_for_any("poll", interests, timeout, may_fail, call)
}

/// An epoll descriptor is readable while it has events.
pub(crate) fn epoll_wait(
    fd: BorrowedFd<'_>,
    timeout: Option<Duration>,
    call: impl Fn(Option<Duration>) -> nix::Result<c_int>,
) -> nix::Result<c_int> {
    // Event loops take an error here for a bug of their own. tokio's panics.
    let may_fail = || false;
    wait_for_any(
        "epoll_wait",
        &[Interest(fd, Direction::Read)],
        timeout,
        may_fail,
        call,
    )
}

/// `call` takes a timeout, and returns how many descriptors are ready.
fn wait_for_any(
    reason: &'static str,
    interests: &[Interest<'_>],
    timeout: Option<Duration>,
    may_fail: impl Fn() -> bool,
    call: impl Fn(Option<Duration>) -> nix::Result<c_int>,
) -> nix::Result<c_int> {
    intercept::checkpoint();
    let (start, deadline) = (now(), timeout.map(from_now));
    let block = || {
        // Inside an announced call, `now` is the real time even in a test.
        let left = deadline.map(|at| at.saturating_duration_since(now()));
        announce(|| call(left))
    };
    let cache = Cache::current();
    let watches = interests
        .iter()
        .map(|Interest(fd, direction)| Some((cache.watch(*fd)?, *fd, *direction)));
    let Some(watches) = watches.collect::<Option<List<_>>>() else {
        return block();
    };
    let mut is_armed = false;
    loop {
        let marks = List::from_iter(
            watches
                .iter()
                .map(|(watch, _, direction)| watch.mark(*direction)),
        );
        // The clock is read first, so that what was ready in time is returned.
        let is_last = has_passed(deadline);
        let ready = call(Some(Duration::ZERO))?;
        if ready > 0 || is_last {
            return Ok(ready);
        }
        let cancellation = Cancellation::check(&cache, start, &may_fail)?;
        is_armed = is_armed
            || watches
                .iter()
                .all(|(watch, fd, _)| watch.arm(*fd, intercept::wake).is_ok());
        if !is_armed {
            return block();
        }
        let waits = watches
            .iter()
            .zip(marks)
            .map(|((watch, _, direction), mark)| watch.wait(*direction, mark, Waker::current()));
        match waits.collect::<Result<Option<List<_>>, _>>() {
            Ok(Some(waits)) => {
                cancellation.park_until(reason, deadline, || waits.iter().any(Wait::is_released))
            }
            // An edge has come since its mark.
            Ok(None) => {}
            // The poller has been shut down.
            Err(_) => return block(),
        }
    }
}
