//! A child process that is killed when it takes too long or too much memory.
//!
//! Memory is watched rather than capped: stacks reserve far more address space
//! than they touch, so `RLIMIT_AS` would refuse runs that fit with ease.

use std::io::{BufRead, BufReader, Read};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gmp_bench::{Outcome, footprint};

use crate::table::Failure;

/// Seldom enough not to disturb a run, often enough to stop one in time.
const WATCH_PERIOD: Duration = Duration::from_millis(100);
/// A runtime that fails in every task can print without end.
const STDERR_KEPT: u64 = 16 * 1024;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) time: Duration,
    pub(super) memory: u64,
}

#[derive(Debug)]
pub(super) struct Child {
    process: process::Child,
    lines: Receiver<String>,
    stderr: Option<JoinHandle<String>>,
    started: Instant,
    limits: Limits,
}

impl Child {
    pub(super) fn start(mut command: Command, limits: Limits) -> Result<Self, Failure> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = command.spawn().map_err(|error| {
            let program = command.get_program().display();
            Failure::new("missing", format!("cannot start `{program}`: {error}"))
        })?;
        let stdout = BufReader::new(process.stdout.take().expect("it was piped"));
        let mut stderr = process.stderr.take().expect("it was piped");
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            stdout
                .lines()
                .map_while(Result::ok)
                .try_for_each(|l| sender.send(l))
        });
        let stderr = thread::spawn(move || {
            // A pipe that breaks only shortens the message.
            let mut kept = Vec::new();
            let _ = stderr.by_ref().take(STDERR_KEPT).read_to_end(&mut kept);
            let _ = std::io::copy(&mut stderr, &mut std::io::sink());
            String::from_utf8_lossy(&kept).into_owned()
        });
        Ok(Self {
            process,
            lines,
            stderr: Some(stderr),
            started: Instant::now(),
            limits,
        })
    }

    pub(super) fn id(&self) -> u32 {
        self.process.id()
    }

    /// The next line of output, or `None` once the child has ended well.
    pub(super) fn next_line(&mut self) -> Result<Option<String>, Failure> {
        loop {
            self.enforce_limits()?;
            match self.lines.recv_timeout(WATCH_PERIOD) {
                Ok(line) => return Ok(Some(line)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => match self.process.try_wait() {
                    Ok(None) => thread::sleep(Duration::from_millis(1)),
                    Ok(Some(status)) if status.success() => return Ok(None),
                    Ok(Some(status)) => return Err(self.kill("failed", status)),
                    Err(error) => return Err(self.kill("failed", error)),
                },
            }
        }
    }

    /// Closes the child's input, and collects the rest of its output.
    pub(super) fn finish(mut self) -> Result<Vec<String>, Failure> {
        drop(self.process.stdin.take());
        std::iter::from_fn(|| self.next_line().transpose()).collect()
    }

    /// Waits for the child to end, and reads its last line as an outcome.
    pub(super) fn outcome(self) -> Result<Outcome, Failure> {
        let line = self.finish()?.pop().unwrap_or_default();
        serde_json::from_str(&line)
            .map_err(|error| Failure::new("failed", format!("printed no outcome: {error}")))
    }

    fn enforce_limits(&mut self) -> Result<(), Failure> {
        let Limits { time, memory } = self.limits;
        if self.started.elapsed() > time {
            return Err(self.kill("timed out", format!("killed after {} s", time.as_secs())));
        }
        // A child that has just ended has no footprint to read.
        if footprint(&self.process.id().to_string()).is_ok_and(|bytes| bytes > memory) {
            return Err(self.kill("too big", format!("killed above {} MiB", memory >> 20)));
        }
        Ok(())
    }

    /// Ends the child, and adds what it complained of to `cause`.
    fn kill(&mut self, label: &'static str, cause: impl std::fmt::Display) -> Failure {
        self.reap();
        let stderr = self.stderr.take().and_then(|reader| reader.join().ok());
        match error_summary(&stderr.unwrap_or_default()).as_str() {
            "" => Failure::new(label, cause),
            complaint => Failure::new(label, format!("{complaint} ({cause})")),
        }
    }

    fn reap(&mut self) {
        // Neither call can fail in a way that leaves the child running.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.reap();
    }
}

/// The start of an error message, on one line.
pub(super) fn error_summary(stderr: &str) -> String {
    // A Rust panic's first line says only where; the next says what.
    let telling = |line: &&str| !line.is_empty() && !line.contains(" panicked at ");
    let lines = Vec::from_iter(stderr.lines().map(str::trim).filter(telling).take(2));
    lines.join(" ").chars().take(200).collect()
}
