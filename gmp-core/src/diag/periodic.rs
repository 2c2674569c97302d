//! A thread that reports on a runtime.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::context::spawn_helper_thread;

/// Dropping it has the thread report once more, and end.
pub(crate) struct Periodic(Option<(Sender<()>, JoinHandle<()>)>);

impl Periodic {
    pub(crate) fn start(
        name: &str,
        period: Duration,
        mut report: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = spawn_helper_thread(thread::Builder::new().name(name.into()), move || {
            super::ignore_this_thread();
            while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                report();
            }
            report();
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Periodic {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A subscriber's panic has been printed already.
            let _ = thread.join();
        }
    }
}
