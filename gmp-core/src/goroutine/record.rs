//! A G's record, which is Go's `g`, and the steps by which a G passes from one M to the next.
//!
//! [`GStatus`] says who owns the G. This module ties the G's stack to that: whoever stops a G stores
//! the stack in the record before giving the G up, and whoever claims the G takes the stack out.

use std::alloc::{Layout, handle_alloc_error};
use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex};

use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

use super::task::{self, Body, Payload};
use super::waker::Waker;
use super::{Aborted, Hints, Options, RunState, Task, Trail, WaitingG};
use crate::context::{CACHE_LINE, GStack, ParkedStack, prefetch};
use crate::machine::MachineShared;
use crate::policy::Reason;
use crate::protocol::g_status::{GStatus, Parked, RunToken, WaitId};
use crate::protocol::join_state::JoinState;
use crate::protocol::resuming::ResumeMark;
use crate::sched::with_scheduler;
use crate::util::lock;

/// Anybody may read the atomics at any time, though they may be a later G's by then. The cells are
/// for the G's owner and its joiner. All zeroes is a valid record, of a dead G.
#[repr(C, align(128))]
pub(crate) struct Goroutine {
    pub(crate) status: GStatus,
    /// Belongs to the G's owner.
    pub(super) stack: UnsafeCell<StackLocation>,
    pub(super) runtime_id: AtomicU64,
    pub(super) hints: Hints,
    /// Null or a box. It is written only while neither a G nor its joiner uses the record.
    pub(super) options: AtomicPtr<Options>,
    pub(super) join: JoinState<Waker>,
    pub(super) spawned_at: AtomicPtr<Location<'static>>,
    /// The closure, and later the result.
    pub(super) payload: Payload,
}

// One more word would double the memory of every G that has not started.
const _: () = assert!(size_of::<Goroutine>() == 128);

// SAFETY: `status` and `join` give each cell to one thread at a time, and `create` accepts only
// closures, futures and results that are `Send`. A task leaves its stack only with locals that are.
unsafe impl Sync for Goroutine {}

/// What a G has only under some policies or diagnostics, and its record has no room for. Each lies
/// a whole [`Chunk`] above its record, in memory that costs nothing until it is written.
#[repr(C, align(128))]
pub(super) struct Extension {
    /// The id of the G whose `value` this is, so that a new G need not clear that.
    pub(super) owner: AtomicU64,
    pub(super) value: AtomicU64,
    resume_mark: ResumeMark,
    pub(super) trail: Trail,
}

const _: () = assert!(size_of::<Extension>() == size_of::<Goroutine>());

/// Where a G's stack is.
#[repr(usize)]
pub(super) enum StackLocation {
    /// An M has it, or the G has ended.
    InUse = 0,
    /// The G has no stack yet. This function runs its closure.
    Unstarted(Body),
    /// The G polls a future, and has given its stack back until the next poll.
    BetweenPolls(Box<Task>),
    /// The G has switched away from it, and any M may resume it.
    Saved(GStack),
    /// The same, but only the M that `RunState::locked_to` names may resume it.
    SavedLocked(GStack),
    /// This M is still on it, asleep in a signal handler.
    Suspended(Arc<MachineShared>),
}

impl Goroutine {
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.join.id()
    }

    #[inline]
    pub(crate) fn runtime_id(&self) -> u64 {
        self.runtime_id.load(Relaxed)
    }

    /// The record of a leaked G is never reused, so once true this stays true.
    #[inline]
    pub(crate) fn is_leaked(&self) -> bool {
        self.join.is_leaked()
    }

    pub(crate) fn last_processor(&self) -> Option<usize> {
        self.hints.last_processor()
    }

    #[inline]
    pub(super) fn extension(&self) -> &Extension {
        let address = ptr::from_ref(self).addr() + size_of::<Chunk>();
        // SAFETY: every record is in the first half of a mapping from `ColdChunk::map`, which exposes
        // the whole. The second half is never unmapped, and is used only as these atomics.
        unsafe { &*ptr::with_exposed_provenance(address) }
    }

    pub(crate) fn resume_mark(&self) -> &ResumeMark {
        &self.extension().resume_mark
    }

    #[inline]
    pub(crate) fn spawned_at(&self) -> Option<&'static Location<'static>> {
        // SAFETY: it is null, or was made from a `'static` reference.
        unsafe { self.spawned_at.load(Acquire).as_ref() }
    }

    /// Calls `read` with a G that is waiting, for a dump. `read` must not unwind.
    ///
    /// The caller becomes the G's owner meanwhile. A waker or a timer that comes then notifies the G,
    /// as it would a running one, and the park at the end finds that. So no wake-up is lost.
    pub(super) fn inspect<R>(&'static self, read: impl FnOnce(&WaitingG<'_>) -> R) -> Option<R> {
        /// Without this, one dump would see a G that another is inspecting as running.
        static INSPECTING: Mutex<()> = Mutex::new(());
        let inspecting = lock(&INSPECTING);
        if !self.status.begin_inspection() {
            return None;
        }
        // SAFETY: we own the G, so the cell is ours.
        let result = match unsafe { &*self.stack.get() } {
            StackLocation::Saved(stack) | StackLocation::SavedLocked(stack) => {
                if let Some(task) = stack.state().task_between_polls() {
                    read(&WaitingG::BetweenPolls(&task))
                } else {
                    // SAFETY: any other G waits only by a park, which records its site, and nobody can run it
                    // while we own it.
                    read(&WaitingG::OnStack(unsafe { ParkedStack::new(stack) }))
                }
            }
            StackLocation::BetweenPolls(task) => read(&WaitingG::BetweenPolls(task)),
            _ => unreachable!("a G waits that left no stack"),
        };
        let parked = self.status.park();
        drop(inspecting);
        if let Parked::Woken(token) = parked {
            GRef::copy_of(self, token).inject(Reason::Woken);
        }
        Some(result)
    }
}

/// A runnable G as queues hold it: its record and a run token. It has no destructor, so it moves in
/// two registers.
#[must_use = "the G may never run again"]
pub(crate) struct GRef {
    pub(super) goroutine: &'static Goroutine,
    pub(super) token: RunToken,
}

impl GRef {
    /// One more reference to a G whose token is copyable.
    #[inline]
    pub(crate) fn copy_of(goroutine: &'static Goroutine, token: RunToken) -> Self {
        assert!(token != RunToken::UNIQUE, "a unique token was copied");
        Self { goroutine, token }
    }

    /// As `copy_of`, for the G and the token of this one.
    pub(crate) fn copy(&self) -> Self {
        Self::copy_of(self.goroutine, self.token)
    }

    /// Makes a waiting G runnable. If it was not waiting, it is notified and needs no queueing.
    #[inline]
    pub(super) fn wake(goroutine: &'static Goroutine) -> Option<Self> {
        let token = goroutine.status.wake()?;
        Some(Self { goroutine, token })
    }

    /// As `wake`, for a caller that will most likely run the G itself.
    #[inline]
    pub(super) fn wake_unique(goroutine: &'static Goroutine) -> Option<Self> {
        let token = goroutine.status.wake_unique()?;
        Some(Self { goroutine, token })
    }

    /// As `wake`, for the waker of a task's future.
    #[inline]
    pub(super) fn wake_to_poll(goroutine: &'static Goroutine) -> Option<Self> {
        let token = goroutine.status.wake_to_poll()?;
        Some(Self { goroutine, token })
    }

    /// As `wake`, for a timer, which may end only the wait that it was set for.
    pub(crate) fn end_wait(goroutine: &'static Goroutine, wait: WaitId) -> Option<Self> {
        let token = goroutine.status.end_wait(wait)?;
        Some(Self { goroutine, token })
    }

    #[inline]
    pub(crate) fn goroutine(&self) -> &'static Goroutine {
        self.goroutine
    }

    /// Whether somebody has claimed the G through another copy of the token.
    #[inline]
    pub(crate) fn is_stale(&self) -> bool {
        !self.goroutine.status.is_valid(self.token)
    }

    /// A guess at whether the G's stack is in the cache. Most unique tokens come from a yield.
    #[inline]
    pub(crate) fn ran_recently(&self) -> bool {
        self.token == RunToken::UNIQUE
    }

    /// Whether the monitor has put the G's thread to sleep, and it has not woken yet.
    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        self.goroutine.hints.is_suspended() && !self.is_stale()
    }

    /// Makes the G ours, unless this reference is stale.
    #[inline(always)]
    pub(crate) fn claim(self) -> Option<ClaimedG> {
        self.goroutine
            .status
            .claim(self.token)
            .then_some(ClaimedG(self.goroutine))
    }

    /// Ends a G that has no stack, unless this reference is stale. See [`ClaimedG::cancel`].
    #[cold]
    pub(crate) fn cancel(self, why: Aborted) {
        if let Some(g) = self.claim() {
            g.cancel(why);
        }
    }

    /// Queues the G from a thread that holds none of its runtime's Ps.
    #[cold]
    pub(crate) fn inject(self, reason: Reason) {
        with_scheduler(self.goroutine.runtime_id(), |scheduler| {
            scheduler.inject(self, reason)
        });
    }
}

/// Points to a G's record or to none, for any thread to read.
#[derive(Default)]
pub(crate) struct GoroutineCell(AtomicPtr<Goroutine>);

impl GoroutineCell {
    #[inline]
    pub(crate) fn get(&self) -> Option<&'static Goroutine> {
        // SAFETY: it is null, or was made from a `'static` reference.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Whoever gets the new value also sees what the caller has written so far.
    #[inline]
    pub(crate) fn set(&self, goroutine: Option<&'static Goroutine>) {
        let pointer = goroutine.map_or(ptr::null(), ptr::from_ref);
        self.0.store(pointer.cast_mut(), Release);
    }
}

/// A G that we have claimed, and that nobody else can run.
#[must_use = "a claimed G that is dropped never runs again"]
pub(crate) struct ClaimedG(&'static Goroutine);

/// What is left to do before a claimed G can run.
pub(crate) enum Prepared {
    /// Nothing: resume this stack.
    Ready(GStack),
    /// Find it a stack. It has not started, or is between two polls.
    NeedsStack(ClaimedG),
    /// Give it to the M that [`ClaimedG::bound_to`] names.
    Bound(ClaimedG),
}

/// The one M that can run a G.
pub(crate) enum BoundTo {
    /// The G has locked its thread.
    Locked(Arc<MachineShared>),
    /// The monitor has suspended the thread in the middle of the G.
    Suspended(Arc<MachineShared>),
}

impl ClaimedG {
    #[inline]
    pub(crate) fn goroutine(&self) -> &'static Goroutine {
        self.0
    }

    #[inline]
    pub(crate) fn options(&self) -> Option<&Options> {
        // SAFETY: we own the G.
        unsafe { self.0.options() }
    }

    /// Makes it runnable again.
    #[inline]
    pub(crate) fn unclaim(self) -> GRef {
        GRef {
            goroutine: self.0,
            token: self.0.status.requeue(),
        }
    }

    /// As `unclaim`, for a G that has no stack and may wait long. Shutdown can then cancel it.
    pub(crate) fn unclaim_unstarted(self) -> GRef {
        assert!(self.needs_stack());
        GRef::copy_of(self.0, self.0.status.requeue_unstarted())
    }

    /// `Running` to `Waiting`. If the G has been woken already, it is runnable instead, and comes
    /// back as the error for the caller to queue.
    #[inline(always)]
    pub(crate) fn park(self) -> Result<WaitId, GRef> {
        let goroutine = self.0;
        match goroutine.status.park() {
            Parked::Waiting(wait) => Ok(wait),
            Parked::Woken(token) => Err(GRef { goroutine, token }),
        }
    }

    #[inline]
    pub(crate) fn needs_stack(&self) -> bool {
        use StackLocation::{BetweenPolls, Unstarted};
        matches!(self.location(), Unstarted(_) | BetweenPolls(_))
    }

    /// Takes out the G's stack, for a run on the P numbered `processor`, if any M may resume it.
    #[inline]
    pub(crate) fn prepare(self, processor: usize) -> Prepared {
        match self.location() {
            StackLocation::Saved(_) => Prepared::Ready(self.into_stack(processor)),
            _ if self.needs_stack() => Prepared::NeedsStack(self),
            _ => Prepared::Bound(self),
        }
    }

    /// Fetches all at once what running the G will touch, which after a long wait is not in the cache.
    #[inline]
    pub(crate) fn prefetch(&self) {
        match self.location() {
            StackLocation::Saved(stack) => stack.prefetch_all(),
            StackLocation::BetweenPolls(task) => {
                prefetch_lines(ptr::from_ref::<Task>(task).cast());
                // SAFETY: we own the G, and between polls its payload holds its future.
                prefetch_lines(unsafe { self.0.payload.future_address() });
            }
            _ => {}
        }
    }

    pub(crate) fn bound_to(&self) -> Option<BoundTo> {
        match self.location() {
            StackLocation::SavedLocked(stack) => stack
                .state()
                .locked_to
                .borrow()
                .clone()
                .map(BoundTo::Locked),
            StackLocation::Suspended(machine) => Some(BoundTo::Suspended(Arc::clone(machine))),
            _ => None,
        }
    }

    /// Takes out the stack of a G that has started.
    #[inline]
    pub(crate) fn into_stack(self, processor: usize) -> GStack {
        match self.take_location(processor) {
            StackLocation::Saved(stack) | StackLocation::SavedLocked(stack) => stack,
            _ => unreachable!("resumed a G that left no stack"),
        }
    }

    /// Puts a G that has no stack on a free one. When that stack is next resumed, its outermost
    /// frame, `Context::run_goroutines`, calls [`RunState::run_goroutine`], which calls the closure.
    #[inline(always)]
    pub(crate) fn start_on(self, stack: &GStack, processor: usize) {
        let goroutine = self.0;
        let body = match self.take_location(processor) {
            StackLocation::BetweenPolls(task) => stack.state().unpack_task(task),
            // This has nothing to drop, which the compiler does not see by itself.
            other => match *ManuallyDrop::new(other) {
                StackLocation::Unstarted(body) => body,
                _ => unreachable!("a G started twice"),
            },
        };
        // SAFETY: we owned the G, and this is its body.
        unsafe { stack.state().assign(goroutine, body) };
    }

    /// Makes the suspended M, which is still on the G's stack, its owner again.
    pub(crate) fn return_to_suspended(self, processor: usize) {
        let location = self.take_location(processor);
        assert!(
            matches!(location, StackLocation::Suspended(_)),
            "not suspended"
        );
    }

    /// Ends a G that has no stack. This drops its closure or its future, which is user code.
    pub(crate) fn cancel(self, why: Aborted) {
        let goroutine = self.0;
        let body = match self.take_location(0) {
            StackLocation::Unstarted(body) => body,
            StackLocation::BetweenPolls(task) => {
                task.clear_locals();
                task.body.expect("it left its stack with one")
            }
            _ => unreachable!("cancelled a G that has a stack"),
        };
        // SAFETY: we own the G, and this is its body.
        unsafe { task::cancel(goroutine, body, why) };
    }

    #[inline]
    fn location(&self) -> &StackLocation {
        // SAFETY: we own the G, so the cell is ours.
        unsafe { &*self.0.stack.get() }
    }

    #[inline]
    fn take_location(self, processor: usize) -> StackLocation {
        // SAFETY: we own the G, so the cell is ours.
        let location = unsafe { self.0.stack.get().replace(StackLocation::InUse) };
        self.0.hints.ran_on(processor);
        location
    }
}

/// Fetches the first three cache lines of an allocation, which are all of a [`Task`].
#[inline]
fn prefetch_lines(start: *const u8) {
    (0..3).for_each(|line| prefetch(start.wrapping_add(line * CACHE_LINE)));
}

/// `Running` to `Runnable`, for a G that has yielded or was preempted.
#[inline(always)]
pub(crate) fn requeue(stack: GStack) -> GRef {
    let goroutine = save_stack(stack);
    let token = goroutine.status.requeue();
    GRef { goroutine, token }
}

/// As [`ClaimedG::park`], for a G that keeps its stack.
#[inline(always)]
pub(crate) fn park(stack: GStack) -> Result<WaitId, GRef> {
    // The stack is saved first, because a waker may run the G the moment that it is waiting.
    ClaimedG(save_stack(stack)).park()
}

/// Takes a task that has stopped between two polls off its stack, which is free afterwards.
#[inline(always)]
pub(crate) fn leave_stack(stack: &mut GStack) -> ClaimedG {
    let (goroutine, task) = task::take_task(stack);
    // SAFETY: whoever had the stack owns its G, so the cell is ours. It holds nothing to drop.
    unsafe {
        goroutine
            .stack
            .get()
            .write(StackLocation::BetweenPolls(task))
    };
    ClaimedG(goroutine)
}

/// Go's `dropg`. Stores the stack in its G, which the caller then gives up.
#[inline(always)]
fn save_stack(stack: GStack) -> &'static Goroutine {
    let goroutine = stack.state().goroutine();
    // SAFETY: only the stack's owner borrows the cell, and not across a switch or this call.
    let is_locked = unsafe { &*stack.state().locked_to.as_ptr() }.is_some();
    let location = if is_locked {
        StackLocation::SavedLocked(stack)
    } else {
        StackLocation::Saved(stack)
    };
    // SAFETY: whoever has the stack owns its G, so the cell is ours. It holds nothing to drop.
    unsafe { goroutine.stack.get().write(location) };
    goroutine
}

impl RunState {
    /// `Running` to `Runnable`, with `machine` still on the stack. Async-signal-safe.
    ///
    /// # Safety
    /// `machine` is running this G, and runs none of its code again until the token is claimed.
    pub(crate) unsafe fn suspend(&self, machine: &Arc<MachineShared>) -> RunToken {
        let location = StackLocation::Suspended(Arc::clone(machine));
        // SAFETY: the G is running, so the cell is ours. It holds nothing to drop.
        unsafe { self.goroutine().stack.get().write(location) };
        self.goroutine().hints.set_suspended(true);
        self.goroutine().status.requeue_copyable()
    }

    /// Claims the token that `suspend` made, unless an M has. Async-signal-safe, since the `Arc`
    /// that it drops is not the last.
    pub(crate) fn claim_suspended(&self, token: RunToken) -> bool {
        let claimed = GRef::copy_of(self.goroutine(), token).claim().is_some();
        if claimed {
            // SAFETY: we own the G again, so the cell is ours.
            unsafe { *self.goroutine().stack.get() = StackLocation::InUse };
            self.goroutine().hints.set_suspended(false);
        }
        claimed
    }
}

/// Owns a record that no G uses. Its cells hold nothing to drop.
pub(super) struct FreeRecord(&'static Goroutine);

impl FreeRecord {
    /// # Safety
    /// The G is dead, its joiner has gone, its options are freed, and nobody else makes this claim.
    #[inline]
    pub(super) unsafe fn new(record: &'static Goroutine) -> Self {
        Self(record)
    }

    #[inline]
    pub(super) fn get(&self) -> &'static Goroutine {
        self.0
    }
}

/// The records that are mapped together. It is a whole number of pages, whatever their size.
pub(super) type Chunk = [Goroutine; (64 << 10) / size_of::<Goroutine>()];

/// A chunk, and then the [`Extension`] of each of its records.
const CHUNK_MAPPING: usize = 2 * size_of::<Chunk>();

/// Owns a chunk that uses no memory, and reads as dead Gs.
pub(super) struct ColdChunk(&'static Chunk);

impl ColdChunk {
    pub(super) fn map() -> Self {
        let length = NonZeroUsize::new(CHUNK_MAPPING).expect("a chunk holds records");
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, where the kernel chooses, disturbs nothing.
        let mapping = unsafe { mman::mmap_anonymous(None, length, access, MapFlags::MAP_PRIVATE) }
            .unwrap_or_else(|_| handle_alloc_error(Layout::new::<Chunk>()));
        // A huge page would make the extensions take memory although nobody has written them.
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no contents.
        let _ = unsafe { mman::madvise(mapping, CHUNK_MAPPING, MmapAdvise::MADV_NOHUGEPAGE) };
        mapping.expose_provenance();
        // SAFETY: it is aligned, it is zeroed, which is valid, and it is never unmapped.
        Self(unsafe { mapping.cast().as_ref() })
    }

    /// Gives a chunk's memory back to the system. `records` must be all of its records.
    pub(super) fn release(chunk: &'static Chunk, records: &mut Vec<FreeRecord>) -> Self {
        let is_in_chunk =
            |record: &FreeRecord| chunk.as_ptr_range().contains(&ptr::from_ref(record.0));
        assert!(records.len() == chunk.len() && records.iter().all(is_in_chunk));
        records.clear();
        let start = NonNull::from(chunk).cast();
        // SAFETY: every field is an atomic or a cell, and may become zero. The cells of a free
        // record own nothing, and nobody looks at them.
        let _ = unsafe { mman::madvise(start, CHUNK_MAPPING, MmapAdvise::MADV_DONTNEED) };
        Self(chunk)
    }

    /// Its records, last first. They count on from `generation`, which keeps old tokens stale.
    pub(super) fn into_records(self, generation: u64) -> (&'static Chunk, Vec<FreeRecord>) {
        self.0.iter().for_each(|g| g.status.restore(generation));
        (self.0, self.0.iter().rev().map(FreeRecord).collect())
    }
}
