//! The locks, channels, semaphores and events of a recorded program.
//!
//! Each call that may wait returns whether its actor goes on. Those whom a call lets go on are added
//! to [`Objects::woken`].

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use crate::sim::program::{Counts, Event, Linked, Op};

/// As in gmp's mutex, a waiter that loses after this long is handed the lock at the next unlock.
const STARVATION: u64 = 1_000_000;

/// What an actor that has waited does next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Woken {
    /// It has what it waited for.
    Served,
    /// It tries for the lock again.
    ToCompete,
}

/// An object that is as it was at the start is in none of the maps.
pub(super) struct Objects {
    locks: HashMap<u32, Lock>,
    channels: HashMap<u32, Channel>,
    semaphores: HashMap<u32, Semaphore>,
    /// How many of each event's first signals have all come.
    signals: Counts,
    /// Signals that came before one that was recorded earlier.
    early: HashSet<(Event, u32)>,
    /// The event, how many signals are needed, and by whom.
    awaiting: BTreeSet<(Event, u32, u32)>,
    pub(super) woken: VecDeque<(u32, Woken)>,
}

/// The counts have a sign, because a worker that has taken another's place may unlock for that one
/// before it has locked.
#[derive(Default)]
struct Lock {
    writers: i32,
    readers: i32,
    waiting_readers: VecDeque<u32>,
    waiting_writers: VecDeque<u32>,
    /// The first writer has been woken, and has not tried yet.
    is_woken: bool,
    is_starving: bool,
}

#[derive(Default)]
struct Channel {
    /// Past its bounds only after a forced wait.
    messages: i64,
    capacity: i64,
    senders: VecDeque<u32>,
    receivers: VecDeque<u32>,
}

#[derive(Default)]
struct Semaphore {
    permits: i64,
    waiters: VecDeque<(u32, i64)>,
}

impl Lock {
    fn is_free(&self) -> bool {
        self.writers <= 0 && self.readers <= 0
    }

    fn has_waiters(&self) -> bool {
        !self.waiting_readers.is_empty() || !self.waiting_writers.is_empty()
    }
}

impl Objects {
    pub(super) fn new(program: &Linked) -> Self {
        let semaphore = |(&object, &permits)| {
            let waiters = VecDeque::new();
            (object, Semaphore { permits, waiters })
        };
        Self {
            locks: HashMap::new(),
            channels: HashMap::new(),
            semaphores: program.permits.iter().map(semaphore).collect(),
            signals: Counts::new(program),
            early: HashSet::new(),
            awaiting: BTreeSet::new(),
            woken: VecDeque::new(),
        }
    }

    /// Whether a newcomer would look again before it parks: a writer holds the lock, and nobody who
    /// has given up looking is still asleep.
    pub(super) fn is_worth_spinning(&self, object: u32) -> bool {
        let lock = self.locks.get(&object);
        lock.is_some_and(|lock| lock.writers > 0 && (lock.is_woken || !lock.has_waiters()))
    }

    /// A newcomer overtakes the waiters if the lock is free.
    pub(super) fn lock(&mut self, object: u32, actor: u32) -> bool {
        let lock = self.locks.entry(object).or_default();
        if !lock.is_free() {
            lock.waiting_writers.push_back(actor);
            return false;
        }
        lock.writers += 1;
        true
    }

    /// The first waiter tries again, after it has waited so long. If it loses, it stays first.
    pub(super) fn compete(&mut self, object: u32, waited: u64) -> bool {
        let lock = self.locks.entry(object).or_default();
        let has_won = lock.is_free();
        (lock.is_woken, lock.is_starving) = (false, !has_won && waited > STARVATION);
        if has_won {
            lock.waiting_writers.pop_front();
            lock.writers += 1;
        }
        has_won
    }

    /// A writer that waits keeps new readers out.
    pub(super) fn lock_shared(&mut self, object: u32, actor: u32) -> bool {
        let lock = self.locks.entry(object).or_default();
        if lock.writers > 0 || !lock.waiting_writers.is_empty() {
            lock.waiting_readers.push_back(actor);
            return false;
        }
        lock.readers += 1;
        true
    }

    /// `has_starved` says whether a waiter has waited longer than the given time.
    pub(super) fn unlock(
        &mut self,
        object: u32,
        shared: bool,
        has_starved: impl Fn(u32, u64) -> bool,
    ) {
        let lock = self.locks.entry(object).or_default();
        if shared {
            lock.readers -= 1;
        } else {
            lock.writers -= 1;
            if lock.writers <= 0 {
                lock.readers += lock.waiting_readers.len() as i32;
                let readers = lock.waiting_readers.drain(..);
                self.woken.extend(readers.map(|it| (it, Woken::Served)));
            }
        }
        match lock.waiting_writers.front() {
            Some(_) if !lock.is_free() || lock.is_woken => {}
            Some(&first) if lock.is_starving || shared => {
                lock.waiting_writers.pop_front();
                lock.writers += 1;
                lock.is_starving &= lock.has_waiters() && has_starved(first, STARVATION);
                self.woken.push_back((first, Woken::Served));
            }
            Some(&first) => {
                lock.is_woken = true;
                self.woken.push_back((first, Woken::ToCompete));
            }
            None if (lock.writers, lock.readers) == (0, 0) && !lock.has_waiters() => {
                self.locks.remove(&object);
            }
            None => {}
        }
    }

    pub(super) fn send(&mut self, object: u32, capacity: u32, actor: u32) -> bool {
        let channel = self.channels.entry(object).or_default();
        channel.capacity = capacity.into();
        if let Some(receiver) = channel.receivers.pop_front_if(|_| channel.messages >= 0) {
            self.woken.push_back((receiver, Woken::Served));
        } else if channel.messages < channel.capacity {
            channel.messages += 1;
        } else {
            channel.senders.push_back(actor);
            return false;
        }
        self.forget_if_unused(object);
        true
    }

    pub(super) fn receive(&mut self, object: u32, actor: u32) -> bool {
        let channel = self.channels.entry(object).or_default();
        let has_room = channel.messages <= channel.capacity;
        if let Some(sender) = channel.senders.pop_front_if(|_| has_room) {
            self.woken.push_back((sender, Woken::Served));
        } else if channel.messages > 0 {
            channel.messages -= 1;
        } else {
            channel.receivers.push_back(actor);
            return false;
        }
        self.forget_if_unused(object);
        true
    }

    fn forget_if_unused(&mut self, object: u32) {
        let channel = &self.channels[&object];
        if channel.messages == 0 && channel.senders.is_empty() && channel.receivers.is_empty() {
            self.channels.remove(&object);
        }
    }

    pub(super) fn acquire(&mut self, object: u32, permits: u32, actor: u32) -> bool {
        let semaphore = self.semaphores.entry(object).or_default();
        if !semaphore.waiters.is_empty() || semaphore.permits < permits.into() {
            semaphore.waiters.push_back((actor, permits.into()));
            return false;
        }
        semaphore.permits -= i64::from(permits);
        true
    }

    pub(super) fn release(&mut self, object: u32, permits: u32) {
        let Semaphore {
            permits: left,
            waiters,
        } = self.semaphores.entry(object).or_default();
        *left += i64::from(permits);
        while let Some((actor, permits)) = waiters.pop_front_if(|(_, permits)| permits <= left) {
            *left -= permits;
            self.woken.push_back((actor, Woken::Served));
        }
    }

    pub(super) fn signal(&mut self, event: Event, nth: u32) {
        let count = self.signals.of(event);
        if nth != *count {
            self.early.insert((event, nth));
            return;
        }
        *count += 1;
        while self.early.remove(&(event, *count)) {
            *count += 1;
        }
        let served = (event, 0, 0)..=(event, *count, u32::MAX);
        let served = self.awaiting.extract_if(served, |_| true);
        self.woken.extend(served.map(|it| (it.2, Woken::Served)));
    }

    pub(super) fn wait(&mut self, event: Event, count: u32, actor: u32) -> bool {
        let has_come = *self.signals.of(event) >= count;
        if !has_come {
            self.awaiting.insert((event, count, actor));
        }
        has_come
    }

    /// Gives `actor`, which waits in `op`, what it waits for although that is not to be had. The
    /// object is in debt until others have made up for it.
    pub(super) fn force(&mut self, op: Op, actor: u32) {
        fn leave<T: PartialEq>(waiters: &mut VecDeque<T>, waiter: T) {
            let place = waiters.iter().position(|it| *it == waiter);
            waiters.remove(place.expect("it waits there"));
        }
        match op {
            Op::Lock { object, shared } => {
                let lock = self.locks.entry(object).or_default();
                if shared {
                    leave(&mut lock.waiting_readers, actor);
                    lock.readers += 1;
                } else {
                    leave(&mut lock.waiting_writers, actor);
                    lock.writers += 1;
                }
            }
            Op::Send { object, .. } => {
                let channel = self.channels.entry(object).or_default();
                leave(&mut channel.senders, actor);
                channel.messages += 1;
            }
            Op::Receive(object) => {
                let channel = self.channels.entry(object).or_default();
                leave(&mut channel.receivers, actor);
                channel.messages -= 1;
            }
            Op::Acquire {
                object, permits, ..
            } => {
                let semaphore = self.semaphores.entry(object).or_default();
                leave(&mut semaphore.waiters, (actor, permits.into()));
                semaphore.permits -= i64::from(permits);
            }
            // Only in a file that no run wrote, such as one in which two goroutines join each other.
            Op::Await { event, count } => _ = self.awaiting.remove(&(event, count, actor)),
            _ => unreachable!("nothing else parks until it is woken"),
        }
        self.woken.push_back((actor, Woken::Served));
    }
}
