//! Locks that park a goroutine and leave its thread free.

mod platform;
mod short_lock;
mod wait_group;
mod wait_list;

pub(crate) use self::short_lock::ShortLock;
pub(crate) use self::wait_group::Counted;
pub use self::wait_group::WaitGroup;
