//! `GMP_STATUS=FILE`: how a runtime tells `gmp-bench ab` what it runs under, and what it has done.
//!
//! It is a variable of its own, so that a script which sets `GMP_DEBUG` does not undo it. It names a
//! file, and not a descriptor, so that it passes through a shell or `cargo run`.
//!
//! Each runtime appends a line as it starts, one in each [`PERIOD`], and one after its shutdown. Each
//! line is whole in itself, so a program that a signal or `process::exit` ends has told all but its
//! last period. A line is one write, so those of several runtimes and processes do not mix. Its fields
//! are `key=value`, with tabs between; text is escaped as by `str::escape_debug`.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;
use std::{env, process};

use gmp_core::{Counters, Runtime};
use nix::time::ClockId;

/// It goes up when a field goes or changes its meaning.
const FORMAT_VERSION: u32 = 1;
const PERIOD: Duration = Duration::from_millis(10);

/// Dropping it writes the last line.
struct Status {
    file: File,
    /// The fields that never change.
    head: String,
    counters: Box<dyn Fn() -> Counters + Send>,
}

pub(crate) fn start(runtime: &mut Runtime, file: File, policy_in_code: bool) -> io::Result<()> {
    let metrics = runtime.metrics();
    let variable = env::var_os("GMP_POLICY").unwrap_or_default();
    let head = format!(
        "version={FORMAT_VERSION}\tprocess={}\truntime={}\tmode={}\tprocs={}\tdebug_build={}\t\
         policy={}\tpolicy_in_code={policy_in_code}\tGMP_POLICY={}",
        process::id(),
        metrics.runtime,
        metrics.mode,
        runtime.procs(),
        cfg!(debug_assertions),
        metrics.policy.escape_debug(),
        variable.to_string_lossy().escape_debug(),
    );
    let status = Status {
        file,
        head,
        counters: Box::new(runtime.counter_reader()),
    };
    status.write(false)?;
    // A full disk must not end a program that is running. Its counters then only stand still.
    runtime.report_every("gmp-status", PERIOD, move || drop(status.write(false)))
}

impl Status {
    fn write(&self, has_ended: bool) -> io::Result<()> {
        let counters = (self.counters)();
        let cpu = Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?);
        let line = format!(
            "{}\tprocess_cpu_us={}\tsteals={}\tfailed_steals={}\tglobal_takes={}\twake_ups={}\t\
             ended={has_ended}\n",
            self.head,
            cpu.as_micros(),
            counters.steals,
            counters.failed_steals,
            counters.global_takes,
            counters.wake_ups,
        );
        (&self.file).write_all(line.as_bytes())
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        let _ = self.write(true);
    }
}
