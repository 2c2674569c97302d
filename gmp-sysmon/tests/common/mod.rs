//! Helpers shared by the tests.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(40);

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs the calling test again in a process of its own, with one malloc arena and a timeout.
///
/// Returns `None` there, after `body`, and in the parent the child's success and stderr.
pub(crate) fn run_in_child(body: impl FnOnce()) -> Option<(bool, String)> {
    if env::var_os("SYSMON_TEST_CHILD").is_some() {
        body();
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .envs([("SYSMON_TEST_CHILD", "1"), ("MALLOC_ARENA_MAX", "1")])
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > PATIENCE + PATIENCE / 4 {
            child.kill().unwrap();
        }
        thread::sleep(Duration::from_millis(5));
    }
    let mut stderr = String::new();
    child
        .stderr
        .take()
        .unwrap()
        .read_to_string(&mut stderr)
        .unwrap();
    Some((child.wait().unwrap().success(), stderr))
}
