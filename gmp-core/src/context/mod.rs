//! Stacks, thread-locals and the switch between them.
//!
//! A [`Slot`] is a stack and, in private mode, a block of thread-locals. Its
//! [`Context`] sits at the top of that stack, and is all that the G on it and
//! the M beneath it share. One thread-local points to the context in use.
//!
//! The compiler assumes that a function's thread-locals stay put, and may reuse
//! their address across a switch. So that thread-local is read only in a
//! function that is never inlined, and the functions that write the thread
//! pointer do everything else through [`opaquely`].

mod fiber;
mod helper_thread;
mod overflow;
mod pool;
mod private;
mod relay;
mod slot;
mod stack;

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, compiler_fence};

use corosensei::Yielder;

pub use self::helper_thread::spawn_helper_thread;
pub(crate) use self::helper_thread::{Job, set_template_thread};
pub(crate) use self::pool::SlotCache;
pub use self::pool::trim_slots;
pub(crate) use self::private::Support;
pub(crate) use self::relay::{Baton, Home, HomeKit, Relay};
pub(crate) use self::slot::{Kind, Slot, slot_count};
use crate::goroutine::{Nursery, Tenant};
use crate::host::Host;
use crate::sched::Thread;

thread_local! {
    static CURRENT: Cell<*const Context> = const { Cell::new(ptr::null()) };
}

/// Whose code runs on a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    /// The G's own. Only here is there a current G, and only here may it switch.
    User,
    /// Ours, a policy's, or anything on the M's thread-locals.
    Runtime,
    /// An announced call.
    Syscall,
}

/// What an M runs for a G once that G is off its stack. False resumes it.
type Errand<'a> = dyn FnMut() -> bool + 'a;

pub(crate) struct Context {
    /// Atomic, like `no_suspend`, only because signal handlers read it.
    side: AtomicU8,
    no_suspend: AtomicU32,
    /// The M that resumed this slot last. Valid while the slot is current.
    machine: Cell<*const Home>,
    yielder: Cell<*const Yielder<(), ()>>,
    errand: Cell<Option<NonNull<Errand<'static>>>>,
    private: Option<Support>,
    pub(crate) tenant: Tenant,
    guard: Range<usize>,
    stack_size: usize,
}

#[inline(never)]
fn current() -> *const Context {
    CURRENT.get()
}

/// Calls `work` with the context that this code runs in, on any side.
#[inline(always)]
pub(crate) fn with_context<R>(work: impl FnOnce(Option<&Context>) -> R) -> R {
    // SAFETY: `Home::relay` makes a context current only while this thread owns
    // its slot, and a caller can leave the thread only along with that slot.
    work(unsafe { current().as_ref() })
}

/// Calls `work` with the context of the current G, if there is one.
#[inline(always)]
pub(crate) fn with_goroutine<R>(work: impl FnOnce(Option<&Context>) -> R) -> R {
    with_context(|context| work(context.filter(|context| context.is_on(Side::User))))
}

/// As [`with_goroutine`], for callers that a closure would slow down.
#[inline(always)]
pub(crate) fn current_goroutine() -> Option<Current> {
    with_goroutine(|context| context.map(|context| Current(context.into())))
}

/// The current G's context. Keep it in a local variable only.
pub(crate) struct Current(NonNull<Context>);

impl Deref for Current {
    type Target = Context;

    #[inline(always)]
    fn deref(&self) -> &Context {
        // SAFETY: a local of a G's own code lives on the slot that it points to.
        unsafe { self.0.as_ref() }
    }
}

/// Runs `work` on the thread's own thread-locals, with no current G.
///
/// `work` must not unwind: the panic would be counted in the wrong block.
#[inline]
pub(crate) fn at_home<R>(work: impl FnOnce() -> R) -> R {
    with_context(|context| match context {
        None => work(),
        Some(context) => context.as_side(Side::Runtime, |_| match context.private {
            None => work(),
            Some(support) => {
                let (mut work, mut result) = (Some(work), None);
                context.visit_home(support, &mut || result = work.take().map(|work| work()));
                result.expect("`visit_home` calls its closure")
            }
        }),
    })
}

/// Calls `work` so that the compiler can move nothing into or out of it.
#[inline(never)]
fn opaquely(work: &mut dyn FnMut()) {
    std::hint::black_box(work)();
}

impl Context {
    #[inline]
    pub(crate) fn is_on(&self, side: Side) -> bool {
        self.side.load(Relaxed) == side as u8
    }

    #[inline]
    pub(crate) fn shares_thread_locals(&self) -> bool {
        self.private.is_none()
    }

    /// Whether the M wants the G to come to the scheduler.
    #[inline]
    pub(crate) fn needs_attention(&self) -> bool {
        self.beneath().thread.attention.load(Relaxed)
    }

    /// The M's. Do not keep it across a switch.
    #[inline]
    pub(crate) fn nursery(&self) -> &Nursery {
        &self.beneath().nursery
    }

    /// Leaves user code for the length of `work`, which can therefore not switch.
    #[inline(always)]
    pub(crate) fn as_side<R>(&self, side: Side, work: impl FnOnce(&dyn Host) -> R) -> R {
        struct Restore<'a>(&'a Context, u8);

        impl Drop for Restore<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.set_side(self.1);
            }
        }

        assert!(side != Side::User);
        let _restore = Restore(self, self.side.load(Relaxed));
        self.set_side(side as u8);
        // SAFETY: we are inside `Home::relay`, and `suspend` refuses to leave
        // that call while we are off the user's side.
        work(unsafe { self.beneath().host() })
    }

    /// Switches to the M. Returns when the G is resumed, perhaps by another M.
    #[inline(always)]
    pub(crate) fn suspend(&self, errand: Option<&mut Errand<'_>>) {
        assert!(self.is_on(Side::User), "only a G's own code may switch");
        self.set_side(Side::Runtime as u8);
        if let Some(errand) = errand {
            // SAFETY: only the lifetime changes. `Slot::resume` takes the errand
            // and runs it while this frame is frozen.
            self.errand.set(Some(unsafe {
                std::mem::transmute::<NonNull<Errand<'_>>, NonNull<Errand<'static>>>(errand.into())
            }));
        }
        // SAFETY: the user's side exists only within the slot's coroutine,
        // which set its yielder first.
        unsafe { &*self.yielder.get() }.suspend(());
        self.set_side(Side::User as u8);
    }

    /// Counts a `NoSuspend` guard in or out.
    #[inline]
    pub(crate) fn count_no_suspend(&self, change: i32) {
        compiler_fence(SeqCst);
        let count = self.no_suspend.load(Relaxed).saturating_add_signed(change);
        self.no_suspend.store(count, Relaxed);
        compiler_fence(SeqCst);
    }

    /// Whether a signal handler may put this thread to sleep here, as the M `thread`.
    pub(crate) fn may_be_suspended(&self, thread: &Thread) -> bool {
        self.is_on(Side::User)
            && self.no_suspend.load(Relaxed) == 0
            && ptr::eq(&*self.beneath().thread, thread)
    }

    #[inline(always)]
    fn set_side(&self, side: u8) {
        // The fences pair with a signal handler on this thread.
        compiler_fence(SeqCst);
        self.side.store(side, Relaxed);
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    fn beneath(&self) -> &Home {
        // SAFETY: only a current context is asked, and `Home::relay` set this
        // before it made it so.
        unsafe { &*self.machine.get() }
    }

    #[inline(never)]
    fn visit_home(&self, support: Support, work: &mut dyn FnMut()) {
        let here = support.current();
        let Some(home) = self.beneath().own_block().filter(|&home| home != here) else {
            return opaquely(work);
        };
        // SAFETY: `home` is this kernel thread's own block, which nothing else
        // installs, and we are off the user's side, so we stay on this thread.
        unsafe { support.install(home) };
        opaquely(work);
        // SAFETY: the block that was installed a moment ago is still ours.
        unsafe { support.install(here) };
    }
}
