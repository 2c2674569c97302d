//! What a scene has at hand: dice, ways to spawn, and ways to waste time.

use std::fmt::Debug;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gmp::chan::{Receiver, bounded};
use gmp::{GoroutineBuilder, JoinHandle, Mode, Runtime};

use super::ledger::{self, Kind, Token};

/// Each goroutine has its own, so that a seed fixes its choices whatever the others do.
#[derive(Clone)]
pub(super) struct Stage {
    pub(super) dice: Rng,
    pub(super) runtime: Weak<Runtime>,
    /// A second runtime, which outlives the first.
    pub(super) neighbour: Weak<Runtime>,
    pub(super) mode: Mode,
    pub(super) has_monitor: bool,
    /// No resize goes below this.
    pub(super) fewest_procs: usize,
}

impl Stage {
    pub(super) fn fork(&mut self) -> Self {
        Self {
            dice: self.dice.fork(),
            ..self.clone()
        }
    }

    pub(super) fn number(&mut self, range: Range<usize>) -> usize {
        self.dice.usize(range)
    }

    pub(super) fn one_in(&mut self, chances: usize) -> bool {
        self.number(0..chances) == 0
    }

    /// Up to half a millisecond, and mostly far less, so that it races with other steps.
    pub(super) fn moment(&mut self) -> Duration {
        let most = 1 << self.dice.u32(9..20);
        Duration::from_nanos(self.dice.u64(..most))
    }

    /// Does nothing, or one of the things that can move a goroutine.
    pub(super) fn dawdle(&mut self) {
        match self.number(0..16) {
            0 | 1 => gmp::yield_now(),
            2 => gmp::sleep(self.moment()),
            3 => spin(self.moment() / 4),
            4 => gmp::syscall(thread::yield_now),
            5 => gmp::checkpoint(),
            _ => {}
        }
    }

    /// Wraps `work` so that the ledger sees it run.
    pub(super) fn counted<T, F: FnOnce(&mut Self) -> T>(
        &mut self,
        work: F,
    ) -> impl FnOnce() -> T + use<T, F> {
        let (mut stage, token) = (self.fork(), Token::new(Kind::Goroutine));
        move || {
            token.spend();
            work(&mut stage)
        }
    }

    /// Spawns a goroutine, now and then with options.
    #[track_caller]
    pub(super) fn spawn<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (work, builder) = (self.counted(work), GoroutineBuilder::new());
        let builder = match self.number(0..64) {
            0..4 => builder.priority(self.dice.i32(-2..=2)),
            4..8 => builder.deadline(Instant::now() + self.moment()),
            8 => builder.stack_size(512 << 10),
            9 => builder.own_thread(),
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
    ) -> Guest<T> {
        let (sender, result) = bounded(1);
        let work = move |stage: &mut Self| drop(sender.send(work(stage)));
        match (self.number(0..6), self.neighbour.upgrade()) {
            (0, _) => drop(thread::spawn(self.counted(work))),
            (1, Some(neighbour)) => drop(neighbour.spawn(self.counted(work))),
            _ => drop(self.spawn(work)),
        }
        Guest(result)
    }

    /// Starts copies of `work` anywhere, and drops the original.
    #[track_caller]
    pub(super) fn crowd<T: Send + 'static>(
        &mut self,
        count: Range<usize>,
        work: impl FnOnce(&mut Self) -> T + Clone + Send + 'static,
    ) -> Vec<Guest<T>> {
        let mut guests = Vec::new();
        for _ in 0..self.number(count) {
            guests.push(self.spawn_anywhere(work.clone()));
        }
        guests
    }
}

/// The result of [`Stage::spawn_anywhere`].
pub(super) struct Guest<T>(Receiver<T>);

impl<T> Guest<T> {
    #[track_caller]
    pub(super) fn join(self) -> T {
        self.0.recv().or_shutdown()
    }
}

pub(super) fn sum(guests: Vec<Guest<usize>>) -> usize {
    guests.into_iter().map(Guest::join).sum()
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
        if self.is_err() && ledger::is_shutting_down() {
            resume_unwind(Box::new("cut short"));
        }
        self.unwrap()
    }
}
