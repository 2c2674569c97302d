//! One G's stack, with the thread-locals that go with it in private mode.
//!
//! ```text
//! high | thread-locals (private mode) |
//!      | header: the context and more |
//!      | frames, growing down         |
//! low  | guard                        |
//! ```
//!
//! A G gets a stack when it first runs, not when it is spawned, and later Gs reuse it. The public
//! API calls a stack with its thread-locals a *slot*.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use corosensei::stack::StackPointer;
use corosensei::{Coroutine, Yielder};

use super::guard::StackMemory;
use super::shrink::ShrinkHistory;
use super::switch::{CURRENT, Context, call_opaque};
use crate::goroutine::RunState;
use crate::tls::{PrivateTls, TcacheDrain, TlsBlock};
use crate::util::clock;

thread_local! {
    /// Set in a stack's private thread-locals before their destructors run.
    static IS_BEING_DESTROYED: Cell<bool> = const { Cell::new(false) };
}

/// The most stacks that are made in one go, during which the thread does nothing else.
pub(super) const MAX_NEW_BATCH: usize = 16;

pub(crate) const CACHE_LINE: usize = 64;

/// How far below a recorded frame a stack may be in use: by the calls from a park to the switch, what
/// the switch saves, and the red zone. Shrinking is sound only while those fit, in a debug build too,
/// so none of those calls may run a user's code or have a large frame. [`ParkSite::is_near`] checks it.
const SWITCH_FRAMES: usize = 4 << 10;

static STACKS: AtomicUsize = AtomicUsize::new(0);

/// How many stacks the process has, with or without a G on them.
pub(crate) fn stack_count() -> usize {
    STACKS.load(Relaxed)
}

/// Stacks of one kind can stand in for each other.
#[derive(Clone, Copy)]
pub(crate) struct StackKind {
    pub(crate) size: usize,
    /// Set if the stack has thread-locals of its own.
    pub(crate) private: Option<PrivateTls>,
}

impl PartialEq for StackKind {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.size == other.size && self.private.is_some() == other.private.is_some()
    }
}

/// It lies right above the frames, so that a parked G needs no page beyond the one they are in.
struct Header {
    context: Context,
    coroutine: UnsafeCell<Coroutine<(), (), Infallible, FrameArea>>,
    /// The address of `CURRENT` in the private thread-locals, or null until that has been set. It is
    /// prefetched, but never read through.
    current_at: Cell<*const u8>,
    tls_block: RefCell<Option<TlsBlock>>,
    memory: StackMemory,
    /// An address in the outermost frame, which is above those of every G.
    outermost: Cell<usize>,
    shrink_history: Cell<ShrinkHistory>,
    fiber: tsan::Fiber,
}

/// The memory of a stack, with no coroutine and no thread-locals in it. Dropping it frees it.
pub(super) struct SpareMemory(Option<StackMemory>);

impl Drop for SpareMemory {
    fn drop(&mut self) {
        if let Some(memory) = self.0.take() {
            // SAFETY: nothing is in it.
            unsafe { memory.free() };
        }
    }
}

/// Owns a stack. Dropping it leaks the stack, so that none is ever freed under a live G.
pub(crate) struct GStack(NonNull<Header>);

// SAFETY: a stack with no G on it holds nothing of any thread. A G's frames may borrow from
// thread-locals. In private mode those are the stack's own. In threads mode the scheduler resumes
// the stack on one thread only. Shared mode is `unsafe` to choose for this very reason.
unsafe impl Send for GStack {}

impl GStack {
    /// Go's `malg`. Makes at least one stack, and at most `wanted`.
    pub(super) fn make(kind: StackKind, wanted: usize) -> io::Result<Vec<Self>> {
        let size = kind
            .private
            .map_or(kind.size, |tls| tls.region_len(kind.size));
        let mut memories = vec![StackMemory::new(size)?];
        memories.extend((1..wanted).map_while(|_| StackMemory::new(size).ok()));
        // A G that has started uses a page of frames, and one more for thread-locals.
        StackMemory::populate(&memories, 1 + usize::from(kind.private.is_some()));
        let Some(tls) = kind.private else {
            let plain = |memory| Self::assemble(kind, memory, None);
            return Ok(memories.into_iter().map(plain).collect());
        };

        let regions: Vec<_> = memories.iter().map(StackMemory::usable).collect();
        // SAFETY: the regions are mapped and unused, and stay mapped until `destroy`.
        let blocks = unsafe { tls.make(&regions) };
        let (mut stacks, mut failure) = (Vec::with_capacity(wanted), None);
        for (memory, block) in memories.into_iter().zip(blocks) {
            match block {
                Ok(block) => stacks.push(Self::assemble(kind, memory, Some(block))),
                Err(error) => {
                    failure = Some(error);
                    // SAFETY: no thread-locals were made in it.
                    unsafe { memory.free() };
                }
            }
        }
        match failure {
            Some(error) if stacks.is_empty() => Err(out_of_threads(&error)),
            _ => Ok(stacks),
        }
    }

    /// Makes a stack whose thread-locals start as those of a thread that the caller spawns.
    /// `spare` is what an earlier stack of this kind has left.
    pub(super) fn make_inheriting(
        kind: StackKind,
        tls: PrivateTls,
        spare: Option<SpareMemory>,
    ) -> io::Result<Self> {
        let mut spare = match spare {
            Some(spare) => spare,
            None => SpareMemory(Some(StackMemory::new(kind.size)?)),
        };
        let block = tls.make_inheriting(kind.size);
        let block = block.map_err(|error| out_of_threads(&error))?;
        let memory = spare.0.take().expect("it has memory until it is dropped");
        Ok(Self::assemble(kind, memory, Some(block)))
    }

    fn assemble(kind: StackKind, memory: StackMemory, tls_block: Option<TlsBlock>) -> Self {
        // The thread-locals lie at the top of the memory, unless they are inherited.
        let top = tls_block.as_ref().map(TlsBlock::stack_top);
        let top = top.filter(|top| memory.usable().contains(top));
        let top = top.unwrap_or(memory.usable().end);
        let address = (top - size_of::<Header>()) & !(CACHE_LINE - 1);
        let header = NonNull::new(ptr::with_exposed_provenance_mut::<Header>(address));
        let header = header.expect("no stack is at address 0");
        let main = move |yielder: &Yielder<(), ()>, ()| {
            // SAFETY: the header is written below, before anything can resume the coroutine, and it
            // stays until the coroutine has been reset.
            let header = unsafe { header.as_ref() };
            header.outermost.set(stack_pointer());
            header.context.run_goroutines(yielder)
        };
        let frames = FrameArea(memory.guard().start..address);
        let tls = tls_block.as_ref().map(TlsBlock::pointer);
        let contents = Header {
            context: Context::new(kind, memory.guard(), tls),
            coroutine: UnsafeCell::new(Coroutine::with_stack(frames, main)),
            current_at: Cell::new(ptr::null()),
            tls_block: tls_block.into(),
            memory,
            outermost: Cell::new(address),
            shrink_history: Cell::default(),
            fiber: tsan::Fiber::new(),
        };
        // SAFETY: the address is aligned and in our memory, above the frames.
        unsafe { header.write(contents) };
        STACKS.fetch_add(1, Relaxed);
        Self(header)
    }

    /// Frees a stack that has no G. This runs the destructors of its thread-locals.
    pub(super) fn destroy(self) {
        self.into_memory();
    }

    /// As `destroy`, but it leaves the memory, if that can be used again.
    pub(super) fn into_memory(self) -> Option<SpareMemory> {
        assert!(!self.state().has_goroutine(), "freed a stack under a G");
        STACKS.fetch_sub(1, Relaxed);
        // SAFETY: we own the header, and nothing reads it after this.
        let mut header = unsafe { self.0.read() };
        // SAFETY: with no G, the only frame is `run_goroutines`, which has nothing to drop.
        unsafe { header.coroutine.get_mut().force_reset() };
        let mut tls_block = header.tls_block.take();
        if let Some((tls, block)) = header.context.kind.private.zip(tls_block.as_mut()) {
            // The destructors must see no current G.
            tls.visit(block, || {
                CURRENT.set(ptr::null());
                IS_BEING_DESTROYED.set(true);
            });
        }
        // SAFETY: the thread-locals are not installed, and the stack below them is unused.
        if let Some(Err((_, error))) = tls_block.map(|block| unsafe { block.retire() }) {
            // glibc still lists them as a thread's, so their memory has to stay.
            tracing::warn!(target: "gmp::slots", %error, "leaked a stack: no thread to run its destructors");
            return None;
        }
        Some(SpareMemory(Some(header.memory)))
    }

    /// [Shrinks](super::shrink) a stack that has no G.
    pub(super) fn shrink_free(&self, tcaches: &mut TcacheDrain) {
        assert!(!self.state().has_goroutine(), "took a G's stack for free");
        // `run_goroutines` lies below the outermost frame, so it gets a margin of its own.
        // SAFETY: with no G, the only frames are the outermost, `run_goroutines` and its switch. And
        // we own the stack, which an M lets go of only once it has left its thread-locals.
        unsafe { self.shrink(Some(self.outermost() - SWITCH_FRAMES), tcaches) };
    }

    /// Frees the pages below the frame at `innermost`, if given, and empties the `malloc` cache.
    ///
    /// # Safety
    /// No frame is below that one but those of the switch. The stack does not run meanwhile, and its
    /// thread-locals are not installed anywhere.
    pub(super) unsafe fn shrink(&self, innermost: Option<usize>, tcaches: &mut TcacheDrain) {
        let header = self.header();
        if let Some(innermost) = innermost {
            // SAFETY: the caller's promise.
            unsafe { header.memory.release_below(innermost - SWITCH_FRAMES) };
        }
        let mut block = header.tls_block.borrow_mut();
        if let Some((tls, block)) = self.kind().private.zip(block.as_mut()) {
            tcaches.empty(tls, block);
        }
    }

    pub(super) fn outermost(&self) -> usize {
        self.header().outermost.get()
    }

    pub(super) fn shrink_history(&self) -> &Cell<ShrinkHistory> {
        &self.header().shrink_history
    }

    /// Whether the caller is a destructor of a thread-local, which `destroy` is waiting for.
    #[inline(never)]
    pub(super) fn is_caller_being_destroyed() -> bool {
        IS_BEING_DESTROYED.get()
    }

    #[inline]
    pub(crate) fn state(&self) -> &RunState {
        &self.context().state
    }

    #[inline]
    pub(crate) fn kind(&self) -> StackKind {
        self.context().kind
    }

    /// The addresses that its frames may be at.
    pub(super) fn frames(&self) -> Range<usize> {
        self.context().guard.end..self.0.addr().get()
    }

    #[inline]
    pub(super) fn context(&self) -> &Context {
        &self.header().context
    }

    /// Fetches all that resuming the G will touch. After a long wait none of it is cached, and the
    /// misses would come one after another.
    #[inline]
    pub(crate) fn prefetch_all(&self) {
        const FRAMES: usize = 8 * CACHE_LINE;
        let first = self.0.as_ptr().cast::<u8>().wrapping_sub(FRAMES);
        for line in (0..(FRAMES + size_of::<Header>()).div_ceil(CACHE_LINE)).rev() {
            prefetch(first.wrapping_add(line * CACHE_LINE));
        }
        prefetch(self.header().current_at.get());
    }

    /// Fetches what the G touches first, so that it arrives while its thread-locals are installed.
    /// All stacks map to the same cache sets, so even a G that has only yielded is seldom in L1.
    #[inline(always)]
    pub(crate) fn prefetch_frames(&self) {
        let header = self.0.as_ptr().cast::<u8>();
        prefetch(self.header().current_at.get());
        (1..=4).for_each(|line| prefetch(header.wrapping_sub(line * CACHE_LINE)));
    }

    /// Points `CURRENT` in the stack's own thread-locals at its context, the first time it runs.
    ///
    /// # Safety
    /// Those thread-locals are installed.
    #[inline(always)]
    pub(super) unsafe fn init_current(&self) {
        let header = self.header();
        if header.current_at.get().is_null() {
            call_opaque(&mut || {
                CURRENT.with(|current| {
                    current.set(&header.context);
                    header.current_at.set(current.as_ptr().cast());
                });
            });
        }
    }

    /// Switches to this stack, and returns when its G switches back.
    ///
    /// # Safety
    /// The stack is current, with its thread-locals installed if it has any.
    #[inline(always)]
    pub(super) unsafe fn resume(&mut self) {
        let header = self.header();
        // SAFETY: only the stack's owner touches the coroutine.
        let coroutine = unsafe { &mut *header.coroutine.get() };
        header.fiber.run(
            #[inline(always)]
            || _ = coroutine.resume(()),
        );
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header lives until `destroy` consumes the stack.
        unsafe { self.0.as_ref() }
    }
}

/// The registers from which a walk up the stack begins. All zeroes is no frame.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Registers {
    pub(super) pc: usize,
    pub(super) sp: usize,
    pub(super) fp: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Position {
    pub(super) registers: Registers,
    /// By [`clock`].
    pub(super) millis: u64,
}

/// Where and when a G last parked: Go's `g.sched` and `g.waitsince`. It is not `Sync`, and it lends
/// no reference to its contents.
#[derive(Default)]
pub(crate) struct ParkSite(UnsafeCell<Position>);

impl ParkSite {
    /// Records the time and the caller's frame, which must last through the wait.
    #[inline(always)]
    pub(crate) fn record(&self) {
        let position = self.0.get();
        // SAFETY: nothing else is using the cell, and this writes its first three words.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!(
                "lea {pc}, [rip]",
                "mov [{position}], {pc}",
                "mov [{position} + 8], rsp",
                "mov [{position} + 16], rbp",
                position = in(reg) position,
                pc = out(reg) _,
                options(preserves_flags),
            );
        }
        // SAFETY: as above. Using the link register makes the caller save it first.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!(
                "adr x30, .",
                "mov {sp}, sp",
                "stp x30, {sp}, [{position}]",
                "str x29, [{position}, #16]",
                position = in(reg) position,
                sp = out(reg) _,
                out("x30") _,
                options(preserves_flags),
            );
        }
        // SAFETY: nothing else is using the cell.
        unsafe { (*position).millis = clock::coarse_millis() };
    }

    /// Whether the caller is so little below the recorded frame that it may still switch. The other half
    /// of [`SWITCH_FRAMES`] is for the switch itself.
    #[inline(always)]
    pub(super) fn is_near(&self) -> bool {
        self.get().registers.sp.abs_diff(stack_pointer()) <= SWITCH_FRAMES / 2
    }

    pub(super) fn get(&self) -> Position {
        // SAFETY: nothing else is using the cell.
        unsafe { *self.0.get() }
    }
}

/// The caller's. The address of a local would not do, since AddressSanitizer moves those off the stack.
#[inline(always)]
pub(super) fn stack_pointer() -> usize {
    let here = ParkSite::default();
    here.record();
    here.get().registers.sp
}

/// Whether this process is the child of a `fork` since the last call. If so, the stacks that were
/// made before must not be used: glibc has forgotten their thread-locals, and would leave those of a
/// library that it loads later uninitialized.
pub(super) fn has_forked() -> bool {
    static FORKED: AtomicBool = AtomicBool::new(false);
    static REGISTERED: Once = Once::new();
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    REGISTERED.call_once(|| {
        // SAFETY: the handler is async-signal-safe.
        let code = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        assert_eq!(code, 0, "no memory for a fork handler");
    });
    FORKED.swap(false, Relaxed)
}

/// Starts to fetch the cache line at an address, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, and SSE is always there.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

fn out_of_threads(error: &io::Error) -> io::Error {
    let limits = "ulimit -u, pids.max, kernel.threads-max";
    let message = format!("cannot start the thread that makes thread-locals ({limits}): {error}");
    io::Error::new(error.kind(), message)
}

/// The part of a stack that corosensei runs on, from the guard up to the header.
struct FrameArea(Range<usize>);

// SAFETY: the range is mapped and starts with a guard, both ends are aligned, and `Builder` allows
// no stack near corosensei's minimum.
unsafe impl corosensei::stack::Stack for FrameArea {
    #[inline]
    fn base(&self) -> StackPointer {
        StackPointer::new(self.0.end).expect("no stack is at address 0")
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0.start).expect("no stack is at address 0")
    }
}

/// Tells ThreadSanitizer of each switch. It keeps a call stack for each thread, which a G that moves
/// would corrupt.
#[cfg(thread_sanitizer)]
mod tsan {
    use std::ffi::{c_uint, c_void};

    /// Orders what comes before a switch before what follows it, as one thread does.
    const SYNCHRONIZE: c_uint = 0;

    unsafe extern "C" {
        safe fn __tsan_get_current_fiber() -> *mut c_void;
        safe fn __tsan_create_fiber(flags: c_uint) -> *mut c_void;
        fn __tsan_switch_to_fiber(fiber: *mut c_void, flags: c_uint);
        fn __tsan_destroy_fiber(fiber: *mut c_void);
    }

    pub(super) struct Fiber(*mut c_void);

    impl Fiber {
        pub(super) fn new() -> Self {
            Self(__tsan_create_fiber(0))
        }

        #[inline(always)]
        pub(super) fn run(&self, resume: impl FnOnce()) {
            let machine = __tsan_get_current_fiber();
            // SAFETY: the fiber is alive, and only its stack's owner runs it.
            unsafe { __tsan_switch_to_fiber(self.0, SYNCHRONIZE) };
            resume();
            // SAFETY: this is the fiber that this thread has just left.
            unsafe { __tsan_switch_to_fiber(machine, SYNCHRONIZE) };
        }
    }

    impl Drop for Fiber {
        fn drop(&mut self) {
            // SAFETY: it is current only within `run`, which borrows it.
            unsafe { __tsan_destroy_fiber(self.0) };
        }
    }
}

#[cfg(not(thread_sanitizer))]
mod tsan {
    pub(super) struct Fiber;

    impl Fiber {
        pub(super) fn new() -> Self {
            Self
        }

        #[inline(always)]
        pub(super) fn run(&self, resume: impl FnOnce()) {
            resume();
        }
    }
}
