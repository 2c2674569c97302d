//! A scenario on the live runtime, to hold the simulator's counts against.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use gmp_core::{BuildError, GoroutineBuilder, JoinHandle, Runtime, Waker};

use super::script::{Action, Input, Pause, Scenario, Script};

impl Scenario {
    /// Plays it on a live runtime, in real time, and returns how many goroutines
    /// ran to their end. Work is a busy loop, and a wait for a socket is a sleep.
    ///
    /// It returns when all have ended, so never if the scenario deadlocks.
    ///
    /// # Errors
    /// The runtime refuses a resize.
    pub fn replay(&self, runtime: &Runtime) -> Result<u64, BuildError> {
        let (total, all_ended) = mpsc::channel();
        let replay = Arc::new(Replay {
            state: Mutex::default(),
            total,
        });
        let start = Instant::now();
        for (time, input) in &self.inputs {
            gmp_core::sleep(time.saturating_sub(start.elapsed()));
            match input {
                Input::Spawn(script) => drop(replay.spawn(script.clone(), Some(runtime))),
                Input::Signal(semaphore) => replay.signal(*semaphore),
                Input::Resize(procs) => runtime.set_procs(*procs)?,
            }
        }
        drop(replay);
        Ok(gmp_core::blocking(|| all_ended.recv()).expect("the shared state sends as it drops"))
    }
}

/// What the goroutines of one replay share. Each holds it, so it drops when the last has ended.
struct Replay {
    state: Mutex<State>,
    total: mpsc::Sender<u64>,
}

#[derive(Default)]
struct State {
    semaphores: HashMap<u32, Semaphore>,
    ended: u64,
}

/// The nth wait is over once there have been n signals. A waiter queues its
/// waker under the lock that found too few, so the signal that it needs finds it.
#[derive(Default)]
struct Semaphore {
    signals: u64,
    waits: u64,
    waiters: VecDeque<Waker>,
}

impl Replay {
    fn spawn(self: &Arc<Self>, script: Script, outside: Option<&Runtime>) -> JoinHandle<()> {
        let mut builder = GoroutineBuilder::new().priority(script.priority);
        if let Some(due) = script.deadline.and_then(|d| Instant::now().checked_add(d)) {
            builder = builder.deadline(due);
        }
        let plain = script.priority == 0 && script.deadline.is_none();
        let replay = Arc::clone(self);
        let body = move || replay.run_script(&script);
        let spawned = match outside {
            Some(runtime) => builder.spawn_on(runtime, body),
            // Settings of its own would keep it off the core's fastest path.
            None if plain => Ok(gmp_core::spawn(body)),
            None => builder.spawn(body),
        };
        spawned.expect("there is a runtime, and no stack size is set")
    }

    fn run_script(self: &Arc<Self>, script: &Script) {
        let mut children = VecDeque::new();
        for action in script.cursor() {
            match action {
                Action::Work(time) => work(time),
                Action::Yield => gmp_core::yield_now(),
                Action::Spawn(child) => children.push_back(self.spawn(child, None)),
                Action::Join => drop(children.pop_front().map(JoinHandle::join)),
                Action::Pause(Pause::Sleep | Pause::Io, time) => gmp_core::sleep(time),
                Action::Pause(Pause::Block, time) => gmp_core::blocking(|| thread::sleep(time)),
                Action::Signal(semaphore) => self.signal(semaphore),
                Action::Wait(semaphore) => self.wait(semaphore),
                Action::Repeat(..) => unreachable!("a cursor unrolls loops"),
            }
        }
        self.lock().ended += 1;
    }

    fn signal(&self, number: u32) {
        let waiter = self.with(number, |semaphore| {
            semaphore.signals += 1;
            semaphore.waiters.pop_front()
        });
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }

    fn wait(&self, number: u32) {
        let needed = self.with(number, |semaphore| {
            semaphore.waits += 1;
            if semaphore.signals < semaphore.waits {
                semaphore.waiters.push_back(Waker::current());
            }
            semaphore.waits
        });
        while self.with(number, |semaphore| semaphore.signals < needed) {
            gmp_core::park("scripted wait");
        }
    }

    fn with<R>(&self, number: u32, change: impl FnOnce(&mut Semaphore) -> R) -> R {
        change(self.lock().semaphores.entry(number).or_default())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        // Nobody listens if the replay has failed.
        let _ = self.total.send(self.lock().ended);
    }
}

/// The time that it spends preempted does not count as work.
fn work(mut left: Duration) {
    const BETWEEN_CHECKPOINTS: Duration = Duration::from_micros(20);
    while !left.is_zero() {
        let (start, stretch) = (Instant::now(), left.min(BETWEEN_CHECKPOINTS));
        while start.elapsed() < stretch {
            std::hint::spin_loop();
        }
        left -= stretch;
        gmp_core::checkpoint();
    }
}
