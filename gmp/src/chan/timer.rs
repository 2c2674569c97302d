//! Channels that deliver the time. Nothing runs behind them: receivers compare the clock with the
//! next due time, and park until then.
//!
//! A message that is for one receiver goes to the one that has waited longest in the timer's
//! [queue](super::timer_queue). Such a receiver is in one of three states:
//!
//! | a receiver is | until |
//! |---|---|
//! | queued | someone finds the timer due and assigns it the message, or it leaves |
//! | assigned a message, and woken | it takes the message; or it leaves and so gives it back; or a stop or a reset withdraws it |
//! | neither | it next asks how long to sleep, which puts it in the queue at its old position |
//!
//! Those who take no message away from others [subscribe](Timer::subscribe) instead, and each
//! sleeps until the due time: the waiters of a context, whose end is for all of them, and
//! `Select::ready`.
//!
//! Nobody oversleeps a timer that is moved earlier. A waiter queues or subscribes and then reads
//! the due time; whoever moves it does so under the same lock, and wakes all who sleep until it.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll, Wake};
use std::time::{Duration, Instant};

use super::limit::{WaitLimit, has_passed};
use super::lock::{SpinLock, Wakeups};
use super::sync::{Operation, ScheduledWake, Waker, current_goroutine, now, park_until};
use super::timer_queue::{Origin, Position, Sleeper, TimerQueue};

/// What follows a message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    Never,
    Every(Duration),
    /// The same message, at once and for every receiver.
    Always,
}

pub(crate) struct Timer {
    schedule: SpinLock<Schedule>,
    /// Whether it repeats [always](Repeat::Always), which never changes.
    is_for_all: bool,
    /// What moves it, and so must live as long as any receiver.
    _owner: Option<Arc<dyn Send + Sync>>,
}

struct Schedule {
    /// When the next message is due, if ever.
    due: Option<Instant>,
    repeat: Repeat,
    /// By the number of their subscription. A slab would keep its peak.
    subscribers: BTreeMap<u64, Waker>,
    queue: TimerQueue,
    /// The messages of receivers that have been woken and have yet to run.
    assigned: BTreeMap<Position, Instant>,
    /// The newest message that was taken or assigned.
    newest: Option<Instant>,
    /// Has the timer thread look at the due time for the futures in the queue.
    next_wake: Option<Box<ScheduledWake>>,
}

impl Schedule {
    fn move_to(&mut self, due: Option<Instant>, wakeups: &mut Wakeups) {
        // Those who sleep until a time that is now too early find that out when they wake.
        if due.is_some_and(|new| self.due.is_none_or(|old| new < old)) {
            for subscriber in self.subscribers.values() {
                wakeups.push(subscriber.clone());
            }
            self.queue.wake_leaders(wakeups);
        }
        self.due = due;
    }

    /// Takes the message that is due at `now`, if there is one, and schedules the next.
    fn pop_due(&mut self, now: Instant) -> Option<Instant> {
        let fired = self.due.filter(|&due| due <= now)?;
        self.newest = Some(fired);
        self.due = match self.repeat {
            Repeat::Never => None,
            Repeat::Every(period) => next_tick(fired, period, now),
            Repeat::Always => Some(fired),
        };
        Some(fired)
    }

    /// Assigns what is due at `now` to the receivers that are queued ahead of `caller`, or to any
    /// if the caller has no position.
    fn serve_queue(&mut self, now: Instant, caller: Option<Position>, wakeups: &mut Wakeups) {
        while self.due.is_some_and(|due| due <= now)
            && let Some(first) = self.queue.first()
            && caller.is_none_or(|caller| first < caller)
        {
            // A leaked goroutine would never take the message, so it only loses its place.
            let is_leaked = self.queue.is_leaked(first);
            // Nor may a future that is never polled again keep the only message. It is just woken.
            let is_only_woken = self.repeat == Repeat::Never && self.queue.is_future(first);
            if !is_leaked
                && !is_only_woken
                && let Some(fired) = self.pop_due(now)
            {
                self.assigned.insert(first, fired);
            }
            if let Some(sleeper) = self.queue.remove(first, self.due.is_none(), wakeups) {
                wakeups.push(sleeper.waker);
            }
        }
    }

    fn take(
        &mut self,
        now: Instant,
        caller: Option<Position>,
        wakeups: &mut Wakeups,
    ) -> Option<Instant> {
        if let Some(fired) = caller.and_then(|caller| self.assigned.remove(&caller)) {
            return Some(fired);
        }
        self.serve_queue(now, caller, wakeups);
        self.pop_due(now)
    }
}

impl Timer {
    pub(super) fn is_ticker(&self) -> bool {
        matches!(self.schedule.lock().repeat, Repeat::Every(_))
    }

    pub(crate) fn new(due: Option<Instant>, repeat: Repeat) -> Self {
        Self {
            schedule: SpinLock::new(Schedule {
                due,
                repeat,
                subscribers: BTreeMap::new(),
                queue: TimerQueue::default(),
                assigned: BTreeMap::new(),
                newest: None,
                next_wake: None,
            }),
            is_for_all: repeat == Repeat::Always,
            _owner: None,
        }
    }

    pub(crate) fn owned_by(self, owner: Arc<dyn Send + Sync>) -> Self {
        Self {
            _owner: Some(owner),
            ..self
        }
    }

    pub(crate) fn due(&self) -> Option<Instant> {
        self.schedule.lock().due
    }

    /// Takes a message that is due, unless someone has waited for it longer than `waiter`. A caller
    /// that has not waited yet comes after all who do.
    pub(super) fn take(
        &self,
        waiter: Option<&TimerWaiter>,
        wakeups: &mut Wakeups,
    ) -> Option<Instant> {
        let (now, position) = (now(), waiter.and_then(TimerWaiter::position));
        self.schedule.lock().take(now, position, wakeups)
    }

    /// Replaces the schedule. Returns whether that withdrew a message, due already or not.
    pub(crate) fn reschedule(&self, due: Option<Instant>, repeat: Repeat) -> bool {
        let mut wakeups = Wakeups::default();
        let mut schedule = self.schedule.lock();
        let was_pending = schedule.due.is_some() || !schedule.assigned.is_empty();
        // Their receivers have been woken. They find no message, and go back into the queue.
        schedule.assigned.clear();
        schedule.repeat = repeat;
        schedule.move_to(due, &mut wakeups);
        was_pending
    }

    /// Makes a message due now, unless one is already.
    pub(crate) fn fire(&self) {
        let (now, mut wakeups) = (now(), Wakeups::default());
        let mut schedule = self.schedule.lock();
        let due = schedule.due.map_or(now, |due| due.min(now));
        schedule.move_to(Some(due), &mut wakeups);
    }

    /// Until the result is dropped, the caller is woken whenever the timer is moved earlier.
    pub(crate) fn subscribe(&self) -> Subscription<'_> {
        self.subscribe_with(Waker::current())
    }

    fn subscribe_with(&self, waker: Waker) -> Subscription<'_> {
        let subscribers = &mut self.schedule.lock().subscribers;
        let key = subscribers.last_key_value().map_or(0, |(last, _)| last + 1);
        subscribers.insert(key, waker);
        Subscription { timer: self, key }
    }

    /// Does for the futures in the queue what a leader does: serves the queue, and arranges to be
    /// called again, by the timer thread, when the next message is due.
    fn lead_futures(self: &Arc<Self>) {
        let (now, mut wakeups) = (now(), Wakeups::default());
        let mut schedule = self.schedule.lock();
        schedule.serve_queue(now, None, &mut wakeups);
        let due = schedule.due.filter(|_| schedule.queue.has_futures());
        schedule.next_wake = due.map(|due| Box::new(ScheduledWake::new(due, self.waker())));
    }

    /// A waker that calls [`Self::lead_futures`]. The timer holds one only while futures wait.
    fn waker(self: &Arc<Self>) -> Waker {
        task::Waker::from(self.clone()).into()
    }
}

impl Wake for Timer {
    fn wake(self: Arc<Self>) {
        self.lead_futures();
    }
}

pub(crate) struct Subscription<'a> {
    timer: &'a Timer,
    key: u64,
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        // A future's waker is user code, so it is dropped after the lock is released.
        let _waker = self.timer.schedule.lock().subscribers.remove(&self.key);
    }
}

/// A receiver's position in the queue, which it gives up when this is dropped.
pub(super) struct Queued<'a> {
    timer: &'a Timer,
    position: Position,
}

impl<'a> Queued<'a> {
    /// Also tells whether the queue is empty.
    fn new(timer: &'a Timer) -> (Self, bool) {
        let mut schedule = timer.schedule.lock();
        let position = schedule.queue.new_position();
        (Self { timer, position }, schedule.queue.first().is_none())
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let mut wakeups = Wakeups::default();
        let mut schedule = self.timer.schedule.lock();
        let is_stopped = schedule.due.is_none();
        let _sleeper = schedule
            .queue
            .remove(self.position, is_stopped, &mut wakeups);
        // A message that we did not take is due again. If a later tick has gone out since, ours
        // is skipped, as for any slow receiver: ticks never arrive out of order.
        let untaken = schedule.assigned.remove(&self.position);
        if untaken.is_some() && untaken == schedule.newest {
            schedule.move_to(untaken, &mut wakeups);
        }
        // Before the sleeper is dropped, since a future's waker is user code.
        drop(schedule);
    }
}

/// A goroutine or a thread that waits for a timer.
pub(super) enum TimerWaiter<'a> {
    Queued(Queued<'a>, Origin),
    Subscribed(Subscription<'a>),
}

impl<'a> TimerWaiter<'a> {
    /// A waiter that means to take a message.
    pub(super) fn receiving(timer: &'a Timer) -> Self {
        if timer.is_for_all {
            return Self::Subscribed(timer.subscribe());
        }
        let (queued, is_first) = Queued::new(timer);
        Self::Queued(
            queued,
            if is_first {
                Origin::Alone
            } else {
                Origin::current()
            },
        )
    }

    fn position(&self) -> Option<Position> {
        match self {
            Self::Queued(queued, _) => Some(queued.position),
            Self::Subscribed(_) => None,
        }
    }

    /// When the waiter must look at the timer again, even if nobody wakes it. Call it before every
    /// park, since it is also what puts the waiter in the queue.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let (&Queued { timer, position }, origin) = match self {
            Self::Queued(queued, origin) => (queued, origin),
            Self::Subscribed(subscription) => return subscription.timer.due(),
        };
        let mut schedule = timer.schedule.lock();
        if let Some(&fired) = schedule.assigned.get(&position) {
            // That is in the past, so the waiter looks at once.
            return Some(fired);
        }
        if schedule.queue.is_leader(position).is_none() {
            let sleeper = Sleeper {
                waker: Waker::current(),
                polled_on: None,
            };
            schedule
                .queue
                .insert(position, sleeper, origin.clone(), || None);
        }
        schedule
            .due
            .filter(|_| schedule.queue.is_leader(position) == Some(true))
    }
}

/// The first instant after `now` that is a whole number of periods from `fired`.
fn next_tick(fired: Instant, period: Duration, now: Instant) -> Option<Instant> {
    let into_period = (now - fired).as_nanos().checked_rem(period.as_nanos());
    now.checked_add(period - Duration::from_nanos_u128(into_period.unwrap_or(0)))
}

/// Waits for a message from `timer`. With no timer there is never one.
#[track_caller]
pub(super) fn recv(timer: Option<&Timer>, limit: WaitLimit) -> Option<Instant> {
    // A tick is due whenever its receiver comes. Any other timer is recorded as its park is.
    let operation = Operation::at_checkpoint().filter(|_| timer.is_some_and(Timer::is_ticker));
    let _subscription = limit.subscribe();
    // It lasts from the first park to the end, so that a stray wake-up costs us no turn.
    let mut waiter = None;
    loop {
        // Read first, so that a message due before the deadline is never missed.
        let is_over = limit.is_over();
        let fired = timer.and_then(|timer| timer.take(waiter.as_ref(), &mut Wakeups::default()));
        if fired.is_some() || is_over {
            if let Some((operation, fired)) = operation.zip(fired) {
                operation.note_sleep_until(fired);
            }
            return fired;
        }
        let due = timer.and_then(|timer| {
            waiter
                .get_or_insert_with(|| TimerWaiter::receiving(timer))
                .deadline()
        });
        let deadline = limit.deadline_or(due);
        if !has_passed(deadline) {
            park_until("chan receive", deadline);
        }
    }
}

/// As [`recv`], for a future.
pub(super) async fn recv_async(timer: &Arc<Timer>) -> Instant {
    if timer.is_for_all {
        return recv_as_subscriber(timer).await;
    }
    let (queued, _) = Queued::new(timer);
    poll_fn(|context| {
        let sleeper = Sleeper {
            waker: context.waker().clone().into(),
            polled_on: current_goroutine(),
        };
        let (now, mut wakeups) = (now(), Wakeups::default());
        let mut schedule = timer.schedule.lock();
        if let Some(fired) = schedule.take(now, Some(queued.position), &mut wakeups) {
            return Poll::Ready(fired);
        }
        let is_first_future = !schedule.queue.has_futures();
        let leader = || Some(timer.waker());
        let _stale = schedule
            .queue
            .insert(queued.position, sleeper, Origin::Futures, leader);
        drop(schedule);
        if is_first_future {
            timer.lead_futures();
        }
        Poll::Pending
    })
    .await
}

async fn recv_as_subscriber(timer: &Timer) -> Instant {
    let mut _wakeups_asked_for = None;
    poll_fn(|context| {
        let waker = || Waker::from(context.waker().clone());
        // Before we look, so that a cancellation comes either before the look or as a wake-up.
        let subscription = timer.subscribe_with(waker());
        if let Some(fired) = timer.take(None, &mut Wakeups::default()) {
            return Poll::Ready(fired);
        }
        _wakeups_asked_for = Some((
            subscription,
            timer.due().map(|due| ScheduledWake::new(due, waker())),
        ));
        Poll::Pending
    })
    .await
}
