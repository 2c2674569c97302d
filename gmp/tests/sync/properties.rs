//! Seeded random use of the locks, against a model or an invariant.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use fastrand::Rng;
use gmp::sync::{
    Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockUpgradableReadGuard as Upgradable,
    RwLockWriteGuard as Writer, Semaphore,
};

use crate::placement::in_every_placement;

const PARTIES: usize = 6;
const STEPS: usize = 150;

/// Runs `step` over and over for each party, with a generator that differs from placement to placement.
fn in_random_steps<S: Sync>(make: fn() -> S, step: fn(&S, &mut Rng), check: fn(S)) {
    let seeds = AtomicU64::new(0);
    in_every_placement(|placement| {
        let (shared, seed) = (make(), seeds.fetch_add(PARTIES as u64, SeqCst));
        println!("seed {seed}");
        placement.run(PARTIES, |party| {
            let mut rng = Rng::with_seed(seed + party as u64);
            (0..STEPS).for_each(|_| step(&shared, &mut rng));
        });
        check(shared);
    });
}

fn brief(rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(..100))
}

/// Now and then long enough for a waiter to starve.
fn maybe_pause(rng: &mut Rng) {
    match rng.u8(..100) {
        0 => gmp::sleep(Duration::from_micros(1_100)),
        1..10 => gmp::yield_now(),
        _ => {}
    }
}

/// Counts `weight` as inside for a while, and checks the total against `limit`.
fn stay(inside: &AtomicUsize, weight: usize, limit: usize, rng: &mut Rng) {
    assert!(inside.fetch_add(weight, SeqCst) + weight <= limit);
    maybe_pause(rng);
    inside.fetch_sub(weight, SeqCst);
}

#[test]
fn a_mutex_has_one_holder_under_any_mix_of_calls() {
    in_random_steps(
        || (Mutex::new(()), AtomicUsize::new(0)),
        |(lock, inside), rng| {
            let held = match rng.u8(..4) {
                0 => lock.try_lock(),
                1 => lock.try_lock_for(brief(rng)),
                _ => Some(lock.lock()),
            };
            let Some(mut held) = held else { return };
            match rng.u8(..8) {
                0 => MutexGuard::bump(&mut held),
                1 => MutexGuard::unlocked(&mut held, || maybe_pause(rng)),
                _ => {}
            }
            stay(inside, 1, 1, rng);
            if rng.u8(..4) == 0 {
                MutexGuard::unlock_fair(held);
            }
        },
        |(lock, _)| assert!(!lock.is_locked()),
    );
}

#[test]
fn a_writer_is_alone_under_any_mix_of_calls() {
    in_random_steps(
        || RwLock::new(AtomicUsize::new(0)),
        |lock: &RwLock<AtomicUsize>, rng| {
            let read = |inside: &AtomicUsize, rng: &mut Rng| stay(inside, 1, PARTIES, rng);
            let writer = match rng.u8(..8) {
                0 => return read(&lock.read(), rng),
                1 => return read(&lock.read_recursive(), rng),
                2 => return (lock.try_read_for(brief(rng))).map_or((), |held| read(&held, rng)),
                3 => Some(Upgradable::upgrade(lock.upgradable_read())),
                4 => Upgradable::try_upgrade_for(lock.upgradable_read(), brief(rng)).ok(),
                5 => lock.try_write_for(brief(rng)),
                6 => lock.try_write(),
                _ => Some(lock.write()),
            };
            let Some(writer) = writer else { return };
            stay(&writer, PARTIES, PARTIES, rng);
            match rng.u8(..4) {
                0 => read(&Writer::downgrade(writer), rng),
                1 => read(&Writer::downgrade_to_upgradable(writer), rng),
                2 => Writer::unlock_fair(writer),
                _ => {}
            }
        },
        |lock| assert!(lock.try_write().is_some()),
    );
}

#[test]
fn a_semaphore_keeps_its_limit_and_its_permits_under_any_mix_of_calls() {
    const PERMITS: usize = 4;
    in_random_steps(
        || (Semaphore::new(PERMITS), AtomicUsize::new(0)),
        |(semaphore, inside), rng| {
            let count = rng.usize(..=PERMITS);
            let permits = match rng.u8(..3) {
                0 => semaphore.try_acquire_many(count),
                1 => semaphore.try_acquire_many_for(count, brief(rng)),
                _ => Some(semaphore.acquire_many(count)),
            };
            let Some(permits) = permits else { return };
            stay(inside, count, PERMITS, rng);
            if rng.bool() {
                permits.forget();
                semaphore.add_permits(count);
            }
        },
        |(semaphore, _)| assert_eq!(semaphore.available_permits(), PERMITS),
    );
}

/// The guards that one thread holds. They are the model: what may be had follows from them.
#[derive(Default)]
struct Held<'a> {
    readers: Vec<RwLockReadGuard<'a, ()>>,
    upgradable: Option<Upgradable<'a, ()>>,
    writer: Option<Writer<'a, ()>>,
}

impl<'a> Held<'a> {
    /// Whether the lock did as the model says.
    fn step(&mut self, lock: &'a RwLock<()>, rng: &mut Rng) -> bool {
        let (no_reader, no_writer) = (self.readers.is_empty(), self.writer.is_none());
        let has_turn = no_writer && self.upgradable.is_none();
        match rng.u8(..10) {
            0 => {
                let got = lock.try_read_for(Duration::ZERO);
                return got.map(|got| self.readers.push(got)).is_some() == no_writer;
            }
            1 => {
                let got = lock.try_upgradable_read_for(Duration::ZERO);
                return got.map(|got| self.upgradable = Some(got)).is_some() == has_turn;
            }
            2 => {
                let got = lock.try_write_for(Duration::ZERO);
                return got.map(|got| self.writer = Some(got)).is_some() == (has_turn && no_reader);
            }
            3 if self.upgradable.is_some() => {
                match Upgradable::try_upgrade(self.upgradable.take().unwrap()) {
                    Ok(writer) => self.writer = Some(writer),
                    Err(upgradable) => self.upgradable = Some(upgradable),
                }
                return self.writer.is_some() == no_reader;
            }
            4 => (self.readers).extend(self.writer.take().map(Writer::downgrade)),
            5 => (self.readers).extend(self.upgradable.take().map(Upgradable::downgrade)),
            6 if !no_writer => {
                self.upgradable = self.writer.take().map(Writer::downgrade_to_upgradable);
            }
            7 => (self.upgradable, self.writer) = (None, None),
            _ => drop(self.readers.pop()),
        }
        let is_free = self.readers.is_empty() && self.upgradable.is_none() && self.writer.is_none();
        (lock.is_locked(), lock.is_locked_exclusive()) == (!is_free, self.writer.is_some())
    }
}

#[test]
fn a_rw_lock_grants_exactly_what_its_guards_allow() {
    for seed in 0..200 {
        let (lock, mut rng) = (RwLock::new(()), Rng::with_seed(seed));
        let mut held = Held::default();
        for step in 0..100 {
            assert!(held.step(&lock, &mut rng), "seed {seed}, step {step}");
        }
    }
}
