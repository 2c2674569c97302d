//! The calls that only wait: for descriptors, for a time, or on a futex.

use std::ffi::{c_int, c_long, c_uint};
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{ptr, slice};

use gmp_core::intercept;
use libc::{clockid_t, epoll_event, nfds_t, pollfd, sigset_t, timespec};
use nix::errno::Errno;

use super::borrow;
use crate::call::{self, announce, announce_if, is_enabled, may_park, protect, route};
use crate::descriptor::{self, Interest, MOST_POLLED};
use crate::futex::{self, ANY_BIT};
use crate::real::{self, Word};
use crate::{clock, time};

/// A timeout as `poll` takes it, where a negative one is none.
fn from_millis(millis: c_int) -> Option<Duration> {
    millis.try_into().ok().map(Duration::from_millis)
}

/// The reverse, which rounds up as the kernel does.
fn to_millis(timeout: Option<Duration>) -> c_int {
    let millis = timeout.map(move |timeout| timeout.as_nanos().div_ceil(1_000_000));
    millis.map_or(-1, move |millis| millis.try_into().unwrap_or(c_int::MAX))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn poll(entries: *mut pollfd, count: nfds_t, millis: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let call = move |millis| unsafe { real::get(|f| f.poll)(entries, count, millis) };
    if millis == 0 || !may_park() {
        return call(millis);
    }
    // SAFETY: the caller's promise.
    unsafe {
        park_in_poll(entries, count, from_millis(millis), move |left| {
            call(to_millis(left))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ppoll(
    entries: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> c_int {
    // SAFETY: the caller's promise, and our own timeouts outlive the call.
    let call = move |timeout| unsafe { real::get(|f| f.ppoll)(entries, count, timeout, mask) };
    if !may_park() {
        return call(timeout);
    }
    // SAFETY: the caller's promise.
    let duration = match unsafe { timeout.as_ref() }.map(time::duration) {
        Some(None | Some(Duration::ZERO)) => return call(timeout),
        duration => duration.flatten(),
    };
    // With a mask it waits for a signal too, and those go to threads.
    if !mask.is_null() {
        return announce(move || call(timeout));
    }
    let call_for = move |left: Option<Duration>| {
        let left = left.map(nix::sys::time::TimeSpec::from_duration);
        call(left.as_ref().map_or(ptr::null(), move |left| left.as_ref()))
    };
    // SAFETY: the caller's promise.
    unsafe { park_in_poll(entries, count, duration, call_for) }
}

/// # Safety
/// `call` polls the `count` entries, with the timeout that it is given.
unsafe fn park_in_poll(
    entries: *mut pollfd,
    count: nfds_t,
    timeout: Option<Duration>,
    call: impl Fn(Option<Duration>) -> c_int + Copy,
) -> c_int {
    let entries: &[pollfd] = match count as usize {
        0 => &[],
        // SAFETY: the caller's promise. The slice is last used before `call` writes to the entries.
        count @ ..=MOST_POLLED if !entries.is_null() => unsafe {
            slice::from_raw_parts(entries, count)
        },
        _ => return announce(move || call(timeout)),
    };
    let parking = move || {
        // SAFETY: the call was given these descriptors.
        let with_fd = |entry: &pollfd| Some((unsafe { borrow(entry.fd) }?, entry.events));
        let interests = Interest::of_poll(entries.iter().filter_map(with_fd));
        descriptor::poll(&interests, timeout, move |left| Errno::result(call(left)))
    };
    route(move || call(timeout), parking)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_wait(
    fd: c_int,
    events: *mut epoll_event,
    capacity: c_int,
    millis: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        on_epoll(fd, millis, move |millis| {
            real::get(|f| f.epoll_wait)(fd, events, capacity, millis)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_pwait(
    fd: c_int,
    events: *mut epoll_event,
    capacity: c_int,
    millis: c_int,
    mask: *const sigset_t,
) -> c_int {
    // SAFETY: the caller's promise.
    let call =
        move |millis| unsafe { real::get(|f| f.epoll_pwait)(fd, events, capacity, millis, mask) };
    if !mask.is_null() {
        return announce_if(millis != 0, move || call(millis));
    }
    // SAFETY: the caller's promise.
    unsafe { on_epoll(fd, millis, call) }
}

/// # Safety
/// `call` waits on `fd`, for the milliseconds that it is given.
#[inline(always)]
unsafe fn on_epoll(fd: c_int, millis: c_int, call: impl Fn(c_int) -> c_int + Copy) -> c_int {
    // SAFETY: the caller's promise.
    let Some(fd) = unsafe { borrow(fd) }.filter(|_| millis != 0 && may_park()) else {
        return call(millis);
    };
    let call_for = move |left| Errno::result(call(to_millis(left)));
    route(
        move || call(millis),
        move || descriptor::epoll_wait(fd, from_millis(millis), call_for),
    )
}

/// Parks for as long as `duration` says, and returns 0. If it says nothing, `real` is called.
#[inline(always)]
fn sleep_for<R: From<u8>>(
    duration: impl FnOnce() -> Option<Duration>,
    real: impl FnOnce() -> R,
) -> R {
    match may_park().then(duration).flatten() {
        Some(duration) => {
            protect(move || time::sleep(duration));
            R::from(0)
        }
        None => announce(real),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        sleep_for(
            move || time::duration(time.as_ref()?),
            move || real::get(|f| f.nanosleep)(time, left),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> c_int {
    let duration = move || {
        // SAFETY: the caller's promise.
        let time = unsafe { time.as_ref() }?;
        match (clock, flags) {
            (libc::CLOCK_MONOTONIC | libc::CLOCK_REALTIME, 0) => time::duration(time),
            (libc::CLOCK_MONOTONIC, libc::TIMER_ABSTIME) => time::until(clock, time),
            (libc::CLOCK_REALTIME, libc::TIMER_ABSTIME) if clock::is_virtual() => {
                time::until(clock, time)
            }
            // Our timers cannot follow a clock that is set, or that runs while the system sleeps.
            _ => None,
        }
    };
    // SAFETY: the caller's promise.
    sleep_for(duration, move || unsafe {
        real::get(|f| f.clock_nanosleep)(clock, flags, time, left)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn usleep(micros: c_uint) -> c_int {
    let duration = move || Some(Duration::from_micros(micros.into()));
    // SAFETY: it takes no pointer.
    sleep_for(duration, move || unsafe { real::get(|f| f.usleep)(micros) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sleep(seconds: c_uint) -> c_uint {
    let duration = move || Some(Duration::from_secs(seconds.into()));
    // SAFETY: it takes no pointer.
    sleep_for(duration, move || unsafe { real::get(|f| f.sleep)(seconds) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sched_yield() -> c_int {
    call::note_linked();
    if may_park() {
        protect(intercept::yield_now);
        return 0;
    }
    // SAFETY: it takes no argument.
    unsafe { real::get(|f| f.sched_yield)() }
}

/// glibc has no function for `futex`, so std and others make that call through this one.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: Word,
    b: Word,
    c: Word,
    d: Word,
    e: Word,
    f: Word,
) -> c_long {
    // SAFETY: the caller's promise.
    unsafe {
        match number {
            libc::SYS_futex if is_enabled() && may_involve_goroutines(a, b.addr() as c_int) => {
                on_futex([a, b, c, d, e, f])
            }
            libc::SYS_clone | libc::SYS_clone3 => on_clone(number, [a, b, c, d, e, f]),
            _ => real::get(|f| f.syscall)(number, a, b, c, d, e, f),
        }
    }
}

/// This forks without running the handlers of `pthread_atfork`.
///
/// # Safety
/// As for `syscall`.
#[inline(never)]
unsafe fn on_clone(number: c_long, [a, b, c, d, e, f]: [Word; 6]) -> c_long {
    // SAFETY: the caller's promise.
    let result = unsafe { real::get(|f| f.syscall)(number, a, b, c, d, e, f) };
    if result == 0 {
        call::note_fork();
    }
    result
}

#[inline(always)]
fn may_involve_goroutines(word: Word, operation: c_int) -> bool {
    // Another process may wake a shared futex, and it would never look in our table.
    operation & libc::FUTEX_PRIVATE_FLAG != 0
        && match operation & !libc::FUTEX_PRIVATE_FLAG {
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => may_park(),
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => futex::may_have_waiters(word.addr()),
            _ => true,
        }
}

/// # Safety
/// These are the arguments of a futex call that [`may_involve_goroutines`].
#[inline(never)]
unsafe fn on_futex(arguments: [Word; 6]) -> c_long {
    let [a, b, c, d, e, f] = arguments;
    // SAFETY: the caller's promise.
    let call = || unsafe { real::get(|f| f.syscall)(libc::SYS_futex, a, b, c, d, e, f) };
    let [word, operation, value, timeout, other_word, bitset] = arguments;
    // Those that are not pointers have 32 bits. The rest of their registers may hold anything.
    let (operation, value) = (operation.addr() as c_int, value.addr() as u32);
    let (word, timeout) = (word.cast::<u32>(), timeout.cast::<timespec>());
    match operation & !libc::FUTEX_PRIVATE_FLAG {
        libc::FUTEX_WAKE => futex::wake(word.addr(), ANY_BIT, value as c_int, call),
        libc::FUTEX_WAKE_BITSET => {
            futex::wake(word.addr(), bitset.addr() as u32, value as c_int, call)
        }
        libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => futex::wake_all(&[word.addr()], call),
        libc::FUTEX_WAKE_OP => futex::wake_all(&[word.addr(), other_word.addr()], call),
        command @ (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET) => {
            // SAFETY: the caller's promise.
            let timeout = unsafe { timeout.as_ref() };
            let (bitset, timeout) = match command {
                libc::FUTEX_WAIT => (ANY_BIT, timeout.map(time::duration)),
                _ => (
                    bitset.addr() as u32,
                    timeout.map(|time| time::until(libc::CLOCK_MONOTONIC, time)),
                ),
            };
            // The kernel refuses all of these.
            if word.is_null() || !word.is_aligned() || bitset == 0 || timeout == Some(None) {
                return call();
            }
            // SAFETY: the caller's promise: the word lasts the call, and others change it atomically.
            let word = unsafe { AtomicU32::from_ptr(word) };
            route(call, move || {
                futex::wait(word, value, bitset, timeout.flatten()).map(|()| 0)
            })
        }
        // What is left inherits priority, or waits by a clock that can be set.
        _ => call(),
    }
}
