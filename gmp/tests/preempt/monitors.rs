//! Monitors as a user might write them.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use gmp::monitor::{Activity, Monitor, Watched, Worker};

use crate::common::Count;

/// Does nothing by itself, so that a test can take each step at a moment of its choosing.
#[derive(Clone, Default)]
pub(crate) struct Manual(Arc<Mutex<Vec<Worker>>>);

impl Manual {
    /// An M that runs a goroutine with a P, or is in an announced call with one.
    pub(crate) fn running(&self) -> Option<Worker> {
        let has_p = |m: &&Worker| !matches!(m.activity(), Activity::Idle | Activity::Detached);
        self.0.lock().unwrap().iter().find(has_p).cloned()
    }
}

impl Monitor for Manual {
    fn start(&self, _: Watched) -> io::Result<()> {
        Ok(())
    }

    fn attach(&self, worker: Worker) -> Box<dyn Any> {
        self.0.lock().unwrap().push(worker);
        Box::new(())
    }

    fn wake(&self) {}

    fn stop(&self) {}
}

/// Asks whichever goroutine runs to yield, every few milliseconds, and takes no duty.
pub(crate) struct OnlyAsks {
    workers: Manual,
    stop: Count,
    each_round: fn(),
}

impl OnlyAsks {
    /// Its thread also calls `each_round`.
    pub(crate) fn new(each_round: fn()) -> Self {
        Self {
            workers: Manual::default(),
            stop: Count::default(),
            each_round,
        }
    }
}

impl Monitor for OnlyAsks {
    fn start(&self, _: Watched) -> io::Result<()> {
        let (workers, each_round) = (self.workers.clone(), self.each_round);
        thread::spawn(self.stop.lend(move |stop| {
            while stop.get() == 0 {
                thread::sleep(Duration::from_millis(5));
                if let Some(worker) = workers.running() {
                    worker.ask_to_yield();
                }
                each_round();
            }
        }));
        Ok(())
    }

    fn attach(&self, worker: Worker) -> Box<dyn Any> {
        self.workers.attach(worker)
    }

    fn wake(&self) {}

    fn stop(&self) {
        self.stop.add();
    }
}

/// Forwards every call, as one that logs or counts would.
pub(crate) struct Wrapper<M>(pub(crate) M);

impl<M: Monitor> Monitor for Wrapper<M> {
    fn start(&self, runtime: Watched) -> io::Result<()> {
        self.0.start(runtime)
    }

    fn attach(&self, worker: Worker) -> Box<dyn Any> {
        self.0.attach(worker)
    }

    fn wake(&self) {
        self.0.wake();
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn preempt_requested(&self) {
        self.0.preempt_requested();
    }
}
