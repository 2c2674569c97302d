//! Whether a call may park its goroutine, and the way in and out of one that does.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Mutex, PoisonError};
use std::{process, thread};

use gmp_core::intercept;
use nix::errno::Errno;
use scopeguard::ScopeGuard;

use crate::{clock, futex, real, signals};

const OFF: u8 = 0;
const ON: u8 = 1;
/// The child of a `fork` has none of the threads that would wake a goroutine.
const FORKED: u8 = 2;

/// Whoever reads `ON` also sees what the first scan of the signal handlers has found. The futex
/// table and the counts of changes are statics that need no setting up.
static STATE: AtomicU8 = AtomicU8::new(OFF);
/// Whether our `sched_yield` has ever been called, which shows that the linker has chosen it.
static IS_LINKED: AtomicBool = AtomicBool::new(false);

pub(crate) fn enable() -> Result<(), String> {
    static ENABLING: Mutex<()> = Mutex::new(());
    if STATE.load(Relaxed) == FORKED {
        return Err("this process was forked from one in which they were".into());
    }
    let _enabling = ENABLING.lock().unwrap_or_else(PoisonError::into_inner);
    if is_enabled() {
        return Ok(());
    }
    if let Some(reason) = intercept::unsupported_reason() {
        return Err(format!("private mode is not available: {reason}"));
    }
    thread::yield_now();
    if !IS_LINKED.load(Relaxed) {
        return Err("std calls libc directly, as it does in a library that `dlopen` loads".into());
    }
    clock::note_realtime_offset().map_err(|errno| format!("clock_gettime: {errno}"))?;
    real::call_in_forked_child(note_fork).map_err(|errno| format!("pthread_atfork: {errno}"))?;
    futex::start_waker_thread().map_err(|error| format!("cannot start a thread: {error}"))?;
    // A handler that we do not know of could be taken for its goroutine as soon as calls park.
    signals::note_installed_handlers();
    STATE.store(ON, Release); // Pairs with `is_enabled`.
    // Our `sigaction` changes no action until now, so one may have come since the first scan.
    signals::note_installed_handlers();
    Ok(())
}

pub(crate) extern "C" fn note_fork() {
    let _ = STATE.compare_exchange(ON, FORKED, Relaxed, Relaxed);
}

pub(crate) fn note_linked() {
    if !IS_LINKED.load(Relaxed) {
        IS_LINKED.store(true, Relaxed);
    }
}

#[inline]
pub(crate) fn is_enabled() -> bool {
    STATE.load(Acquire) == ON
}

/// Whether the caller is a goroutine's own code, or a signal handler that has interrupted that.
#[inline]
pub(crate) fn is_on_goroutine_stack() -> bool {
    is_enabled() && gmp_core::in_goroutine() && intercept::may_switch()
}

/// Whether the caller is a goroutine's own code, and may switch.
#[inline]
pub(crate) fn may_park() -> bool {
    is_on_goroutine_stack() && signals::is_mask_unchanged()
}

/// Makes a call of the usual kind, which fails by returning -1 and setting `errno`. A goroutine makes
/// it through `parking`, and anybody else through `real`.
///
/// `parking` must ask [`signals::is_mask_unchanged`] before it parks, allocates or takes a lock. That is
/// left to it because it may cost a system call, and many calls need none of the three.
#[inline(always)]
pub(crate) fn route<R: From<i8>>(
    real: impl FnOnce() -> R,
    parking: impl FnOnce() -> nix::Result<R>,
) -> R {
    if !is_on_goroutine_stack() {
        return real();
    }
    protect(parking).unwrap_or_else(|errno| {
        errno.set();
        R::from(-1)
    })
}

/// Runs our code inside one of libc's calls. The caller sees neither the `errno` of our own system
/// calls, nor an unwind, which C code and the compiler both take to be impossible there.
#[inline(never)]
pub(crate) fn protect<R>(work: impl FnOnce() -> R) -> R {
    let errno = Errno::last_raw();
    let abort = scopeguard::guard((), |()| process::abort());
    let result = work();
    ScopeGuard::into_inner(abort);
    Errno::set_raw(errno);
    result
}

/// Makes a call that cannot park, and tells the scheduler that it may block.
#[inline(always)]
pub(crate) fn announce<R>(call: impl FnOnce() -> R) -> R {
    if may_park() {
        announce_on_goroutine(call)
    } else {
        call()
    }
}

#[inline(never)]
fn announce_on_goroutine<R>(call: impl FnOnce() -> R) -> R {
    let before = Errno::last_raw();
    let (result, errno) = protect(|| {
        intercept::syscall(|| {
            Errno::set_raw(before);
            (call(), Errno::last_raw())
        })
    });
    Errno::set_raw(errno);
    result
}

/// Near the thread limit an announced call waits its turn. One that cannot block must not, since it
/// may be the unlock that the others are waiting for.
#[inline(always)]
pub(crate) fn announce_if<R>(may_block: bool, call: impl FnOnce() -> R) -> R {
    if may_block { announce(call) } else { call() }
}
