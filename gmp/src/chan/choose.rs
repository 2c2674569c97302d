//! How a select chooses its case. As in Go's `selectgo`:
//!
//! 1. Lock every channel, in address order, so that two selects cannot deadlock.
//! 2. Try the cases in a random order, and take the first that is ready.
//! 3. If none is, enqueue a waiter for each, unlock, and park. Partners compete for the select's
//!    [`Selection`], so exactly one case wins. The other waiters are unlinked as they are dropped.
//!
//! No wake-up is lost, since the locks are held from the first try to the last enqueue. For the same
//! reason a select that finds nothing ready saw all its channels at one moment, and since it has no
//! waiter queued while it tries, it cannot pair with itself.

use std::pin::pin;
use std::time::Instant;

use smallvec::SmallVec;

use super::lock::{Guard, Lock};
use super::state::{Miss, Selectable, Side};
use super::sync::{Waker, checkpoint, fresh_seed, now};
use super::timer::Timer;
use super::waiter::{AnyChannel, CaseWaiters, Line, Outcome, Waiter, Want};
use super::wake::{Patience, Selection, Wakeups};

/// A list with one item for each case. Most selects are small enough not to allocate. Hot paths
/// fill one in place, since moving it just after the writes stalls the processor.
pub(super) type PerCase<T> = SmallVec<[T; 4]>;

type Erased<'a> = dyn Selectable + 'a;

#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    /// The number by which the user knows it.
    pub(super) index: usize,
    pub(super) side: Side,
    pub(super) source: Source<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Channel(AnyChannel<'a>),
    Timer(&'a Timer),
    Never,
}

impl<'a> Case<'a> {
    pub(super) fn channel(&self) -> Option<&'a Lock<Erased<'a>>> {
        match self.source {
            Source::Channel(channel) => Some(channel.0),
            Source::Timer(_) | Source::Never => None,
        }
    }

    fn timer(&self) -> Option<&'a Timer> {
        match self.source {
            Source::Timer(timer) => Some(timer),
            Source::Channel(_) | Source::Never => None,
        }
    }
}

/// What the chosen case holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grant {
    /// A reservation in its channel, which must be committed or released.
    Reservation,
    /// The message of its timer.
    Tick(Instant),
    /// Nothing: its channel is disconnected, or only notice was wanted.
    Nothing,
}

/// Chooses one of `cases`, or none when `patience` runs out.
#[track_caller]
pub(super) fn choose<'a>(
    cases: &[Case<'a>],
    biased: bool,
    want: Want,
    patience: Patience,
) -> Option<(Case<'a>, Grant)> {
    checkpoint();
    // Also the order of enqueueing, which decides between cases on the same channel.
    let mut order = PerCase::new();
    cases.iter().for_each(|case| order.push(case));
    loop {
        let is_last_try = patience.is_over();
        let mut locked = Locked::default();
        locked.lock_all(cases);
        if !biased && order.len() > 1 {
            locked.shuffle(&mut order);
        }
        let ready = order
            .iter()
            .find_map(|&case| Some((*case, locked.try_case(case, want)?)));
        let reserved = match ready {
            Some((case, Ok(grant))) => return Some((case, grant)),
            Some((case, Err(Promised(channel)))) => {
                wait_for_promise(locked, channel).then_some(case)
            }
            None if is_last_try => return None,
            None => wait_for_any(locked, &order, want, patience),
        };
        if let Some(case) = reserved {
            return Some((case, Grant::Reservation));
        }
    }
}

/// A receive case was paired with another select on this channel, and must wait for the message.
struct Promised<'a>(&'a Lock<Erased<'a>>);

/// The locks of all the channels of a select.
#[derive(Default)]
struct Locked<'a> {
    /// Sorted by address.
    guards: PerCase<Guard<'a, Erased<'a>>>,
    /// Dropped after the guards.
    wakeups: Wakeups,
}

impl<'a> Locked<'a> {
    fn lock_all(&mut self, cases: &[Case<'a>]) {
        let mut channels = PerCase::new();
        for channel in cases.iter().filter_map(Case::channel) {
            channels.push(channel);
        }
        channels.sort_unstable_by_key(|channel| channel.address());
        for same in channels.chunk_by(|a, b| a.address() == b.address()) {
            self.guards.push(same[0].lock());
        }
    }

    fn position(&self, channel: &Lock<Erased>) -> usize {
        let found = self
            .guards
            .binary_search_by_key(&channel.address(), Guard::address);
        found.expect("every channel of the select is locked")
    }

    fn guard(&mut self, channel: &Lock<Erased>) -> &mut Guard<'a, Erased<'a>> {
        let position = self.position(channel);
        &mut self.guards[position]
    }

    fn shuffle(&mut self, order: &mut [&Case]) {
        let first = self.guards.first_mut();
        let seed = first.map_or_else(fresh_seed, |state| state.random());
        fastrand::Rng::with_seed(seed).shuffle(order);
    }

    fn try_case(&mut self, case: &Case<'a>, want: Want) -> Option<Result<Grant, Promised<'a>>> {
        let nothing_if = |ready: bool| ready.then_some(Ok(Grant::Nothing));
        match (case.source, want) {
            (Source::Never, _) => None,
            (Source::Timer(timer), Want::Notice) => nothing_if(timer.due()? <= now()),
            (Source::Timer(timer), _) => Some(Ok(Grant::Tick(timer.take(now())?))),
            (Source::Channel(channel), Want::Notice) => {
                nothing_if(self.guard(channel.0).is_ready(case.side))
            }
            (Source::Channel(channel), _) => {
                let position = self.position(channel.0);
                match self.guards[position].reserve(case.side, &mut self.wakeups) {
                    Ok(()) => Some(Ok(Grant::Reservation)),
                    Err(Miss::Disconnected) => Some(Ok(Grant::Nothing)),
                    Err(Miss::Promised) => Some(Err(Promised(channel.0))),
                    Err(Miss::Blocked) => None,
                }
            }
        }
    }
}

/// Waits on every case. Returns the one that got a reservation, or `None` to try them all again.
#[track_caller]
fn wait_for_any<'a>(
    mut locked: Locked<'a>,
    cases: &[&Case<'a>],
    want: Want,
    patience: Patience,
) -> Option<Case<'a>> {
    let on_channels = || {
        cases
            .iter()
            .filter_map(|&case| Some((case, case.channel()?)))
    };
    let selection = Selection::new();
    let homes = on_channels().map(|(case, channel)| (channel, case.side));
    let waiters = pin!(CaseWaiters::new(&selection, want, homes));
    let waiters = waiters.as_ref();
    for (number, (case, channel)) in on_channels().enumerate() {
        waiters
            .get(number)
            .enqueue(locked.guard(channel), case.side.line(), None);
    }
    drop(locked);

    let timers = || cases.iter().filter_map(|case| case.timer());
    let mut enrolled = PerCase::new();
    enrolled.extend(timers().filter_map(Timer::enrol));
    let first_due = || timers().filter_map(Timer::due).min();
    let winner = selection.wait(|| patience.deadline_or(first_due()))?;
    let outcome = waiters.get(winner).wait("select", None);
    let (case, _) = on_channels().nth(winner)?;
    (outcome == Some(Outcome::Done)).then_some(*case)
}

/// Returns whether the promised message came, and is now reserved for us.
#[track_caller]
fn wait_for_promise<'a>(mut locked: Locked<'a>, channel: &'a Lock<Erased<'a>>) -> bool {
    let waiter = pin!(Waiter::reserving(channel, Side::Recv));
    let waker = Some(Waker::current());
    waiter
        .as_ref()
        .enqueue(locked.guard(channel), Line::Promised, waker);
    drop(locked);
    waiter.wait("select", None) == Some(Outcome::Done)
}
