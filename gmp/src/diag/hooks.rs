//! What belongs to the whole process: the panic hook, and SIGQUIT.

use std::io::{self, Write};
use std::sync::Once;

use super::describe_current;
use crate::testing::is_in_test;
use crate::util::wrap_panic_hook;

/// Puts a line that names the goroutine before whatever the present hook prints.
pub(super) fn name_goroutines_in_panics() {
    static INSTALLED: Once = Once::new();
    wrap_panic_hook(&INSTALLED, |_| {
        // A test names its goroutines in its own report.
        if let Some(goroutine) = describe_current().filter(|_| !is_in_test()) {
            let line = format!("\ngmp: panic in {goroutine}:\n");
            let _ = io::stderr().write_all(line.as_bytes());
        }
        true
    });
}

/// Starts, once for the process, a thread that prints a dump at each SIGQUIT. A dump allocates and
/// takes locks, so it cannot be made in the signal handler.
#[cfg(feature = "sigquit")]
pub(super) fn dump_on_sigquit() -> io::Result<()> {
    use signal_hook::iterator::Signals;

    use super::stderr::Stderr;
    use super::{dump, ignore_this_thread};
    use crate::util::ShortLock;

    static INSTALLED: ShortLock<bool> = ShortLock::new(false);
    INSTALLED.with(|installed| {
        if !*installed {
            let (stderr, mut signals) = (Stderr::open()?, Signals::new([libc::SIGQUIT])?);
            let builder = std::thread::Builder::new().name("gmp-sigquit".into());
            gmp_core::spawn_helper_thread(builder, move || {
                ignore_this_thread();
                for _ in signals.forever() {
                    stderr.print(&format!("SIGQUIT\n{}", dump()));
                }
            })?;
            *installed = true;
        }
        Ok(())
    })
}

/// Warns and goes on: a program should not fail to start for want of a diagnostic.
#[cfg(not(feature = "sigquit"))]
pub(super) fn dump_on_sigquit() -> io::Result<()> {
    let warning = "gmp: SIGQUIT will print no dump: gmp was built without its feature `sigquit`";
    let _ = writeln!(io::stderr(), "{warning}");
    Ok(())
}
