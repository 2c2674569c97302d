//! Keeps a test's child from taking the machine's memory. A resource limit cannot: stacks reserve
//! far more address space than they use.

use std::fs;
use std::process::Child;

/// Over twice what the largest test needs.
const MOST_KIB: u64 = 4 << 20;

/// Kills `child`, and fails the test, if it holds too much. Call it while you wait for the child.
pub(crate) fn check_memory(child: &mut Child) {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib = resident.and_then(|text| text.split_whitespace().next()?.parse().ok());
    if let Some(kib @ MOST_KIB..) = kib {
        child.kill().unwrap();
        child.wait().unwrap();
        panic!("the child was killed at {} MiB", kib >> 10);
    }
}
