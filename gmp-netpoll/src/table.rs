//! The registered descriptors, by the token that the kernel hands back with each event.
//!
//! A thread may fetch an event just before its descriptor is closed and that number is reused. So no
//! token is ever used twice, and an event for a descriptor that has gone finds nothing. The table is a
//! tree, which gives its memory back whichever descriptors stay after a burst.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};

use crate::Direction;
use crate::readiness::Readiness;

/// What the poller keeps for one descriptor. Go calls it `pollDesc`.
pub(crate) struct PollDesc<W> {
    pub(crate) token: u64,
    pub(crate) fd: RawFd,
    pub(crate) read: Readiness<W>,
    pub(crate) write: Readiness<W>,
    /// By direction. Found out at the first wait, since most descriptors never wait to write.
    may_end_without_edge: [OnceLock<bool>; 2],
    /// For a `Watch`: how many files it has been armed for.
    #[cfg(target_os = "linux")]
    pub(crate) files: crate::sync::Mutex<u64>,
}

impl<W> PollDesc<W> {
    pub(crate) fn readiness(&self, direction: Direction) -> &Readiness<W> {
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
    descs: BTreeMap<u64, Arc<PollDesc<W>>>,
    /// It never gets to all ones, which the backends keep for their interrupt descriptor.
    last_token: u64,
    /// Those of `descs` that belong to a `Watch`, by descriptor number. They are never removed.
    watched: BTreeMap<RawFd, Arc<PollDesc<W>>>,
}

impl<W> Table<W> {
    pub(crate) fn new() -> Self {
        Table {
            descs: BTreeMap::new(),
            last_token: 0,
            watched: BTreeMap::new(),
        }
    }

    pub(crate) fn insert(&mut self, fd: RawFd) -> Arc<PollDesc<W>> {
        self.last_token += 1;
        let desc = PollDesc {
            token: self.last_token,
            fd,
            read: Readiness::new(),
            write: Readiness::new(),
            may_end_without_edge: Default::default(),
            #[cfg(target_os = "linux")]
            files: Default::default(),
        };
        self.descs.entry(desc.token).or_insert(desc.into()).clone()
    }

    pub(crate) fn remove(&mut self, desc: &PollDesc<W>) {
        self.descs.remove(&desc.token);
    }

    /// Whom an event is for. The kernel holds one token for a descriptor, so the events of a
    /// registration are for the watch of its number too.
    pub(crate) fn get(&self, token: u64) -> [Option<Arc<PollDesc<W>>>; 2] {
        let desc = self.descs.get(&token);
        let watch = desc.and_then(|desc| self.watched.get(&desc.fd));
        [desc.cloned(), watch.filter(|w| w.token != token).cloned()]
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn find_watch(&self, fd: RawFd) -> Option<Arc<PollDesc<W>>> {
        self.watched.get(&fd).cloned()
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn find_or_insert_watch(&mut self, fd: RawFd) -> Arc<PollDesc<W>> {
        self.find_watch(fd).unwrap_or_else(|| {
            let desc = self.insert(fd);
            self.watched.insert(fd, desc.clone());
            desc
        })
    }

    pub(crate) fn awaited(&self) -> impl Iterator<Item = RawFd> {
        let descs = self.descs.values();
        let awaited = descs.filter(|desc| desc.read.has_waiters() || desc.write.has_waiters());
        awaited.map(|desc| desc.fd)
    }

    pub(crate) fn all(&self) -> Vec<Arc<PollDesc<W>>> {
        self.descs.values().cloned().collect()
    }
}
