//! A select over cases that are known only at run time.

use std::time::{Duration, Instant};
use std::{fmt, mem, ptr};

use super::channel::{Passage, Selectable, Side};
use super::choose::{Case, Selected, Source, choose};
use super::error::{
    ReadyTimeoutError, RecvError, SelectTimeoutError, SendError, TryReadyError, TrySelectError,
};
use super::limit::WaitLimit;
use super::lock::Wakeups;
use super::receiver::{Flavor, Receiver};
use super::sender::Sender;
use super::sync::{Operation, Site, switch_point};
use super::waiter::{AnyChannel, Packet, Want, unpack};

/// Waits on several channel operations, like `select!`, when the cases are known only at run time.
///
/// A case is ready when it can go through or its channel is disconnected. Of several ready cases,
/// each is as likely to be chosen. [`select`](Self::select) and its kin reserve the chosen
/// operation, which you then complete; [`ready`](Self::ready) and its kin only name it, and someone
/// else may get there first.
///
/// ```
/// use gmp::chan::{Select, unbounded};
///
/// let (senders, receivers): (Vec<_>, Vec<_>) = (0..3).map(|_| unbounded()).unzip();
/// senders[2].send("hello").unwrap();
///
/// let mut select = Select::new();
/// for receiver in &receivers {
///     select.recv(receiver);
/// }
/// let chosen = select.select();
/// let index = chosen.index();
/// assert_eq!((index, chosen.recv(&receivers[index])), (2, Ok("hello")));
/// ```
#[derive(Clone, Default)]
pub struct Select<'a> {
    /// Sorted by index.
    cases: Cases<'a>,
    next_index: usize,
    biased: bool,
}

/// A list that needs no allocation for a few cases. A `SmallVec` would do, but for its destructor:
/// the borrow checker would not let a channel be dropped or moved while the `Select` is in scope.
#[derive(Clone)]
enum Cases<'a> {
    Inline([Case<'a>; INLINE_CASES], usize),
    Heap(Vec<Case<'a>>),
}

const INLINE_CASES: usize = 4;

impl Default for Cases<'_> {
    #[inline]
    fn default() -> Self {
        let unused = Case {
            index: 0,
            side: Side::Recv,
            source: Source::Never,
        };
        Self::Inline([unused; INLINE_CASES], 0)
    }
}

impl<'a> Cases<'a> {
    #[inline]
    fn as_slice(&self) -> &[Case<'a>] {
        match self {
            Self::Inline(cases, len) => &cases[..*len],
            Self::Heap(cases) => cases,
        }
    }

    #[inline]
    fn push(&mut self, case: Case<'a>) {
        match self {
            Self::Inline(cases, len @ ..INLINE_CASES) => {
                cases[*len] = case;
                *len += 1;
            }
            Self::Inline(cases, _) => {
                let mut all = Vec::with_capacity(2 * INLINE_CASES);
                all.extend_from_slice(cases);
                all.push(case);
                *self = Self::Heap(all);
            }
            Self::Heap(cases) => cases.push(case),
        }
    }

    fn remove(&mut self, position: usize) {
        match self {
            Self::Inline(cases, len) => {
                cases.copy_within(position + 1.., position);
                *len -= 1;
            }
            Self::Heap(cases) => _ = cases.remove(position),
        }
    }
}

impl<'a> Select<'a> {
    /// Makes a select with no cases.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a select that, of several ready cases, chooses the one that was added first.
    pub fn new_biased() -> Self {
        Self {
            biased: true,
            ..Self::default()
        }
    }

    /// Adds a send, and returns its index. Indices count up from zero.
    pub fn send<T>(&mut self, sender: &'a Sender<T>) -> usize {
        self.add(Side::Send, sender.source())
    }

    /// Adds a receive, and returns its index. Indices count up from zero.
    pub fn recv<T>(&mut self, receiver: &'a Receiver<T>) -> usize {
        self.add(Side::Recv, receiver.source())
    }

    #[inline]
    fn add(&mut self, side: Side, source: Source<'a>) -> usize {
        let index = self.next_index;
        self.next_index += 1;
        self.cases.push(Case {
            index,
            side,
            source,
        });
        index
    }

    /// Removes a case. The others keep their indices.
    ///
    /// # Panics
    /// If there is no such case.
    #[track_caller]
    pub fn remove(&mut self, index: usize) {
        match self
            .cases
            .as_slice()
            .binary_search_by_key(&index, |case| case.index)
        {
            Ok(position) => self.cases.remove(position),
            Err(_) => panic!("this select has no case with index {index}"),
        }
    }

    /// Waits until a case is ready, and reserves it.
    ///
    /// # Panics
    /// If there are no cases.
    #[track_caller]
    #[doc(alias = "selectgo")]
    pub fn select(&mut self) -> SelectedOperation<'a> {
        self.assert_has_cases();
        self.reserve(WaitLimit::Forever).expect("no deadline")
    }

    /// Reserves a case that is ready now.
    #[track_caller]
    #[inline]
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        self.reserve(WaitLimit::NoWait).ok_or(TrySelectError)
    }

    /// Like [`select`](Self::select), but gives up after `timeout`.
    #[track_caller]
    #[inline]
    pub fn select_timeout(
        &mut self,
        timeout: Duration,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.reserve(WaitLimit::timeout(timeout))
            .ok_or(SelectTimeoutError)
    }

    /// Like [`select`](Self::select), but gives up at `deadline`.
    #[track_caller]
    pub fn select_deadline(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.reserve(WaitLimit::Until(deadline))
            .ok_or(SelectTimeoutError)
    }

    /// Waits until a case is ready, and returns its index. Follow it with `try_send` or `try_recv`.
    ///
    /// # Panics
    /// If there are no cases.
    #[track_caller]
    pub fn ready(&mut self) -> usize {
        self.assert_has_cases();
        self.find_ready(WaitLimit::Forever).expect("no deadline")
    }

    /// Returns the index of a case that is ready now.
    #[track_caller]
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        self.find_ready(WaitLimit::NoWait).ok_or(TryReadyError)
    }

    /// Like [`ready`](Self::ready), but gives up after `timeout`.
    #[track_caller]
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        self.find_ready(WaitLimit::timeout(timeout))
            .ok_or(ReadyTimeoutError)
    }

    /// Like [`ready`](Self::ready), but gives up at `deadline`.
    #[track_caller]
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        self.find_ready(WaitLimit::Until(deadline))
            .ok_or(ReadyTimeoutError)
    }

    #[track_caller]
    fn assert_has_cases(&self) {
        assert!(
            !self.cases.as_slice().is_empty(),
            "no operations have been added to `Select`"
        );
    }

    #[track_caller]
    #[inline]
    fn reserve(&self, limit: WaitLimit) -> Option<SelectedOperation<'a>> {
        let (case, selected) =
            choose(self.cases.as_slice(), self.biased, Want::Reservation, limit)?;
        Some(SelectedOperation { case, selected })
    }

    #[track_caller]
    fn find_ready(&self, limit: WaitLimit) -> Option<usize> {
        let (case, _) = choose(self.cases.as_slice(), self.biased, Want::Readiness, limit)?;
        Some(case.index)
    }
}

/// The case that a [`Select`] has reserved. Complete it at once, with [`send`](Self::send) or
/// [`recv`](Self::recv): on a channel of capacity zero, a receiver
/// [waits for the send](super#a-select-that-sends), even past a timeout.
///
/// Dropping it cancels the operation and loses no message, except that of a timer. A message whose
/// sender has already moved on stays in the channel, even beyond its capacity. Leaking it is safe,
/// but keeps the reservation for ever.
#[must_use = "complete the operation with `send` or `recv`"]
pub struct SelectedOperation<'a> {
    case: Case<'a>,
    selected: Selected,
}

impl SelectedOperation<'_> {
    /// The index that the case got when it was added.
    #[inline]
    pub fn index(&self) -> usize {
        self.case.index
    }

    /// Completes a send, without waiting. Fails if all receivers are gone.
    ///
    /// # Panics
    /// If the chosen case is not a send into the channel of `sender`.
    #[track_caller]
    pub fn send<T>(self, sender: &Sender<T>, message: T) -> Result<(), SendError<T>> {
        let is_reserved = self.into_selected(Side::Send, sender.source()) == Selected::Reservation;
        commit_send(sender, is_reserved, &Packet::new(Some(message)))
    }

    /// For `select!`: ends the borrow of `sender`, so that the message's expression may borrow
    /// mutably whatever holds it.
    #[doc(hidden)]
    #[track_caller]
    pub fn __detach<T>(self, sender: &Sender<T>) -> DetachedSend<T> {
        let is_reserved = self.into_selected(Side::Send, sender.source()) == Selected::Reservation;
        DetachedSend {
            sender: sender.clone(),
            is_reserved,
        }
    }

    /// Completes a receive, without waiting. Fails if the channel is empty and all senders are
    /// gone.
    ///
    /// # Panics
    /// If the chosen case is not a receive from the channel of `receiver`.
    #[track_caller]
    pub fn recv<T>(self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        match (
            self.into_selected(Side::Recv, receiver.source()),
            &receiver.0,
        ) {
            (Selected::Reservation, Flavor::Channel(channel)) => {
                channel.state.lock().commit_recv().ok_or(RecvError)
            }
            (Selected::Tick(fired), Flavor::Timer(_, convert)) => Ok(convert(fired)),
            _ => Err(RecvError),
        }
    }

    #[track_caller]
    #[inline]
    fn into_selected(mut self, side: Side, source: Source) -> Selected {
        let same_source = match (self.case.source, source) {
            (Source::Channel(ours), Source::Channel(theirs)) => ptr::addr_eq(ours.0, theirs.0),
            (Source::Timer(ours), Source::Timer(theirs)) => ptr::eq(ours, theirs),
            _ => false,
        };
        assert!(
            same_source && side == self.case.side,
            "this is not the operation that was selected, which has index {}",
            self.case.index
        );
        mem::replace(&mut self.selected, Selected::Nothing)
    }
}

impl Drop for SelectedOperation<'_> {
    #[inline]
    fn drop(&mut self) {
        if let (Selected::Reservation, Some(channel)) = (self.selected, self.case.channel()) {
            let mut wakeups = Wakeups::default();
            channel.lock().release(self.case.side, &mut wakeups);
        }
    }
}

#[track_caller]
fn commit_send<T>(
    sender: &Sender<T>,
    is_reserved: bool,
    packet: &Packet<T>,
) -> Result<(), SendError<T>> {
    let operation = Operation::begin();
    let mut wakeups = Wakeups::default();
    // A send that was chosen without a reservation has found the channel disconnected.
    if is_reserved && sender.0.state.lock().commit_send(packet, &mut wakeups) {
        if let Some(operation) = &operation {
            sender.0.note(operation, Passage::Sent);
            wakeups.flush();
            switch_point(Site::RETURN);
        }
        Ok(())
    } else {
        Err(SendError(unpack(packet)))
    }
}

/// A [`SelectedOperation`] that sends, and owns a sender where that borrows one.
#[derive(Debug)]
pub struct DetachedSend<T> {
    sender: Sender<T>,
    is_reserved: bool,
}

impl<T> DetachedSend<T> {
    /// As [`SelectedOperation::send`].
    #[track_caller]
    pub fn send(mut self, message: T) -> Result<(), SendError<T>> {
        let is_reserved = mem::take(&mut self.is_reserved);
        commit_send(&self.sender, is_reserved, &Packet::new(Some(message)))
    }
}

impl<T> Drop for DetachedSend<T> {
    fn drop(&mut self) {
        // The message's expression has panicked, or jumped out of the select.
        if self.is_reserved {
            let mut wakeups = Wakeups::default();
            self.sender.0.state.lock().release(Side::Send, &mut wakeups);
        }
    }
}

impl<T> Sender<T> {
    fn source(&self) -> Source<'_> {
        Source::Channel(AnyChannel(&self.0.state))
    }
}

impl<T> Receiver<T> {
    fn source(&self) -> Source<'_> {
        match &self.0 {
            Flavor::Channel(channel) => Source::Channel(AnyChannel(&channel.state)),
            Flavor::Timer(timer, _) => Source::Timer(timer),
            Flavor::Never => Source::Never,
        }
    }
}

impl fmt::Debug for Select<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Select").finish_non_exhaustive()
    }
}

impl fmt::Debug for SelectedOperation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SelectedOperation").finish_non_exhaustive()
    }
}
