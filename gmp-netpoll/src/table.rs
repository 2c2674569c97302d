//! The registered descriptors, by the token that the kernel hands back with each event.
//!
//! A thread may fetch an event just before its descriptor is closed and both the descriptor's
//! number and its place here are reused. A token therefore holds a serial number beside the place,
//! and an event whose serial number is out of date finds nothing.

use std::sync::{Arc, OnceLock};

use slab::Slab;

use crate::Direction;
use crate::readiness::Readiness;

pub(crate) struct Entry<W> {
    pub(crate) token: u64,
    pub(crate) read: Readiness<W>,
    pub(crate) write: Readiness<W>,
    /// By direction. Found out at the first wait, since most descriptors never wait to write.
    may_end_without_edge: [OnceLock<bool>; 2],
}

impl<W> Entry<W> {
    pub(crate) fn side(&self, direction: Direction) -> &Readiness<W> {
        match direction {
            Direction::Read => &self.read,
            Direction::Write => &self.write,
        }
    }

    /// What `ask` answered when it was first asked.
    pub(crate) fn may_end_without_edge(
        &self,
        direction: Direction,
        ask: impl FnOnce() -> bool,
    ) -> bool {
        *self.may_end_without_edge[direction as usize].get_or_init(ask)
    }
}

pub(crate) struct Table<W> {
    entries: Slab<Arc<Entry<W>>>,
    serial: u32,
}

/// There are fewer than 2^31 descriptors, so the low half of a token holds any place, and no token
/// is all ones, which the backends keep for their bell.
fn place(token: u64) -> usize {
    token as u32 as usize
}

impl<W> Table<W> {
    pub(crate) fn new() -> Self {
        Table {
            entries: Slab::new(),
            serial: 0,
        }
    }

    pub(crate) fn insert(&mut self) -> Arc<Entry<W>> {
        self.serial = self.serial.wrapping_add(1);
        let vacant = self.entries.vacant_entry();
        let entry = Entry {
            token: u64::from(self.serial) << 32 | vacant.key() as u64,
            read: Readiness::new(),
            write: Readiness::new(),
            may_end_without_edge: Default::default(),
        };
        vacant.insert(Arc::new(entry)).clone()
    }

    pub(crate) fn remove(&mut self, entry: &Entry<W>) {
        self.entries.remove(place(entry.token));
    }

    pub(crate) fn get(&self, token: u64) -> Option<Arc<Entry<W>>> {
        let entry = self.entries.get(place(token))?;
        (entry.token == token).then(|| entry.clone())
    }

    pub(crate) fn all(&self) -> Vec<Arc<Entry<W>>> {
        self.entries.iter().map(|(_, e)| e.clone()).collect()
    }
}
