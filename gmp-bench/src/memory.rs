//! Memory as Linux reports it. The Rust peers include this file too.

use std::{fs, io};

/// Resident memory plus page tables, in bytes, of a process id or of `"self"`.
///
/// Page tables count because sparse stacks need many, and RSS leaves them out.
pub fn footprint(process: &str) -> io::Result<u64> {
    sum_fields(&format!("/proc/{process}/status"), &["VmRSS:", "VmPTE:"])
}

/// The bytes that the system could give to a new process without swapping.
pub fn available_memory() -> io::Result<u64> {
    sum_fields("/proc/meminfo", &["MemAvailable:"])
}

fn sum_fields(path: &str, names: &[&str]) -> io::Result<u64> {
    let text = fs::read_to_string(path)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot read {path}: {error}")))?;
    let bytes = |name: &&str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name));
        let kib = value.and_then(|value| value.trim_end_matches("kB").trim().parse::<u64>().ok());
        kib.map(|kib| kib * 1024)
            .ok_or_else(|| io::Error::other(format!("{path} lacks {name}")))
    };
    names.iter().map(bytes).sum()
}
