//! Turns a fault in a stack's guard into a message, and passes other faults on.

use std::ffi::{c_int, c_void};
use std::io::{self, Cursor, Write};
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::stack::Stack;
use super::{Context, with_context};

/// macOS reports a touched guard as a bus error.
const FAULTS: [Signal; 2] = [Signal::SIGSEGV, Signal::SIGBUS];
const SIGNAL_STACK_SIZE: usize = 128 << 10;

static PREVIOUS: [OnceLock<SigAction>; 2] = [const { OnceLock::new() }; 2];

/// The stack that one M's signal handlers run on, since a G's may be full.
pub(super) struct SignalStack {
    stack: Option<Stack>,
    previous: libc::stack_t,
}

impl SignalStack {
    /// Maps the stack; the thread that will use it calls `install`.
    pub(super) fn reserve() -> io::Result<Stack> {
        Stack::new(SIGNAL_STACK_SIZE)
    }

    pub(super) fn install(stack: Stack) -> Self {
        install_handler();
        let ours = libc::stack_t {
            ss_sp: ptr::with_exposed_provenance_mut(stack.usable().start),
            ss_size: stack.usable().len(),
            ss_flags: 0,
        };
        let mut previous = ours;
        // SAFETY: the memory is ours until `drop` has taken it back.
        let result = unsafe { libc::sigaltstack(&ours, &mut previous) };
        assert_eq!(result, 0, "sigaltstack: {}", io::Error::last_os_error());
        Self {
            stack: Some(stack),
            previous,
        }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: the previous stack is std's or none, and outlives the thread's
        // closure. `stack_t` is not `Send`, so this is the installing thread.
        if unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) } == 0
            && let Some(stack) = self.stack.take()
        {
            // SAFETY: the kernel no longer knows the stack.
            unsafe { stack.free() };
        }
    }
}

fn install_handler() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let handler = SigHandler::SigAction(on_fault);
        let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
        for (signal, previous) in FAULTS.into_iter().zip(&PREVIOUS) {
            // SAFETY: `on_fault` is async-signal-safe.
            let before = unsafe { sigaction(signal, &action) };
            previous.get_or_init(|| before.expect("faults can be caught"));
        }
    });
}

extern "C" fn on_fault(number: c_int, info: *mut libc::siginfo_t, machine: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an `SA_SIGINFO` handler.
    let (address, from_kernel) = unsafe { ((*info).si_addr().addr(), (*info).si_code > 0) };
    with_context(|context| match context {
        Some(context) if from_kernel && context.guard.contains(&address) => report(context),
        _ => {}
    });

    let index = usize::from(number != FAULTS[0] as c_int);
    // Unset for an instant during installation; the fault will come again.
    let Some(previous) = PREVIOUS[index].get() else {
        return;
    };
    match previous.handler() {
        SigHandler::SigAction(handler) => handler(number, info, machine),
        SigHandler::Handler(handler) => handler(number),
        SigHandler::SigIgn if !from_kernel => {}
        SigHandler::SigDfl | SigHandler::SigIgn => {
            // SAFETY: all zeroes is the default action, which runs no code of
            // ours. The signal stays blocked until we return, and then kills.
            unsafe {
                libc::sigaction(number, &mem::zeroed(), ptr::null_mut());
                libc::raise(number);
            }
        }
    }
}

fn report(context: &Context) -> ! {
    // No allocation and no lock: the G may have overflowed inside either.
    let mut message = Cursor::new([0; 512]);
    let _ = writeln!(
        message,
        "\ngmp: stack overflow in {}, which has {} bytes of stack; raise `stack_size`",
        context.tenant, context.stack_size,
    );
    let length = message.position() as usize;
    let _ = nix::unistd::write(io::stderr(), &message.get_ref()[..length]);
    std::process::abort()
}
