//! The timer thread, which wakes futures at a time.
//!
//! A goroutine or a thread parks until its own deadline. A future cannot, and its executor is
//! unknown to us, so one thread keeps the times of all of them. It runs only while there are any.
//!
//! No wake-up is late: whoever schedules the earliest one unparks the thread, and an unpark that
//! comes before the park is kept. The thread decides to exit under the lock, so whoever schedules a
//! wake-up after that starts another.

use std::io;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use gmp_core::Waker;

use super::queue::{DeadlineQueue, Key};
use super::virtual_wake::VirtualWake;
use crate::util::ShortLock;

/// How long the thread stays with nothing to do, so that a ticker does not start one for each tick.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

static TIMER_THREAD: ShortLock<TimerThread> = ShortLock::new(TimerThread {
    wakers: DeadlineQueue::new(),
    thread: None,
});

struct TimerThread {
    wakers: DeadlineQueue<Waker>,
    thread: Option<Thread>,
}

/// A wake-up at a time by the caller's clock. Dropping it calls the wake-up off.
#[expect(dead_code, reason = "each is kept for its destructor")]
pub(crate) enum ScheduledWake {
    Real(RealWake),
    Virtual(VirtualWake),
}

impl ScheduledWake {
    /// # Panics
    /// If the system refuses the thread.
    pub(crate) fn new(due: Instant, waker: Waker) -> Self {
        match VirtualWake::new(due, waker) {
            Ok(wake) => Self::Virtual(wake),
            Err(waker) => Self::Real(RealWake::new(due, waker)),
        }
    }
}

/// A wake-up that the timer thread will make.
pub(crate) struct RealWake(Key);

impl RealWake {
    fn new(due: Instant, waker: Waker) -> Self {
        let (scheduled, started) = TIMER_THREAD.with(|timers| {
            let is_earliest = timers.wakers.next_due().is_none_or(|next| due < next);
            let key = timers.wakers.insert(due, waker);
            (Self(key), timers.start_or_unpark(is_earliest))
        });
        // Only now that the lock is free, since the unwind drops `scheduled`, which takes it.
        started.expect("a thread to wake futures that await timers");
        scheduled
    }
}

impl Drop for RealWake {
    fn drop(&mut self) {
        // A future's waker is user code, so it is dropped outside the lock.
        let _waker = TIMER_THREAD.with(|timers| {
            let waker = timers.wakers.remove(self.0)?;
            // The thread may be asleep until a distant time, and should start to count as idle now.
            if timers.wakers.next_due().is_none() {
                timers.thread.iter().for_each(Thread::unpark);
            }
            Some(waker)
        });
    }
}

enum Step {
    Wake(Waker),
    Sleep(Instant),
    Exit,
}

impl TimerThread {
    fn start_or_unpark(&mut self, is_earliest: bool) -> io::Result<()> {
        match &self.thread {
            Some(thread) if is_earliest => thread.unpark(),
            // It will wake for an earlier time, and look at the queue again then.
            Some(_) => {}
            None => {
                let builder = thread::Builder::new().name("gmp-timers".into());
                self.thread = Some(
                    gmp_core::spawn_helper_thread(builder, run)?
                        .thread()
                        .clone(),
                );
            }
        }
        Ok(())
    }

    fn next_step(&mut self, now: Instant, idle_since: &mut Option<Instant>) -> Step {
        if let Some(due) = self.wakers.next_due() {
            *idle_since = None;
            return self
                .wakers
                .pop_due(now)
                .map_or(Step::Sleep(due), Step::Wake);
        }
        let exit_at = *idle_since.get_or_insert(now) + IDLE_TIMEOUT;
        if now < exit_at {
            return Step::Sleep(exit_at);
        }
        self.thread = None;
        Step::Exit
    }
}

fn run() {
    let mut idle_since = None;
    loop {
        let now = Instant::now();
        // Each step is chosen under the lock and taken outside it.
        match TIMER_THREAD.with(|timers| timers.next_step(now, &mut idle_since)) {
            Step::Wake(waker) => waker.wake(),
            Step::Sleep(until) => thread::park_timeout(until - now),
            Step::Exit => return,
        }
    }
}
