//! libc's own definitions of the functions that we define too, and the few calls that we make
//! ourselves.

use std::ffi::{CStr, c_char, c_int, c_long, c_short, c_uint, c_ulong, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{mem, process, ptr};

use libc::{
    addrinfo, clockid_t, epoll_event, fd_set, id_t, idtype_t, iovec, msghdr, nfds_t, pid_t, pollfd,
    pthread_t, rusage, sighandler_t, siginfo_t, sigset_t, sockaddr, socklen_t, timespec, timeval,
};
use nix::errno::Errno;
use nix::sys::time::TimeSpec;

/// An argument of a system call, which may be a pointer.
pub(crate) type Word = *mut c_void;

/// They may unwind, since `pthread_cancel` ends a thread by unwinding out of them.
pub(crate) struct Functions {
    pub(crate) recv: unsafe extern "C-unwind" fn(c_int, *mut c_void, usize, c_int) -> isize,
    pub(crate) recvfrom: unsafe extern "C-unwind" fn(
        c_int,
        *mut c_void,
        usize,
        c_int,
        *mut sockaddr,
        *mut socklen_t,
    ) -> isize,
    pub(crate) recvmsg: unsafe extern "C-unwind" fn(c_int, *mut msghdr, c_int) -> isize,
    pub(crate) send: unsafe extern "C-unwind" fn(c_int, *const c_void, usize, c_int) -> isize,
    pub(crate) sendto: unsafe extern "C-unwind" fn(
        c_int,
        *const c_void,
        usize,
        c_int,
        *const sockaddr,
        socklen_t,
    ) -> isize,
    pub(crate) sendmsg: unsafe extern "C-unwind" fn(c_int, *const msghdr, c_int) -> isize,
    pub(crate) read: unsafe extern "C-unwind" fn(c_int, *mut c_void, usize) -> isize,
    pub(crate) readv: unsafe extern "C-unwind" fn(c_int, *const iovec, c_int) -> isize,
    pub(crate) write: unsafe extern "C-unwind" fn(c_int, *const c_void, usize) -> isize,
    pub(crate) writev: unsafe extern "C-unwind" fn(c_int, *const iovec, c_int) -> isize,
    pub(crate) accept: unsafe extern "C-unwind" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int,
    pub(crate) accept4:
        unsafe extern "C-unwind" fn(c_int, *mut sockaddr, *mut socklen_t, c_int) -> c_int,
    pub(crate) connect: unsafe extern "C-unwind" fn(c_int, *const sockaddr, socklen_t) -> c_int,
    pub(crate) poll: unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, c_int) -> c_int,
    pub(crate) ppoll:
        unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, *const timespec, *const sigset_t) -> c_int,
    pub(crate) epoll_wait:
        unsafe extern "C-unwind" fn(c_int, *mut epoll_event, c_int, c_int) -> c_int,
    pub(crate) epoll_pwait: unsafe extern "C-unwind" fn(
        c_int,
        *mut epoll_event,
        c_int,
        c_int,
        *const sigset_t,
    ) -> c_int,
    pub(crate) clock_gettime: unsafe extern "C-unwind" fn(clockid_t, *mut timespec) -> c_int,
    pub(crate) nanosleep: unsafe extern "C-unwind" fn(*const timespec, *mut timespec) -> c_int,
    pub(crate) clock_nanosleep:
        unsafe extern "C-unwind" fn(clockid_t, c_int, *const timespec, *mut timespec) -> c_int,
    pub(crate) usleep: unsafe extern "C-unwind" fn(c_uint) -> c_int,
    pub(crate) sleep: unsafe extern "C-unwind" fn(c_uint) -> c_uint,
    pub(crate) sched_yield: unsafe extern "C-unwind" fn() -> c_int,
    /// It is declared with all its arguments, since a variadic call that passes one on the stack
    /// cannot be a tail call.
    pub(crate) syscall:
        unsafe extern "C-unwind" fn(c_long, Word, Word, Word, Word, Word, Word) -> c_long,
    pub(crate) close: unsafe extern "C-unwind" fn(c_int) -> c_int,
    pub(crate) dup2: unsafe extern "C-unwind" fn(c_int, c_int) -> c_int,
    pub(crate) dup3: unsafe extern "C-unwind" fn(c_int, c_int, c_int) -> c_int,
    pub(crate) fcntl: unsafe extern "C-unwind" fn(c_int, c_int, ...) -> c_int,
    pub(crate) ioctl: unsafe extern "C-unwind" fn(c_int, c_ulong, ...) -> c_int,
    pub(crate) setsockopt:
        unsafe extern "C-unwind" fn(c_int, c_int, c_int, *const c_void, socklen_t) -> c_int,
    pub(crate) sigaction:
        unsafe extern "C-unwind" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int,
    pub(crate) signal: unsafe extern "C-unwind" fn(c_int, sighandler_t) -> sighandler_t,
    pub(crate) sigprocmask:
        unsafe extern "C-unwind" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int,
    pub(crate) pthread_sigmask:
        unsafe extern "C-unwind" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int,
    pub(crate) getaddrinfo: unsafe extern "C-unwind" fn(
        *const c_char,
        *const c_char,
        *const addrinfo,
        *mut *mut addrinfo,
    ) -> c_int,
    pub(crate) getnameinfo: unsafe extern "C-unwind" fn(
        *const sockaddr,
        socklen_t,
        *mut c_char,
        socklen_t,
        *mut c_char,
        socklen_t,
        c_int,
    ) -> c_int,
    pub(crate) fsync: unsafe extern "C-unwind" fn(c_int) -> c_int,
    pub(crate) fdatasync: unsafe extern "C-unwind" fn(c_int) -> c_int,
    pub(crate) msync: unsafe extern "C-unwind" fn(*mut c_void, usize, c_int) -> c_int,
    pub(crate) flock: unsafe extern "C-unwind" fn(c_int, c_int) -> c_int,
    pub(crate) waitpid: unsafe extern "C-unwind" fn(pid_t, *mut c_int, c_int) -> pid_t,
    pub(crate) waitid: unsafe extern "C-unwind" fn(idtype_t, id_t, *mut siginfo_t, c_int) -> c_int,
    pub(crate) wait4: unsafe extern "C-unwind" fn(pid_t, *mut c_int, c_int, *mut rusage) -> pid_t,
    pub(crate) pthread_join: unsafe extern "C-unwind" fn(pthread_t, *mut *mut c_void) -> c_int,
    pub(crate) select: unsafe extern "C-unwind" fn(
        c_int,
        *mut fd_set,
        *mut fd_set,
        *mut fd_set,
        *mut timeval,
    ) -> c_int,
    pub(crate) sendfile64: unsafe extern "C-unwind" fn(c_int, c_int, *mut i64, usize) -> isize,
    pub(crate) splice:
        unsafe extern "C-unwind" fn(c_int, *mut i64, c_int, *mut i64, usize, c_uint) -> isize,
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

/// Looks the functions up before `main`, because a first call may come from a signal handler.
#[used]
// SAFETY: the loader calls each entry of this section as a C function, and ours ignores the
// arguments.
#[unsafe(link_section = ".init_array")]
static LOOK_UP_AT_START: extern "C" fn() = {
    extern "C" fn look_up() {
        let _ = FUNCTIONS.set(Functions::find());
    }
    look_up
};

/// One of libc's functions.
#[inline(always)]
pub(crate) fn get<F>(pick: impl FnOnce(&Functions) -> F) -> F {
    /// Other libraries start up before we do. Waiting for the cell would call `syscall`, which is
    /// one of ours, so their calls do without it.
    #[cold]
    #[inline(never)]
    fn find_early<F>(pick: impl FnOnce(&Functions) -> F) -> F {
        pick(&Functions::find())
    }
    match FUNCTIONS.get() {
        Some(functions) => pick(functions),
        None => find_early(pick),
    }
}

impl Functions {
    #[inline(never)]
    fn find() -> Self {
        // SAFETY: each field has the type that glibc declares for the function of its name, or for
        // `syscall` one that is called alike on our targets.
        unsafe {
            Self {
                recv: next(c"recv"),
                recvfrom: next(c"recvfrom"),
                recvmsg: next(c"recvmsg"),
                send: next(c"send"),
                sendto: next(c"sendto"),
                sendmsg: next(c"sendmsg"),
                read: next(c"read"),
                readv: next(c"readv"),
                write: next(c"write"),
                writev: next(c"writev"),
                accept: next(c"accept"),
                accept4: next(c"accept4"),
                connect: next(c"connect"),
                poll: next(c"poll"),
                ppoll: next(c"ppoll"),
                epoll_wait: next(c"epoll_wait"),
                epoll_pwait: next(c"epoll_pwait"),
                clock_gettime: next(c"clock_gettime"),
                nanosleep: next(c"nanosleep"),
                clock_nanosleep: next(c"clock_nanosleep"),
                usleep: next(c"usleep"),
                sleep: next(c"sleep"),
                sched_yield: next(c"sched_yield"),
                syscall: next(c"syscall"),
                close: next(c"close"),
                dup2: next(c"dup2"),
                dup3: next(c"dup3"),
                fcntl: next(c"fcntl"),
                ioctl: next(c"ioctl"),
                setsockopt: next(c"setsockopt"),
                sigaction: next(c"sigaction"),
                signal: next(c"signal"),
                sigprocmask: next(c"sigprocmask"),
                pthread_sigmask: next(c"pthread_sigmask"),
                getaddrinfo: next(c"getaddrinfo"),
                getnameinfo: next(c"getnameinfo"),
                fsync: next(c"fsync"),
                fdatasync: next(c"fdatasync"),
                msync: next(c"msync"),
                flock: next(c"flock"),
                waitpid: next(c"waitpid"),
                waitid: next(c"waitid"),
                wait4: next(c"wait4"),
                pthread_join: next(c"pthread_join"),
                select: next(c"select"),
                sendfile64: next(c"sendfile64"),
                splice: next(c"splice"),
            }
        }
    }
}

/// The definition that the program would use without ours. It may be that of a preloaded library.
///
/// # Safety
/// `F` is the type of a pointer to that function.
unsafe fn next<F: Copy>(name: &CStr) -> F {
    // SAFETY: the name ends in a null byte.
    let address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    if address.is_null() {
        // Every glibc has them all. There is no way to print a message without `write`.
        process::abort();
    }
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(&address) }
}

/// Which of `events` the descriptor has now, with any error or hang-up.
pub(crate) fn ready_events(fd: BorrowedFd<'_>, events: c_short) -> c_short {
    let mut entry = pollfd {
        fd: fd.as_raw_fd(),
        events,
        revents: 0,
    };
    // A pending signal fails even a poll that does not wait.
    // SAFETY: there is one entry, and it outlives the call.
    while Errno::result(unsafe { get(|f| f.poll)(&mut entry, 1, 0) }) == Err(Errno::EINTR) {}
    entry.revents
}

pub(crate) fn status_flags(fd: BorrowedFd<'_>) -> nix::Result<c_int> {
    // SAFETY: this command takes no argument.
    Errno::result(unsafe { get(|f| f.fcntl)(fd.as_raw_fd(), libc::F_GETFL) })
}

pub(crate) fn set_status_flags(fd: BorrowedFd<'_>, flags: c_int) -> nix::Result<c_int> {
    // SAFETY: this command takes an integer.
    Errno::result(unsafe { get(|f| f.fcntl)(fd.as_raw_fd(), libc::F_SETFL, flags) })
}

/// An option at `SOL_SOCKET` whose value is an integer.
pub(crate) fn socket_option(fd: BorrowedFd<'_>, name: c_int) -> nix::Result<c_int> {
    let (mut value, mut length): (c_int, _) = (0, size_of::<c_int>() as socklen_t);
    let (fd, place) = (fd.as_raw_fd(), (&raw mut value).cast());
    // SAFETY: the kernel writes to `length`, and at most that many bytes to `value`.
    let result = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, name, place, &mut length) };
    Errno::result(result).map(|_| value)
}

/// Makes a private futex call in the kernel.
pub(crate) fn futex(
    word: &AtomicU32,
    command: c_int,
    value: u32,
    timeout: Option<Duration>,
) -> nix::Result<c_long> {
    let integer = |value: u32| ptr::without_provenance_mut(value as usize);
    let operation = integer((command | libc::FUTEX_PRIVATE_FLAG) as u32);
    let (word, none) = (word.as_ptr().cast(), ptr::null_mut());
    let mut timeout = timeout.map(|timeout| *TimeSpec::from_duration(timeout).as_ref());
    let timeout = timeout
        .as_mut()
        .map_or(none, |timeout| ptr::from_mut(timeout).cast());
    // SAFETY: the word and the timeout outlive the call.
    Errno::result(unsafe {
        get(|f| f.syscall)(
            libc::SYS_futex,
            word,
            operation,
            integer(value),
            timeout,
            none,
            none,
        )
    })
}

/// Whether `word` lies in the image of the program or of a library, and so on no heap or stack.
pub(crate) fn is_in_static(word: &AtomicU32) -> bool {
    let mut found = mem::MaybeUninit::uninit();
    // SAFETY: it takes any address, and only writes to `found`.
    unsafe { libc::dladdr(word.as_ptr().cast(), found.as_mut_ptr()) != 0 }
}

pub(crate) fn action_of(signal: c_int) -> Option<libc::sigaction> {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it.
    unsafe {
        let mut action = mem::zeroed();
        (get(|f| f.sigaction)(signal, ptr::null(), &mut action) == 0).then_some(action)
    }
}

pub(crate) fn also_blocking(mut action: libc::sigaction, signal: c_int) -> libc::sigaction {
    // SAFETY: the mask is a valid place.
    unsafe { libc::sigaddset(&mut action.sa_mask, signal) };
    action
}

/// Installs what [`action_of`] has returned for `signal`, with more signals in its mask.
pub(crate) fn reinstall(signal: c_int, action: &libc::sigaction) {
    // SAFETY: the handler is the one that is installed already.
    unsafe { get(|f| f.sigaction)(signal, action, ptr::null_mut()) };
}

/// Has `handler`, which must be async-signal-safe, called in the child of each `fork`.
pub(crate) fn call_in_forked_child(handler: extern "C" fn()) -> nix::Result<()> {
    // SAFETY: the handler is a safe function, and lives as long as the program.
    match unsafe { libc::pthread_atfork(None, None, Some(handler)) } {
        0 => Ok(()),
        code => Err(Errno::from_raw(code)),
    }
}
