//! A stack, its thread-locals, and a coroutine that runs one G after another.

use std::cell::{Cell, UnsafeCell};
use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

use corosensei::stack::StackPointer;
use corosensei::{Coroutine, Yielder};

use super::fiber::Fiber;
use super::private::{Block, Support};
use super::stack::Stack;
use super::{CURRENT, Context, Side};
use crate::goroutine::Tenant;
use crate::util::abort_on_panic;

thread_local! {
    /// Set in a private block before its destructors run.
    static RETIRING: Cell<bool> = const { Cell::new(false) };
}

const LINE: usize = 64;

static SLOTS: AtomicUsize = AtomicUsize::new(0);

/// How many slots the process has.
pub(crate) fn slot_count() -> usize {
    SLOTS.load(Relaxed)
}

/// Slots of one kind can stand in for each other.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub(crate) stack_size: usize,
    pub(crate) private: Option<Support>,
}

impl PartialEq for Kind {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.stack_size == other.stack_size && self.private.is_some() == other.private.is_some()
    }
}

/// Lives at the top of the stack that it describes, so that a parked G touches
/// no page beyond the one its frames are in.
struct Header {
    context: Context,
    coroutine: UnsafeCell<Coroutine<(), (), Infallible, Span>>,
    /// Where the private block keeps `CURRENT`, once that points here. Never followed.
    introduced_at: Cell<*const u8>,
    block: Option<Block>,
    stack: Stack,
    fiber: Fiber,
}

/// Owns a slot. Dropping it leaks the slot, so no stack is freed under a G.
pub(crate) struct Slot(NonNull<Header>);

// SAFETY: a vacant slot holds nothing of any thread. An occupied one holds a
// G's frames, which may borrow from thread-locals. Those are the slot's own in
// private mode; in threads mode the scheduler resumes it on one thread only;
// and shared mode is `unsafe` to choose for this very reason.
unsafe impl Send for Slot {}

impl Slot {
    /// Makes between one and `wanted` slots.
    pub(super) fn make(kind: Kind, wanted: usize) -> io::Result<Vec<Self>> {
        let size = (kind.private).map_or(kind.stack_size, |it| it.region_len(kind.stack_size));
        let mut stacks = vec![Stack::new(size)?];
        stacks.extend((1..wanted).map_while(|_| Stack::new(size).ok()));
        let Some(support) = kind.private else {
            let plain = |stack| Self::assemble(kind, stack, None);
            return Ok(stacks.into_iter().map(plain).collect());
        };

        let regions: Vec<_> = stacks.iter().map(Stack::usable).collect();
        // SAFETY: the regions are mapped, unused, and stay so until `destroy`.
        let blocks = unsafe { support.make(&regions) };
        let (mut slots, mut failure) = (Vec::with_capacity(wanted), None);
        for (stack, block) in stacks.into_iter().zip(blocks) {
            match block {
                Ok(block) => slots.push(Self::assemble(kind, stack, Some(block))),
                Err(error) => {
                    failure = Some(error);
                    // SAFETY: no block was made in it.
                    unsafe { stack.free() };
                }
            }
        }
        match failure {
            Some(error) if slots.is_empty() => Err(out_of_threads(&error)),
            _ => Ok(slots),
        }
    }

    fn assemble(kind: Kind, stack: Stack, block: Option<Block>) -> Self {
        let top = block.as_ref().map_or(stack.usable().end, Block::stack_top);
        let address = (top - size_of::<Header>()) & !63;
        let header = NonNull::new(ptr::with_exposed_provenance_mut::<Header>(address));
        let header = header.expect("no stack is at address 0");
        let span = Span(stack.guard().start..address);
        // SAFETY: the header is written below, before anything can resume the
        // coroutine, and stays until the coroutine has been reset.
        let main = move |yielder: &Yielder<(), ()>, ()| serve(unsafe { header.as_ref() }, yielder);
        let contents = Header {
            context: Context {
                side: AtomicU8::new(Side::Runtime as u8),
                no_suspend: AtomicU32::new(0),
                machine: Cell::new(ptr::null()),
                yielder: Cell::new(ptr::null()),
                errand: Cell::new(None),
                private: kind.private,
                tenant: Tenant::default(),
                guard: stack.guard(),
                stack_size: kind.stack_size,
            },
            coroutine: UnsafeCell::new(Coroutine::with_stack(span, main)),
            introduced_at: Cell::new(ptr::null()),
            block,
            stack,
            fiber: Fiber::new(),
        };
        // SAFETY: the address is aligned and in our stack, above the span.
        unsafe { header.write(contents) };
        SLOTS.fetch_add(1, Relaxed);
        Self(header)
    }

    /// Frees a vacant slot. This runs its thread-locals' destructors.
    pub(super) fn destroy(self) {
        assert!(self.tenant().is_vacant(), "freed a stack under a G");
        SLOTS.fetch_sub(1, Relaxed);
        // SAFETY: we own the header, and nothing reads it after this.
        let mut header = unsafe { self.0.read() };
        // SAFETY: a vacant slot's only frame is `serve`, with nothing to drop.
        unsafe { header.coroutine.get_mut().force_reset() };
        if let Some((support, block)) = header.context.private.zip(header.block.as_mut()) {
            support.visit(block, || {
                CURRENT.set(ptr::null());
                RETIRING.set(true);
            });
        }
        // SAFETY: the block is not installed, and the stack below it is unused.
        if let Some(Err((_, error))) = header.block.map(|block| unsafe { block.retire() }) {
            // glibc still lists the block, so its memory has to stay.
            return tracing::warn!(target: "gmp::slots", %error, "leaked a slot: no thread to retire it");
        }
        // SAFETY: the coroutine and the block are gone.
        unsafe { header.stack.free() };
    }

    /// Whether the caller is a destructor that `destroy` waits for.
    #[inline(never)]
    pub(super) fn is_retiring_here() -> bool {
        RETIRING.get()
    }

    #[inline]
    pub(crate) fn tenant(&self) -> &Tenant {
        &self.context().tenant
    }

    /// The addresses that its frames may be at.
    pub(crate) fn frames(&self) -> Range<usize> {
        self.context().guard.end..self.0.addr().get()
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        Kind {
            stack_size: self.context().stack_size,
            private: self.context().private,
        }
    }

    #[inline]
    pub(super) fn context(&self) -> &Context {
        &self.header().context
    }

    #[inline]
    pub(super) fn block(&self) -> Option<&Block> {
        self.header().block.as_ref()
    }

    /// Asks at once for all that a resume will touch. After a long wait none of
    /// it is cached, and the misses would come one after another.
    #[inline]
    pub(crate) fn prefetch(&self) {
        const NEWEST_FRAMES: usize = 8 * LINE;
        let header = self.0.as_ptr().cast::<u8>();
        let first = header.wrapping_sub(NEWEST_FRAMES);
        for line in (0..(NEWEST_FRAMES + size_of::<Header>()).div_ceil(LINE)).rev() {
            prefetch(first.wrapping_add(line * LINE));
        }
        prefetch(self.header().introduced_at.get());
    }

    /// Asks for what the G touches first, so that it arrives while the thread pointer is written.
    /// Slots share their cache sets, so even a G that has only yielded is seldom in the first level.
    #[inline(always)]
    pub(super) fn prefetch_resumption(&self) {
        let header = self.0.as_ptr().cast::<u8>();
        prefetch(self.header().introduced_at.get());
        (1..=4).for_each(|line| prefetch(header.wrapping_sub(line * LINE)));
    }

    /// Makes this slot current in its own block.
    ///
    /// # Safety
    /// The block must be installed.
    #[inline(always)]
    pub(super) unsafe fn introduce_to_block(&self) {
        let header = self.header();
        if header.introduced_at.get().is_null() {
            super::opaquely(&mut || {
                CURRENT.with(|current| {
                    current.set(&header.context);
                    header.introduced_at.set(current.as_ptr().cast());
                });
            });
        }
    }

    /// Runs the G until it suspends and its errand, if any, agrees.
    ///
    /// # Safety
    /// The slot must be current, with its block installed if it has one.
    #[inline(always)]
    pub(super) unsafe fn resume(&mut self) {
        let header = self.header();
        loop {
            // SAFETY: only the slot's owner touches the coroutine.
            let coroutine = unsafe { &mut *header.coroutine.get() };
            header.fiber.run(
                #[inline(always)]
                || _ = coroutine.resume(()),
            );
            let Some(mut errand) = header.context.errand.take() else {
                return;
            };
            let mut agreed = false;
            // SAFETY: the errand lives in the frame that has just suspended.
            super::opaquely(&mut || agreed = unsafe { errand.as_mut() }());
            if agreed {
                return;
            }
        }
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header lives until `destroy` consumes the slot.
        unsafe { self.0.as_ref() }
    }
}

/// The root frame of every slot.
fn serve(header: &Header, yielder: &Yielder<(), ()>) -> Infallible {
    let context = &header.context;
    context.yielder.set(yielder);
    loop {
        context.no_suspend.store(0, Relaxed);
        abort_on_panic(|| {
            context.set_side(Side::User as u8);
            context.tenant.run_goroutine();
            // A coroutine of the user's own may be suspended in such a call,
            // and would go on borrowing this slot.
            assert!(context.is_on(Side::User), "a G ended inside a runtime call");
            context.set_side(Side::Runtime as u8);
        });
        yielder.suspend(());
    }
}

#[inline(always)]
fn prefetch(_address: *const u8) {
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

/// The part of a stack that frames use, from its guard up to its header.
struct Span(Range<usize>);

// SAFETY: the range is mapped and starts with a guard, both ends are aligned,
// and `Builder` allows no stack near corosensei's minimum.
unsafe impl corosensei::stack::Stack for Span {
    #[inline]
    fn base(&self) -> StackPointer {
        StackPointer::new(self.0.end).expect("no stack is at address 0")
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0.start).expect("no stack is at address 0")
    }
}
