//! Finding and calling a scheduler from any thread, without knowing the type of its policy.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::time::{Duration, Instant};

use super::{BlockingSites, PollerOrSpawner, Scheduler};
use crate::config::Config;
use crate::context::{Code, on_machine_tls, with_context};
use crate::goroutine::{
    self, Aborted, GCache, GRef, GroupIndex, GroupRef, Joiner, Options, Runnable, Work,
};
use crate::machine::MachineShared;
use crate::monitor::Duties;
use crate::policy::{Policy, Reason};
use crate::poller::Poller;
use crate::protocol::idle::{IdleLists, NEVER};
use crate::protocol::p_status::PToken;
use crate::stats::{Counters, Metrics, Observer};

/// A [`Scheduler`], whose methods of the same names say more. Call it on the thread's own
/// thread-locals, as [`WeakScheduler::call`] does.
pub(crate) trait DynScheduler: Send + Sync {
    fn id(&self) -> u64;
    fn config(&self) -> &Config;
    fn poller(&self) -> &Arc<dyn Poller>;
    fn observer(&self) -> &Observer;
    fn idle(&self) -> &IdleLists<PollerOrSpawner>;
    fn procs(&self) -> usize;
    fn has_virtual_time(&self) -> bool;

    // For Gs.
    fn is_closing(&self) -> bool;
    fn inject(&self, g: GRef, reason: Reason);
    fn requeue_dropped(&self, g: GRef);

    // For groups.
    fn begin_timing_runs(&self);
    fn uncharged(&self, group: GroupIndex) -> u64;

    // For the owner of the runtime.
    fn set_procs(&self, procs: usize);
    fn shut_down(&self, grace: Option<Duration>) -> usize;

    // For the monitor.
    fn duties(&self) -> &Duties;
    fn blocking_sites(&self) -> &BlockingSites;
    /// Whether the M with `token` still holds its P.
    fn is_valid(&self, token: PToken) -> bool;
    /// Whether a G or a due timer could use the P numbered `processor`.
    fn has_work_for(&self, processor: usize) -> bool;
    /// The slice that the policy has given to the G on that P.
    fn slice_of(&self, processor: usize) -> Option<Duration>;
    fn is_preempt_requested(&self, processor: usize) -> bool;
    fn clear_preempt_flag(&self, machine: &MachineShared);
    fn retake(&self, machine: &MachineShared, withhold: bool) -> bool;
    fn hand_off_withheld(&self, machine: &MachineShared);
    fn note_suspended(&self, g: GRef);
    fn next_timer(&self) -> Option<Instant>;
    fn fire_timers(&self);
    fn poll_if_neglected(&self, period: Duration);
    fn watch_alone(&self, next_round: Option<Instant>) -> bool;
    fn follow_cpu_count(&self);

    // For diagnostics.
    fn machines(&self) -> Vec<Arc<MachineShared>>;
    fn counters(&self) -> Counters;
    fn metrics(&self) -> Metrics;
    fn expects_nothing(&self) -> bool;
}

impl<Pol: Policy<Runnable>> DynScheduler for Scheduler<Pol> {
    fn id(&self) -> u64 {
        self.id
    }
    fn config(&self) -> &Config {
        &self.config
    }
    fn poller(&self) -> &Arc<dyn Poller> {
        &self.poller
    }
    fn observer(&self) -> &Observer {
        &self.observer
    }
    fn idle(&self) -> &IdleLists<PollerOrSpawner> {
        &self.idle
    }
    fn procs(&self) -> usize {
        Scheduler::procs(self)
    }
    fn has_virtual_time(&self) -> bool {
        self.virtual_time.is_some()
    }
    fn is_closing(&self) -> bool {
        Scheduler::is_closing(self)
    }
    fn inject(&self, g: GRef, reason: Reason) {
        Scheduler::inject(self, g, reason);
    }
    fn requeue_dropped(&self, g: GRef) {
        Scheduler::requeue_dropped(self, g);
    }
    fn begin_timing_runs(&self) {
        Scheduler::begin_timing_runs(self);
    }
    fn uncharged(&self, group: GroupIndex) -> u64 {
        Scheduler::uncharged(self, group)
    }
    fn set_procs(&self, procs: usize) {
        Scheduler::set_procs(self, procs);
    }
    fn shut_down(&self, grace: Option<Duration>) -> usize {
        Scheduler::shut_down(self, grace)
    }
    fn duties(&self) -> &Duties {
        &self.duties
    }
    fn blocking_sites(&self) -> &BlockingSites {
        &self.blocking_sites
    }
    fn is_valid(&self, token: PToken) -> bool {
        self.processor(token.processor()).status.is_valid(token)
    }
    fn has_work_for(&self, processor: usize) -> bool {
        Scheduler::has_work_for(self, self.processor(processor))
    }
    fn slice_of(&self, processor: usize) -> Option<Duration> {
        self.processor(processor).run.slice()
    }
    fn is_preempt_requested(&self, processor: usize) -> bool {
        self.processor(processor).preemption.is_requested()
    }
    fn clear_preempt_flag(&self, machine: &MachineShared) {
        match machine.processor() {
            Some(id) => self.processor(id).preemption.clear_flag(machine),
            None => machine.preempt.store(false, Relaxed),
        }
    }
    fn retake(&self, machine: &MachineShared, withhold: bool) -> bool {
        Scheduler::retake(self, machine, withhold)
    }
    fn hand_off_withheld(&self, machine: &MachineShared) {
        Scheduler::hand_off_withheld(self, machine);
    }
    fn note_suspended(&self, g: GRef) {
        Scheduler::note_suspended(self, g);
    }
    fn next_timer(&self) -> Option<Instant> {
        let earliest = self.earliest_real_timer();
        (earliest != NEVER).then(|| self.instant(earliest))
    }
    fn fire_timers(&self) {
        Scheduler::fire_timers(self);
    }
    fn poll_if_neglected(&self, period: Duration) {
        Scheduler::poll_if_neglected(self, period);
    }
    fn watch_alone(&self, next_round: Option<Instant>) -> bool {
        Scheduler::watch_alone(self, next_round)
    }
    fn follow_cpu_count(&self) {
        Scheduler::follow_cpu_count(self);
    }
    fn machines(&self) -> Vec<Arc<MachineShared>> {
        self.threads.machines()
    }

    fn counters(&self) -> Counters {
        Scheduler::counters(self)
    }
    fn metrics(&self) -> Metrics {
        Scheduler::metrics(self)
    }
    fn expects_nothing(&self) -> bool {
        Scheduler::expects_nothing(self)
    }
}

/// A pointer to a scheduler that does not keep it alive.
#[derive(Clone)]
pub(crate) struct WeakScheduler(pub(crate) Weak<dyn DynScheduler>);

impl WeakScheduler {
    /// Calls the scheduler, if it still exists, on the thread's own thread-locals.
    pub(crate) fn call<R>(&self, call: impl FnOnce(&dyn DynScheduler) -> R) -> Option<R> {
        on_machine_tls(|| self.0.upgrade().map(|scheduler| call(&*scheduler)))
    }
}

/// The schedulers of the process, by id. A G holds only that id, which costs no reference count.
/// Only a thread that is not one of the scheduler's own Ms has to look it up.
static SCHEDULERS: RwLock<BTreeMap<u64, WeakScheduler>> = RwLock::new(BTreeMap::new());

/// Lists a scheduler, and forgets those that are gone.
pub(super) fn register(id: u64, scheduler: WeakScheduler) {
    let mut all = SCHEDULERS.write().unwrap_or_else(PoisonError::into_inner);
    all.retain(|_, listed| listed.0.strong_count() > 0);
    all.insert(id, scheduler);
}

fn find(id: u64) -> Option<Arc<dyn DynScheduler>> {
    let all = SCHEDULERS.read().unwrap_or_else(PoisonError::into_inner);
    all.get(&id)?.0.upgrade()
}

/// As [`WeakScheduler::call`], by id.
pub(crate) fn with_scheduler<R>(id: u64, call: impl FnOnce(&dyn DynScheduler) -> R) -> Option<R> {
    on_machine_tls(|| find(id).map(|scheduler| call(&*scheduler)))
}

/// The scheduler of the G whose stack the caller is on, even inside an announced call.
pub(crate) fn current_scheduler() -> Option<Arc<dyn DynScheduler>> {
    let id = with_context(|context| Some(context?.state.goroutine().runtime_id()))?;
    on_machine_tls(|| find(id))
}

/// Every scheduler of the process, oldest first.
pub(crate) fn all_schedulers() -> Vec<Arc<dyn DynScheduler>> {
    on_machine_tls(|| {
        let all = SCHEDULERS.read().unwrap_or_else(PoisonError::into_inner);
        all.values()
            .filter_map(|listed| listed.0.upgrade())
            .collect()
    })
}

/// Readies a runtime for a G that is about to be put in `group`.
pub(crate) fn use_group(runtime_id: u64, group: &GroupRef) {
    group.note_runtime(runtime_id, || {
        with_scheduler(runtime_id, |scheduler| scheduler.begin_timing_runs());
    });
}

/// The time for which Gs of `group` have held a P, in all runtimes and up to this moment.
pub(crate) fn cpu_time_of(group: &GroupRef) -> Duration {
    let uncharged = || {
        let all = all_schedulers();
        all.iter().map(|s| s.uncharged(group.index())).sum()
    };
    Duration::from_nanos(on_machine_tls(|| group.cpu_nanos(uncharged)))
}

/// The group of the G whose stack the caller is on, even inside an announced call.
pub(crate) fn enclosing_group() -> GroupRef {
    with_context(|context| match context {
        Some(context) if !context.runs(Code::Scheduler) => {
            context.state.goroutine().group().share()
        }
        _ => GroupRef::ROOT,
    })
}

/// Spawns a G from a thread that holds none of the scheduler's Ps.
#[track_caller]
#[inline(never)]
pub(crate) fn spawn_from_outside<W: Work>(
    scheduler: &dyn DynScheduler,
    mut options: Option<Box<Options>>,
    work: W,
) -> Joiner<W::Output> {
    let chosen = options.as_mut().and_then(|options| options.group.take());
    let group = chosen.unwrap_or_else(enclosing_group);
    use_group(scheduler.id(), &group);
    let new = GCache::take_uncached(scheduler.id(), group);
    let (g, joiner) = goroutine::create(new, options, Location::caller(), work);
    if scheduler.is_closing() {
        g.cancel(Aborted::Shutdown);
    } else {
        on_machine_tls(|| scheduler.inject(g, Reason::Spawned));
    }
    joiner
}
