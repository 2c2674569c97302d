//! A queue that gives out the most urgent G, and now and then the oldest.

use std::collections::{BTreeMap, VecDeque};

use gmp_core::policy::G;

use super::Class;
use crate::global_queue::KEPT_CAPACITY;

/// A queued G.
pub(crate) struct Entry<T> {
    pub(crate) g: T,
    pub(crate) class: Class,
    /// Whether it goes before the others of its class.
    pub(crate) is_ahead: bool,
}

impl<T> Entry<T> {
    #[inline]
    pub(crate) fn new(g: T, class: Class) -> Self {
        Self {
            g,
            class,
            is_ahead: false,
        }
    }
}

/// How long the oldest G may be overtaken, in takes or in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Ageing {
    /// What has passed since the last take. With 0, this take is never the oldest G's.
    pub(crate) passed: u64,
    /// With 0 there is no limit.
    pub(crate) limit: u64,
}

impl Ageing {
    /// For a take that goes by rank alone.
    pub(crate) const NONE: Self = Self {
        passed: 0,
        limit: 0,
    };

    /// Adds what has passed to `overtaken`, and says whether that has reached the limit.
    #[inline]
    pub(crate) fn is_due(self, overtaken: &mut u64) -> bool {
        *overtaken = overtaken.saturating_add(self.passed);
        self.passed != 0 && self.limit != 0 && *overtaken >= self.limit
    }
}

/// A G that was taken, and whether it got its turn by age rather than by rank.
pub(crate) type Taken<T> = (Entry<T>, bool);

/// The smallest is the most urgent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    class: Class,
    is_behind: bool,
    arrival: u64,
}

/// Orders Gs by class, the smallest first, and then by arrival.
///
/// Most Gs of a program are of one class. So the class that comes first to an empty `line` gets
/// that plain queue, and only the others pay for the trees.
pub(crate) struct RankedList<T> {
    line: VecDeque<(u64, T)>,
    line_class: Class,
    by_rank: BTreeMap<Key, T>,
    /// The keys of `by_rank`, to find the oldest.
    by_arrival: BTreeMap<u64, Key>,
    arrivals: u64,
    /// What has passed since the oldest G was last taken.
    overtaken: u64,
}

impl<T> Default for RankedList<T> {
    fn default() -> Self {
        Self {
            line: VecDeque::new(),
            line_class: 0,
            by_rank: BTreeMap::new(),
            by_arrival: BTreeMap::new(),
            arrivals: 0,
            overtaken: 0,
        }
    }
}

impl<T: G> RankedList<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.line.len() + self.by_rank.len()
    }

    /// The class of the most urgent G.
    #[inline(always)]
    pub(crate) fn first(&self) -> Option<Class> {
        if self.by_rank.is_empty() {
            return (!self.line.is_empty()).then_some(self.line_class);
        }
        self.most_urgent().map(|key| key.class)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, entry: Entry<T>) {
        self.arrivals += 1;
        if !entry.is_ahead && (entry.class == self.line_class || self.line.is_empty()) {
            self.line_class = entry.class;
            self.line.push_back((self.arrivals, entry.g));
        } else {
            self.push_to_trees(entry);
        }
    }

    #[inline(never)]
    fn push_to_trees(&mut self, entry: Entry<T>) {
        let key = Key {
            class: entry.class,
            is_behind: !entry.is_ahead,
            arrival: self.arrivals,
        };
        self.by_rank.insert(key, entry.g);
        self.by_arrival.insert(key.arrival, key);
    }

    /// Takes the most urgent G, or the oldest if that has been overtaken for long enough.
    #[inline(always)]
    pub(crate) fn pop(&mut self, ageing: Ageing) -> Option<Taken<T>> {
        if self.by_rank.is_empty() {
            self.overtaken = 0;
            return Some((self.pop_line()?, false));
        }
        self.pop_mixed(ageing)
    }

    #[inline(never)]
    fn pop_mixed(&mut self, ageing: Ageing) -> Option<Taken<T>> {
        let (urgent, oldest) = (self.most_urgent()?, self.oldest()?);
        let is_due = ageing.is_due(&mut self.overtaken);
        let key = if is_due { oldest } else { urgent };
        if key == oldest {
            self.overtaken = 0;
        }
        let entry = match self.by_rank.remove(&key) {
            Some(g) => {
                self.by_arrival.remove(&key.arrival);
                Entry {
                    g,
                    class: key.class,
                    is_ahead: !key.is_behind,
                }
            }
            None => self.pop_line()?,
        };
        Some((entry, key.class != urgent.class))
    }

    #[inline(always)]
    fn pop_line(&mut self) -> Option<Entry<T>> {
        let (_, g) = self.line.pop_front()?;
        gmp_core::shrink_if_sparse(&mut self.line, KEPT_CAPACITY);
        Some(Entry::new(g, self.line_class))
    }

    fn line_key(&self) -> Option<Key> {
        self.line.front().map(|&(arrival, _)| Key {
            class: self.line_class,
            is_behind: true,
            arrival,
        })
    }

    #[inline(never)]
    fn most_urgent(&self) -> Option<Key> {
        let in_trees = self.by_rank.keys().next().copied();
        in_trees.into_iter().chain(self.line_key()).min()
    }

    fn oldest(&self) -> Option<Key> {
        let in_trees = self.by_arrival.values().next().copied();
        let firsts = in_trees.into_iter().chain(self.line_key());
        firsts.min_by_key(|key| key.arrival)
    }

    /// Drops the stale entries.
    pub(crate) fn sweep(&mut self) {
        self.line.retain(|(_, g)| !g.is_stale());
        gmp_core::shrink_if_sparse(&mut self.line, KEPT_CAPACITY);
        for (key, _) in self.by_rank.extract_if(.., |_, g| g.is_stale()) {
            self.by_arrival.remove(&key.arrival);
        }
    }

    /// Empties it, the most urgent first.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| Some(self.pop(Ageing::NONE)?.0.g))
    }
}
