//! Each test runs in a child process under a timeout: a broken block crashes or hangs, and several
//! tests count or limit what the whole process has.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{fs, thread};

use gmp_test_support::ChildTest;
use gmp_test_support::glibc::{self, EXPECTED_SIGNALS, RecursiveMutex, UNEXPECTED_SIGNALS};
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, Uid, gettid, setuid};

use super::block::BATCH;
use super::block::for_tests::{fill_with_garbage, map_regions, try_make, try_retire};
use super::check::{self, recorded_tid};
use super::inherited::PinnedToCpu;
use super::{PrivateTls, TlsBlock, tid};
use crate::util::os::PAGE_SIZE;

const REGION_LEN: usize = 256 << 10;

fn isolated(test: fn()) {
    ChildTest::new("isolated", Duration::from_secs(120)).passes(test);
}

fn tls() -> PrivateTls {
    PrivateTls::get().unwrap()
}

fn regions(count: usize) -> Vec<Range<usize>> {
    map_regions(count, REGION_LEN)
}

fn make(regions: &[Range<usize>]) -> Vec<TlsBlock> {
    try_make(regions).into_iter().map(Result::unwrap).collect()
}

fn block() -> TlsBlock {
    make(&regions(1)).remove(0)
}

fn on<T>(block: &mut TlsBlock, f: impl FnOnce() -> T) -> T {
    tls().visit(block, f)
}

fn retire(block: TlsBlock) {
    try_retire(block).unwrap();
}

fn kernel_threads() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("Threads:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

/// A thread stays in the count for a moment after the kernel has said that it ended.
fn wait_for_kernel_threads(count: usize) {
    while kernel_threads() != count {
        thread::yield_now();
    }
}

struct OnDrop(fn());

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(7) };
    static AT_EXIT: RefCell<Vec<OnDrop>> = const { RefCell::new(Vec::new()) };
}

fn at_retirement(block: &mut TlsBlock, destructor: fn()) {
    on(block, || {
        AT_EXIT.with_borrow_mut(|list| list.push(OnDrop(destructor)))
    });
}

#[test]
fn thread_locals_follow_the_block_to_another_kernel_thread() {
    isolated(|| {
        let mut blocks = make(&regions(3));
        let mut identities = vec![thread::current().id()];
        for (i, block) in blocks.iter_mut().enumerate() {
            assert_eq!(on(block, || NUMBER.replace(i)), 7);
            on(block, || nix::errno::Errno::set_raw(i as i32));
            identities.push(on(block, || thread::current().id()));
        }
        assert_eq!(identities.iter().collect::<HashSet<_>>().len(), 4);
        let first = gettid();
        let elsewhere = thread::spawn(move || {
            for (i, mut block) in blocks.into_iter().enumerate() {
                assert_ne!(on(&mut block, gettid), first);
                assert_eq!(on(&mut block, nix::errno::Errno::last_raw), i as i32);
                assert_eq!(on(&mut block, || NUMBER.get()), i);
                assert_eq!(on(&mut block, || thread::current().id()), identities[i + 1]);
                retire(block);
            }
        });
        elsewhere.join().unwrap();
        assert_eq!(NUMBER.get(), 7);
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_system_call_installs_a_block_as_the_instruction_does() {
    isolated(|| {
        let slow = PrivateTls {
            writer: super::arch::Writer::SystemCall,
            ..tls()
        };
        let mut block = block();
        let inside = slow.visit(&mut block, || (NUMBER.replace(1), slow.current()));
        assert_eq!(inside, (7, block.pointer()));
        assert_eq!((on(&mut block, || NUMBER.get()), NUMBER.get()), (1, 7));
    });
}

#[test]
fn destructors_run_once_at_retirement_with_signals_blocked() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    isolated(|| {
        let mut block = block();
        at_retirement(&mut block, || {
            assert!(SigSet::thread_get_mask().unwrap().contains(Signal::SIGURG));
            RUNS.fetch_add(1, SeqCst);
        });
        assert_eq!(RUNS.load(SeqCst), 0);
        retire(block);
        assert_eq!(RUNS.load(SeqCst), 1);
    });
}

#[test]
fn a_libc_lock_belongs_to_the_block_until_its_destructors_end() {
    static LOCK: LazyLock<RecursiveMutex> = LazyLock::new(RecursiveMutex::process_shared);
    isolated(|| {
        let (try_lock, unlock) = (|| LOCK.try_lock(), || LOCK.unlock());
        let (mut owner, mut other) = (block(), block());
        assert_eq!(on(&mut owner, try_lock), 0);
        assert_eq!(
            (on(&mut other, try_lock), try_lock()),
            (libc::EBUSY, libc::EBUSY)
        );
        at_retirement(&mut owner, unlock);
        retire(owner);
        assert_eq!(on(&mut other, try_lock), 0);
    });
}

#[test]
fn ids_are_unique_unreal_and_reused_only_after_retirement() {
    isolated(|| {
        let id = |block: &TlsBlock| recorded_tid(&block.thread).unwrap();
        let mut blocks = make(&regions(3 * BATCH + 1));
        let ids: HashSet<_> = blocks.iter().map(id).collect();
        assert_eq!(ids.len(), blocks.len());
        assert!(ids.iter().all(|id| tid::IDS.contains(id)));

        blocks.truncate(1);
        assert!(!ids.contains(&id(&block())));
        let freed = id(&blocks[0]);
        retire(blocks.remove(0));
        assert_eq!(id(&block()), freed);

        let many: Vec<_> = (0..300_000).map(|_| tid::Tid::take()).collect();
        let distinct: HashSet<_> = many.iter().map(tid::Tid::get).collect();
        assert!(distinct.len() == many.len() && distinct.is_disjoint(&ids));
    });
}

#[test]
fn dirty_regions_are_reused_without_leaking_memory_or_threads() {
    isolated(|| {
        let threads = kernel_threads();
        let regions = regions(20);
        let heap_after = |rounds| {
            for _ in 0..rounds {
                for (mut block, region) in make(&regions).into_iter().zip(&regions) {
                    assert_eq!(on(&mut block, || NUMBER.replace(0)), 7);
                    at_retirement(&mut block, || ());
                    retire(block);
                    fill_with_garbage(region.end - 4 * *PAGE_SIZE..region.end);
                }
            }
            glibc::heap_in_use()
        };
        let (before, after) = (heap_after(10), heap_after(100));
        // The least that malloc could leak for each block is 32 bytes.
        assert!(
            after < before + 2000 * 16,
            "the heap grew from {before} to {after}"
        );
        wait_for_kernel_threads(threads);
    });
}

#[test]
fn a_block_leaves_room_for_a_parked_g_in_two_pages() {
    isolated(|| {
        let region = regions(1).remove(0);
        let block = make(std::slice::from_ref(&region)).remove(0);
        assert!(block.stack_top().is_multiple_of(16));
        assert!(region.end - block.stack_top() <= tls().overhead as usize);
        assert!(region.end - block.stack_top() + 1536 <= 2 * *PAGE_SIZE);
        assert!(glibc::resident_pages(&region) <= 2);
    });
}

#[test]
fn a_bad_region_is_refused_and_its_neighbours_are_not() {
    isolated(|| {
        let mut regions = regions(4);
        regions[1].start = regions[1].end - tls().overhead as usize;
        regions[2].end -= 8;
        let made = try_make(&regions);
        let error = |i: usize| made[i].as_ref().unwrap_err().to_string();
        assert!(error(1).contains("too small") && error(2).contains("page-aligned"));
        for i in [0, 3] {
            assert!(regions[i].contains(&made[i].as_ref().unwrap().stack_top()));
        }
        assert!(try_make(&[]).is_empty());
    });
}

#[test]
fn without_threads_making_fails_and_retiring_gives_the_block_back() {
    fn limit_threads(soft: libc::rlim_t) -> libc::rlim_t {
        let (before, hard) = getrlimit(Resource::RLIMIT_NPROC).unwrap();
        setrlimit(Resource::RLIMIT_NPROC, soft, hard).unwrap();
        before
    }
    isolated(|| {
        // Root is exempt from the limit. For other users this fails, and is not needed.
        let _ = setuid(Uid::from_raw(65534));
        let mut block = block();
        on(&mut block, || NUMBER.set(1));
        let before = limit_threads(0);
        let error = try_make(&regions(1)).remove(0).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EAGAIN));
        assert_eq!(check::run().unwrap_err(), check::NO_THREAD);
        let (mut block, error) = try_retire(block).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EAGAIN));
        limit_threads(before);
        assert_eq!(on(&mut block, || NUMBER.get()), 1);
        retire(block);
    });
}

#[test]
fn a_library_loaded_later_has_its_thread_locals_in_every_block() {
    isolated(|| {
        let mut blocks = make(&regions(3));
        for model in ["global-dynamic", "initial-exec"] {
            let next = on(&mut blocks[0], || glibc::load_counter(model));
            for expected in [42, 43] {
                assert!(
                    blocks
                        .iter_mut()
                        .all(|block| on(block, || next()) == expected)
                );
            }
        }
        blocks.into_iter().for_each(retire);
    });
}

#[test]
fn code_on_a_block_can_fork_and_make_threads_and_blocks() {
    isolated(|| {
        let mut outer = block();
        on(&mut outer, || {
            NUMBER.set(3);
            assert_eq!(thread::spawn(|| NUMBER.get()).join().unwrap(), 7);
            let mut inner = block();
            assert_eq!(on(&mut inner, || NUMBER.get()), 7);
            retire(inner);
            assert_eq!(glibc::read_after_fork(&NUMBER), 3);
        });
        retire(outer);
    });
}

#[test]
fn sched_getcpu_on_a_block_tells_the_current_cpu() {
    isolated(|| {
        let mut block = block();
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()) {
            let mut only = CpuSet::new();
            only.set(cpu).unwrap();
            sched_setaffinity(Pid::from_raw(0), &only).unwrap();
            assert_eq!(on(&mut block, sched_getcpu), Ok(cpu));
        }
    });
}

#[test]
fn making_leaves_the_callers_signal_mask_and_cpus_as_they_were() {
    isolated(|| {
        let state = || {
            (
                SigSet::thread_get_mask(),
                sched_getaffinity(Pid::from_raw(0)),
            )
        };
        let mut one_cpu = CpuSet::new();
        one_cpu.set(sched_getcpu().unwrap()).unwrap();
        for cpus in [state().1.unwrap(), one_cpu] {
            sched_setaffinity(Pid::from_raw(0), &cpus).unwrap();
            let before = state();
            retire(block());
            assert_eq!(state(), before);
        }
    });
}

#[test]
fn short_lived_threads_take_no_signals() {
    static DONE: AtomicBool = AtomicBool::new(false);
    isolated(|| {
        glibc::count_signals();
        // The self-check installs a block on this thread, which would pass for another thread.
        tls();
        // Each new thread is signalled by its id, since the kernel would pick the main one.
        let sender = thread::spawn(|| {
            glibc::count_signals();
            while !DONE.load(SeqCst) {
                glibc::signal_each_thread(Signal::SIGURG);
            }
        });
        while EXPECTED_SIGNALS.load(SeqCst) == 0 {
            thread::yield_now();
        }
        make(&regions(3000));
        DONE.store(true, SeqCst);
        sender.join().unwrap();
        assert_eq!(UNEXPECTED_SIGNALS.load(SeqCst), 0);
    });
}

#[test]
fn the_maker_of_blocks_is_pinned_to_its_cpu_unless_a_seccomp_filter_is_in_force() {
    isolated(|| {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let pinned = PinnedToCpu::new();
        assert_eq!(pinned.is_some(), status.contains("Seccomp:\t0"));
        if pinned.is_some() {
            let mut here = CpuSet::new();
            here.set(sched_getcpu().unwrap()).unwrap();
            assert_eq!(sched_getaffinity(Pid::from_raw(0)), Ok(here));
        }
    });
}
