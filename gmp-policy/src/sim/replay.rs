//! A scenario on the live runtime, to hold the simulator's counts against.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use gmp_core::{BuildError, GoroutineBuilder, JoinHandle, Runtime, SchedGroup, Waker};

use super::Group;
use super::script::{Action, BETWEEN_CHECKPOINTS, Input, Pause, Scenario, Script, Work};

/// What a scenario did on a live runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replayed {
    /// How many goroutines ran to their end.
    pub ended: u64,
    /// The `SchedGroup::cpu_time` of each group that had a goroutine, at the end or at the stop.
    pub cpu_times: HashMap<Group, Duration>,
}

impl Scenario {
    /// Plays it on a live runtime, in real time, and returns how many goroutines
    /// ran to their end. Work is a busy loop, and a wait for a socket is a sleep.
    ///
    /// It returns when all have ended, so never if the scenario deadlocks. At a
    /// [stop](Self::stop_at) each leaves its script, once any sleep or blocking call is over.
    ///
    /// # Errors
    /// The runtime refuses a resize.
    pub fn replay(&self, runtime: &Runtime) -> Result<u64, BuildError> {
        Ok(self.replay_and_measure(runtime)?.ended)
    }

    /// As [`replay`](Self::replay), and also says what each group used.
    ///
    /// # Errors
    /// The runtime refuses a resize.
    pub fn replay_and_measure(&self, runtime: &Runtime) -> Result<Replayed, BuildError> {
        let (outcome, all_ended) = mpsc::channel();
        let replay = Arc::new(Replay {
            state: Mutex::default(),
            is_stopped: AtomicBool::new(false),
            outcome,
        });
        let (start, mut at_stop) = (Instant::now(), None);
        for (time, input) in &self.inputs {
            gmp_core::sleep(time.saturating_sub(start.elapsed()));
            match input {
                Input::Spawn(script) => drop(replay.spawn(script.clone(), Some(runtime))),
                Input::Signal(semaphore) => replay.signal(*semaphore),
                Input::Resize(procs) => runtime.set_procs(*procs)?,
                Input::Stop => {
                    at_stop = Some(replay.stop());
                    break;
                }
            }
        }
        drop(replay);
        let at_end = gmp_core::blocking(|| all_ended.recv());
        Ok(at_stop.unwrap_or(at_end.expect("the shared state sends as it drops")))
    }
}

/// What the goroutines of one replay share. Each holds it, so it drops when the last has ended.
struct Replay {
    state: Mutex<State>,
    is_stopped: AtomicBool,
    outcome: mpsc::Sender<Replayed>,
}

#[derive(Default)]
struct State {
    semaphores: HashMap<u32, Semaphore>,
    groups: HashMap<Group, SchedGroup>,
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
        if let Some(group) = &script.group {
            builder = builder.sched_group(&self.sched_group(group));
        }
        let plain = script.priority == 0 && script.deadline.is_none() && script.group.is_none();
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
            if self.is_stopped() {
                return;
            }
            match action {
                Action::Work(kind, time) => self.work(kind, time),
                Action::Yield => gmp_core::yield_now(),
                Action::Spawn(child) => children.push_back(self.spawn(child, None)),
                Action::Join => drop(children.pop_front().map(JoinHandle::join)),
                Action::Pause(Pause::Sleep | Pause::Io, time) => gmp_core::sleep(time),
                Action::Pause(Pause::Block, time) => gmp_core::blocking(|| thread::sleep(time)),
                Action::Pause(Pause::BlockUnannounced, time) => {
                    thread::sleep(time);
                    gmp_core::checkpoint();
                }
                Action::SetGroup(group) => {
                    let group = group.map(|group| self.sched_group(&group));
                    gmp_core::set_sched_group(group.as_ref());
                }
                Action::SetPriority(priority) => _ = gmp_core::set_priority(priority),
                Action::Signal(semaphore) => self.signal(semaphore),
                Action::Wait(semaphore) => self.wait(semaphore),
                Action::Repeat(..) => unreachable!("a cursor unrolls loops"),
            }
        }
        self.lock().ended += 1;
    }

    /// The time that it spends preempted or suspended does not count as work, beyond one stretch.
    fn work(&self, kind: Work, mut left: Duration) {
        while !left.is_zero() && !self.is_stopped() {
            let (start, stretch) = (Instant::now(), left.min(BETWEEN_CHECKPOINTS));
            while start.elapsed() < stretch {
                std::hint::spin_loop();
            }
            left -= stretch;
            if kind == Work::WithCheckpoints {
                gmp_core::checkpoint();
            }
        }
    }

    fn sched_group(&self, group: &Group) -> SchedGroup {
        let make = || {
            let live = SchedGroup::new(group.name(), group.weight());
            live.set_cap(group.cap()).expect("it was checked");
            live.with_priority(group.priority())
        };
        let mut state = self.lock();
        state
            .groups
            .entry(group.clone())
            .or_insert_with(make)
            .clone()
    }

    fn measure(&self) -> Replayed {
        let (ended, groups) = {
            let state = self.lock();
            (state.ended, state.groups.clone())
        };
        let cpu_time = |(group, live): (Group, SchedGroup)| (group, live.cpu_time());
        let cpu_times = groups.into_iter().map(cpu_time).collect();
        Replayed { ended, cpu_times }
    }

    /// A waiter reads the flag after it has queued its waker under the lock, so it either sees the
    /// flag or is woken here.
    fn stop(&self) -> Replayed {
        let replayed = self.measure();
        self.is_stopped.store(true, Relaxed);
        let mut state = self.lock();
        let semaphores = state.semaphores.values_mut();
        let waiters = Vec::from_iter(semaphores.flat_map(|it| it.waiters.drain(..)));
        drop(state);
        waiters.into_iter().for_each(|waiter| waiter.wake());
        replayed
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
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
        while self.with(number, |semaphore| semaphore.signals < needed) && !self.is_stopped() {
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
        let _ = self.outcome.send(self.measure());
    }
}
