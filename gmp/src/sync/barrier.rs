//! Meeting at one point.
//!
//! The wait list is the whole state. Its length is the number that have arrived, and the last to
//! arrive empties it under the same hold of its lock, so rounds cannot mix.

use std::fmt;

use super::platform::checkpoint;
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
    arrived: WaitList,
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
        checkpoint();
        let mut arrived = self.arrived.lock();
        // This walks the whole list, so only a party that seems to be the last does it.
        if arrived.len() + 1 >= self.parties {
            arrived.remove_leaked();
        }
        let is_last = arrived.len() + 1 >= self.parties;
        if is_last {
            arrived.serve_all();
        } else {
            arrived.enqueue((), |_, _| ()).wait("barrier", None);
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
