//! The scheduler: its shared state here, and Go's loop in [`machine`].
//!
//! | file | Go's name |
//! |---|---|
//! | `machine` | `schedule`, `stopm`, `handoffp` |
//! | `search` | `findRunnable` |
//! | `execute` | `execute`, `park_m`, `goexit0`, `startlockedm` |
//! | `shortcut` | `runnext` with `inheritTime` |
//! | `calls` | `newproc`, `ready`, `entersyscall`, `exitsyscall` |
//! | `crew` | `newm`, `templateThread` |
//! | `resize` | `procresize` |

mod calls;
mod crew;
mod execute;
mod handle;
mod machine;
mod observed;
mod os;
mod owed;
mod processor;
mod resize;
mod rules;
mod search;
mod shortcut;
mod shutdown;
mod slice;
mod survey;
mod table;
mod thread;
mod timers;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use self::crew::Crew;
pub(crate) use self::crew::ThreadShortage;
use self::processor::Processor;
use self::rules::Rules;
use self::table::Table;
pub(crate) use self::thread::Thread;
use crate::Waker;
use crate::builder::default_procs;
use crate::config::Config;
use crate::diag::Observer;
use crate::goroutine::{Entry, Runnable};
use crate::host::{Anchor, Handle};
use crate::monitor::{Duties, Monitor, Watched};
use crate::policy::{Policy, Reason, Wake};
use crate::poller::Poller;
use crate::protocol::idle::{Idle, NEVER, Rouse};
use crate::util::lock;

/// What a scheduler is made of, besides its policy.
pub(crate) struct Parts {
    pub(crate) procs: Option<usize>,
    pub(crate) config: Config,
    pub(crate) monitor: Option<Arc<dyn Monitor>>,
    pub(crate) poller: Arc<dyn Poller>,
}

pub(crate) struct Scheduler<Pol: Policy<Runnable>> {
    id: u64,
    anchor: Anchor,
    config: Config,
    policy: Pol,
    rules: Rules,
    monitor: Option<Arc<dyn Monitor>>,
    duties: Duties,
    poller: Arc<dyn Poller>,
    /// Timers count nanoseconds from here.
    epoch: Instant,

    processors: Table<Processor<Pol>>,
    /// Ps from this number up are being retired, or have been.
    procs: AtomicUsize,
    /// Ps from this number up have been retired, and nobody need look at them.
    visible: AtomicUsize,
    /// Serialises resizing. True while the number of Ps follows the CPUs.
    follows_cpus: Mutex<bool>,

    idle: CachePadded<Idle<Rouser>>,
    crew: Arc<Crew>,
    network: CachePadded<Network>,
    /// Gs that a policy dropped.
    orphans: Mutex<VecDeque<Entry>>,
    has_orphans: AtomicBool,
    /// No more Gs may be spawned.
    closing: AtomicBool,
    /// No more Gs may be run.
    stopped: AtomicBool,
    observer: Observer,
}

#[derive(Default)]
struct Network {
    /// Some M is in a non-blocking poll; a second would only contend with it.
    being_polled: AtomicBool,
    last_poll: AtomicU64,
}

struct Rouser {
    poller: Arc<dyn Poller>,
    crew: Arc<Crew>,
}

impl Rouse for Rouser {
    fn interrupt_watcher(&self) {
        self.poller.interrupt();
    }

    fn request_thread(&self) {
        self.crew.request_thread();
    }
}

/// Numbers for Gs and runtimes, unique in the process.
pub(crate) fn reserve_ids(count: u64) -> Range<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let first = NEXT.fetch_add(count, Relaxed);
    first..first + count
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    pub(crate) fn start(policy: Pol, parts: Parts) -> io::Result<Arc<Self>> {
        let scheduler = Arc::new_cyclic(|this| Self::new(Weak::clone(this), policy, parts));
        crate::barrier::prepare();
        scheduler.add_processors(scheduler.procs());
        scheduler.policy.resized(scheduler.procs());
        // From here on, any thread may look at its Ps.
        crate::host::enlist(scheduler.id, scheduler.anchor.clone());
        if let Some(monitor) = &scheduler.monitor {
            monitor.start(Watched {
                runtime: Anchor::clone(&scheduler.anchor),
                time_slice: scheduler.rules.time_slice,
            })?;
        }
        crew::start(&scheduler).inspect_err(|_| _ = scheduler.shut_down(None))?;
        Ok(scheduler)
    }

    fn new(this: Weak<Self>, policy: Pol, parts: Parts) -> Self {
        let procs = parts.procs.unwrap_or_else(default_procs);
        let crew = Arc::new(Crew::new(parts.config.max_threads));
        let rouser = Rouser {
            poller: Arc::clone(&parts.poller),
            crew: Arc::clone(&crew),
        };
        Self {
            id: reserve_ids(1).start,
            anchor: Anchor(this),
            config: parts.config,
            rules: Rules::of(&policy),
            policy,
            monitor: parts.monitor,
            duties: Duties::default(),
            poller: parts.poller,
            epoch: Instant::now(),
            processors: Table::new(),
            procs: AtomicUsize::new(procs),
            visible: AtomicUsize::new(procs),
            follows_cpus: Mutex::new(parts.procs.is_none()),
            idle: Idle::new(procs, rouser).into(),
            crew,
            network: CachePadded::default(),
            orphans: Mutex::default(),
            has_orphans: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            observer: Observer::new(),
        }
    }

    #[inline]
    fn owns(&self, g: &Entry) -> bool {
        g.goroutine().runtime_id() == self.id
    }

    fn processor(&self, id: usize) -> &Processor<Pol> {
        self.processors.pin().get(id)
    }

    /// How many Ps may hold work. The Acquire pairs with `resize`, which fills
    /// the table first.
    fn visible(&self) -> usize {
        self.visible.load(Acquire)
    }

    fn visible_processors(&self) -> impl Iterator<Item = &Processor<Pol>> {
        let table = self.processors.pin();
        (0..self.visible()).map(move |id| table.get(id))
    }

    fn now(&self) -> u64 {
        self.nanos(Instant::now())
    }

    /// Saturates at `NEVER`, some 584 years on.
    fn nanos(&self, instant: Instant) -> u64 {
        let since_epoch = instant.saturating_duration_since(self.epoch);
        u64::try_from(since_epoch.as_nanos()).unwrap_or(NEVER)
    }

    fn earliest_timer(&self) -> u64 {
        let earliest = self.visible_processors().map(|p| p.timers.earliest());
        earliest.min().unwrap_or(NEVER)
    }

    fn time_until(&self, deadline: u64) -> Option<Duration> {
        (deadline != NEVER).then(|| Duration::from_nanos(deadline.saturating_sub(self.now())))
    }

    /// Whether a spinner on `p` would find a G.
    fn has_work(&self, p: &Processor<Pol>) -> bool {
        let peers = self.visible_processors().filter(|peer| peer.id != p.id);
        self.visible_processors().any(|p| p.peek_next().is_some())
            || self.has_orphans.load(Relaxed)
            || (self.policy).has_work(&p.remote, peers.map(|peer| &*peer.remote))
    }

    #[inline]
    fn wake(&self, wake: Wake) {
        match wake {
            Wake::Any => self.idle.wake_any(),
            Wake::Processor(p) => self.idle.wake(p),
            Wake::Nobody => {}
        }
    }

    /// Queues a G on behalf of a thread that holds no P.
    fn inject(&self, g: Entry, reason: Reason) {
        if self.observer.is_on() {
            self.observe_ready(None, g.goroutine(), reason, None);
        }
        match self.policy.enqueue(None, Runnable::new(g), reason) {
            Wake::Nobody => self.idle.wake_any(),
            wake => self.wake(wake),
        }
    }

    #[inline]
    fn take_orphan(&self) -> Option<Runnable> {
        let orphan = self.has_orphans.load(Relaxed).then(|| self.pop_orphan());
        orphan.flatten().map(Runnable::new)
    }

    #[cold]
    fn pop_orphan(&self) -> Option<Entry> {
        let mut orphans = lock(&self.orphans);
        let orphan = orphans.pop_front();
        self.has_orphans.store(!orphans.is_empty(), Relaxed);
        orphan
    }

    /// Polls without blocking, unless that is pointless or being done.
    fn poll_network(&self, ready: &mut Vec<Entry>) {
        if !self.poller.has_waiters()
            || self.idle.is_watched()
            || self.network.being_polled.swap(true, Relaxed)
        {
            return;
        }
        self.poller.poll(&mut |waker| self.collect(waker, ready));
        self.network.last_poll.store(self.now(), Relaxed);
        self.network.being_polled.store(false, Relaxed);
    }

    /// Wakes what the poller found, keeping our own Gs to queue them together.
    fn collect(&self, waker: Waker, ready: &mut Vec<Entry>) {
        if waker.is_future() {
            return self.wake_on_a_goroutine(waker);
        }
        match waker.into_entry() {
            Some(g) if self.owns(&g) => ready.push(g),
            Some(g) => g.send_to_runtime(Reason::Io),
            None => {}
        }
    }

    /// A future's waker is the user's code, and dropping it may drop the future. Neither may run
    /// in the scheduler or on the monitor, where a wait would hold up other Gs or deadlock.
    #[cold]
    fn wake_on_a_goroutine(&self, waker: Waker) {
        /// Wakes also if the G is cancelled before it starts, as at shutdown.
        struct WakeOnDrop(Waker);
        impl Drop for WakeOnDrop {
            fn drop(&mut self) {
                self.0.wake_by_ref();
            }
        }
        let waker = WakeOnDrop(waker);
        crate::spawn::spawn_from_outside(self, None, move || drop(waker));
    }
}
