//! Functions that are spawned later.
//!
//! A runtime with any such functions has one *spawner*: a goroutine that sleeps until the next is
//! due, and spawns it. So a function costs no stack while it is pending.
//!
//! | a spawner is | and | until |
//! |---|---|---|
//! | open | takes functions | its goroutine finds that it has none, or is ended by shutdown |
//! | closed, for good | the next function gets a new spawner | |
//!
//! No function is overslept. The goroutine notes when it will wake under the lock that it read the
//! queue under; whoever makes a function due sooner sees that note, and wakes it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, ptr};

use gmp_core::{GoroutineBuilder, RuntimeHandle, Waker, switch_point};

use super::from_now;
use super::queue::{DeadlineQueue, Key};
use crate::chan::discard::drop_each;
use crate::testing::mark_as_background;
use crate::util::{Origin, ShortLock};

/// Runs `work` on a new goroutine of the current runtime, once `delay` has passed.
///
/// If the runtime shuts down first, or has no stack or thread left for a goroutine, `work` is
/// dropped.
///
/// ```
/// use std::time::Duration;
/// use gmp::time::spawn_after;
///
/// gmp::run(|| {
///     let (sender, receiver) = gmp::chan::bounded(1);
///     let delayed = spawn_after(Duration::from_secs(3600), move || sender.send("now").unwrap());
///     assert!(delayed.try_reset(Duration::from_millis(1)));
///     assert_eq!(receiver.recv(), Ok("now"));
///     assert!(!delayed.stop());
/// });
/// ```
///
/// # Panics
/// Outside a goroutine.
#[doc(alias = "AfterFunc")]
#[track_caller]
pub fn spawn_after(delay: Duration, work: impl FnOnce() + Send + 'static) -> Delayed {
    let runtime = RuntimeHandle::current().expect("`spawn_after` is called outside a goroutine");
    let due = from_now(delay);
    let mut function = Some(Function {
        work: Box::new(work),
        origin: Origin::caller(),
    });
    // The spawner that we find may close before we add the function, and then we look again.
    loop {
        let (spawner, task) = Spawner::of(&runtime);
        let added = spawner.edit(|functions| Some(functions.add(due, function.take()?)));
        // Only now, or it could find nothing to do and close.
        if let Some(task) = task {
            let builder = GoroutineBuilder::new().name("gmp::time::spawn_after");
            // It serves every group, so the cap of the caller's must not hold it up.
            let spawned = builder.no_sched_group().spawn(move || task.run());
            spawned.expect("the caller is a goroutine");
        }
        if let Some(id) = added {
            return Delayed { spawner, id };
        }
    }
}

/// Stops or moves a function of [`spawn_after`], from any goroutine or thread.
///
/// Dropping it lets a pending function run, and drops a stopped one.
pub struct Delayed {
    spawner: Arc<Spawner>,
    id: Id,
}

impl Delayed {
    /// Keeps the function from running, until a reset. False if it was not pending: it has been
    /// spawned or stopped already, or its runtime has shut down.
    #[track_caller]
    pub fn stop(&self) -> bool {
        self.move_to(None) == Some(true)
    }

    /// Makes a pending or stopped function due after `delay`. False if it is too late for that,
    /// since a function runs only once.
    #[must_use = "false means that it will not run again"]
    #[track_caller]
    pub fn try_reset(&self, delay: Duration) -> bool {
        self.move_to(Some(from_now(delay))).is_some()
    }

    /// Whether the function was pending, or `None` if it is gone.
    #[track_caller]
    fn move_to(&self, due: Option<Instant>) -> Option<bool> {
        switch_point("timer");
        self.spawner
            .edit(|functions| functions.move_to(self.id, due))
    }
}

impl Drop for Delayed {
    fn drop(&mut self) {
        // Nobody can reset a stopped function any more. It is dropped here, outside the lock.
        let _stopped = self
            .spawner
            .edit(|functions| functions.remove_if_stopped(self.id));
    }
}

impl fmt::Debug for Delayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delayed").finish_non_exhaustive()
    }
}

struct Function {
    work: Box<dyn FnOnce() + Send>,
    origin: Origin,
}

/// Names a function of one spawner, and no other after it.
type Id = u64;

/// The functions of one spawner. Nothing here calls or drops one.
struct Functions {
    /// Each with its key in `pending`, unless it is stopped.
    all: BTreeMap<Id, (Function, Option<Key>)>,
    pending: DeadlineQueue<Id>,
    last_id: Id,
}

impl Functions {
    fn new() -> Self {
        Self {
            all: BTreeMap::new(),
            pending: DeadlineQueue::new(),
            last_id: 0,
        }
    }

    fn add(&mut self, due: Instant, function: Function) -> Id {
        self.last_id += 1;
        let key = self.pending.insert(due, self.last_id);
        self.all.insert(self.last_id, (function, Some(key)));
        self.last_id
    }

    /// With no due time, stops the function. Tells whether it was pending, or `None` if it is gone.
    fn move_to(&mut self, id: Id, due: Option<Instant>) -> Option<bool> {
        let (_, key) = self.all.get_mut(&id)?;
        let was_pending = key.and_then(|key| self.pending.remove(key)).is_some();
        *key = due.map(|due| self.pending.insert(due, id));
        Some(was_pending)
    }

    fn remove_if_stopped(&mut self, id: Id) -> Option<Function> {
        let (_, key) = self.all.get(&id)?;
        if key.is_some() {
            return None;
        }
        self.remove(id)
    }

    fn pop_due(&mut self, now: Instant) -> Option<Function> {
        let id = self.pending.pop_due(now)?;
        self.remove(id)
    }

    fn remove(&mut self, id: Id) -> Option<Function> {
        self.all.remove(&id).map(|(function, _)| function)
    }
}

/// The open spawners.
static SPAWNERS: ShortLock<Vec<(RuntimeHandle, Arc<Spawner>)>> = ShortLock::new(Vec::new());

struct Spawner {
    /// `None` once closed.
    open: ShortLock<Option<Open>>,
}

struct Open {
    functions: Functions,
    /// The sleeping goroutine, and when it will wake by itself.
    sleeper: Option<(Waker, Option<Instant>)>,
}

impl Spawner {
    /// The spawner of `runtime`. A new one comes with its task, which the caller must spawn.
    fn of(runtime: &RuntimeHandle) -> (Arc<Self>, Option<SpawnerTask>) {
        SPAWNERS.with(|spawners| {
            if let Some((_, spawner)) = spawners.iter().find(|(key, _)| key == runtime) {
                return (spawner.clone(), None);
            }
            let open = ShortLock::new(Some(Open {
                functions: Functions::new(),
                sleeper: None,
            }));
            let spawner = Arc::new(Self { open });
            spawners.push((runtime.clone(), spawner.clone()));
            (spawner.clone(), Some(SpawnerTask(spawner)))
        })
    }

    /// Changes the functions, if the spawner is open, and wakes the goroutine if it would
    /// oversleep.
    fn edit<R>(&self, change: impl FnOnce(&mut Functions) -> Option<R>) -> Option<R> {
        let (result, sleeper) = self.open.with(|open| {
            let Open { functions, sleeper } = open.as_mut()?;
            let result = change(functions);
            let oversleeps =
                |(_, wakes_at): &mut (Waker, Option<Instant>)| match functions.pending.next_due() {
                    Some(due) => wakes_at.is_none_or(|wakes_at| due < wakes_at),
                    // With no function left, the goroutine should end now.
                    None => functions.all.is_empty(),
                };
            Some((result, sleeper.take_if(oversleeps)))
        })?;
        if let Some((waker, _)) = sleeper {
            waker.wake();
        }
        result
    }

    /// Closes if `condition` holds. Under both locks, so that `of` finds only open spawners.
    fn close_if(&self, condition: impl FnOnce(&mut Open) -> bool) -> Option<Open> {
        SPAWNERS.with(|spawners| {
            let closed = self.open.lock().take_if(condition)?;
            spawners.retain(|(_, spawner)| !ptr::eq(&**spawner, self));
            Some(closed)
        })
    }
}

/// The work of a spawner's goroutine. However that ends, started or not, the spawner closes.
struct SpawnerTask(Arc<Spawner>);

enum Step {
    Spawn(Function),
    Sleep(Option<Instant>),
    Close,
}

impl SpawnerTask {
    fn run(self) {
        mark_as_background();
        loop {
            // Each step is chosen under the lock and taken outside it.
            match self.next_step() {
                Step::Spawn(Function { work, origin }) => {
                    let spawned = origin.builder().spawn(work);
                    spawned.expect("this is a goroutine");
                }
                Step::Sleep(until) => gmp_core::park_until("delayed functions", until),
                Step::Close => {
                    // A function may have been added since the step was chosen.
                    if self
                        .0
                        .close_if(|open| open.functions.all.is_empty())
                        .is_some()
                    {
                        return;
                    }
                }
            }
        }
    }

    fn next_step(&self) -> Step {
        let now = crate::time::now();
        self.0.open.with(|open| {
            let Open { functions, sleeper } =
                open.as_mut().expect("only its task closes a spawner");
            *sleeper = None;
            if let Some(function) = functions.pop_due(now) {
                return Step::Spawn(function);
            }
            if functions.all.is_empty() {
                return Step::Close;
            }
            let until = functions.pending.next_due();
            *sleeper = Some((Waker::current(), until));
            Step::Sleep(until)
        })
    }
}

impl Drop for SpawnerTask {
    fn drop(&mut self) {
        // The functions are dropped here, outside the locks.
        if let Some(open) = self.0.close_if(|_| true) {
            drop_each(open.functions.all.into_values());
        }
    }
}
