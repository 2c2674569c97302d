//! A thread pool that runs at most `procs` jobs at a time, whatever the jobs do.
//!
//! A thread needs one of the pool's Ps to run a job. A job that blocks loses its P to a new thread.
//! A job that spins loses it too, is suspended, and queues for its next turn. To stay short, the
//! pool keeps no idle threads.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use gmp_sysmon::{Config, Event, Host, Progress, Sample, Suspend, Sysmon, Ticket};

// A worker's state.
/// In the pool's own code, where it is neither retaken nor suspended.
const IN_POOL: u64 = 0;
/// In a job, with a P.
const RUNNING: u64 = 1;
/// In a job, without one.
const DETACHED: u64 = 2;

fn suspended(generation: u32) -> u64 {
    3 + u64::from(generation)
}

pub(crate) struct Worker {
    progress: Progress,
    state: AtomicU64,
    /// Turns given out by the whole pool.
    turns: Arc<AtomicU64>,
}

impl Worker {
    fn change(&self, from: u64, to: u64) -> bool {
        self.state
            .compare_exchange(from, to, SeqCst, SeqCst)
            .is_ok()
    }
}

// SAFETY: these methods use atomics alone.
unsafe impl Suspend for Worker {
    fn try_suspend(&self, generation: u32) -> bool {
        self.change(DETACHED, suspended(generation))
    }

    fn host_progress(&self) -> u64 {
        self.turns.load(Relaxed)
    }

    fn try_self_wake(&self, generation: u32) -> bool {
        self.change(suspended(generation), DETACHED)
    }
}

enum Turn {
    Start(Box<dyn FnOnce() + Send>),
    Resume(Arc<Worker>, Ticket),
}

pub(crate) struct Pool {
    this: Weak<Self>,
    sysmon: Sysmon<Worker>,
    procs: usize,
    queue: Mutex<VecDeque<Turn>>,
    /// Ps in use. Changed only under the queue's lock.
    used: AtomicUsize,
    turns: Arc<AtomicU64>,
    pub(crate) suspensions: AtomicUsize,
}

impl Pool {
    pub(crate) fn start(procs: usize) -> io::Result<Arc<Self>> {
        let sysmon = Sysmon::with_suspension(Config::default())?;
        let pool = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            sysmon,
            procs,
            queue: Mutex::default(),
            used: AtomicUsize::new(0),
            turns: Arc::default(),
            suspensions: AtomicUsize::new(0),
        });
        pool.sysmon.start(Arc::clone(&pool))?;
        Ok(pool)
    }

    pub(crate) fn stop(&self) {
        self.sysmon.stop();
    }

    pub(crate) fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.push(Turn::Start(Box::new(job)));
    }

    fn push(&self, turn: Turn) {
        let mut queue = self.queue.lock().unwrap();
        queue.push_back(turn);
        if self.has_spare() {
            self.used.fetch_add(1, SeqCst);
            drop(queue);
            self.sysmon.wake();
            self.hand_off_p();
        }
    }

    /// Takes the next turn, or else gives the caller's P back.
    fn pop(&self) -> Option<Turn> {
        let mut queue = self.queue.lock().unwrap();
        if queue.is_empty() {
            self.used.fetch_sub(1, SeqCst);
        }
        self.turns.fetch_add(1, Relaxed);
        queue.pop_front()
    }

    fn hand_off_p(&self) {
        let pool = self.this.upgrade().expect("the caller holds the pool");
        thread::spawn(move || pool.work());
    }

    /// Takes turns for as long as this thread has a P.
    fn work(&self) {
        let me = self.sysmon.register(Worker {
            progress: Progress::default(),
            state: AtomicU64::new(IN_POOL),
            turns: Arc::clone(&self.turns),
        });
        while let Some(turn) = self.pop() {
            match turn {
                Turn::Start(job) => {
                    me.progress.begin_slice();
                    me.state.store(RUNNING, SeqCst);
                    job();
                    if me.state.swap(IN_POOL, SeqCst) == DETACHED {
                        return;
                    }
                }
                // The claim fails if the worker has woken by itself since.
                Turn::Resume(worker, ticket) => {
                    if worker.change(suspended(ticket.generation()), RUNNING) {
                        ticket.resume();
                        return;
                    }
                }
            }
        }
    }
}

impl Host for Pool {
    type Worker = Worker;

    fn sample(&self, worker: &Worker) -> Sample {
        match worker.state.load(SeqCst) {
            RUNNING => worker
                .progress
                .sample(!self.queue.lock().unwrap().is_empty()),
            DETACHED => Sample::Detached,
            _ => Sample::Idle,
        }
    }

    fn is_idle(&self) -> bool {
        self.used.load(SeqCst) == 0
    }

    fn has_spare(&self) -> bool {
        self.used.load(SeqCst) < self.procs
    }

    fn stuck(&self, worker: &Arc<Worker>, sample: Sample, _: Event) -> bool {
        let work_waits = matches!(
            sample,
            Sample::Running {
                work_waits: true,
                ..
            }
        );
        let retaken = work_waits && worker.change(RUNNING, DETACHED);
        if retaken {
            self.hand_off_p();
        }
        retaken
    }

    fn suspended(&self, worker: &Arc<Worker>, ticket: Ticket) {
        self.suspensions.fetch_add(1, Relaxed);
        self.push(Turn::Resume(Arc::clone(worker), ticket));
    }
}
