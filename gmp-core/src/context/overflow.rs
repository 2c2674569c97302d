//! Turns a fault in a stack's guard into a message, and passes other faults on.
//!
//! The handler that was there before ours is called as the kernel would call it, with its mask and
//! flags, but for one thing: it runs on the thread's signal stack, if there is one, whether or not it
//! asked for that with `SA_ONSTACK`.

use std::ffi::{c_int, c_void};
use std::io::{self, Cursor, Write};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

use super::stack::Stack;
use super::{Context, with_context};

/// macOS reports a touched guard as a bus error.
const FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
/// The `si_code`s of real faults. A signal that a process sent has a lower one on Linux, and a higher
/// one on macOS and FreeBSD.
const KERNEL_CODES: Range<c_int> = 1..0x1_0000;
const SIGNAL_STACK_SIZE: usize = 128 << 10;

/// For each of [`FAULTS`].
static PREVIOUS: [OnceLock<PreviousAction>; 2] = [const { OnceLock::new() }; 2];

type InfoHandler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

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
        for (signal, previous) in FAULTS.into_iter().zip(&PREVIOUS) {
            // Saved before ours is installed, so that `on_fault` always finds it.
            let previous = previous.get_or_init(|| PreviousAction::of(signal));
            let mut ours = previous.action;
            ours.sa_sigaction = on_fault as InfoHandler as usize;
            // With the previous mask and these flags, the kernel itself blocks the signals and
            // restarts the calls that it would have for the previous handler.
            ours.sa_flags &= libc::SA_NODEFER | libc::SA_RESTART;
            ours.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
            if previous.action.sa_sigaction == libc::SIG_IGN {
                // An ignored signal interrupts no call, and this comes closest.
                ours.sa_flags |= libc::SA_RESTART;
            }
            // SAFETY: `on_fault` is async-signal-safe, and has the type that `SA_SIGINFO` asks for.
            let result = unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
            assert_eq!(result, 0, "sigaction: {}", io::Error::last_os_error());
        }
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, registers: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an `SA_SIGINFO` handler.
    let (address, code) = unsafe { ((*info).si_addr().addr(), (*info).si_code) };
    let from_kernel = KERNEL_CODES.contains(&code);
    with_context(|context| match context {
        Some(context) if from_kernel && context.guard.contains(&address) => report(context),
        _ => {}
    });

    // The signal is not ours, so do what the kernel would have done without us.
    let previous = PREVIOUS[usize::from(signal != FAULTS[0])].get();
    let previous = previous.expect("it was saved before this handler was installed");
    match previous.handler_for_delivery() {
        // A signal that was sent can be ignored. A real fault cannot, and kills.
        libc::SIG_IGN if !from_kernel => {}
        // SAFETY: all zeroes is the default action, which runs no code of ours. The signal kills
        // as soon as it is not blocked, which is when we return at the latest.
        libc::SIG_DFL | libc::SIG_IGN => unsafe {
            libc::sigaction(signal, &mem::zeroed(), ptr::null_mut());
            libc::raise(signal);
        },
        handler if previous.action.sa_flags & libc::SA_SIGINFO != 0 => {
            // SAFETY: whoever installed the handler gave its type by that flag.
            let handler = unsafe { mem::transmute::<usize, InfoHandler>(handler) };
            handler(signal, info, registers);
        }
        handler => {
            // SAFETY: without that flag, a handler has this type.
            let handler = unsafe { mem::transmute::<usize, extern "C" fn(c_int)>(handler) };
            handler(signal);
        }
    }
}

/// What a signal did before our handler was installed.
struct PreviousAction {
    action: libc::sigaction,
    /// Whether a handler with `SA_RESETHAND` has had its one call.
    is_reset: AtomicBool,
}

impl PreviousAction {
    fn of(signal: c_int) -> Self {
        // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it.
        let action = unsafe {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        };
        let is_reset = AtomicBool::new(false);
        Self { action, is_reset }
    }

    /// The handler, `SIG_DFL` or `SIG_IGN` that one delivery of the signal goes to.
    ///
    /// We do the work of `SA_RESETHAND` here. Left to the kernel it would remove our own handler,
    /// and a later overflow would get no message.
    fn handler_for_delivery(&self) -> libc::sighandler_t {
        let handler = self.action.sa_sigaction;
        let resets = self.action.sa_flags & libc::SA_RESETHAND != 0 && handler != libc::SIG_IGN;
        // Of several threads that fault at once, the swap lets one call the handler.
        if resets && self.is_reset.swap(true, Relaxed) {
            libc::SIG_DFL
        } else {
            handler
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
