//! Stacks, and the switch between them.
//!
//! Each M has a stack of its own, on which the scheduler runs. Go calls it `g0`. Each started G has
//! a [`GStack`]. The M switches to that to run the G, and the G switches back when it stops.
//!
//! In private mode a `GStack` also has thread-locals of its own, and a switch installs them. That
//! makes it safe to move a G to another thread: whatever it borrowed from a thread-local moves too.
//! The scheduler's own work, a policy above all, runs [on the M's thread-locals](on_machine_tls).
//!
//! | module | holds |
//! |---|---|
//! | [`switch`] | both directions of the switch, and how code finds the G that it runs in |
//! | [`stack`] | one `GStack`: how it is laid out, made and freed |
//! | [`cache`], [`pool`] | the free stacks: a P's own, and those of the process |
//! | [`shrink`] | when a stack gives back the memory that it no longer uses |
//! | [`guard`] | the memory of stacks, and the message when one overflows |
//! | [`unwind`] | reading a parked G's frames, for a dump |
//! | [`helper_thread`] | starting a thread that inherits nothing from a G |

mod cache;
#[allow(unsafe_code)]
mod guard;
mod helper_thread;
mod pool;
mod shrink;
#[allow(
    unsafe_code,
    unused_unsafe,
    reason = "without private mode, calls to `tls` are safe"
)]
mod stack;
#[allow(unsafe_code, unused_unsafe, reason = "as for `stack`")]
mod switch;
#[allow(unsafe_code)]
mod unwind;

pub(crate) use self::cache::StackCache;
pub(crate) use self::guard::SignalStack;
pub use self::helper_thread::spawn_helper_thread;
pub(crate) use self::helper_thread::{Job, set_template_thread};
pub(crate) use self::pool::{Reservation, fill_pool, shrink_one_in_pool, trim_all};
pub(crate) use self::shrink::Shrinker;
pub(crate) use self::stack::{CACHE_LINE, GStack, StackKind, prefetch, stack_count};
pub(crate) use self::switch::{
    Code, Context, ContextFinder, CurrentG, MachineContext, Switcher, current_goroutine,
    on_machine_tls, with_context, with_goroutine,
};
pub(crate) use self::unwind::{ParkedStack, Unwinder};
