//! The thread that writes a recorded program's steps to the output.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use super::Periodic;
use crate::context::on_machine_tls;
use crate::stats::StepLog;
use crate::steplog::{Entry, Writer};
use crate::util::warn;

/// A program that is killed loses the steps of this long, at most.
const PERIOD: Duration = Duration::from_millis(10);

pub(crate) type Output = Box<dyn Write + Send>;

/// Dropping it writes what is left, and the end.
pub(crate) struct StepWriter {
    pub(crate) log: Arc<StepLog>,
    /// `None` after an error.
    writer: Option<Writer<Output>>,
    lost_steps: u64,
}

impl StepWriter {
    /// Writes the header, and starts the log's clock.
    pub(crate) fn new(output: Output) -> io::Result<Self> {
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot write the recording: {error}"))
        };
        Ok(Self {
            writer: Some(Writer::new(output).map_err(explain)?),
            log: on_machine_tls(StepLog::start),
            lost_steps: 0,
        })
    }

    /// Writes `first`, and the new steps in each period, until the result is dropped.
    pub(crate) fn start(mut self, first: Entry) -> io::Result<Periodic> {
        on_machine_tls(|| self.log.lanes.define(first));
        Periodic::start("gmp-record", PERIOD, move || self.write())
    }

    fn write(&mut self) {
        let Some(writer) = &mut self.writer else {
            return;
        };
        match self.log.lanes.write_to(writer) {
            Ok(0) => {}
            Ok(lost) => {
                if self.lost_steps == 0 {
                    warn(format_args!(
                        "the recording's output is too slow, so steps are being left out"
                    ));
                }
                self.lost_steps += lost;
            }
            Err(error) => {
                self.writer = None;
                self.close();
                warn_of_error(&error);
            }
        }
    }

    fn close(&self) {
        on_machine_tls(|| {
            self.log.stop();
            self.log.lanes.close();
        });
    }
}

impl Drop for StepWriter {
    fn drop(&mut self) {
        self.close();
        // The user's output has panicked, and a second panic would abort the process.
        if std::thread::panicking() {
            return;
        }
        let finished = self.writer.take().map(|w| w.finish(self.log.now()));
        if let Some(Err(error)) = finished {
            warn_of_error(&error);
        }
        if let lost @ 1.. = self.lost_steps {
            warn(format_args!("the recording lacks {lost} steps"));
        }
    }
}

fn warn_of_error(error: &io::Error) {
    warn(format_args!(
        "the recording ends here, since it cannot be written: {error}"
    ));
}
