//! Ctrl-C and its kin: a comparison ends its children and prints what it knows, and only then dies.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::{flag, low_level};

#[derive(Debug, Default)]
pub(crate) struct Interrupt {
    /// Set once a signal has come.
    pub(crate) flag: Arc<AtomicBool>,
    signal: Arc<AtomicUsize>,
}

impl Interrupt {
    /// A run in this process cannot be cut short, so with no children a second signal ends the process
    /// at once. With children it must not, or they would be left running.
    pub(crate) fn catch(has_children: bool) -> io::Result<Self> {
        let interrupt = Self::default();
        let mut signals = vec![SIGINT, SIGTERM];
        if has_children {
            // They are in process groups of their own, which the terminal's signals do not reach.
            signals.push(SIGQUIT);
            // `nohup` leaves no terminal here, and a handler would undo it.
            signals.extend(io::stderr().is_terminal().then_some(SIGHUP));
        }
        for signal in signals {
            if !has_children {
                flag::register_conditional_default(signal, Arc::clone(&interrupt.flag))?;
            }
            flag::register_usize(signal, Arc::clone(&interrupt.signal), signal as usize)?;
            flag::register(signal, Arc::clone(&interrupt.flag))?;
        }
        Ok(interrupt)
    }

    pub(crate) fn has_come(&self) -> bool {
        self.flag.load(SeqCst)
    }

    /// Dies of the signal, so that a shell ends the loop or the script that this command is part of.
    pub(crate) fn die(&self) -> ! {
        let signal = self.signal.load(SeqCst) as i32;
        let _ = low_level::emulate_default_handler(signal);
        std::process::exit(128 + signal)
    }
}
