//! What a scene works with: random numbers, ways to spawn, and ways to vary its timing.

use std::fmt::Debug;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gmp::chan::{Receiver, bounded};
use gmp::{GoroutineBuilder, JoinHandle, Mode, Runtime};

use super::tracking::{self, Kind, Tracked};

/// Each goroutine has its own, so that a seed fixes its choices whatever the others do.
#[derive(Clone)]
pub(super) struct SceneContext {
    pub(super) rng: Rng,
    pub(super) runtime: Weak<Runtime>,
    /// A second runtime, which outlives the first.
    pub(super) second_runtime: Weak<Runtime>,
    pub(super) mode: Mode,
    pub(super) has_monitor: bool,
    /// gmp-intercept is on, and the mode lets it park.
    pub(super) std_waits_park: bool,
    /// Whether the scene can bear a goroutine with a thread of its own, whose std waits block it.
    pub(super) may_block_threads: bool,
    /// No resize goes below this.
    pub(super) fewest_procs: usize,
}

impl SceneContext {
    pub(super) fn fork(&mut self) -> Self {
        Self {
            rng: self.rng.fork(),
            ..self.clone()
        }
    }

    pub(super) fn number(&mut self, range: Range<usize>) -> usize {
        self.rng.usize(range)
    }

    pub(super) fn one_in(&mut self, chances: usize) -> bool {
        self.number(0..chances) == 0
    }

    /// Up to half a millisecond, and mostly far less, so that it races with other steps.
    pub(super) fn short_time(&mut self) -> Duration {
        let most = 1 << self.rng.u32(9..20);
        Duration::from_nanos(self.rng.u64(..most))
    }

    /// Mostly does nothing. Else it does one of the things that can move a goroutine to another
    /// thread, or let another one run.
    pub(super) fn maybe_pause(&mut self) {
        match self.number(0..16) {
            0 | 1 => gmp::yield_now(),
            2 => gmp::sleep(self.short_time()),
            3 => spin(self.short_time() / 4),
            4 => gmp::syscall(thread::yield_now),
            5 => gmp::checkpoint(),
            _ => {}
        }
    }

    /// Whether a scene can run whose waits in std must all park. If so, its goroutines' waits will.
    pub(super) fn prepare_to_park(&mut self) -> bool {
        self.may_block_threads = false;
        self.std_waits_park
    }

    /// Whether a scene can run that waits in std for another goroutine. A wait that blocks needs the
    /// monitor to retake its P. In shared mode, std's guards and thread handles would change hands.
    pub(super) fn prepare_to_block_or_park(&mut self) -> bool {
        (self.has_monitor && self.mode != Mode::Shared) || self.prepare_to_park()
    }

    /// Wraps `work` so that it is checked to run exactly once.
    pub(super) fn track_run<T, F: FnOnce(&mut Self) -> T>(
        &mut self,
        work: F,
    ) -> impl FnOnce() -> T + use<T, F> {
        let (mut cx, tracked) = (self.fork(), Tracked::new(Kind::Goroutine));
        move || {
            tracked.consume();
            work(&mut cx)
        }
    }

    /// Spawns a goroutine, now and then with options.
    #[track_caller]
    pub(super) fn spawn<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (work, builder) = (self.track_run(work), GoroutineBuilder::new());
        let builder = match self.number(0..64) {
            0..4 => builder.priority(self.rng.i32(-2..=2)),
            4..8 => builder.deadline(Instant::now() + self.short_time()),
            8 => builder.stack_size(512 << 10),
            9 if self.may_block_threads => builder.own_thread(),
            _ => return gmp::spawn(work),
        };
        builder.spawn(work).unwrap()
    }

    /// Runs `work` on a goroutine, on a plain thread or in the other runtime. No
    /// shutdown unwinds the last two, so `work` must end when its partners do.
    #[track_caller]
    pub(super) fn spawn_anywhere<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> AnyJoinHandle<T> {
        let (sender, result) = bounded(1);
        let work = move |cx: &mut Self| drop(sender.send(work(cx)));
        match (self.number(0..6), self.second_runtime.upgrade()) {
            (0, _) => drop(thread::spawn(self.track_run(work))),
            (1, Some(second_runtime)) => drop(second_runtime.spawn(self.track_run(work))),
            _ => drop(self.spawn(work)),
        }
        AnyJoinHandle(result)
    }

    /// Starts copies of `work` anywhere, and drops the original.
    #[track_caller]
    pub(super) fn spawn_copies<T: Send + 'static>(
        &mut self,
        count: Range<usize>,
        work: impl FnOnce(&mut Self) -> T + Clone + Send + 'static,
    ) -> Vec<AnyJoinHandle<T>> {
        let mut handles = Vec::new();
        for _ in 0..self.number(count) {
            handles.push(self.spawn_anywhere(work.clone()));
        }
        handles
    }
}

/// Joins what [`SceneContext::spawn_anywhere`] started, be it a goroutine or a thread.
pub(super) struct AnyJoinHandle<T>(Receiver<T>);

impl<T> AnyJoinHandle<T> {
    #[track_caller]
    pub(super) fn join(self) -> T {
        self.0.recv().or_shutdown()
    }
}

pub(super) fn sum(handles: Vec<AnyJoinHandle<usize>>) -> usize {
    handles.into_iter().map(AnyJoinHandle::join).sum()
}

/// Keeps the thread busy, with no call into the runtime.
pub(super) fn spin(duration: Duration) {
    let end = Instant::now() + duration;
    while Instant::now() < end {}
}

pub(super) trait OrShutdown<T> {
    /// As `unwrap`; but during a shutdown, which ends partners early, an error
    /// only ends the caller too.
    fn or_shutdown(self) -> T;
}

impl<T, E: Debug> OrShutdown<T> for Result<T, E> {
    #[track_caller]
    fn or_shutdown(self) -> T {
        if self.is_err() && tracking::is_shutting_down() {
            resume_unwind(Box::new("cut short"));
        }
        self.unwrap()
    }
}
