//! Thread ids that no kernel thread and no other block has.
//!
//! A process may hold several copies of this crate, whose blocks share glibc's locks, so a counter
//! of our own would not do. A pthread key is a small number that is unique in the process: each key
//! that we create, and never delete, entitles us to one run of ids.
//!
//! An id is reused once its block is retired, as the kernel reuses those of threads that ended.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Above the kernel's `PID_MAX_LIMIT` of 2^22, and small enough for glibc to pack into a clock id.
pub(super) const IDS: Range<i32> = 1 << 23..1 << 28;

const IDS_PER_KEY: i32 = 1 << 17;

struct Pool {
    fresh: Range<i32>,
    returned: Vec<i32>,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool {
        fresh: 0..0,
        returned: Vec::new(),
    });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One id, which goes back to the pool when dropped.
#[derive(Debug)]
pub(super) struct Tid(i32);

impl Tid {
    pub(super) fn take() -> Option<Tid> {
        let mut pool = pool();
        if let Some(id) = pool.returned.pop() {
            return Some(Tid(id));
        }
        if pool.fresh.is_empty() {
            pool.fresh = claim_run()?;
        }
        pool.fresh.next().map(Tid)
    }

    pub(super) fn get(&self) -> i32 {
        self.0
    }
}

impl Drop for Tid {
    fn drop(&mut self) {
        pool().returned.push(self.0);
    }
}

/// Why [`Tid::take`] failed.
pub(super) fn exhausted() -> io::Error {
    io::Error::other("the process has no pthread key left (PTHREAD_KEYS_MAX)")
}

fn claim_run() -> Option<Range<i32>> {
    let mut key = 0;
    // SAFETY: `key` is writable.
    if unsafe { libc::pthread_key_create(&mut key, None) } != 0 {
        return None;
    }
    let start = IDS.step_by(IDS_PER_KEY as usize).nth(key as usize)?;
    Some(start..start + IDS_PER_KEY)
}
