//! What all Ms of one runtime share: Go's `sched`.
//!
//! There is no global scheduler, so several runtimes can run side by side. This file has the shared
//! state, and the two things that a thread without a P can do to it: [queue a G](Scheduler::inject),
//! and [hand off a P](Scheduler::hand_off).
//!
//! | module | holds | in Go |
//! |---|---|---|
//! | [`dynamic`] | finding and calling a scheduler from any thread | |
//! | [`netpoll`] | calling the poller | `netpoll` |
//! | [`preempt`] | taking a P from its G | `retake`, `preemptall` |
//! | [`runs`] | timing each run, for the policy and for groups | |
//! | [`view`] | what the policy sees as it queues a G | |
//! | [`threads`] | the list of Ms, and their limit | `allm`, `checkmcount` |
//! | [`call_permits`] | keeping threads in reserve for the Ps | |
//! | [`blocking_sites`] | learning where Gs block unannounced | |
//! | [`suspended`] | bounding the number of suspended threads | |
//! | [`scavenger`] | giving back the memory of stacks | `bgscavenge` |
//! | [`resize`] | changing the number of Ps | `procresize` |
//! | [`shutdown`] | ending all Gs and Ms | |
//! | [`metrics`] | reading all this for diagnostics | `schedtrace` |

mod blocking_sites;
mod call_permits;
mod dynamic;
mod metrics;
mod netpoll;
mod preempt;
mod resize;
mod runs;
mod scavenger;
mod shutdown;
mod suspended;
mod threads;
mod view;

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

pub(crate) use self::blocking_sites::BlockingSites;
use self::call_permits::CallPermits;
pub(crate) use self::call_permits::QueuedCall;
pub(crate) use self::dynamic::{
    DynScheduler, WeakScheduler, all_schedulers, cpu_time_of, current_scheduler, enclosing_group,
    spawn_from_outside, use_group, with_scheduler,
};
use self::netpoll::NetpollState;
pub(crate) use self::scavenger::Scavenger;
use self::scavenger::ScavengerInbox;
use self::suspended::SuspendedGs;
use self::threads::ThreadPool;
pub(crate) use self::threads::{Remedy, SpawnRequest, ThreadShortage};
pub(crate) use self::view::View;
use crate::clock::VirtualTime;
use crate::config::{Config, default_procs};
use crate::context::{GStack, StackCache};
use crate::goroutine::{GRef, Isolation, Runnable};
use crate::monitor::{Duties, Monitor, Watched};
use crate::policy::tuning::LONGEST_ALONE;
use crate::policy::{Policy, Reason, Tracking, Wake};
use crate::poller::Poller;
use crate::processor::{Processor, Table, Timer};
use crate::protocol::idle::{IdleLists, MachineSource, NEVER, Releaser};
use crate::stats::{Observer, StepLog};
use crate::util::jitter::jitter;
use crate::util::{barrier, lock, reserve_ids, shrink_if_sparse};

/// Set for good by the first runtime whose policy [controls choices](Policy::controls_choices),
/// before it has a G. Until then, a switch point need not look for the current G.
static CONTROLS_CHOICES: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn any_policy_controls_choices() -> bool {
    CONTROLS_CHOICES.load(Relaxed)
}

/// What a scheduler is made of.
pub(crate) struct Components<Pol> {
    pub(crate) policy: Pol,
    pub(crate) policy_name: Arc<str>,
    pub(crate) monitor: Option<Arc<dyn Monitor>>,
    pub(crate) poller: Arc<dyn Poller>,
    pub(crate) virtual_time: Option<VirtualTime>,
    /// `None` follows the number of CPUs.
    pub(crate) procs: Option<usize>,
    pub(crate) config: Config,
    pub(crate) steps: Option<Arc<StepLog>>,
}

/// The policy is a type parameter, so that the loop calls it without a virtual call.
pub(crate) struct Scheduler<Pol: Policy<Runnable>> {
    pub(crate) id: u64,
    pub(crate) weak: WeakScheduler,
    pub(crate) config: Config,
    /// It owns every run queue, the global one too.
    pub(crate) policy: Pol,
    policy_name: Arc<str>,
    pub(crate) settings: PolicySettings,
    pub(crate) monitor: Option<Arc<dyn Monitor>>,
    pub(crate) duties: Duties,
    pub(crate) poller: Arc<dyn Poller>,
    /// Timers count nanoseconds from here.
    started_at: Instant,
    /// With this there is only one P.
    pub(crate) virtual_time: Option<VirtualTime>,
    pub(crate) processors: Table<Processor<Pol>>,
    /// Go's `gomaxprocs`. Ps from this number up are being retired, or have been.
    procs: AtomicUsize,
    /// Ps from this number up have been retired, so nobody need look at them. It is above `procs`
    /// while surplus Ps still hold work.
    procs_in_use: AtomicUsize,
    /// Held during a resize. It is true while the number of Ps follows the number of CPUs.
    follows_cpus: Mutex<bool>,
    pub(crate) idle: CachePadded<IdleLists<PollerOrSpawner>>,
    /// How often runs must be short before an M puts off a wake-up again. See `machine/alone.rs`.
    pub(crate) short_owed: CachePadded<AtomicU32>,
    pub(crate) threads: Arc<ThreadPool>,
    pub(crate) call_permits: CachePadded<CallPermits>,
    pub(crate) blocking_sites: CachePadded<BlockingSites>,
    pub(crate) suspended: CachePadded<SuspendedGs>,
    netpoll: CachePadded<NetpollState>,
    scavenger: ScavengerInbox,
    /// In an isolated runtime: the stacks that Ms without a P have freed, which end with it.
    isolated_stacks: Option<Mutex<StackCache>>,
    /// How many CPUs there were at the first burst of new stacks.
    cpus: OnceLock<usize>,
    /// Runnable Gs that the policy has dropped. The core runs them, so that none is lost.
    dropped: Mutex<VecDeque<GRef>>,
    has_dropped: AtomicBool,
    /// No more Gs may be spawned.
    closing: AtomicBool,
    /// No more Gs may be run.
    stopped: AtomicBool,
    pub(crate) observer: Observer,
    _isolation: Option<Isolation>,
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Go's `schedinit`. Makes the Ps and starts the monitor. There is no M yet.
    pub(crate) fn new(components: Components<Pol>) -> io::Result<Arc<Self>> {
        let scheduler = Arc::new_cyclic(|this| Self::assemble(Weak::clone(this), components));
        barrier::prepare();
        CONTROLS_CHOICES.fetch_or(scheduler.settings.controls_choices, Relaxed);
        if scheduler.settings.tracks_runs() {
            scheduler.observer.begin_timing_runs();
        }
        scheduler.add_processors(scheduler.procs());
        scheduler.policy.resized(scheduler.procs());
        // From here on, any thread may look at its Ps.
        dynamic::register(scheduler.id, scheduler.weak.clone());
        if let Some(monitor) = &scheduler.monitor {
            monitor.start(Watched {
                scheduler: scheduler.weak.clone(),
                time_slice: scheduler.settings.time_slice,
                preempts: scheduler.settings.preempts,
                preempts_only_hogs: scheduler.settings.preempts_only_hogs,
            })?;
        }
        Ok(scheduler)
    }

    fn assemble(this: Weak<Self>, components: Components<Pol>) -> Self {
        let procs = components.procs.unwrap_or_else(default_procs);
        let threads = Arc::new(ThreadPool::new(&components.config));
        let source = PollerOrSpawner {
            poller: Arc::clone(&components.poller),
            threads: Arc::clone(&threads),
        };
        let id = reserve_ids(1).start;
        Self {
            id,
            scavenger: ScavengerInbox::new(
                components.config.is_isolated || components.virtual_time.is_some(),
            ),
            isolated_stacks: (components.config.is_isolated)
                .then(|| StackCache::new(components.config.stacks, true).into()),
            cpus: OnceLock::new(),
            _isolation: components.config.is_isolated.then(|| Isolation::new(id)),
            weak: WeakScheduler(this),
            config: components.config,
            settings: PolicySettings::of(&components.policy),
            policy: components.policy,
            policy_name: components.policy_name,
            monitor: components.monitor,
            duties: Duties::default(),
            poller: components.poller,
            started_at: Instant::now(),
            virtual_time: components.virtual_time,
            processors: Table::new(),
            procs: AtomicUsize::new(procs),
            procs_in_use: AtomicUsize::new(procs),
            follows_cpus: Mutex::new(components.procs.is_none()),
            idle: IdleLists::new(procs, source).into(),
            short_owed: CachePadded::default(),
            threads,
            call_permits: CachePadded::default(),
            blocking_sites: BlockingSites::new().into(),
            suspended: CachePadded::default(),
            netpoll: CachePadded::default(),
            dropped: Mutex::default(),
            has_dropped: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            observer: Observer::new(components.steps),
        }
    }

    /// Takes a free stack from an M that has no P, and so no cache.
    #[cold]
    pub(crate) fn put_stack(&self, stack: GStack) {
        match &self.isolated_stacks {
            Some(stacks) => lock(stacks).put(stack),
            None => StackCache::put_uncached(stack),
        }
    }

    /// Go's `injectglist` for a thread with no P, and for one G. Go's policy puts that G in its
    /// global queue.
    fn inject(&self, g: GRef, reason: Reason) {
        if self.observer.is_on() {
            self.observer.ready(None, g.goroutine(), reason, None);
        }
        let (g, view) = (Runnable::new(g), View::new(self, None));
        match self.policy.enqueue_with(None, g, reason, &view) {
            // "The P that queued it will get to it" is not true here, since no P did.
            Wake::Nobody => self.idle.wake_any(),
            wake => self.wake(wake),
        }
        self.wake_monitor_if_alone();
    }

    /// Call it before a G runs on a P that was idle.
    pub(crate) fn wake_monitor(&self) {
        // The monitor sleeps while all Ps are idle. It pairs this fence with one of its own between
        // announcing its sleep and looking at the Ps, so it cannot sleep through this one's start.
        if let Some(monitor) = &self.monitor {
            fence(SeqCst);
            monitor.wake();
        }
    }

    /// Call it after adding work that an M which runs alone does not know of. The monitor may be
    /// asleep, and if no other P can take that work, only it can keep the work from waiting.
    pub(crate) fn wake_monitor_if_alone(&self) {
        if self.idle.alone_since().is_some() {
            self.wake_monitor();
        }
    }

    /// The monitor's half of running alone. Returns whether an M still does.
    fn watch_alone(&self, next_round: Option<Instant>) -> bool {
        (self.idle).promise_round(next_round.map_or(NEVER, |at| self.nanos(at)));
        let Some(since) = self.idle.alone_since() else {
            return false;
        };
        let is_over = Duration::from_nanos(self.now().saturating_sub(since)) >= LONGEST_ALONE;
        if is_over && self.idle.end_alone(since) {
            self.idle.wake_any();
            return false;
        }
        true
    }

    #[inline]
    pub(crate) fn wake(&self, wake: Wake) {
        match wake {
            Wake::Any => self.idle.wake_any(),
            Wake::Processor(p) => self.idle.wake(p),
            Wake::Preempt(p) => self.preempt(p),
            Wake::Nobody => {}
        }
    }

    /// Go's `handoffp`, for a P that no M holds any more. If it would find work, another M is woken
    /// or created for it. If not, it goes idle, though an M may still be woken to poll.
    pub(crate) fn hand_off(&self, p: &Processor<Pol>, releaser: Releaser) {
        let has_work = || self.has_work(p) || self.set_alarm_unless_due(p);
        self.idle.release(p.id, releaser, has_work);
    }

    /// Has `p`, which has gone idle, woken when the policy lets go of a G that it holds back. Returns
    /// true if that time has come. This is asked together with `has_work`, so the argument of
    /// [`crate::protocol::idle`] covers a G that is held back just as it does any other.
    fn set_alarm_unless_due(&self, p: &Processor<Pol>) -> bool {
        let Some(deadline) = self.throttled_until(p) else {
            return false;
        };
        let is_due = deadline <= self.now();
        if !is_due {
            self.set_alarm(p, deadline);
        }
        is_due
    }

    fn set_alarm(&self, p: &Processor<Pol>, deadline: u64) {
        jitter();
        if p.timers.set_alarm(deadline) {
            self.idle.timer_added(deadline);
        }
    }

    fn throttled_until(&self, p: &Processor<Pol>) -> Option<u64> {
        let peers = self.processors_in_use().filter(|peer| peer.id != p.id);
        let remotes = peers.map(|peer| &*peer.remote);
        Some(self.nanos(self.policy.throttled_until(&p.remote, remotes)?))
    }

    /// Whether a G or a due timer could use `p`, which is busy, or it must search for another reason.
    fn has_work_for(&self, p: &Processor<Pol>) -> bool {
        let next_due = || {
            self.earliest_timer()
                .min(self.throttled_until(p).unwrap_or(NEVER))
        };
        // A surplus P has to search, in order to retire. So does one that runs a capped group, which
        // the policy may not have known when the slice began.
        let must_search = p.id >= self.procs() || self.settings.tracks_runs() && p.run.is_capped();
        self.has_work(p) || next_due() <= self.now() || must_search
    }

    /// Whether a spinner on `p` would find a G.
    pub(crate) fn has_work(&self, p: &Processor<Pol>) -> bool {
        let peers = self.processors_in_use().filter(|peer| peer.id != p.id);
        self.processors_in_use()
            .any(|p| p.peek_run_next().is_some())
            || self.has_dropped.load(Relaxed)
            || self
                .policy
                .has_work(&p.remote, peers.map(|peer| &*peer.remote))
    }

    /// A P is making stacks as fast as it can. Has the spawner make some too, if it would find a CPU
    /// that no P needs.
    #[cold]
    pub(crate) fn make_stacks_ahead(&self) {
        if self.procs() < *self.cpus.get_or_init(default_procs) {
            self.threads.request_stacks();
        }
    }

    /// Whether shutdown has begun. Call it after creating a G: if it returns false, shutdown is sure to
    /// find that G.
    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        barrier::light(); // Pairs with `shut_down`.
        self.closing.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    /// Whether `g` belongs to this runtime. A channel may join Gs of several.
    #[inline]
    pub(crate) fn owns(&self, g: &GRef) -> bool {
        g.goroutine().runtime_id() == self.id
    }

    /// Call it on the M's thread-locals, where the table keeps its reader's epoch.
    pub(crate) fn processor(&self, id: usize) -> &Processor<Pol> {
        self.processors.read().get(id)
    }

    #[inline]
    pub(crate) fn procs(&self) -> usize {
        // Pairs with `resize`, which fills the table first.
        self.procs.load(Acquire)
    }

    #[inline]
    pub(crate) fn procs_in_use(&self) -> usize {
        // Pairs with `resize`, which fills the table first.
        self.procs_in_use.load(Acquire)
    }

    fn processors_in_use(&self) -> impl Iterator<Item = &Processor<Pol>> {
        let table = self.processors.read();
        (0..self.procs_in_use()).map(move |id| table.get(id))
    }

    pub(crate) fn add_timer(&self, p: &Processor<Pol>, timer: Timer) {
        jitter();
        let deadline = timer.deadline;
        // The polling M already wakes in time for a timer that is not its P's earliest.
        if p.timers.add(timer) {
            self.idle.timer_added(deadline);
        }
    }

    fn earliest_timer(&self) -> u64 {
        let earliest = self.processors_in_use().map(|p| p.timers.earliest());
        earliest.min().unwrap_or(NEVER)
    }

    /// The time as timers count it.
    pub(crate) fn now(&self) -> u64 {
        match &self.virtual_time {
            Some(time) => time.nanos(),
            None => self.nanos(Instant::now()),
        }
    }

    /// The time as a policy is told it.
    #[inline]
    pub(crate) fn instant_now(&self) -> Instant {
        self.virtual_now().unwrap_or_else(Instant::now)
    }

    #[inline]
    pub(crate) fn virtual_now(&self) -> Option<Instant> {
        Some(self.instant(self.virtual_time.as_ref()?.nanos()))
    }

    /// Lets virtual time move, for the holder of `p`, which has found nothing to run. Returns whether
    /// it is to search again.
    pub(crate) fn advance_time(&self, p: &Processor<Pol>, time: &VirtualTime) -> bool {
        let awaits_io = self.poller.has_waiters();
        // An M that went to the poller while the P was idle may still be there, and hold Gs that are
        // neither waiting nor queued. The fences pair with the one in `Machine::block_in_poller`.
        fence(Acquire);
        if self.idle.has_polling_machine() {
            self.poller.interrupt();
            std::thread::yield_now();
            return true;
        }
        fence(Acquire);
        let next = (p.timers.earliest_live()).min(self.throttled_until(p).unwrap_or(NEVER));
        time.advance((next != NEVER).then_some(next), awaits_io)
    }

    /// When a thread that waits in real time must wake for a timer.
    pub(crate) fn earliest_real_timer(&self) -> u64 {
        match self.virtual_time {
            Some(_) => NEVER,
            None => self.earliest_timer(),
        }
    }

    /// An instant as timers count it. This saturates at `NEVER`, some 584 years on.
    pub(crate) fn nanos(&self, instant: Instant) -> u64 {
        let since_start = instant.saturating_duration_since(self.started_at);
        u64::try_from(since_start.as_nanos()).unwrap_or(NEVER)
    }

    /// The reverse of `nanos`.
    #[inline]
    fn instant(&self, nanos: u64) -> Instant {
        self.started_at + Duration::from_nanos(nanos)
    }

    /// The policy may be in the middle of a call, so this must not call it.
    fn requeue_dropped(&self, g: GRef) {
        let mut dropped = lock(&self.dropped);
        dropped.push_back(g);
        self.has_dropped.store(true, Relaxed);
        drop(dropped);
        self.idle.wake_any();
        self.wake_monitor_if_alone();
    }

    #[inline]
    pub(crate) fn has_dropped(&self) -> bool {
        self.has_dropped.load(Relaxed)
    }

    #[inline]
    pub(crate) fn take_dropped(&self) -> Option<Runnable> {
        let g = self.has_dropped().then(|| self.pop_dropped());
        g.flatten().map(Runnable::new)
    }

    #[cold]
    fn pop_dropped(&self) -> Option<GRef> {
        let mut dropped = lock(&self.dropped);
        let g = dropped.pop_front();
        shrink_if_sparse(&mut dropped, 64);
        self.has_dropped.store(!dropped.is_empty(), Relaxed);
        g
    }
}

/// The answers of a policy that never change. They are asked once, so that a direct switch between
/// two Gs need not visit the M's thread-locals, and runs no code of a policy that does not track runs.
pub(crate) struct PolicySettings {
    /// A bit for each [`Reason`] that puts a G in runnext.
    run_next: u32,
    /// The same, but none if the policy wants to be asked about each G.
    run_next_unasked: u32,
    pub(crate) join_runs_child: bool,
    pub(crate) streak: u32,
    /// How many Gs inherit a slice between two looks at the clock: a streak, or else each.
    pub(crate) check_every: u32,
    pub(crate) time_slice: Duration,
    tracking: Tracking,
    preempts: bool,
    preempts_only_hogs: bool,
    pub(crate) controls_choices: bool,
}

impl PolicySettings {
    fn of(policy: &impl Policy<Runnable>) -> Self {
        use Reason::{Io, Preempted, Spawned, Timer, Woken, Yielded};
        // The other reasons arise only where there is no P.
        let reasons = [Spawned, Woken, Yielded, Preempted, Io, Timer].into_iter();
        let run_next = reasons.filter(|&reason| policy.uses_run_next(reason));
        let run_next = run_next.map(|reason| 1 << reason as u32).sum();
        let (streak, tracking) = (policy.streak(), policy.tracking());
        Self {
            run_next,
            run_next_unasked: if tracking == Tracking::Off {
                run_next
            } else {
                0
            },
            tracking,
            preempts: policy.preempts(),
            preempts_only_hogs: policy.preempts_only_hogs(),
            controls_choices: policy.controls_choices(),
            join_runs_child: policy.join_runs_child(),
            streak,
            check_every: streak.max(1),
            time_slice: policy.time_slice(),
        }
    }

    #[inline]
    pub(crate) fn uses_run_next(&self, reason: Reason) -> bool {
        self.run_next & 1 << reason as u32 != 0
    }

    #[inline]
    pub(crate) fn uses_run_next_unasked(&self, reason: Reason) -> bool {
        self.run_next_unasked & 1 << reason as u32 != 0
    }

    #[inline]
    pub(crate) fn tracks_runs(&self) -> bool {
        self.tracking != Tracking::Off
    }
}

/// Where the idle lists get an M when none is asleep.
pub(crate) struct PollerOrSpawner {
    poller: Arc<dyn Poller>,
    threads: Arc<ThreadPool>,
}

impl MachineSource for PollerOrSpawner {
    fn interrupt_poller(&self) {
        self.poller.interrupt();
    }

    fn request_thread(&self) {
        self.threads.request_thread();
    }
}
