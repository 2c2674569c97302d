//! Meeting at one point.
//!
//! The wait list is the whole state. Its length is the number that have arrived, and the last to
//! arrive empties it under the same hold of its lock, so rounds cannot mix.

use std::fmt;

use super::platform::{Action, Object, Operation};
use super::wait_list::WaitList;

/// Holds goroutines back until a given number have arrived, round after round.
///
/// ```
/// let leaders = gmp::run(|| {
///     let barrier = gmp::sync::Barrier::new(3);
///     gmp::scope(|scope| {
///         let parties = [(); 3].map(|()| scope.spawn(|| barrier.wait().is_leader()));
///         parties.map(|party| u8::from(party.join().unwrap())).iter().sum::<u8>()
///     })
/// });
/// assert_eq!(leaders, 1);
/// ```
pub struct Barrier {
    parties: usize,
    /// Each with the number by which a recording knows this round, if it is recorded.
    arrived: WaitList<Option<u64>>,
}

/// What [`Barrier::wait`] returns.
#[derive(Clone, Copy, Debug)]
pub struct BarrierWaitResult(bool);

impl BarrierWaitResult {
    /// True for exactly one caller in each round.
    pub fn is_leader(&self) -> bool {
        self.0
    }
}

impl Barrier {
    /// A barrier for `parties` callers. With one or none, it holds nobody back.
    pub const fn new(parties: usize) -> Self {
        Self {
            parties,
            arrived: WaitList::new(),
        }
    }

    /// Waits until all parties have called this. One that a shutdown unwinds or leaks no longer
    /// counts.
    #[track_caller]
    pub fn wait(&self) -> BarrierWaitResult {
        let operation = Operation::at_checkpoint();
        let mut arrived = self.arrived.lock();
        // Each round is an object of its own, or a party would await early arrivals at the next.
        let round = operation.as_ref().map(|operation| {
            let known = arrived.first_live().and_then(|round| *round);
            let object = known.unwrap_or_else(|| Object::new().id());
            operation.note(Action::Signal { object });
            object
        });
        // This walks the whole list, so only a party that seems to be the last does it.
        if arrived.len() + 1 >= self.parties {
            arrived.remove_leaked();
        }
        let is_last = arrived.len() + 1 >= self.parties;
        if is_last {
            arrived.serve_all();
            drop(arrived);
        } else {
            arrived.enqueue(round, |_, _| ()).wait("barrier", None);
        }
        if let Some((operation, object)) = operation.zip(round) {
            operation.note(Action::Await { object });
        }
        BarrierWaitResult(is_last)
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier")
            .field("parties", &self.parties)
            .finish_non_exhaustive()
    }
}
