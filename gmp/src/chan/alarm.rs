//! Wakes futures at a time. A goroutine or a thread parks until its deadline, but a future's
//! executor is unknown to us, so one thread keeps all their times. It ends when it has none.
//!
//! No alarm is overslept: whoever sets the earliest one unparks the thread, and a token that comes
//! before the park is kept. The thread resigns under the lock, so a later alarm starts another.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use gmp_core::Waker;

use crate::util::locked;

/// How long the thread stays with no alarm, so that a ticker does not make one for each tick.
const LINGER: Duration = Duration::from_secs(1);

static CLOCK: Mutex<Clock> = Mutex::new(Clock {
    alarms: BTreeMap::new(),
    last_id: 0,
    keeper: None,
});

struct Clock {
    alarms: BTreeMap<(Instant, u64), Waker>,
    last_id: u64,
    keeper: Option<Thread>,
}

/// Dropping it calls the wake-up off.
pub(crate) struct Alarm((Instant, u64));

impl Alarm {
    /// # Panics
    /// If the system refuses the thread.
    pub(crate) fn set(due: Instant, waker: Waker) -> Self {
        let (alarm, roused) = locked(&CLOCK, |clock| {
            clock.last_id += 1;
            let key = (due, clock.last_id);
            clock.alarms.insert(key, waker);
            (Self(key), clock.rouse_for(key))
        });
        roused.expect("a thread to wake futures that await timers");
        alarm
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // A future's waker is user code, so it is dropped outside the lock.
        let _waker = locked(&CLOCK, |clock| {
            let waker = clock.alarms.remove(&self.0)?;
            if clock.alarms.is_empty() {
                clock.keeper.iter().for_each(Thread::unpark);
            }
            Some(waker)
        });
    }
}

impl Clock {
    fn rouse_for(&mut self, key: (Instant, u64)) -> std::io::Result<()> {
        match &self.keeper {
            Some(keeper) if self.alarms.keys().next() == Some(&key) => keeper.unpark(),
            Some(_) => {}
            None => {
                let keeper = thread::Builder::new().name("gmp-alarms".into());
                self.keeper = Some(keeper.spawn(keep_time)?.thread().clone());
            }
        }
        Ok(())
    }
}

enum Chore {
    Wake(Waker),
    Sleep(Instant),
    Resign,
}

fn keep_time() {
    let mut empty_since = None;
    loop {
        let now = Instant::now();
        let chore = locked(&CLOCK, |clock| match clock.alarms.first_entry() {
            Some(first) => {
                empty_since = None;
                match first.key().0 {
                    due if due <= now => Chore::Wake(first.remove()),
                    due => Chore::Sleep(due),
                }
            }
            None => match *empty_since.get_or_insert(now) + LINGER {
                end if now < end => Chore::Sleep(end),
                _ => {
                    clock.keeper = None;
                    Chore::Resign
                }
            },
        });
        match chore {
            Chore::Wake(waker) => waker.wake(),
            Chore::Sleep(until) => thread::park_timeout(until - now),
            Chore::Resign => return,
        }
    }
}
