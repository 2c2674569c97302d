//! The part of the policy seam that controls time, tried by small policies from outside the crates.

mod caps;
mod fair;
mod groups;
mod preemption;
mod runs;
mod suspension;

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use gmp::monitor::{Activity, Duty, Monitor, Watched, Worker};

use crate::common::{Count, until};

/// Computes for `time` by the wall clock, with no call to the runtime.
fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}

/// Computes, with checkpoints, until `stop` is counted.
fn hog(stop: &Count) {
    while stop.get() == 0 {
        gmp::checkpoint();
    }
}

/// A monitor with no thread, whose every step the test takes itself.
#[derive(Clone, Default)]
struct ByHand {
    runtime: Arc<OnceLock<Watched>>,
    workers: Arc<Mutex<Vec<Worker>>>,
    preempt_requests: Count,
}

impl ByHand {
    fn runtime(&self) -> &Watched {
        self.runtime.get().unwrap()
    }

    /// Waits for the one worker that runs a goroutine with a P.
    fn busy_worker(&self) -> Worker {
        let has_p = |worker: &&Worker| {
            matches!(
                worker.activity(),
                Activity::Running { .. } | Activity::Syscall { .. }
            )
        };
        let mut busy = None;
        until(|| {
            busy = self.workers.lock().unwrap().iter().find(has_p).cloned();
            busy.is_some()
        });
        busy.unwrap()
    }
}

impl Monitor for ByHand {
    fn start(&self, runtime: Watched) -> std::io::Result<()> {
        runtime.take_duty(Duty::RetakeSyscalls);
        self.runtime.set(runtime).unwrap();
        Ok(())
    }

    fn attach(&self, worker: Worker) -> Box<dyn Any> {
        self.workers.lock().unwrap().push(worker);
        Box::new(())
    }

    fn wake(&self) {}

    fn stop(&self) {}

    fn preempt_requested(&self) {
        self.preempt_requests.add();
    }
}
