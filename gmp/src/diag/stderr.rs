//! Standard error without its lock, which a stuck goroutine may hold.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

pub(super) struct Stderr(File);

impl Stderr {
    /// Duplicates the descriptor. Call this early, since a process in trouble may have no descriptor
    /// left.
    pub(super) fn open() -> io::Result<Self> {
        Ok(Self(io::stderr().as_fd().try_clone_to_owned()?.into()))
    }

    /// There is nowhere to report a failure.
    pub(super) fn print(&self, text: &str) {
        let _ = (&self.0).write_all(text.as_bytes());
    }
}
