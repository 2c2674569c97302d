//! What gmp-intercept adds to a call on a plain thread.
//!
//! A few nanoseconds would drown in the noise between two processes. So one process calls both the
//! symbol that it links, which is gmp-intercept's, and libc's own, in short batches that take turns.

use std::ffi::{CStr, c_int, c_void};
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::time::Instant;
use std::{io, mem, ptr};

use anyhow::{Result, ensure};
use clap::Parser;
use gmp_bench::median;

/// Short enough that most batches meet no interrupt.
const BATCH: u32 = 200;

/// Prints the time of some calls on a plain thread, through libc's symbols and gmp-intercept's.
#[derive(Parser)]
struct Arguments {
    /// The batches of each kind
    #[arg(long, default_value = "2000", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

type Read = unsafe extern "C" fn(c_int, *mut c_void, usize) -> isize;
type Write = unsafe extern "C" fn(c_int, *const c_void, usize) -> isize;
type Recv = unsafe extern "C" fn(c_int, *mut c_void, usize, c_int) -> isize;
type Send = unsafe extern "C" fn(c_int, *const c_void, usize, c_int) -> isize;
type Poll = unsafe extern "C" fn(*mut libc::pollfd, libc::nfds_t, c_int) -> c_int;
type ClockGettime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;
type Yield = unsafe extern "C" fn() -> c_int;

fn main() -> Result<()> {
    let Arguments { rounds } = Arguments::parse();
    gmp_intercept::enable()?;
    // A runtime is alive, as in a real program, but this thread is none of its own.
    let _runtime = gmp::Builder::new().build()?;

    // Each call does as little in the kernel as it can, and none waits.
    let (empty, _peer) = UnixDatagram::pair()?;
    empty.set_nonblocking(true)?;
    let unconnected = UnixDatagram::unbound()?;
    let null = std::fs::File::create("/dev/null")?;
    let (empty, unconnected, null) = (empty.as_raw_fd(), unconnected.as_raw_fd(), null.as_raw_fd());
    let mut byte = 0u8;
    let byte = (&raw mut byte).cast::<c_void>();

    println!("ns per call, medians of {rounds} batches of {BATCH}");
    println!("{:24}{:>8}{:>13}{:>8}", "", "libc", "intercepted", "added");
    // SAFETY: each type is that of the function that is named, as the `libc` crate declares it. Each
    // pointer is to a variable that outlives the calls, or is null with a count of 0.
    unsafe {
        let read = Pair::<Read>::new(c"read", libc::read)?;
        read.compare("read, EAGAIN", rounds, -1, |read| read(empty, byte, 1))?;
        let write = Pair::<Write>::new(c"write", libc::write)?;
        write.compare("write, /dev/null", rounds, 1, |write| write(null, byte, 1))?;
        let recv = Pair::<Recv>::new(c"recv", libc::recv)?;
        recv.compare("recv, EAGAIN", rounds, -1, |recv| recv(empty, byte, 1, 0))?;
        let send = Pair::<Send>::new(c"send", libc::send)?;
        send.compare("send, ENOTCONN", rounds, -1, |send| {
            send(unconnected, byte, 1, 0)
        })?;
        let poll = Pair::<Poll>::new(c"poll", libc::poll)?;
        poll.compare("poll, nothing", rounds, 0, |poll| {
            poll(ptr::null_mut(), 0, 0)
        })?;
        let sched_yield = Pair::<Yield>::new(c"sched_yield", libc::sched_yield)?;
        sched_yield.compare("sched_yield", rounds, 0, |sched_yield| sched_yield())?;
        let clock_gettime = Pair::<ClockGettime>::new(c"clock_gettime", libc::clock_gettime)?;
        let mut time = mem::zeroed();
        let time = &raw mut time;
        let read_clock = |read: ClockGettime| read(libc::CLOCK_MONOTONIC, time);
        clock_gettime.compare("clock_gettime", rounds, 0, read_clock)?;

        #[cfg(target_os = "linux")]
        {
            use std::ffi::c_long;
            type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

            let word = std::sync::atomic::AtomicU32::new(0);
            let syscall = Pair::<Syscall>::new(c"syscall", libc::syscall)?;
            let futex = |syscall: Syscall, operation: c_int| {
                let (operation, no_timeout) =
                    (operation | libc::FUTEX_PRIVATE_FLAG, ptr::null::<()>());
                syscall(libc::SYS_futex, word.as_ptr(), operation, 1, no_timeout)
            };
            syscall.compare("futex wake, no waiter", rounds, 0, |it| {
                futex(it, libc::FUTEX_WAKE)
            })?;
            syscall.compare("futex wait, EAGAIN", rounds, -1, |it| {
                futex(it, libc::FUTEX_WAIT)
            })?;
            let parent = c_long::from(libc::getppid());
            syscall.compare("syscall, getppid", rounds, parent, |it| {
                it(libc::SYS_getppid)
            })?;
        }

        // From its first test on, a process has to find out who reads the clock.
        gmp::testing::run(|| ());
        clock_gettime.compare("clock_gettime, in tests", rounds, 0, read_clock)?;
    }
    Ok(())
}

/// libc's own function, and the one that this program links under the same name.
struct Pair<F>([F; 2]);

impl<F: Copy> Pair<F> {
    /// # Safety
    ///
    /// `F` is the type of a pointer to libc's function `name`.
    unsafe fn new(name: &CStr, linked: F) -> Result<Self> {
        // SAFETY: the name is a C string.
        let own = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        ensure!(!own.is_null(), "libc has no {name:?}");
        // SAFETY: `F` is a function pointer, which has the size of an address.
        let linked_address: *mut c_void = unsafe { mem::transmute_copy(&linked) };
        ensure!(linked_address != own, "{name:?} is not intercepted");
        // SAFETY: the caller vouches for the type.
        Ok(Self([unsafe { mem::transmute_copy(&own) }, linked]))
    }

    /// Prints a row, after it has checked that both functions return `expected`.
    fn compare<R>(&self, label: &str, rounds: u32, expected: R, call: impl Fn(F) -> R) -> Result<()>
    where
        R: PartialEq + std::fmt::Display,
    {
        for function in self.0 {
            let (result, error) = (call(function), io::Error::last_os_error());
            ensure!(result == expected, "{label}: returned {result} ({error})");
        }
        let time = |side: usize| {
            let (function, start) = (black_box(self.0[side]), Instant::now());
            (0..BATCH).for_each(|_| drop(black_box(call(function))));
            start.elapsed().as_nanos() as f64 / f64::from(BATCH)
        };
        let times = Vec::from_iter((0..rounds as usize).map(|round| {
            let mut times = [0.0; 2];
            for side in [round % 2, 1 - round % 2] {
                times[side] = time(side);
            }
            times
        }));
        let [own, linked] = [0, 1].map(|side| median(times.iter().map(|times| times[side])));
        let added = median(times.iter().map(|[own, linked]| linked - own));
        println!("{label:24}{own:8.1}{linked:13.1}{added:+8.1}");
        Ok(())
    }
}
