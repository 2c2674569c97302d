//! Suspension by signal. Each test has a process to itself, since handlers are process-wide and
//! a failure may be a hang.
#![cfg(target_os = "linux")]

mod common;
#[path = "../examples/pool/pool.rs"]
mod pool;

use std::hint::black_box;
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use common::{PATIENCE, run_in_child, wait_until};
use gmp_sysmon::{Config, Event, Host, Sample, Suspend, Sysmon, Ticket};
use pool::Pool;

fn isolated(body: impl FnOnce()) {
    if let Some((success, stderr)) = run_in_child(body) {
        assert!(success, "the child failed or hung: {stderr}");
    }
}

/// Host and record of one worker that never has a P.
#[derive(Default)]
struct TestHost {
    declines: AtomicBool,
    allows_self_wake: AtomicBool,
    progresses: AtomicBool,
    finish: AtomicBool,
    /// Makes the monitor wait for `held` when it reports a suspension.
    needs_held: AtomicBool,
    held: Mutex<()>,
    offers: AtomicU64,
    self_wake_offers: AtomicU64,
    progress_reads: AtomicU64,
    spins: AtomicU64,
    rounds: AtomicU64,
    tickets: Mutex<Vec<Ticket>>,
}

// SAFETY: these methods use atomics alone.
unsafe impl Suspend for TestHost {
    fn try_suspend(&self, _: u32) -> bool {
        self.offers.fetch_add(1, SeqCst);
        !self.declines.load(SeqCst) && !self.finish.load(SeqCst)
    }

    fn host_progress(&self) -> u64 {
        let reads = self.progress_reads.fetch_add(1, SeqCst);
        if self.progresses.load(SeqCst) {
            reads
        } else {
            0
        }
    }

    fn try_self_wake(&self, _: u32) -> bool {
        self.self_wake_offers.fetch_add(1, SeqCst);
        self.allows_self_wake.load(SeqCst) || self.finish.load(SeqCst)
    }
}

impl Host for TestHost {
    type Worker = Self;

    fn sample(&self, _: &Self) -> Sample {
        Sample::Detached
    }

    fn stuck(&self, _: &Arc<Self>, _: Sample, _: Event) -> bool {
        unreachable!("it has no permit")
    }

    fn suspended(&self, _: &Arc<Self>, ticket: Ticket) {
        self.tickets.lock().unwrap().push(ticket);
        if self.needs_held.load(SeqCst) {
            drop(self.held.lock());
        }
    }

    fn chores(&self, _: Instant) -> Option<Instant> {
        self.rounds.fetch_add(1, SeqCst);
        None
    }
}

impl TestHost {
    fn start(
        self,
        config: Config,
        body: fn(&Self),
    ) -> (Arc<Self>, Arc<Sysmon<Self>>, JoinHandle<()>) {
        let config = config.self_wake(Duration::from_millis(2));
        let (host, sysmon) = (
            Arc::new(self),
            Arc::new(Sysmon::with_suspension(config).unwrap()),
        );
        sysmon.start(Arc::clone(&host)).unwrap();
        let (record, monitor) = (Arc::clone(&host), Arc::clone(&sysmon));
        (
            host,
            sysmon,
            thread::spawn(move || body(&monitor.register(record))),
        )
    }

    fn spin(&self) {
        while !self.finish.load(SeqCst) {
            self.spins.fetch_add(1, SeqCst);
        }
    }

    fn ticket(&self, index: usize) -> Ticket {
        wait_until(|| self.tickets.lock().unwrap().len() > index);
        self.tickets.lock().unwrap()[index].clone()
    }

    fn end(&self, worker: JoinHandle<()>) {
        self.finish.store(true, SeqCst);
        worker.join().unwrap();
    }
}

fn wait_for_more(counter: &AtomicU64, more: u64) {
    let target = counter.load(SeqCst) + more;
    wait_until(|| counter.load(SeqCst) >= target);
}

#[test]
fn a_suspended_thread_stands_still_until_its_own_ticket_is_used() {
    isolated(|| {
        let (host, _sysmon, worker) = TestHost::default().start(Config::default(), TestHost::spin);
        let first = host.ticket(0);
        let spins = host.spins.load(SeqCst);
        wait_for_more(&host.self_wake_offers, 5);
        assert_eq!(
            host.spins.load(SeqCst),
            spins,
            "the host refused each self-wake"
        );
        assert_eq!(host.tickets.lock().unwrap().len(), 1);
        assert!(first.resume());
        let second = host.ticket(1);
        assert!(!first.resume());
        assert!(second.resume());
        host.end(worker);
    });
}

#[test]
fn a_declined_suspension_is_tried_again() {
    isolated(|| {
        let host = TestHost {
            declines: true.into(),
            ..TestHost::default()
        };
        let (host, _sysmon, worker) =
            host.start(Config::default().signal(libc::SIGUSR2), TestHost::spin);
        wait_for_more(&host.offers, 5);
        assert!(host.tickets.lock().unwrap().is_empty());
        host.declines.store(false, SeqCst);
        assert!(host.ticket(0).resume());
        host.end(worker);
    });
}

#[test]
fn a_thread_wakes_by_itself_only_if_the_host_stalls_or_the_monitor_stops() {
    isolated(|| {
        let host = TestHost {
            allows_self_wake: true.into(),
            progresses: true.into(),
            ..TestHost::default()
        };
        let (host, sysmon, worker) = host.start(Config::default(), TestHost::spin);
        let ticket = host.ticket(0);
        wait_for_more(&host.progress_reads, 5);
        assert_eq!(host.self_wake_offers.load(SeqCst), 0);
        host.progresses.store(false, SeqCst);
        host.ticket(1);
        assert!(!ticket.resume(), "the self-wake voided it");
        host.progresses.store(true, SeqCst);
        sysmon.stop();
        host.end(worker);
    });
}

#[test]
fn a_self_wake_needs_no_help_from_a_blocked_monitor() {
    isolated(|| {
        let host = TestHost {
            allows_self_wake: true.into(),
            ..TestHost::default()
        };
        let (host, _sysmon, worker) = host.start(Config::default(), |host| {
            let _held = host.held.lock();
            host.needs_held.store(true, SeqCst);
            host.spin();
        });
        wait_until(|| host.needs_held.load(SeqCst));
        host.ticket(0);
        wait_for_more(&host.spins, 1);
        host.end(worker);
    });
}

#[test]
fn a_sleeper_is_not_signalled_until_it_burns_again() {
    isolated(|| {
        // A grace that the way into `poll` cannot use up, even on a slow machine.
        let config = Config::default().grace(Duration::from_millis(20));
        let (host, _sysmon, worker) = TestHost::default().start(config, |host| {
            // SAFETY: no descriptors are passed.
            let polled = unsafe { libc::poll(std::ptr::null_mut(), 0, 300) };
            assert_eq!(polled, 0, "{}", io::Error::last_os_error());
            host.spin();
        });
        wait_until(|| worker.is_finished() || host.offers.load(SeqCst) > 0);
        host.end(worker);
    });
}

#[test]
fn a_thread_is_not_suspended_inside_libc() {
    isolated(|| {
        // Nearly all of this loop's time is spent in one libc function, during which the block
        // is half filled.
        static BLOCK: [AtomicU64; 1 << 20] = [const { AtomicU64::new(0) }; _];
        let (host, _sysmon, worker) = TestHost::default().start(Config::default(), |host| {
            // A first pass with zeros would not show, and its page faults can outlast all our looks.
            for byte in (1..=255).cycle().take_while(|_| !host.finish.load(SeqCst)) {
                // SAFETY: the block is interior-mutable, and read only while we are suspended.
                unsafe {
                    libc::memset(BLOCK.as_ptr().cast_mut().cast(), byte, size_of_val(&BLOCK))
                };
                (0..2_000).for_each(|turn| _ = black_box(turn));
            }
        });
        for index in 0..10 {
            let ticket = host.ticket(index);
            let first = BLOCK[0].load(SeqCst);
            assert!(
                BLOCK
                    .iter()
                    .step_by(512)
                    .all(|word| word.load(SeqCst) == first)
            );
            ticket.resume();
        }
        host.end(worker);
    });
}

#[test]
fn an_earlier_handler_gets_only_the_signals_that_are_not_ours() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn earlier(_: libc::c_int) {
        CALLS.fetch_add(1, SeqCst);
    }
    isolated(|| {
        // SAFETY: the handler uses one atomic.
        unsafe { libc::signal(libc::SIGURG, earlier as extern "C" fn(_) as usize) };
        let _another_monitor = Sysmon::<TestHost>::with_suspension(Config::default()).unwrap();
        let (host, sysmon, worker) = TestHost::default().start(Config::default(), TestHost::spin);
        (0..5).for_each(|index| assert!(host.ticket(index).resume()));
        host.end(worker);
        // Threads that leave while signals fly: none of those is passed on either.
        let record = Arc::new(TestHost {
            declines: true.into(),
            ..TestHost::default()
        });
        for turn in 1..=50 {
            let _registration = sysmon.register(Arc::clone(&record));
            while record.offers.load(SeqCst) < turn {}
        }
        wait_for_more(&host.rounds, 10);
        assert_eq!(CALLS.load(SeqCst), 0);
        // SAFETY: the signal is handled, and goes to this thread.
        unsafe { libc::raise(libc::SIGURG) };
        assert_eq!(CALLS.load(SeqCst), 1);
    });
}

#[test]
fn an_earlier_handler_keeps_its_mask_and_its_flags() {
    use nix::sys::signal::Signal::{SIGHUP, SIGTERM, SIGURG, SIGUSR1, SIGUSR2};
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, raise, sigaction};

    /// For each call, which of five signals were blocked. Only `raise` leads here, so it may lock.
    static CALLS: Mutex<Vec<[bool; 5]>> = Mutex::new(Vec::new());
    extern "C" fn earlier(_: libc::c_int) {
        let mask = SigSet::thread_get_mask().unwrap();
        let blocked = [SIGURG, SIGUSR1, SIGUSR2, SIGHUP, SIGTERM].map(|s| mask.contains(s));
        CALLS.lock().unwrap().push(blocked);
    }
    isolated(|| {
        SigSet::from(SIGHUP).thread_block().unwrap();
        let one_shot = SaFlags::SA_RESETHAND | SaFlags::SA_NODEFER;
        for (signal, flags) in [(SIGUSR1, SaFlags::empty()), (SIGURG, one_shot)] {
            let flags = flags | SaFlags::SA_ONSTACK;
            let action = SigAction::new(SigHandler::Handler(earlier), flags, SIGUSR2.into());
            let raise_twice = || {
                (0..2).for_each(|_| raise(signal).unwrap());
                std::mem::take(&mut *CALLS.lock().unwrap())
            };
            // SAFETY: the handler interrupts nothing but `raise`.
            let install = || unsafe { sigaction(signal, &action) }.unwrap();
            install();
            let from_the_kernel = raise_twice();
            assert!(!from_the_kernel.is_empty());
            install();
            let config = Config::default().signal(signal as i32);
            let _sysmon = Sysmon::<TestHost>::with_suspension(config).unwrap();
            assert_eq!(raise_twice(), from_the_kernel, "{signal}");
        }

        // This one did not ask for std's small signal stack, so no other signal may join it there.
        let action = SigAction::new(
            SigHandler::Handler(earlier),
            SaFlags::empty(),
            SigSet::empty(),
        );
        // SAFETY: as above.
        unsafe { sigaction(SIGUSR2, &action) }.unwrap();
        let config = Config::default().signal(SIGUSR2 as i32);
        let _sysmon = Sysmon::<TestHost>::with_suspension(config).unwrap();
        raise(SIGUSR2).unwrap();
        assert_eq!(*CALLS.lock().unwrap(), [[true; 5]]);
    });
}

#[test]
fn a_signal_with_another_meaning_is_refused() {
    for signal in [0, -1, libc::SIGKILL, libc::SIGSEGV, 1_000] {
        let error =
            Sysmon::<TestHost>::with_suspension(Config::default().signal(signal)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

/// Runs three copies of `job` on one P, telling them to stop after ten suspensions.
fn take_turns<T: Send + 'static>(job: fn(&AtomicBool) -> T) -> Vec<T> {
    let pool = Pool::start(1).unwrap();
    let stop = Arc::new(AtomicBool::new(false));
    let (done, results) = mpsc::channel();
    for _ in 0..3 {
        let (stop, done) = (Arc::clone(&stop), done.clone());
        pool.spawn(move || done.send(job(&stop)).unwrap());
    }
    wait_until(|| pool.suspensions.load(SeqCst) >= 10);
    stop.store(true, SeqCst);
    let results = (0..3)
        .map(|_| results.recv_timeout(PATIENCE).unwrap())
        .collect();
    pool.stop();
    results
}

#[test]
fn hogs_take_turns_and_keep_their_floating_point_state_and_errno() {
    // A rotation: an error in either value never fades.
    fn step((x, y): (f64, f64)) -> (f64, f64) {
        (0.6 * x - 0.8 * y, 0.8 * x + 0.6 * y)
    }
    isolated(|| {
        let results = take_turns(|stop| {
            nix::errno::Errno::EDOM.set();
            let (mut point, mut steps) = ((1.0, 0.0), 0_u64);
            while !stop.load(SeqCst) {
                (point, steps) = (step(point), steps + 1);
            }
            (point, steps, io::Error::last_os_error().raw_os_error())
        });
        for (point, steps, errno) in results {
            assert_eq!(point, (0..steps).fold((1.0, 0.0), |point, _| step(point)));
            assert_eq!(errno, Some(libc::EDOM));
        }
    });
}

#[test]
fn hogs_that_allocate_from_one_arena_finish() {
    isolated(|| {
        take_turns(|stop| {
            while !stop.load(SeqCst) {
                // Too big for the thread's cache, so each call takes the arena's lock.
                black_box(Vec::<u8>::with_capacity(4_000));
            }
        });
    });
}

#[test]
fn hogs_that_hold_the_lock_of_stdout_finish() {
    isolated(|| {
        take_turns(|stop| {
            // Two hogs fight over the lock. The third keeps work waiting, so that the holder is
            // suspended.
            static STARTED: AtomicU64 = AtomicU64::new(0);
            let _stdout = (STARTED.fetch_add(1, SeqCst) < 2).then(|| io::stdout().lock());
            while !stop.load(SeqCst) {}
        });
    });
}

#[test]
fn more_jobs_than_ps_can_block_at_once() {
    isolated(|| {
        let pool = Pool::start(2).unwrap();
        let barrier = Arc::new(Barrier::new(17));
        for _ in 0..16 {
            let barrier = Arc::clone(&barrier);
            pool.spawn(move || _ = barrier.wait());
        }
        barrier.wait();
        pool.stop();
    });
}

#[test]
fn a_host_can_have_a_thread_suspended_in_the_middle_of_memset() {
    isolated(|| {
        static BLOCK: [AtomicU64; 1 << 20] = [const { AtomicU64::new(0) }; _];
        let config = Config::default().suspend_in_libc();
        let (host, _sysmon, worker) = TestHost::default().start(config, |host| {
            // A first pass with zeros would not show, and its page faults can outlast all our looks.
            for byte in (1..=255).cycle().take_while(|_| !host.finish.load(SeqCst)) {
                // SAFETY: the block is interior-mutable, and read only while we are suspended.
                unsafe {
                    libc::memset(BLOCK.as_ptr().cast_mut().cast(), byte, size_of_val(&BLOCK))
                };
            }
        });
        let is_half_filled = |index| {
            let ticket = host.ticket(index);
            let ends = [&BLOCK[1024], &BLOCK[BLOCK.len() - 1024]].map(|word| word.load(SeqCst));
            ticket.resume();
            ends[0] != ends[1]
        };
        assert!((0..20).any(is_half_filled));
        host.end(worker);
    });
}
