//! The calls that cannot park tell the scheduler that they may block, and keep their results.

use std::fs::File;
use std::io::{self, Write};
use std::net::ToSocketAddrs;
use std::os::fd::OwnedFd;

use gmp::diag::{EventKind, Inspector};

use crate::support::*;

/// The result of `work`, and how many announced calls it has made.
fn count_announced<R>(work: impl FnOnce() -> R) -> (R, usize) {
    let recorder = Inspector::current().unwrap().record(1000);
    let result = work();
    let events = recorder.take().events;
    let is_entry = |kind: &EventKind| matches!(kind, EventKind::SyscallEnter { .. });
    let entries = events.iter().filter(|event| is_entry(&event.kind));
    (result, entries.count())
}

#[test]
fn a_name_lookup_is_announced() {
    on_one_p(|| {
        let (found, calls) = count_announced(|| ("localhost", 80).to_socket_addrs());
        assert!(found.unwrap().next().unwrap().ip().is_loopback());
        assert_eq!(calls, 1);
        // std parses this itself.
        assert_eq!(count_announced(|| "127.0.0.1:80".to_socket_addrs()).1, 0);
    });
}

#[test]
fn a_flush_to_the_disk_is_announced_and_keeps_its_error() {
    on_one_p(|| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"an entry").unwrap();
        let pipe = File::from(OwnedFd::from(io::pipe().unwrap().1));
        for flush in [File::sync_all, File::sync_data] {
            assert_eq!(count_announced(|| flush(&file).is_ok()), (true, 1));
            let error = count_announced(|| flush(&pipe).unwrap_err().raw_os_error());
            assert_eq!(error, (Some(libc::EINVAL), 1));
        }
    });
}
