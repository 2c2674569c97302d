//! Wrappers for libraries that cost too much per thread.
//!
//! In [private mode](crate::Mode::Private) a goroutine costs a library what a
//! thread costs, and two common kinds were not made for so many. These wrappers
//! run them on the kernel thread's thread-locals, through
//! [`with_os_thread_locals`](crate::with_os_thread_locals). On a plain thread,
//! and in the other modes, they only pass each call on.

mod allocator;
mod fields;
mod subscriber;

pub use self::allocator::Allocator;
pub use self::subscriber::Subscriber;
