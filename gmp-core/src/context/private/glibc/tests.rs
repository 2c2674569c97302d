//! Each test runs in a child process under a timeout: a broken block crashes or hangs, and several
//! tests count or limit what the whole process has.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::HashSet;
use std::ffi::{CString, c_int};
use std::ops::Range;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{env, fs, io, mem, ptr, thread};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, gettid};

use super::check::{self, recorded_tid};
use super::{Block, Support, husk, tid};
use crate::context::stack::PAGE;

const REGION_LEN: usize = 256 << 10;

fn isolated(test: fn()) {
    const CHILD: &str = "GMP_PRIVATE_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        nix::unistd::alarm::set(120);
        return test();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD, "1")
        .output()
        .unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && passed,
        "{}\n{errors}",
        output.status
    );
}

fn support() -> Support {
    Support::get().unwrap()
}

fn regions(count: usize) -> Vec<Range<usize>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping, which is never unmapped.
    let base = unsafe {
        let base = libc::mmap(ptr::null_mut(), count * REGION_LEN, access, flags, -1, 0);
        assert_ne!(base, libc::MAP_FAILED);
        libc::madvise(base, count * REGION_LEN, libc::MADV_NOHUGEPAGE);
        base.expose_provenance()
    };
    (0..count)
        .map(|i| base + i * REGION_LEN..base + (i + 1) * REGION_LEN)
        .collect()
}

fn try_make(regions: &[Range<usize>]) -> Vec<io::Result<Block>> {
    // SAFETY: the tests pass only unused parts of `regions()`.
    unsafe { support().make(regions) }
}

fn make(regions: &[Range<usize>]) -> Vec<Block> {
    try_make(regions).into_iter().map(Result::unwrap).collect()
}

fn block() -> Block {
    make(&regions(1)).remove(0)
}

fn on<T>(block: &mut Block, f: impl FnOnce() -> T) -> T {
    support().visit(block, f)
}

fn retire(block: Block) {
    // SAFETY: `on` has returned, and no test runs on a block's stack.
    unsafe { block.retire() }.unwrap();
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

fn at_retirement(block: &mut Block, destructor: fn()) {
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
        let slow = Support {
            writer: super::arch::Writer::SystemCall,
            ..support()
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
    struct Lock(UnsafeCell<libc::pthread_mutex_t>);
    // SAFETY: a pthread mutex is made to be shared.
    unsafe impl Sync for Lock {}
    static LOCK: Lock = Lock(UnsafeCell::new(
        libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
    ));
    fn try_lock() -> c_int {
        // SAFETY: the mutex is initialized.
        unsafe { libc::pthread_mutex_trylock(LOCK.0.get()) }
    }
    fn unlock() {
        // SAFETY: a recursive mutex checks its owner.
        assert_eq!(unsafe { libc::pthread_mutex_unlock(LOCK.0.get()) }, 0);
    }
    isolated(|| {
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
        let id = |block: &Block| recorded_tid(&block.husk).unwrap();
        let mut blocks = make(&regions(3 * husk::BATCH + 1));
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
                    let top = ptr::with_exposed_provenance_mut::<u8>(region.end - 4 * *PAGE);
                    // SAFETY: the region is free again.
                    unsafe { top.write_bytes(0xA5, 4 * *PAGE) };
                }
            }
            // SAFETY: it has no preconditions.
            unsafe { libc::mallinfo2() }.uordblks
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
        assert!(region.end - block.stack_top() <= support().overhead as usize);
        assert!(region.end - block.stack_top() + 1536 <= 2 * *PAGE);
        let mut pages = vec![0u8; REGION_LEN / *PAGE];
        let start = ptr::with_exposed_provenance_mut(region.start);
        // SAFETY: there is one byte for each page.
        let code = unsafe { libc::mincore(start, REGION_LEN, pages.as_mut_ptr()) };
        assert_eq!(code, 0);
        assert!(pages.iter().filter(|&page| page & 1 != 0).count() <= 2);
    });
}

#[test]
fn a_bad_region_is_refused_and_its_neighbours_are_not() {
    isolated(|| {
        let mut regions = regions(4);
        regions[1].start = regions[1].end - support().overhead as usize;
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
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: both calls get a valid struct.
        unsafe {
            assert_eq!(libc::getrlimit(libc::RLIMIT_NPROC, &mut limit), 0);
            let before = mem::replace(&mut limit.rlim_cur, soft);
            assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &limit), 0);
            before
        }
    }
    isolated(|| {
        // SAFETY: no preconditions. Root is exempt from the limit; for others this fails.
        unsafe { libc::setuid(65534) };
        let mut block = block();
        on(&mut block, || NUMBER.set(1));
        let before = limit_threads(0);
        let error = try_make(&regions(1)).remove(0).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EAGAIN));
        assert_eq!(check::run().unwrap_err(), check::NO_THREAD);
        // SAFETY: the block is not installed.
        let (mut block, error) = unsafe { block.retire() }.unwrap_err();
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
            let library = env::temp_dir().join(format!("gmp-{}-{model}.so", std::process::id()));
            let source = library.with_extension("c");
            fs::write(
                &source,
                "__thread int n = 41; int next(void) { return ++n; }",
            )
            .unwrap();
            let mut cc = Command::new(env::var_os("CC").unwrap_or("cc".into()));
            cc.args(["-shared", "-fPIC", &format!("-ftls-model={model}"), "-o"]);
            assert!(cc.arg(&library).arg(&source).status().unwrap().success());
            let path = CString::new(library.to_str().unwrap()).unwrap();
            // SAFETY: the library is the one above, and `next` has this type.
            let next: extern "C" fn() -> c_int = on(&mut blocks[0], || unsafe {
                let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
                assert!(!handle.is_null());
                mem::transmute(libc::dlsym(handle, c"next".as_ptr()))
            });
            fs::remove_file(library)
                .and(fs::remove_file(source))
                .unwrap();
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
            // SAFETY: the child only reads a thread-local and exits.
            match unsafe { fork() }.unwrap() {
                // SAFETY: `_exit` has no preconditions.
                ForkResult::Child => unsafe { libc::_exit(NUMBER.get() as c_int) },
                ForkResult::Parent { child } => {
                    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 3)));
                }
            }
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
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    static HANDLED_BY_STRANGERS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn handler(_: c_int) {
        let stranger = NUMBER.get() == 7 && gettid() != Pid::this();
        if stranger {
            &HANDLED_BY_STRANGERS
        } else {
            &HANDLED
        }
        .fetch_add(1, SeqCst);
    }
    isolated(|| {
        NUMBER.set(0);
        // The self-check installs a block on this thread, which would pass for a stranger.
        support();
        // The watcher signals each new thread itself, since the kernel would pick the main one.
        let watcher = thread::spawn(|| {
            NUMBER.set(0);
            // SAFETY: the handler is async-signal-safe.
            unsafe { libc::signal(libc::SIGURG, handler as *const () as usize) };
            while !DONE.load(SeqCst) {
                for task in fs::read_dir("/proc/self/task").unwrap().flatten() {
                    let tid: c_int = task.file_name().to_str().unwrap().parse().unwrap();
                    // SAFETY: it signals a thread of this process, or fails if that has ended.
                    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, libc::SIGURG) };
                }
            }
        });
        while HANDLED.load(SeqCst) == 0 {
            thread::yield_now();
        }
        make(&regions(3000));
        DONE.store(true, SeqCst);
        watcher.join().unwrap();
        assert_eq!(HANDLED_BY_STRANGERS.load(SeqCst), 0);
    });
}
