//! Thread ids that no kernel thread and no other block has, in this process or in another.
//!
//! glibc's recursive and error-checking locks know their owner by its id, also in memory that
//! several processes share. The kernel keeps real ids apart; ours need an arbiter too. An id is too
//! short to hold a process id beside a million goroutines, so a process claims *runs* of ids as it
//! needs them, and records each as a lock on one byte of a file that all processes can open. The
//! kernel releases those locks when the process ends. They belong to the open file and not to the
//! process, so they also keep apart several copies of this crate in one process.
//!
//! Runs, and the ids within a run, are chosen at random. So where the locks cannot help, two given
//! blocks still have the same id only once in 260 million times.
//!
//! An id is reused once its block is retired, as the kernel reuses those of threads that ended.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Mutex;
use std::{iter, mem, process};

use fastrand::Rng;
use nix::fcntl::{FcntlArg, fcntl};

use crate::util::lock;

/// Above the kernel's `PID_MAX_LIMIT` of 2^22, and small enough for glibc to pack into a clock id.
pub(super) const IDS: Range<i32> = 1 << 23..1 << 28;

/// Run `n` is the ids from `n * RUN_LEN` on. There are 63,488 runs, and a million blocks take 245.
const RUN_LEN: i32 = 1 << 12;

/// How many runs are tried before one is taken that another process may have. With three quarters
/// of all runs taken, that happens to one claim in a hundred million.
const ATTEMPTS: usize = 64;

/// The first is one file for all processes of a pid namespace, whatever their user, root directory
/// and mounts. The second serves where `/proc` is hidden.
const LOCK_FILES: [&str; 2] = ["/proc/self/ns/pid", "/"];

/// One id, which goes back to the pool when dropped.
#[derive(Debug)]
pub(super) struct Tid(i32);

impl Tid {
    pub(super) fn take() -> Tid {
        Tid(with_pool(Pool::take))
    }

    pub(super) fn get(&self) -> i32 {
        self.0
    }
}

impl Drop for Tid {
    fn drop(&mut self) {
        with_pool(|pool| pool.put(self.0));
    }
}

fn with_pool<R>(work: impl FnOnce(&mut Pool) -> R) -> R {
    static POOL: Mutex<Option<(u32, Pool)>> = Mutex::new(None);

    let this_process = process::id();
    let mut pool = lock(&POOL);
    // After a `fork` the parent goes on using the pool's ids, so the child starts afresh. It does
    // not close the parent's file: a daemon may have done so, and reused the descriptor.
    mem::forget(pool.take_if(|(owner, _)| *owner != this_process));
    // A thread's own generator would repeat the parent's choices, so the seed covers the process id.
    let seed = || RandomState::new().hash_one(this_process);
    let (_, pool) = pool.get_or_insert_with(|| (this_process, Pool::new(seed())));
    work(pool)
}

/// The ids of one process.
struct Pool {
    /// Holds our locks. It is opened by the first claim that can.
    lock_file: Option<File>,
    runs: BTreeSet<i32>,
    free: Vec<i32>,
    random: Rng,
}

impl Pool {
    fn new(seed: u64) -> Self {
        Self {
            lock_file: None,
            runs: BTreeSet::new(),
            free: Vec::new(),
            random: Rng::with_seed(seed),
        }
    }

    fn take(&mut self) -> i32 {
        if self.free.is_empty() {
            let first = self.claim_run() * RUN_LEN;
            self.free.extend(first..first + RUN_LEN);
            self.random.shuffle(&mut self.free);
        }
        self.free.pop().expect("a run is not empty")
    }

    fn put(&mut self, id: i32) {
        // An id from before a `fork` is still the parent's.
        if self.runs.contains(&(id / RUN_LEN)) {
            self.free.push(id);
        }
    }

    fn claim_run(&mut self) -> i32 {
        if self.lock_file.is_none() {
            self.lock_file = LOCK_FILES.iter().find_map(|path| File::open(path).ok());
        }
        // Our own locks never conflict with each other, so we leave out our own runs here. Some
        // are always left: the blocks for all of them would take two terabytes of memory.
        let any_run = || self.random.i32(IDS.start / RUN_LEN..IDS.end / RUN_LEN);
        let mut candidates = iter::repeat_with(any_run).filter(|run| !self.runs.contains(run));
        let locked = self.lock_file.as_ref().and_then(|file| {
            let mut attempts = candidates.by_ref().take(ATTEMPTS);
            attempts.find(|&run| try_lock_run(file, run) == Ok(true))
        });
        // Any process may lock the whole file, and that must not keep goroutines from starting.
        let run = locked.or_else(|| candidates.next());
        let run = run.expect("the candidates never end");
        self.runs.insert(run);
        run
    }
}

/// Locks the byte that stands for `run`, unless it is locked through another open file.
///
/// The file can be opened only for reading, which allows only shared locks. So we take one, and
/// then ask whether anybody else has one. Of two processes that do so at once, at least one sees
/// the other, since the kernel puts all four calls in one order.
fn try_lock_run(file: &File, run: i32) -> nix::Result<bool> {
    let byte = |kind: libc::c_int| libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: run.into(),
        l_len: 1,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&byte(libc::F_RDLCK)))?;
    let mut conflict = byte(libc::F_WRLCK);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut conflict))?;
    let is_ours = libc::c_int::from(conflict.l_type) == libc::F_UNLCK;
    if !is_ours {
        fcntl(file, FcntlArg::F_OFD_SETLK(&byte(libc::F_UNLCK)))?;
    }
    Ok(is_ours)
}

/// To the kernel's locks, two pools in one process are the same as two processes.
#[cfg(test)]
mod tests {
    use super::*;

    fn take_runs(pool: &mut Pool, runs: i32) -> BTreeSet<i32> {
        (0..runs * RUN_LEN).map(|_| pool.take()).collect()
    }

    #[test]
    fn two_processes_that_make_the_same_random_choices_share_no_id() {
        let (mut first, mut second) = (Pool::new(1), Pool::new(1));
        let ids = [&mut first, &mut second].map(|pool| take_runs(pool, 8));
        assert!(ids[0].is_disjoint(&ids[1]));
    }

    #[test]
    fn a_million_ids_are_distinct_and_locked_against_other_processes() {
        let mut pool = Pool::new(2);
        let mut ids: Vec<_> = (0..1_000_000).map(|_| pool.take()).collect();
        ids.sort_unstable();
        assert!(ids.is_sorted_by(|a, b| a < b));
        assert!(IDS.contains(&ids[0]) && IDS.contains(&ids[999_999]));
        let other = File::open(LOCK_FILES[0]).unwrap();
        for run in ids.chunk_by(|a, b| a / RUN_LEN == b / RUN_LEN) {
            assert_eq!(try_lock_run(&other, run[0] / RUN_LEN), Ok(false));
        }
    }

    #[test]
    fn ids_are_still_handed_out_when_another_process_has_locked_every_run() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for run in IDS.start / RUN_LEN..IDS.end / RUN_LEN {
            assert_eq!(try_lock_run(file.as_file(), run), Ok(true));
        }
        let mut pool = Pool::new(3);
        pool.lock_file = Some(file.reopen().unwrap());
        assert_eq!(take_runs(&mut pool, 2).len(), 2 * RUN_LEN as usize);
    }

    #[test]
    fn an_id_of_the_parent_process_is_not_reused() {
        let (mut parent, mut child) = (Pool::new(4), Pool::new(5));
        let inherited = parent.take();
        child.put(inherited);
        assert_ne!(child.take(), inherited);
    }
}
