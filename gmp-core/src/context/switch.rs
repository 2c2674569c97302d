//! The switch between an M and a G: Go's `gogo`, `mcall` and `getg`.
//!
//! A [`Context`] sits at the top of each G's stack, and is all that the G and the M running it
//! share. The thread-local `CURRENT` points to the context in use. The M's side of the switch is a
//! [`Switcher`], and the G's side is [`Context::switch_to_machine`].
//!
//! # Thread-locals and the compiler
//!
//! The compiler assumes that a function's thread-locals stay at one address, and may reuse that
//! address across a switch. So `CURRENT` is read only in a function that is never inlined, and a
//! function that installs other thread-locals does all its other work in such functions.

use std::cell::Cell;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::ops::{Deref, Range};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, compiler_fence};

use corosensei::Yielder;

use super::guard::{InstalledSignalStack, SignalStack, blocked_signals};
use super::stack::{GStack, ParkSite, StackKind, stack_pointer};
use crate::goroutine::{GCache, RunState};
use crate::machine::{DynMachine, MachineShared};
use crate::tls::{PrivateTls, ThreadPointer};
use crate::util::abort_on_panic;
use crate::util::thread_index::ThreadIndex;

thread_local! {
    /// In an M's own thread-locals: the context that the M is running, or null. In a stack's private
    /// thread-locals: always that stack's context.
    pub(super) static CURRENT: Cell<*const Context> = const { Cell::new(ptr::null()) };
}

/// Whose code is running on a G's stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    /// The G's own. Only here is there a *current G*, and only here may it switch or be suspended.
    User,
    /// The scheduler's, a policy's, or anything else that runs on the M's thread-locals.
    Scheduler,
    /// An announced call.
    Syscall,
}

/// What the M runs for a G that has just left its stack to park: the `unlockf` of Go's `gopark`.
/// If it returns false, the G is resumed at once.
type ParkCommit<'a> = dyn FnMut() -> bool + 'a;

/// What a G and the M that runs it share. Only the thread that owns the stack touches it.
pub(crate) struct Context {
    /// A [`Code`]. This and `no_suspend` are atomic only because signal handlers read them.
    code: AtomicU8,
    /// How many `NoSuspend` guards the G has.
    no_suspend: AtomicU32,
    /// A G has started on the stack since its P's cache last looked.
    pub(super) has_run: Cell<bool>,
    /// The M that ran this stack last: Go's `g.m`. It is valid while the context is current.
    machine: Cell<*const MachineContext>,
    yielder: Cell<*const Yielder<(), ()>>,
    commit: Cell<Option<NonNull<ParkCommit<'static>>>>,
    /// The thread-locals that the M installs before it resumes the G. It is `None` if the G has
    /// none of its own, and while it [keeps them from the M](Self::keep_tls_from_machine).
    tls: Cell<Option<ThreadPointer>>,
    pub(super) kind: StackKind,
    pub(crate) state: RunState,
    pub(crate) park_site: ParkSite,
    pub(super) guard: Range<usize>,
}

#[inline(never)]
fn current() -> *const Context {
    CURRENT.get()
}

/// Calls `work` with the context that the caller runs in, whichever [`Code`] it is.
#[inline(always)]
pub(crate) fn with_context<R>(work: impl FnOnce(Option<&Context>) -> R) -> R {
    // SAFETY: a `Switcher` makes a context current only while this thread owns its stack, and the
    // caller can leave the thread only along with that stack.
    work(unsafe { current().as_ref() })
}

/// Go's `getg`. Calls `work` with the context of the current G, if the caller is a G's own code.
#[inline(always)]
pub(crate) fn with_goroutine<R>(work: impl FnOnce(Option<&Context>) -> R) -> R {
    with_context(|context| work(context.filter(|context| context.runs(Code::User))))
}

/// As [`with_goroutine`], for a caller that switches. Each frame that returns after a switch is
/// mispredicted, so a closure would slow it down.
#[inline(always)]
pub(crate) fn current_goroutine() -> Option<CurrentG> {
    with_goroutine(|context| context.map(|context| CurrentG(context.into())))
}

/// The current G's context. Keep it in a local variable only.
pub(crate) struct CurrentG(NonNull<Context>);

impl Deref for CurrentG {
    type Target = Context;

    #[inline(always)]
    fn deref(&self) -> &Context {
        // SAFETY: a local variable of a G's own code lives on the stack that holds the context.
        unsafe { self.0.as_ref() }
    }
}

/// Runs `work` on the kernel thread's own thread-locals, with no current G. It is the nearest thing
/// to Go's `systemstack`, though the stack stays the same.
///
/// Use it around a call to the policy, whose libraries would otherwise take each G for one more
/// thread, and around our own locks, since the monitor never suspends a thread in here.
///
/// A panic in `work` aborts the process: an unwind would be counted in the wrong thread-locals.
#[inline]
pub(crate) fn on_machine_tls<R>(work: impl FnOnce() -> R) -> R {
    let work = || abort_on_panic(work);
    with_context(|context| match context {
        None => work(),
        Some(context) => context.call_machine(Code::Scheduler, |_| match context.kind.private {
            None => work(),
            Some(tls) => {
                // One copy of the code that installs thread-locals serves all callers.
                let (mut work, mut result) = (Some(work), None);
                context.on_machine_tls(tls, &mut || result = work.take().map(|work| work()));
                result.expect("the closure was called")
            }
        }),
    })
}

/// Calls `work` so that the compiler can move nothing into it or out of it.
#[inline(never)]
pub(super) fn call_opaque(work: &mut dyn FnMut()) {
    std::hint::black_box(work)();
}

impl Context {
    pub(super) fn new(kind: StackKind, guard: Range<usize>, tls: Option<ThreadPointer>) -> Self {
        Self {
            code: AtomicU8::new(Code::Scheduler as u8),
            no_suspend: AtomicU32::new(0),
            has_run: Cell::new(false),
            machine: Cell::new(ptr::null()),
            yielder: Cell::new(ptr::null()),
            commit: Cell::new(None),
            tls: Cell::new(tls),
            kind,
            state: RunState::default(),
            park_site: ParkSite::default(),
            guard,
        }
    }

    /// The outermost frame of every stack. It runs one G after another, so starting a G on a stack
    /// that has been used before is just one more switch.
    pub(super) fn run_goroutines(&self, yielder: &Yielder<(), ()>) -> Infallible {
        self.yielder.set(yielder);
        loop {
            // The last G may have forgotten a guard.
            self.no_suspend.store(0, Relaxed);
            self.has_run.set(true);
            abort_on_panic(|| {
                self.set_code(Code::User as u8);
                self.state.run_goroutine();
                // A coroutine of the user's own may have been left inside such a call, and would go
                // on borrowing this stack.
                assert!(self.runs(Code::User), "a G ended inside a call to its M");
                self.set_code(Code::Scheduler as u8);
            });
            yielder.suspend(());
        }
    }

    /// Go's `mcall`. Switches to the M, which acts on `state.reason`. It returns when the G is run
    /// again, perhaps by another M.
    #[inline(always)]
    pub(crate) fn switch_to_machine(&self, commit: Option<&mut ParkCommit<'_>>) {
        assert!(self.runs(Code::User), "only a G's own code may switch");
        debug_assert!(
            !self.state.reason.get().is_park() || self.park_site.is_near(),
            "shrinking this stack would free the frames of its switch"
        );
        // From here until the G runs again, a signal must not suspend the thread.
        self.set_code(Code::Scheduler as u8);
        if let Some(commit) = commit {
            // SAFETY: only the lifetime changes. `Switcher::resume` takes the closure and calls it
            // before this function can return.
            self.commit.set(Some(unsafe {
                std::mem::transmute::<NonNull<ParkCommit<'_>>, NonNull<ParkCommit<'static>>>(
                    commit.into(),
                )
            }));
        }
        // SAFETY: user code runs only within `run_goroutines`, which has set the yielder.
        unsafe { &*self.yielder.get() }.suspend(());
        self.set_code(Code::User as u8);
    }

    /// Runs `work`, whose switches leave the G's thread-locals untouched.
    ///
    /// Between two Gs the M usually runs on the thread-locals of one or the other, and may allocate
    /// there. That is wrong for a G that has stopped in the middle of its allocator. So `work` must
    /// switch through [`switch_off_own_tls`](Self::switch_off_own_tls), and run no user code but
    /// inside an announced call.
    pub(crate) fn keep_tls_from_machine<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a Context, Option<ThreadPointer>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.tls.set(self.1);
            }
        }
        let _restore = Restore(self, self.tls.take());
        work()
    }

    /// As `switch_to_machine`, inside `keep_tls_from_machine`. The G leaves its thread-locals before
    /// the switch, and installs them again itself afterwards.
    #[inline(never)]
    pub(crate) fn switch_off_own_tls(&self) {
        assert!(self.runs(Code::User) && !self.is_resumed_on_own_tls());
        let tls = self.kind.private.expect("only such a G keeps any");
        let own = tls.current();
        self.machine().install_own_tls();
        call_opaque(&mut || self.switch_to_machine(None));
        // SAFETY: they are this stack's, which we run on, and nobody has installed them since we
        // left them. This function touches no thread-local itself.
        unsafe { tls.install(own) };
    }

    /// Calls the M without a switch, still on the G's stack and thread-locals. `work` counts as
    /// `code`, so it cannot switch, and the M stays the same throughout.
    #[inline(always)]
    pub(crate) fn call_machine<R>(&self, code: Code, work: impl FnOnce(&dyn DynMachine) -> R) -> R {
        struct Restore<'a>(&'a Context, u8);
        impl Drop for Restore<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.set_code(self.1);
            }
        }
        assert!(code != Code::User);
        let _restore = Restore(self, self.code.load(Relaxed));
        self.set_code(code as u8);
        // SAFETY: this context is current, so a `Switcher` exists, which set the pointer from a
        // reference that outlives it. We cannot leave that M, since only user code may switch.
        work(unsafe { self.machine().machine.get().unwrap_unchecked().as_ref() })
    }

    #[inline]
    pub(crate) fn runs(&self, code: Code) -> bool {
        self.code.load(Relaxed) == code as u8
    }

    /// Whether the G uses its M's thread-locals, having none of its own.
    #[inline]
    pub(crate) fn shares_thread_locals(&self) -> bool {
        self.kind.private.is_none()
    }

    /// Whether the M installs thread-locals of the G's own when it resumes it.
    #[inline]
    pub(crate) fn is_resumed_on_own_tls(&self) -> bool {
        self.tls.get().is_some()
    }

    /// Whether the G is inside [`keep_tls_from_machine`](Self::keep_tls_from_machine).
    #[inline]
    pub(crate) fn is_in_intercepted_call(&self) -> bool {
        !self.shares_thread_locals() && !self.is_resumed_on_own_tls()
    }

    /// Whether the caller's frame is on the G's stack, and not on the thread's signal stack or on
    /// that of a coroutine of the user's.
    #[inline]
    pub(crate) fn is_on_own_stack(&self) -> bool {
        (self.guard.end..ptr::from_ref(self).addr()).contains(&stack_pointer())
    }

    /// Whether the thread blocks a signal that it did not block when it became an M.
    pub(crate) fn has_blocked_signals(&self) -> bool {
        blocked_signals() & !self.machine().blocked_signals != 0
    }

    /// Whether the G should switch to the scheduler: it was asked to yield, or has lost its P.
    #[inline]
    pub(crate) fn is_preempted(&self) -> bool {
        self.machine().shared.preempt.load(Relaxed)
    }

    /// As `is_preempted`, or the runtime's steps are being recorded. It takes no more instructions.
    #[inline]
    pub(crate) fn is_preempted_or_recorded(&self) -> bool {
        // SAFETY: it points to a static, or into `shared`, which lives as long as it does.
        unsafe { self.machine().preempted_or_recorded.as_ref() }.load(Relaxed)
    }

    /// The M's free G records. Do not keep the reference across a switch.
    #[inline]
    pub(crate) fn g_cache(&self) -> &GCache {
        &self.machine().g_cache
    }

    /// The M's number for tables. Do not keep it across a switch.
    #[inline]
    pub(crate) fn thread_index(&self) -> Option<usize> {
        self.machine().index.get()
    }

    /// Counts a `NoSuspend` guard in or out.
    #[inline]
    pub(crate) fn count_no_suspend(&self, change: i32) {
        // The fences pair with a signal handler on this thread.
        compiler_fence(SeqCst);
        let count = self.no_suspend.load(Relaxed);
        // A guard may have been left in a thread-local by an earlier G, whose count is gone.
        let count = if change > 0 {
            count.wrapping_add(1)
        } else {
            count.saturating_sub(1)
        };
        self.no_suspend.store(count, Relaxed);
        compiler_fence(SeqCst);
    }

    /// Whether a signal handler may put the thread to sleep here.
    pub(crate) fn may_be_suspended(&self) -> bool {
        self.runs(Code::User) && self.no_suspend.load(Relaxed) == 0
    }

    #[inline(always)]
    fn set_code(&self, code: u8) {
        // The fences pair with a signal handler on this thread.
        compiler_fence(SeqCst);
        self.code.store(code, Relaxed);
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    fn machine(&self) -> &MachineContext {
        // SAFETY: only a current context is asked, and the `Switcher` set this before making it so.
        unsafe { &*self.machine.get() }
    }

    #[inline(never)]
    fn on_machine_tls(&self, tls: PrivateTls, work: &mut dyn FnMut()) {
        let installed = tls.current();
        let machines = self.machine().tls.map(|(_, pointer)| pointer);
        // In a nested call, the M's thread-locals are installed already.
        let Some(machines) = machines.filter(|&machines| machines != installed) else {
            return call_opaque(work);
        };
        // SAFETY: these are this kernel thread's own thread-locals, which no other thread installs.
        // The caller is not user code, so we stay on this thread.
        unsafe { tls.install(machines) };
        call_opaque(work);
        // SAFETY: the thread-locals that were installed a moment ago are still ours.
        unsafe { tls.install(installed) };
    }
}

/// What an M needs in order to run stacks, and what a G can reach of its M. It stays on its thread.
pub(crate) struct MachineContext {
    /// This thread's own `CURRENT`, which must be reachable whichever thread-locals are installed.
    current: NonNull<Cell<*const Context>>,
    /// This thread's own thread-locals, in private mode.
    tls: Option<(PrivateTls, ThreadPointer)>,
    /// Set while a [`Switcher`] exists.
    machine: Cell<Option<NonNull<dyn DynMachine>>>,
    shared: Arc<MachineShared>,
    /// The `preempt` flag of `shared`; or, in a runtime that is recorded, one that is always set.
    preempted_or_recorded: NonNull<AtomicBool>,
    pub(crate) g_cache: GCache,
    index: ThreadIndex,
    blocked_signals: u64,
    _signal_stack: InstalledSignalStack,
}

impl MachineContext {
    /// Prepares this thread to run stacks, and to install their thread-locals if given `private`.
    pub(crate) fn new(
        signal_stack: SignalStack,
        private: Option<PrivateTls>,
        shared: Arc<MachineShared>,
        g_cache: GCache,
        is_recorded: bool,
    ) -> Self {
        static ALWAYS: AtomicBool = AtomicBool::new(true);
        assert!(current().is_null(), "an M began inside a G");
        // Without `black_box` the compiler may work the address out again, on other thread-locals.
        let current: NonNull<_> = std::hint::black_box(CURRENT.with(|current| current.into()));
        shared
            .context_finder
            .thread
            .store(kernel_thread_id(), Relaxed);
        shared
            .context_finder
            .current
            .store(current.as_ptr(), Relaxed);
        Self {
            current,
            tls: private.map(|tls| (tls, tls.current())),
            machine: Cell::new(None),
            preempted_or_recorded: if is_recorded {
                &ALWAYS
            } else {
                &shared.preempt
            }
            .into(),
            shared,
            g_cache,
            index: ThreadIndex::default(),
            blocked_signals: blocked_signals(),
            _signal_stack: signal_stack.install(),
        }
    }

    #[inline(always)]
    fn set_current(&self, context: *const Context) {
        // SAFETY: the cell has no destructor, so it lives as long as this thread.
        unsafe { self.current.as_ref() }.set(context);
    }

    #[inline(always)]
    fn install_own_tls(&self) {
        if let Some((tls, own)) = self.tls {
            // SAFETY: `MachineContext` is not `Send`, so these are the calling thread's own.
            unsafe { tls.install(own) };
        }
    }
}

impl Drop for MachineContext {
    fn drop(&mut self) {
        // The kernel will give this thread's id to another.
        self.shared
            .context_finder
            .current
            .store(ptr::null_mut(), SeqCst);
    }
}

/// The M's side of the switch. It owns the stack that is current, if one is.
///
/// Installing thread-locals is the dearest part of a switch in private mode. So the stack and the
/// thread-locals are switched apart: `resume` returns to the M's stack but leaves the G's
/// thread-locals installed, and `enter` can go from those straight to the next G's.
///
/// The function that calls these methods must do all its other work in functions that are never
/// inlined.
pub(crate) struct Switcher<'m> {
    context: &'m MachineContext,
    stack: Option<GStack>,
    machine: PhantomData<&'m dyn DynMachine>,
}

impl<'m> Switcher<'m> {
    /// `machine` is what the Gs reach through [`Context::call_machine`].
    #[inline]
    pub(crate) fn new(context: &'m MachineContext, machine: &'m dyn DynMachine) -> Self {
        // SAFETY: only the lifetime changes. The pointer is used only while a context is current,
        // which none is once this has been dropped.
        let machine = unsafe {
            std::mem::transmute::<NonNull<dyn DynMachine + 'm>, NonNull<dyn DynMachine>>(
                machine.into(),
            )
        };
        let before = context.machine.replace(Some(machine));
        assert!(before.is_none(), "an M has two scheduling loops");
        Self {
            context,
            stack: None,
            machine: PhantomData,
        }
    }

    /// Makes `stack` current and installs its thread-locals. Returns the stack that was current,
    /// which this thread has now left for good, so that another M may have it.
    #[inline(always)]
    pub(crate) fn enter(&mut self, stack: GStack) -> Option<GStack> {
        stack.context().machine.set(self.context);
        self.context.set_current(stack.context());
        match (stack.context().tls.get(), self.context.tls) {
            // SAFETY: we own the stack, so no other thread has its thread-locals installed, and our
            // caller touches no thread-local itself.
            (Some(pointer), Some((tls, _))) => unsafe {
                tls.install(pointer);
                stack.init_current();
            },
            (Some(_), None) => unreachable!("a private stack in a runtime of another mode"),
            (None, _) if self.has_private_tls_installed() => self.context.install_own_tls(),
            (None, _) => {}
        }
        self.stack.replace(stack)
    }

    /// Go's `gogo`. Runs the current stack's G until it switches back, and returns that stack.
    #[inline(always)]
    pub(crate) fn resume(&mut self) -> &GStack {
        let stack = self.stack.as_mut().expect("a stack is current");
        loop {
            // SAFETY: `enter` has made the stack current, and installed its thread-locals.
            unsafe { stack.resume() };
            let Some(mut commit) = stack.context().commit.take() else {
                return stack;
            };
            let mut parks = false;
            // SAFETY: the closure lives in a frame of the G, which cannot run until we resume it.
            call_opaque(&mut || parks = unsafe { commit.as_mut() }());
            if parks {
                return stack;
            }
        }
    }

    /// The current stack, so that the M can put another G on it.
    #[inline(always)]
    pub(crate) fn stack(&mut self) -> &mut GStack {
        self.stack.as_mut().expect("a stack is current")
    }

    /// Goes back to the M's own thread-locals. Returns the stack that was current, as `enter` does.
    #[inline(always)]
    pub(crate) fn leave(&mut self) -> Option<GStack> {
        if self.has_private_tls_installed() {
            self.context.install_own_tls();
        }
        self.context.set_current(ptr::null());
        self.stack.take()
    }

    #[inline(always)]
    fn has_private_tls_installed(&self) -> bool {
        self.stack
            .as_ref()
            .is_some_and(|stack| stack.context().is_resumed_on_own_tls())
    }
}

impl Drop for Switcher<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.leave();
        self.context.machine.set(None);
    }
}

/// Lets a signal handler find the context that one M is running, without reading a thread-local.
/// In a library that was loaded with `dlopen`, such a read may allocate.
#[derive(Default)]
pub(crate) struct ContextFinder {
    thread: AtomicUsize,
    /// That thread's own `CURRENT`, while it is an M.
    current: AtomicPtr<Cell<*const Context>>,
}

impl ContextFinder {
    /// The kernel's id of the M's thread, on Linux.
    pub(crate) fn thread(&self) -> usize {
        self.thread.load(Relaxed)
    }

    /// The address of the record of the G that the M runs, for a dump on another thread. That
    /// thread owns nothing on the way there, so `read_word` must cope with an address that is gone.
    pub(crate) fn peek_goroutine(
        &self,
        read_word: impl Fn(usize) -> Option<usize>,
    ) -> Option<usize> {
        let follow = |address| read_word(address).filter(|&word| word != 0);
        let context = follow(self.current.load(Relaxed).addr())?;
        follow(context.checked_add(offset_of!(Context, state) + RunState::GOROUTINE_OFFSET)?)
    }

    /// As [`with_context`], but finds none on any thread other than this M's. Async-signal-safe.
    pub(crate) fn with_context<R>(&self, work: impl FnOnce(Option<&Context>) -> R) -> R {
        if self.thread.load(Relaxed) != kernel_thread_id() {
            return work(None);
        }
        // SAFETY: the pointer is null or leads to a thread-local of the calling thread, and the
        // context in that is valid as in the free function `with_context`.
        work(unsafe {
            self.current
                .load(SeqCst)
                .as_ref()
                .and_then(|current| current.get().as_ref())
        })
    }
}

/// Async-signal-safe, and never 0.
fn kernel_thread_id() -> usize {
    // In private mode `pthread_self` names the G, but that mode exists only on Linux.
    #[cfg(target_os = "linux")]
    return nix::unistd::gettid().as_raw() as usize;
    #[cfg(not(target_os = "linux"))]
    // SAFETY: the call takes no argument and cannot fail.
    return unsafe { libc::pthread_self() } as usize;
}
