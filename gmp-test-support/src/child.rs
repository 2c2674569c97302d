//! Runs a test in a process of its own, where it may crash, hang, or change what a process has one of.

use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use tempfile::NamedTempFile;

/// The environment variable that tells a child which case it runs.
const CASE: &str = "GMP_TEST_CHILD";

/// Over twice the memory that the largest test needs.
const MAX_RESIDENT_KIB: u64 = 4 << 20;

/// The case that this process runs, if it is a test's child.
pub fn current_case() -> Option<String> {
    env::var(CASE).ok()
}

/// One case of the calling test, to be run in a child process.
///
/// The child is this same program, told to run only the calling test. It runs that test from its
/// start, passes over the other cases, and exits when it has run its own.
#[derive(Debug)]
#[must_use]
pub struct ChildTest<'a> {
    case: &'a str,
    timeout: Duration,
    variables: &'a [(&'a str, &'a str)],
    merges_output: bool,
    is_captured: bool,
}

impl<'a> ChildTest<'a> {
    /// `case` tells apart the children of one test. The test fails if the child outlasts `timeout`.
    pub fn new(case: &'a str, timeout: Duration) -> Self {
        Self {
            case,
            timeout,
            variables: &[],
            merges_output: false,
            is_captured: false,
        }
    }

    /// Gives the child these environment variables.
    pub fn variables(self, variables: &'a [(&'a str, &'a str)]) -> Self {
        Self { variables, ..self }
    }

    /// Sends the child's standard error to its standard output, which keeps the two in order.
    pub fn merge_output(mut self) -> Self {
        self.merges_output = true;
        self
    }

    /// Lets the child's harness capture what the test prints, as it does under `cargo test`.
    pub fn captured(mut self) -> Self {
        self.is_captured = true;
        self
    }

    /// Runs `body` in the child, and returns how that ended. Returns `None` in the other children.
    pub fn run(self, body: impl FnOnce()) -> Option<Output> {
        match current_case() {
            None => Some(self.spawn_and_wait()),
            Some(case) if case == self.case => {
                // The parent enforces the timeout. This ends a child whose parent was killed.
                nix::unistd::alarm::set(2 * self.timeout.as_secs() as u32);
                body();
                process::exit(0)
            }
            Some(_) => None,
        }
    }

    /// As [`run`](Self::run), for a `body` that must return. Returns all that the child wrote.
    pub fn passes(self, body: impl FnOnce()) -> Option<String> {
        const RETURNED: &str = "the body returned";

        let case = self.case;
        let output = self.run(|| {
            body();
            println!("{RETURNED}");
        })?;
        let text = text_of(&output.stdout, &output.stderr);
        let passed = output.status.success() && text.contains(RETURNED);
        assert!(passed, "{case}: {}\n{text}", output.status);
        Some(text)
    }

    fn spawn_and_wait(&self) -> Output {
        // The test harness names each test's thread after the test.
        let this_thread = thread::current();
        let test = this_thread.name().expect("a test's thread has a name");
        // Files, because a child would block on a full pipe while we wait for it to end.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let error_file = if self.merges_output { &stdout } else { &stderr };
        let mut child = Command::new(env::current_exe().unwrap())
            .args([test, "--exact", "--include-ignored"])
            .args((!self.is_captured).then_some("--nocapture"))
            .env_remove("RUST_TEST_NOCAPTURE")
            .env(CASE, self.case)
            .envs(self.variables.iter().copied())
            .stdin(Stdio::null())
            .stdout(stdout.as_file().try_clone().unwrap())
            .stderr(error_file.as_file().try_clone().unwrap())
            .spawn()
            .unwrap();
        let ended = wait_within_limits(&mut child, self.timeout);
        let [stdout, stderr] = [stdout, stderr].map(|file| fs::read(file).unwrap());
        let text = text_of(&stdout, &stderr);
        let status = ended.unwrap_or_else(|why| panic!("{test} ({}) {why}:\n{text}", self.case));
        // A name that matches no test would pass for a success.
        assert!(text.contains("running 1 test"), "{text}");
        Output {
            status,
            stdout,
            stderr,
        }
    }
}

/// Kills the child, and says why, if it takes too long or too much memory.
fn wait_within_limits(child: &mut Child, timeout: Duration) -> Result<ExitStatus, String> {
    let start = Instant::now();
    let why = loop {
        if let Some(status) = child.try_wait().unwrap() {
            return Ok(status);
        }
        if start.elapsed() > timeout {
            break "hangs".to_owned();
        }
        // A resource limit cannot do this: stacks reserve far more address space than they use.
        if let Some(kib @ MAX_RESIDENT_KIB..) = resident_kib(child) {
            break format!("was killed at {} MiB", kib >> 10);
        }
        thread::sleep(Duration::from_millis(5));
    };
    child.kill().unwrap();
    child.wait().unwrap();
    Err(why)
}

/// `None` where there is no `/proc`.
fn resident_kib(child: &Child) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let resident = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    resident.split_whitespace().next()?.parse().ok()
}

fn text_of(stdout: &[u8], stderr: &[u8]) -> String {
    String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned()
}
