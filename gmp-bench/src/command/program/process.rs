//! A command in a process group of its own, and what it prints.
//!
//! A script's children outlive it unless the whole group is ended. They would go on using the CPU, or
//! a server's port, in the next run. So dropping a [`Process`] ends its group and waits until it is gone.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// How long a group has to end after SIGTERM, before SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const LINES_KEPT: usize = 15;
/// A longer line counts as several, so that output with no line ends needs no more memory.
const LONGEST_LINE: u64 = 1 << 20;
const LONGEST_LINE_SHOWN: usize = 500;

/// Tells whether a line is one to keep.
pub(super) type Filter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

pub(super) struct Process {
    /// `None` once it is gone, after which its number may be another's.
    group: Option<Pid>,
    input: Option<ChildStdin>,
    started: Instant,
    /// From a thread that only waits, so that the time of the end is exact.
    exits: Receiver<(io::Result<ExitStatus>, Instant)>,
    exit: Option<Exit>,
    /// Standard output, then standard error.
    streams: [Stream; 2],
}

#[derive(Clone, Copy)]
pub(super) struct Exit {
    pub(super) status: ExitStatus,
    pub(super) wall: Duration,
}

struct Stream {
    lines: Arc<Mutex<Lines>>,
    reader: JoinHandle<()>,
}

/// What is kept of a stream, however much is printed.
#[derive(Default)]
struct Lines {
    last: VecDeque<String>,
    is_in_backtrace: bool,
    /// For each filter, the last line that passed it.
    found: Vec<Option<String>>,
}

/// Has orphans become this process's children, so that it can reap them. Under an init that does not
/// reap, as in many containers, their group would never be gone.
pub(super) fn adopt_orphans() {
    // Without it, such a group only takes the time of the grace.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

impl Process {
    pub(super) fn start(mut command: Command, filters: &[Filter], echo: bool) -> io::Result<Self> {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = Instant::now();
        let mut child = command.process_group(0).spawn()?;
        let streams = [
            Stream::read(child.stdout.take().expect("it was piped"), filters, echo),
            Stream::read(child.stderr.take().expect("it was piped"), filters, echo),
        ];
        let (group, input) = (Pid::from_raw(child.id() as i32), child.stdin.take());
        let (sender, exits) = mpsc::channel();
        thread::spawn(move || sender.send((child.wait(), Instant::now())));
        Ok(Self {
            group: Some(group),
            input,
            started,
            exits,
            exit: None,
            streams,
        })
    }

    pub(super) fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// How the command itself ended, if it does so within `patience`.
    pub(super) fn wait(&mut self, patience: Duration) -> io::Result<Option<Exit>> {
        if self.exit.is_none()
            && let Ok((status, ended)) = self.exits.recv_timeout(patience)
        {
            let (status, wall) = (status?, ended - self.started);
            self.exit = Some(Exit { status, wall });
        }
        Ok(self.exit)
    }

    /// Ends what is left of the group, and reads the rest of its output.
    pub(super) fn end(&mut self) {
        let Some(group) = self.group.take() else {
            return;
        };
        self.input = None;
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            // It fails only if the group is gone, or is no longer ours to end.
            if killpg(group, signal).is_err() || within(GRACE, || self.is_gone(group)) {
                break;
            }
        }
        // A daemon that has left the group may hold the pipes for good.
        within(GRACE, || {
            self.streams.iter().all(|it| it.reader.is_finished())
        });
    }

    fn is_gone(&mut self, group: Pid) -> bool {
        // The command itself is for the waiting thread to reap.
        if matches!(self.wait(Duration::ZERO), Ok(None)) {
            return false;
        }
        let members = Pid::from_raw(-group.as_raw());
        let reap = || waitpid(members, Some(WaitPidFlag::WNOHANG));
        while reap().is_ok_and(|status| status != WaitStatus::StillAlive) {}
        killpg(group, None).is_err()
    }

    /// The last line that passed a filter. Standard output goes before standard error.
    pub(super) fn found(&self, filter: usize) -> Option<String> {
        let mut streams = self.streams.iter();
        streams.find_map(|stream| stream.lines().found[filter].clone())
    }

    /// The end of its output, to follow an error's first line.
    pub(super) fn last_words(&self) -> String {
        let mut text = String::new();
        for (stream, name) in self.streams.iter().zip(["output", "error"]) {
            let lines = &stream.lines().last;
            if !lines.is_empty() {
                text += &format!("\nThe end of its standard {name}:");
            }
            for line in lines {
                text += &format!("\n  | {}", printable(line));
            }
        }
        text
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

impl Stream {
    fn read(pipe: impl Read + Send + 'static, filters: &[Filter], echo: bool) -> Self {
        let found = vec![None; filters.len()];
        let lines = Arc::new(Mutex::new(Lines {
            found,
            ..Lines::default()
        }));
        let (kept, filters) = (Arc::clone(&lines), filters.to_vec());
        let reader = thread::spawn(move || {
            let (mut pipe, mut bytes) = (BufReader::with_capacity(64 << 10, pipe), Vec::new());
            while let Ok(1..) = pipe
                .by_ref()
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut bytes)
            {
                if echo {
                    let _ = io::stderr().write_all(&bytes);
                }
                let line = String::from_utf8_lossy(&bytes);
                // Loggers colour their lines even in a pipe, also between a label and its value.
                let line = console::strip_ansi_codes(&line);
                let mut kept = kept.lock().expect("no filter panics");
                kept.add(line.trim_end(), &filters);
                bytes.clear();
            }
        });
        Self { lines, reader }
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.lines.lock().expect("no filter panics")
    }
}

impl Lines {
    fn add(&mut self, line: &str, filters: &[Filter]) {
        if line.is_empty() {
            return;
        }
        for (found, passes) in self.found.iter_mut().zip(filters) {
            if passes(line) {
                *found = Some(line.to_owned());
            }
        }
        // The frames would push the message of a panic out of the last lines.
        self.is_in_backtrace = line.eq_ignore_ascii_case("stack backtrace:")
            || (self.is_in_backtrace && line.starts_with(' '));
        if self.is_in_backtrace {
            return;
        }
        if self.last.len() == LINES_KEPT {
            self.last.pop_front();
        }
        self.last.push_back(line.to_owned());
    }
}

/// The start of a line, without what a terminal would obey.
pub(super) fn printable(line: &str) -> String {
    let shown = line.chars().take(LONGEST_LINE_SHOWN);
    String::from_iter(shown.map(|c| {
        if c.is_control() && c != '\t' {
            '\u{fffd}'
        } else {
            c
        }
    }))
}

/// Whether `is_done` comes to hold within `limit`.
fn within(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}
