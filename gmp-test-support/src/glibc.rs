//! Safe forms of the calls into glibc that the tests of private mode make.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::LocalKey;
use std::{env, fs, process, ptr};

use libloading::Library;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, gettid};

/// A recursive pthread mutex, in memory that a forked child shares. It is never freed.
#[derive(Clone, Copy, Debug)]
pub struct RecursiveMutex(*mut libc::pthread_mutex_t);

// SAFETY: a pthread mutex is made to be shared, and this kind checks who unlocks it.
unsafe impl Send for RecursiveMutex {}
// SAFETY: as for `Send`.
unsafe impl Sync for RecursiveMutex {}

impl RecursiveMutex {
    /// With `PTHREAD_PROCESS_SHARED`.
    pub fn process_shared() -> Self {
        let length = NonZeroUsize::new(size_of::<libc::pthread_mutex_t>()).unwrap();
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the mapping is new and large enough, and the attributes are initialized first.
        unsafe {
            let mapping = mmap_anonymous(None, length, access, MapFlags::MAP_SHARED).unwrap();
            let mutex = mapping.as_ptr().cast();
            let codes = [
                libc::pthread_mutexattr_init(attributes),
                libc::pthread_mutexattr_settype(attributes, libc::PTHREAD_MUTEX_RECURSIVE),
                libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED),
                libc::pthread_mutex_init(mutex, attributes),
            ];
            assert_eq!(codes, [0; 4]);
            Self(mutex)
        }
    }

    /// Returns what `pthread_mutex_trylock` does.
    pub fn try_lock(self) -> c_int {
        // SAFETY: the mutex is initialized, and stays mapped.
        unsafe { libc::pthread_mutex_trylock(self.0) }
    }

    /// Panics unless the caller holds the mutex.
    pub fn unlock(self) {
        // SAFETY: as above, and a recursive mutex refuses anybody but its owner.
        assert_eq!(unsafe { libc::pthread_mutex_unlock(self.0) }, 0);
    }
}

/// A C function that counts up from 42 in a thread-local.
pub type Counter = extern "C" fn() -> c_int;

/// Compiles a library with this `-ftls-model`, and loads it for good.
pub fn load_counter(tls_model: &str) -> Counter {
    const SOURCE: &str = "__thread int n = 41; int next(void) { return ++n; }";

    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["count.c", "count.so"].map(|name| folder.path().join(name));
    fs::write(&source, SOURCE).unwrap();
    let mut cc = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    cc.args(["-shared", "-fPIC", &format!("-ftls-model={tls_model}")]);
    cc.arg(source).arg("-o").arg(&library);
    assert!(cc.status().unwrap().success());
    // SAFETY: the library has no initializer, is never unloaded, and `next` has this type.
    unsafe {
        let library = Box::leak(Box::new(Library::new(library).unwrap()));
        *library.get::<Counter>("next").unwrap()
    }
}

/// The bytes that `malloc` has handed out and not got back.
pub fn heap_in_use() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::mallinfo2() }.uordblks
}

/// How many pages of this page-aligned range are in memory.
pub fn resident_pages(range: &Range<usize>) -> usize {
    const SMALLEST_PAGE: usize = 4096;

    let mut pages = vec![0_u8; range.len().div_ceil(SMALLEST_PAGE)];
    let start = ptr::without_provenance_mut(range.start);
    // SAFETY: there is a byte for each page, and the kernel checks the range.
    let code = unsafe { libc::mincore(start, range.len(), pages.as_mut_ptr()) };
    assert_eq!(code, 0);
    pages.iter().filter(|&page| page & 1 != 0).count()
}

/// Forks, and returns the value that the child finds in a thread-local, which must fit in a byte.
pub fn read_after_fork(local: &'static LocalKey<Cell<usize>>) -> usize {
    // Its initializer may do anything, so it must not run in the child.
    local.get();
    // SAFETY: the child only reads a thread-local and exits.
    match unsafe { fork() }.unwrap() {
        // SAFETY: `_exit` has no preconditions.
        ForkResult::Child => unsafe { libc::_exit(local.get() as c_int) },
        ForkResult::Parent { child } => match waitpid(child, None) {
            Ok(WaitStatus::Exited(_, code)) => code as usize,
            other => panic!("the child ended with {other:?}"),
        },
    }
}

/// Sends `signal` to each thread of this process.
pub fn signal_each_thread(signal: Signal) {
    for task in fs::read_dir("/proc/self/task").unwrap().flatten() {
        let thread: c_int = task.file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: it takes no pointer, and reaches a thread of this process or fails.
        unsafe { libc::syscall(libc::SYS_tgkill, process::id(), thread, signal as c_int) };
    }
}

thread_local! {
    static EXPECTS_SIGNALS: Cell<bool> = const { Cell::new(false) };
}

/// How often the handler of [`count_signals`] ran where it was expected.
pub static EXPECTED_SIGNALS: AtomicUsize = AtomicUsize::new(0);
/// How often it ran anywhere else.
pub static UNEXPECTED_SIGNALS: AtomicUsize = AtomicUsize::new(0);

/// Installs a handler for `SIGURG`. It is expected on the main thread and on those that called this.
pub fn count_signals() {
    extern "C" fn count(_: c_int) {
        if EXPECTS_SIGNALS.get() || gettid() == Pid::this() {
            EXPECTED_SIGNALS.fetch_add(1, SeqCst);
        } else {
            UNEXPECTED_SIGNALS.fetch_add(1, SeqCst);
        }
    }

    EXPECTS_SIGNALS.set(true);
    // SAFETY: the handler is async-signal-safe.
    unsafe { signal(Signal::SIGURG, SigHandler::Handler(count)) }.unwrap();
}
