//! Ending a runtime: its Gs first, then its threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Scheduler;
use crate::goroutine::{Goroutine, Runnable};
use crate::join::Aborted;
use crate::policy::Policy;
use crate::protocol::status::Ticket;
use crate::{State, Waker};

const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// A G that has delivered its result needs a moment more to leave its stack.
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

/// Returns how many Gs were leaked. With no grace, none is unwound.
pub(super) fn shut_down<Pol: Policy<Runnable>>(
    scheduler: &Scheduler<Pol>,
    grace: Option<Duration>,
) -> usize {
    scheduler.closing.store(true, Relaxed);
    let mut alive = scheduler.goroutines();
    let first_ticket = |g| Runnable::new(Arc::clone(g), Ticket::FIRST).claim();
    let unstarted: Vec<_> = alive.iter().filter_map(first_ticket).collect();
    if grace.is_some() {
        alive.iter().for_each(|g| g.status.interrupt());
        alive.iter().for_each(|g| Waker::of(Arc::clone(g)).wake());
    }
    for g in unstarted {
        g.cancel(Aborted::Shutdown);
    }
    if let Some(grace) = grace {
        await_ends(scheduler, &mut alive, grace);
    }
    let (mut leaving, leaked): (Vec<_>, Vec<_>) = alive.into_iter().partition(|g| g.has_result());
    await_ends(scheduler, &mut leaving, TIME_TO_LEAVE);

    scheduler.stopped.store(true, Relaxed);
    scheduler.idle.close();
    if let Some(monitor) = &scheduler.monitor {
        monitor.stop();
    }
    scheduler
        .crew
        .dismiss(!leaked.is_empty() || !leaving.is_empty());
    scheduler.poller.shut_down();
    leaked.iter().for_each(|g| g.abandon());
    leaked.iter().filter(|g| !g.has_result()).count()
}

/// Removes the Gs that end, until none is left or none has for a whole `grace`.
fn await_ends<Pol: Policy<Runnable>>(
    scheduler: &Scheduler<Pol>,
    alive: &mut Vec<Arc<Goroutine>>,
    grace: Duration,
) {
    let (mut last_end, mut pause) = (Instant::now(), Duration::from_micros(20));
    loop {
        let before = alive.len();
        alive.retain(|g| g.status.state() != State::Dead);
        if alive.len() < before {
            last_end = Instant::now();
        }
        if alive.is_empty() || last_end.elapsed() >= grace {
            return;
        }
        // A G that only passes checkpoints unwinds at one once it is asked.
        for thread in scheduler.crew.threads() {
            thread.attention.store(true, Relaxed);
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
