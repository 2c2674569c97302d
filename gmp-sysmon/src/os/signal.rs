//! The signal that suspends a thread, and its handler.
//!
//! The thread sleeps inside the handler. No stack is switched, and the kernel saves and restores
//! every register, floating-point and vector ones included. The handler uses no thread-local
//! but `errno`, and takes no lock.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::{io, mem, ptr};

use nix::errno::Errno;
use nix::unistd::getpid;

use super::{Thread, handler_table, system_code};
use crate::retake::ThreadStats;
use crate::util::lock;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

const HIGHEST_SIGNAL: usize = 64;

/// For each signal that we handle, the action that ours replaced.
static PREVIOUS: [OnceLock<libc::sigaction>; HIGHEST_SIGNAL + 1] = [const { OnceLock::new() }; _];
/// Whether that action asked to be called only once, with `SA_RESETHAND`, and has been.
static WAS_RESET: [AtomicBool; HIGHEST_SIGNAL + 1] = [const { AtomicBool::new(false) }; _];

/// A signal whose handler is installed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signal(c_int);

impl Signal {
    pub(crate) fn install(number: Option<c_int>) -> io::Result<Self> {
        static INSTALLED: Mutex<Vec<c_int>> = Mutex::new(Vec::new());

        let number = number.unwrap_or(libc::SIGURG);
        check(number)?;
        system_code::locate();
        let mut installed = lock(&INSTALLED);
        if !installed.contains(&number) {
            // SAFETY: `sigaction` holds only integers and an optional function pointer.
            let [mut previous, mut ours]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
            // SAFETY: this only reads the current action, into a valid place.
            Errno::result(unsafe { libc::sigaction(number, ptr::null(), &raw mut previous) })?;
            // Recorded first, so that no signal finds our handler with nothing to chain to.
            PREVIOUS[number as usize].get_or_init(|| previous);
            ours.sa_sigaction = handle as Handler as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
            // SAFETY: the mask is a valid place. It is full because a signal stack may have no
            // room for a second frame, and so that the process's signals go to running threads.
            unsafe { libc::sigfillset(&raw mut ours.sa_mask) };
            // SAFETY: `handle` is async-signal-safe and has the signature of `SA_SIGINFO`.
            Errno::result(unsafe { libc::sigaction(number, &raw const ours, ptr::null_mut()) })?;
            installed.push(number);
        }
        Ok(Self(number))
    }

    /// Lets the signal reach the calling thread, whatever mask that inherited.
    pub(crate) fn unblock(self) {
        // SAFETY: a set holds only integers, and the calls are given valid places.
        unsafe {
            let mut set: libc::sigset_t = mem::zeroed();
            libc::sigemptyset(&raw mut set);
            libc::sigaddset(&raw mut set, self.0);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, ptr::null_mut());
        }
    }

    /// Returns whether the signal was sent.
    pub(crate) fn send(self, thread: &Thread) -> bool {
        // SAFETY: takes no pointers, and reaches only this process, where we handle the signal.
        unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), thread.tid, self.0) == 0 }
    }
}

fn check(number: c_int) -> io::Result<()> {
    let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX().min(HIGHEST_SIGNAL as c_int);
    if ![libc::SIGURG, libc::SIGUSR1, libc::SIGUSR2].contains(&number)
        && !real_time.contains(&number)
    {
        let why = format!("signal {number} is not SIGURG, SIGUSR1, SIGUSR2 or a real-time signal");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    let why = if cfg!(not(any(target_arch = "x86_64", target_arch = "aarch64"))) {
        "suspension needs x86-64 or aarch64"
    } else if Thread::current().is_asleep().is_none() {
        "suspension needs /proc, to tell which threads are asleep"
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}

/// Suspends the thread if the monitor asked for that, and else passes the signal on. It stands
/// where Go has `doSigPreempt`, but the thread sleeps here rather than switch stacks.
///
/// # Safety
///
/// The arguments must be those that the kernel gives to an `SA_SIGINFO` handler.
unsafe extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // The interrupted code may be about to read `errno`, which our system calls overwrite.
    let errno = Errno::last_raw();
    let mut ours = false;
    // SAFETY: the caller's promise.
    let code = unsafe { (*info).si_code };
    // The monitor sends with `tgkill`, so a signal that came any other way is not ours.
    if code == libc::SI_TKILL {
        // SAFETY: the caller's promise.
        let place = unsafe { system_code::place_of(context.cast()) };
        handler_table::for_this_thread(|state| ours |= state.serve(place));
    }
    Errno::set_raw(errno);
    if !ours {
        // SAFETY: the caller's promise.
        unsafe { chain(number, info, context) };
    }
}

/// Calls the handler that was there before ours, as the kernel would have.
///
/// # Safety
///
/// As for [`handle`].
unsafe fn chain(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(previous) = PREVIOUS.get(number as usize).and_then(OnceLock::get) else {
        return;
    };
    let handler = previous.sa_sigaction;
    if handler == libc::SIG_DFL || handler == libc::SIG_IGN {
        return;
    }
    let is_one_shot = previous.sa_flags & libc::SA_RESETHAND != 0;
    if is_one_shot && WAS_RESET[number as usize].swap(true, Relaxed) {
        return;
    }
    // Our handler runs with every signal blocked, which the earlier one does not expect. They stay
    // blocked only if we have put that handler on a stack that it did not ask for, and that may have
    // no room for a second signal's frame.
    let has_room = previous.sa_flags & libc::SA_ONSTACK != 0 || !is_on_a_small_signal_stack();
    // SAFETY: the caller's promise.
    let our_mask =
        has_room.then(|| replace_mask(&unsafe { mask_for(previous, number, context.cast()) }));
    if previous.sa_flags & libc::SA_SIGINFO != 0 {
        // SAFETY: whoever installed it declared this signature with the flag.
        unsafe { mem::transmute::<usize, Handler>(handler)(number, info, context) };
    } else {
        // SAFETY: without the flag, a handler takes the number alone.
        unsafe { mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(number) };
    }
    // Our caller may be a later handler that chains to us, rather than the kernel.
    if let Some(mask) = our_mask {
        replace_mask(&mask);
    }
}

/// std gives each thread a signal stack of about 8 KiB, and one frame with AVX-512 takes 3.5 KiB.
fn is_on_a_small_signal_stack() -> bool {
    const ROOMY: usize = 64 << 10;
    // SAFETY: all zeroes is a valid `stack_t`, and with no new stack the call only fills it.
    let current = unsafe {
        let mut current: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &raw mut current);
        current
    };
    current.ss_flags & libc::SS_ONSTACK != 0 && current.ss_size < ROOMY
}

/// The signals that the kernel blocks while it runs `action`: those of the action, those that the
/// interrupted code had blocked, and the signal itself unless the action has `SA_NODEFER`.
///
/// # Safety
///
/// `context` must be a handler's third argument.
unsafe fn mask_for(
    action: &libc::sigaction,
    number: c_int,
    context: *const libc::ucontext_t,
) -> libc::sigset_t {
    // libc sets `errno` when it is given one of the signals that it keeps for itself.
    let errno = Errno::last_raw();
    let mut mask = action.sa_mask;
    for signal in 1..=HIGHEST_SIGNAL as c_int {
        // SAFETY: the kernel saved the interrupted code's mask for this many signals.
        let was_blocked = unsafe { libc::sigismember(&raw const (*context).uc_sigmask, signal) };
        if was_blocked == 1 || (signal == number && action.sa_flags & libc::SA_NODEFER == 0) {
            // SAFETY: the mask is a valid place.
            unsafe { libc::sigaddset(&raw mut mask, signal) };
        }
    }
    Errno::set_raw(errno);
    mask
}

/// Sets the calling thread's signal mask, and returns the one that it had.
fn replace_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut before = *mask;
    // SAFETY: both sets are valid places.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &raw mut before) };
    before
}
