//! How a select chooses its case. As in Go's `selectgo`:
//!
//! 1. Lock every channel, in address order, so that two selects cannot deadlock.
//! 2. Try the cases in a random order, and take the first that is ready.
//! 3. If none is, enqueue a waiter for each, unlock, and park. Partners compete for the select's
//!    [`Selection`], so exactly one case wins. The other waiters are unlinked as they are dropped.
//!
//! No wake-up is lost, since the locks are held from the first try to the last enqueue. For the
//! same reason a select that finds nothing ready saw all its channels at one moment, and since it
//! has no waiter queued while it tries, it cannot pair with itself.

use std::pin::pin;
use std::time::Instant;

use smallvec::SmallVec;

use super::channel::{Passage, Selectable, Side, StepError};
use super::limit::{WaitLimit, has_passed};
use super::lock::{Guard, SpinLock, Wakeups};
use super::sync::{
    AtomicUsize, Operation, Ordering, Waker, choose_first, fresh_seed, now, park_until,
};
use super::timer::{Timer, TimerWaiter};
use super::waiter::{AnyChannel, CaseWaiters, Outcome, QueueId, Waiter, Want};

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
    pub(super) fn channel(&self) -> Option<&'a SpinLock<Erased<'a>>> {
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
pub(super) enum Selected {
    /// A reservation in its channel, which must be committed or released.
    Reservation,
    /// The message of its timer.
    Tick(Instant),
    /// Nothing: its channel is disconnected, or only readiness was asked for.
    Nothing,
}

/// Chooses one of `cases`, or none when `limit` runs out.
#[inline]
#[track_caller]
pub(super) fn choose<'a>(
    cases: &[Case<'a>],
    biased: bool,
    want: Want,
    limit: WaitLimit,
) -> Option<(Case<'a>, Selected)> {
    match Operation::at_checkpoint() {
        None => choose_now(cases, biased, want, limit),
        Some(operation) => choose_noted(operation, cases, biased, want, limit),
    }
}

/// Tells a recording of the case that wins. A send is noted later, once it has its message.
#[cold]
#[track_caller]
fn choose_noted<'a>(
    operation: Operation,
    cases: &[Case<'a>],
    biased: bool,
    want: Want,
    limit: WaitLimit,
) -> Option<(Case<'a>, Selected)> {
    // A select that only asks for readiness has no step, so its parks must be recorded.
    let operation = (want != Want::Readiness).then_some(operation);
    let (case, selected) = choose_now(cases, biased, want, limit)?;
    match (operation, case.source, selected) {
        (Some(operation), Source::Timer(timer), Selected::Tick(fired)) if timer.is_ticker() => {
            operation.note_sleep_until(fired)
        }
        (Some(operation), Source::Channel(channel), _) if case.side == Side::Recv => {
            let passage = match selected {
                Selected::Reservation => Passage::Received,
                _ => Passage::Closed,
            };
            let action = channel.0.lock().action(passage);
            operation.note(action);
        }
        _ => {}
    }
    Some((case, selected))
}

#[track_caller]
fn choose_now<'a>(
    cases: &[Case<'a>],
    biased: bool,
    want: Want,
    limit: WaitLimit,
) -> Option<(Case<'a>, Selected)> {
    // Also the order of enqueueing, which decides between cases on the same channel.
    let mut order = PerCase::new();
    cases.iter().for_each(|case| order.push(case));
    // These outlast a round, so that the select keeps its turn at each timer.
    let mut timers = TimerWaiters::default();
    let mut may_pair = true;
    loop {
        // The clock is read before the cases are tried, so that one that was ready in time is never
        // missed, however late this goroutine runs.
        let is_last_try = limit.is_over();
        let mut locked = Locked::default();
        locked.lock_all(cases);
        // In a fixed order, a case that is always ready would starve those after it.
        if !biased && order.len() > 1 {
            locked.shuffle(&mut order);
        }
        let ready = order
            .iter()
            .find_map(|&case| Some((*case, locked.try_case(case, want, &timers, may_pair)?)));
        match ready {
            Some((case, Ok(selected))) => return Some((case, selected)),
            Some((case, Err(Paired(channel)))) => {
                match wait_for_paired_select(locked, channel, &order, &mut timers, limit) {
                    Some(Outcome::Done) => return Some((case, Selected::Reservation)),
                    Some(Outcome::Retry) => {}
                    // A time limit has passed. For one round we pair with no select, or a queue of
                    // slow ones could hold us up one after another.
                    None => may_pair = false,
                }
            }
            None if is_last_try => return None,
            // That round passed over senders, so we must not wait for one without another look.
            None if !may_pair => may_pair = true,
            None => {
                if let Some(case) = wait_for_any(locked, &order, want, &mut timers, limit) {
                    return Some((case, Selected::Reservation));
                }
            }
        }
    }
}

/// The waiters of a select at its timers, each with the index of its case, and sorted by that.
/// It is `None` until the select waits, so that one which is ready at once has nothing to drop.
#[derive(Default)]
struct TimerWaiters<'a>(Option<SmallVec<[(usize, TimerWaiter<'a>); 2]>>);

impl<'a> TimerWaiters<'a> {
    /// Starts to wait at each timer of `cases`, unless we do already. Their order decides between
    /// cases on the same timer.
    fn start(&mut self, cases: &[&Case<'a>], want: Want) {
        if self.0.is_some() {
            return;
        }
        let waiters = self.0.insert(SmallVec::new());
        for case in cases {
            let waiter = match (case.timer(), want) {
                (None, _) => continue,
                (Some(timer), Want::Readiness) => TimerWaiter::Subscribed(timer.subscribe()),
                (Some(timer), _) => TimerWaiter::receiving(timer),
            };
            waiters.push((case.index, waiter));
        }
        waiters.sort_unstable_by_key(|(index, _)| *index);
    }

    /// Gives up our turns. A select does so before it waits for anything else, since other
    /// receivers may be relying on it to watch the clock.
    fn stop(&mut self) {
        self.0 = None;
    }

    fn get(&self, case: &Case) -> Option<&TimerWaiter<'a>> {
        let waiters = self.0.as_ref()?;
        let found = waiters.binary_search_by_key(&case.index, |(index, _)| *index);
        Some(&waiters[found.ok()?].1)
    }

    fn deadline(&self) -> Option<Instant> {
        let waiters = self.0.as_ref()?;
        waiters
            .iter()
            .filter_map(|(_, waiter)| waiter.deadline())
            .min()
    }
}

/// A receive case was paired with another select on this channel, and must wait for the message.
struct Paired<'a>(&'a SpinLock<Erased<'a>>);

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
        // A select may name a channel twice, and must lock it only once.
        for same in channels.chunk_by(|a, b| a.address() == b.address()) {
            self.guards.push(same[0].lock());
        }
    }

    fn position(&self, channel: &SpinLock<Erased>) -> usize {
        let found = self
            .guards
            .binary_search_by_key(&channel.address(), Guard::address);
        found.expect("every channel of the select is locked")
    }

    fn guard(&mut self, channel: &SpinLock<Erased>) -> &mut Guard<'a, Erased<'a>> {
        let position = self.position(channel);
        &mut self.guards[position]
    }

    fn shuffle(&mut self, order: &mut [&Case]) {
        if let Some(chosen) = choose_first(order.len()) {
            // An earlier round may have changed the order.
            order.sort_unstable_by_key(|case| case.index);
            return order.rotate_left(chosen);
        }
        let first = self.guards.first_mut();
        let seed = first.map_or_else(fresh_seed, |state| state.random());
        fastrand::Rng::with_seed(seed).shuffle(order);
    }

    /// `None` if the case is not ready.
    fn try_case(
        &mut self,
        case: &Case<'a>,
        want: Want,
        timers: &TimerWaiters,
        may_pair: bool,
    ) -> Option<Result<Selected, Paired<'a>>> {
        let nothing_if = |ready: bool| ready.then_some(Ok(Selected::Nothing));
        match (case.source, want) {
            (Source::Never, _) => None,
            (Source::Timer(timer), Want::Readiness) => nothing_if(timer.due()? <= now()),
            (Source::Timer(timer), _) => {
                let fired = timer.take(timers.get(case), &mut self.wakeups)?;
                Some(Ok(Selected::Tick(fired)))
            }
            (Source::Channel(channel), Want::Readiness) => {
                nothing_if(self.guard(channel.0).is_ready(case.side))
            }
            (Source::Channel(channel), _) => {
                let position = self.position(channel.0);
                let state = &mut self.guards[position];
                if !may_pair && case.side == Side::Recv && state.would_pair() {
                    return None;
                }
                match state.reserve(case.side, &mut self.wakeups) {
                    Ok(()) => Some(Ok(Selected::Reservation)),
                    Err(StepError::Disconnected) => Some(Ok(Selected::Nothing)),
                    Err(StepError::Paired) => Some(Err(Paired(channel.0))),
                    Err(StepError::Blocked) => None,
                }
            }
        }
    }
}

/// What the waiters of one blocked select share. It is decided once, by a compare-and-swap: for
/// the first case that finds a partner, or for none when the select gives up.
pub(super) struct Selection {
    // Relaxed throughout: it only picks the winner, whose outcome publishes the rest.
    winner: AtomicUsize,
    waker: Waker,
}

impl Selection {
    const UNDECIDED: usize = usize::MAX;
    const GAVE_UP: usize = usize::MAX - 1;

    pub(super) fn new() -> Self {
        Self {
            winner: AtomicUsize::new(Self::UNDECIDED),
            waker: Waker::current(),
        }
    }

    pub(super) fn is_undecided(&self) -> bool {
        self.winner.load(Ordering::Relaxed) == Self::UNDECIDED
    }

    pub(super) fn try_decide(&self, winner: usize) -> bool {
        self.winner
            .compare_exchange(
                Self::UNDECIDED,
                winner,
                Ordering::Relaxed,
                Ordering::Relaxed,
            )
            .is_ok()
    }

    pub(super) fn is_leaked(&self) -> bool {
        self.waker.is_leaked()
    }

    pub(super) fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Parks until a case wins and returns it, or gives up at the deadline, which may move.
    #[track_caller]
    pub(super) fn wait(&self, deadline: impl Fn() -> Option<Instant>) -> Option<usize> {
        loop {
            let winner = self.winner.load(Ordering::Relaxed);
            if winner != Self::UNDECIDED {
                return Some(winner);
            }
            let deadline = deadline();
            // Giving up is a decision too. If a partner gets in first, the next round finds it.
            if !has_passed(deadline) {
                park_until("select", deadline);
            } else if self.try_decide(Self::GAVE_UP) {
                return None;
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
    timers: &mut TimerWaiters<'a>,
    limit: WaitLimit,
) -> Option<Case<'a>> {
    let on_channels = || {
        cases
            .iter()
            .filter_map(|&case| Some((case, case.channel()?)))
    };
    // Every channel is still locked, so none has become ready since we tried it.
    let selection = Selection::new();
    let channels = on_channels().map(|(case, channel)| (channel, case.side));
    let waiters = pin!(CaseWaiters::new(&selection, want, channels));
    let waiters = waiters.as_ref();
    for (number, (case, channel)) in on_channels().enumerate() {
        waiters
            .get(number)
            .enqueue(locked.guard(channel), case.side.queue(), None);
    }
    drop(locked);

    // A timer does not compete for the selection. When one is due we give up, as at a timeout, and
    // the next round takes its message.
    timers.start(cases, want);
    let winner = selection.wait(|| limit.deadline_or(timers.deadline()))?;
    timers.stop();
    // The partner that won the selection may not have stored the outcome yet. If it is a select
    // that sends, it has yet to compute the message.
    let (waiter, (case, channel)) = (waiters.get(winner), on_channels().nth(winner)?);
    // That select's message goes to the oldest paired receiver. So we may be left with another
    // select, one that has not even run yet.
    if case.side == Side::Recv && !waiter.has_outcome() && gives_up_on_select(&waiter, cases, limit)
    {
        return None;
    }
    if waiter.wait("select") == Outcome::Retry {
        return None;
    }
    // The receiver that woke us to send may have timed out while we waited to run.
    let is_reserved = case.side == Side::Recv || channel.lock().confirm_send();
    is_reserved.then_some(*case)
}

/// Waits for the message of the select that a receive case was paired with. With [`Outcome::Done`]
/// it is reserved for us. `None` if the timeout or a timer of `cases` came before that select ran.
#[track_caller]
fn wait_for_paired_select<'a>(
    mut locked: Locked<'a>,
    channel: &'a SpinLock<Erased<'a>>,
    cases: &[&Case<'a>],
    timers: &mut TimerWaiters<'a>,
    limit: WaitLimit,
) -> Option<Outcome> {
    let waiter = pin!(Waiter::reserving(channel, Side::Recv));
    let waker = Some(Waker::current());
    waiter
        .as_ref()
        .enqueue(locked.guard(channel), QueueId::Paired, waker);
    // This also wakes the other select.
    drop(locked);

    timers.stop();
    // A select with a plain `default` waits as `try_recv` does.
    if !matches!(limit, WaitLimit::NoWait) && gives_up_on_select(&waiter, cases, limit) {
        return None;
    }
    Some(waiter.wait("select"))
}

/// Parks a paired receiver until it has an outcome, or the timeout or a timer of `cases` comes.
/// Returns whether it has then called off a select that had yet to run, and has left the queue.
#[track_caller]
fn gives_up_on_select<'a>(
    waiter: &Waiter<'_, Erased<'a>>,
    cases: &[&Case<'a>],
    limit: WaitLimit,
) -> bool {
    // We may be unable to leave when a timer is due, so we only watch them, and hold no turn.
    let mut watched = TimerWaiters::default();
    watched.start(cases, Want::Readiness);
    waiter.time_out("select", QueueId::Paired, &|| {
        limit.deadline_or(watched.deadline())
    })
}
