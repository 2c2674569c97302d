//! Functions that are spawned later.
//!
//! A runtime with any such functions has one *starter*: a goroutine that sleeps until the next is
//! due, and spawns it. So a function costs no stack while it is pending.
//!
//! | a starter is | its agenda | until |
//! |---|---|---|
//! | open | takes functions | its goroutine finds the agenda empty, or is ended by shutdown |
//! | closed, for good | is gone, and the next function gets a new starter | |
//!
//! No function is overslept. The goroutine notes when it will wake under the lock that it read the
//! agenda under; whoever makes a function due sooner sees that note, and wakes it.

use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, ptr};

use gmp_core::{GoroutineBuilder, RuntimeHandle, Waker};

use super::agenda::{Agenda, Function, Id};
use super::from_now;
use crate::chan::discard::drop_each;
use crate::util::locked;

/// Runs `work` on a new goroutine of the current runtime, once `delay` has passed.
///
/// If the runtime shuts down first, or has no stack or thread left for a goroutine, `work` is dropped.
///
/// ```
/// use std::time::Duration;
/// use gmp::time::spawn_after;
///
/// gmp::run(|| {
///     let (alarm, rang) = gmp::chan::bounded(1);
///     let delayed = spawn_after(Duration::from_secs(3600), move || alarm.send("now").unwrap());
///     assert!(delayed.try_reset(Duration::from_millis(1)));
///     assert_eq!(rang.recv(), Ok("now"));
///     assert!(!delayed.stop());
/// });
/// ```
///
/// # Panics
/// Outside a goroutine.
#[track_caller]
pub fn spawn_after(delay: Duration, work: impl FnOnce() + Send + 'static) -> Delayed {
    let runtime = RuntimeHandle::current().expect("`spawn_after` is called outside a goroutine");
    let due = from_now(delay);
    let mut function = Some(Function {
        work: Box::new(work),
        spawned_at: Location::caller(),
    });
    loop {
        let (starter, duty) = Starter::of(&runtime);
        let added = starter.edit(|agenda| Some(agenda.add(due, function.take()?)));
        // Only now, or it could find nothing to do and close.
        if let Some(duty) = duty {
            let builder = GoroutineBuilder::new().name("gmp::time::spawn_after");
            let spawned = builder.spawn(move || duty.perform());
            spawned.expect("the caller is a goroutine");
        }
        if let Some(id) = added {
            return Delayed { starter, id };
        }
    }
}

/// Stops or moves a function of [`spawn_after`], from any goroutine or thread.
///
/// Dropping it lets a pending function run, and drops a stopped one.
pub struct Delayed {
    starter: Arc<Starter>,
    id: Id,
}

impl Delayed {
    /// Keeps the function from running, until a reset. False if it was not pending: it has been
    /// spawned or stopped already, or its runtime has shut down.
    pub fn stop(&self) -> bool {
        self.move_to(None) == Some(true)
    }

    /// Makes a pending or stopped function due after `delay`. False if it is too late for that,
    /// since a function runs only once.
    #[must_use = "false means that it will not run again"]
    pub fn try_reset(&self, delay: Duration) -> bool {
        self.move_to(Some(from_now(delay))).is_some()
    }

    /// Whether the function was pending, or `None` if it is gone.
    fn move_to(&self, due: Option<Instant>) -> Option<bool> {
        self.starter.edit(|agenda| {
            let was_pending = agenda.is_pending(self.id);
            let function = agenda.remove(self.id)?;
            agenda.insert(self.id, due, function);
            Some(was_pending)
        })
    }
}

impl Drop for Delayed {
    fn drop(&mut self) {
        let id = self.id;
        let _stopped = (self.starter).edit(|agenda| match agenda.is_pending(id) {
            true => None,
            false => agenda.remove(id),
        });
    }
}

impl fmt::Debug for Delayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delayed").finish_non_exhaustive()
    }
}

/// The open starters.
static STARTERS: Mutex<Vec<(RuntimeHandle, Arc<Starter>)>> = Mutex::new(Vec::new());

struct Starter {
    /// `None` once closed.
    open: Mutex<Option<Open>>,
}

#[derive(Default)]
struct Open {
    agenda: Agenda,
    /// The sleeping goroutine, and when it will wake by itself.
    sleeper: Option<(Waker, Option<Instant>)>,
}

impl Starter {
    /// The starter of `runtime`. A new one comes with the duty to run it.
    fn of(runtime: &RuntimeHandle) -> (Arc<Self>, Option<Duty>) {
        locked(&STARTERS, |starters| {
            if let Some((_, starter)) = starters.iter().find(|(key, _)| key == runtime) {
                return (starter.clone(), None);
            }
            let open = Mutex::new(Some(Open::default()));
            let starter = Arc::new(Self { open });
            starters.push((runtime.clone(), starter.clone()));
            (starter.clone(), Some(Duty(starter)))
        })
    }

    /// Changes the agenda, if the starter is open, and wakes the goroutine if it would oversleep.
    fn edit<R>(&self, change: impl FnOnce(&mut Agenda) -> Option<R>) -> Option<R> {
        let (result, sleeper) = locked(&self.open, |open| {
            let Open { agenda, sleeper } = open.as_mut()?;
            let result = change(agenda);
            let oversleeps = |(_, alarm): &mut (Waker, Option<Instant>)| match agenda.next_due() {
                Some(due) => alarm.is_none_or(|alarm| due < alarm),
                None => agenda.is_empty(),
            };
            Some((result, sleeper.take_if(oversleeps)))
        })?;
        if let Some((waker, _)) = sleeper {
            waker.wake();
        }
        result
    }

    /// Closes if `condition` holds. Under both locks, so that `of` finds only open starters.
    fn close_if(&self, condition: impl FnOnce(&mut Open) -> bool) -> Option<Open> {
        locked(&STARTERS, |starters| {
            let closed = locked(&self.open, |open| open.take_if(condition))?;
            starters.retain(|(_, starter)| !ptr::eq(&**starter, self));
            Some(closed)
        })
    }
}

/// The work of a starter's goroutine. However that ends, started or not, the starter closes.
struct Duty(Arc<Starter>);

enum Step {
    Spawn(Function),
    Sleep(Option<Instant>),
    Close,
}

impl Duty {
    fn perform(self) {
        loop {
            match self.next_step() {
                Step::Spawn(Function { work, spawned_at }) => {
                    let spawned = GoroutineBuilder::new().spawned_at(spawned_at).spawn(work);
                    spawned.expect("this is a goroutine");
                }
                Step::Sleep(alarm) => gmp_core::park_until("delayed functions", alarm),
                Step::Close if self.0.close_if(|open| open.agenda.is_empty()).is_some() => return,
                Step::Close => {}
            }
        }
    }

    fn next_step(&self) -> Step {
        let now = Instant::now();
        locked(&self.0.open, |open| {
            let Open { agenda, sleeper } = open.as_mut().expect("only its duty closes a starter");
            *sleeper = None;
            if let Some(function) = agenda.pop_due(now) {
                return Step::Spawn(function);
            }
            if agenda.is_empty() {
                return Step::Close;
            }
            let alarm = agenda.next_due();
            *sleeper = Some((Waker::current(), alarm));
            Step::Sleep(alarm)
        })
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        // The functions are dropped here, outside the locks.
        if let Some(open) = self.0.close_if(|_| true) {
            drop_each(open.agenda.into_functions());
        }
    }
}
