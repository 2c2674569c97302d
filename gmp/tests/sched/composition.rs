//! The core with parts left out, and with policies that misbehave.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use gmp::policy::{G, Go, M, P, Policy, Reason, Runnable, Wake};
use gmp::{Mode, Runtime};

use crate::MILLISECOND;
use crate::common::{Count, builder_in, each_mode, in_child, join_all};

type Queue = Arc<Mutex<VecDeque<Runnable>>>;
type Admit = fn(Runnable, Reason) -> Option<Runnable>;

/// One queue, and no thought for timers, the network or spinning. `admit` may lose a goroutine.
struct Careless {
    queue: Queue,
    admit: Admit,
}

impl Policy<Runnable> for Careless {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: Runnable, reason: Reason) -> Wake {
        let admitted = (self.admit)(g, reason);
        self.queue.lock().unwrap().extend(admitted);
        Wake::Any
    }

    fn next(&self, _: &mut (), _: &impl P<G = Runnable>, _: &impl M) -> Option<Runnable> {
        self.queue.lock().unwrap().pop_front()
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        !self.queue.lock().unwrap().is_empty()
    }

    fn evict(&self, _: &mut ()) -> Vec<Runnable> {
        Vec::new()
    }
}

fn careless(mode: Mode, queue: Queue, admit: Admit) -> Runtime {
    let builder = builder_in(mode).policy(Careless { queue, admit });
    builder.procs(2).no_monitor().build().unwrap()
}

/// Becomes runnable for every reason that needs neither a monitor nor a poller.
fn a_bit_of_everything() {
    let (send, receive) = gmp::chan::bounded(0);
    let senders = (0..8).map(|index| {
        let send = send.clone();
        gmp::spawn(move || {
            gmp::yield_now();
            gmp::sleep(MILLISECOND);
            gmp::syscall(|| std::thread::sleep(MILLISECOND));
            let _locked = gmp::lock_os_thread();
            send.send(index).unwrap();
        })
    });
    let senders: Vec<_> = senders.collect();
    assert_eq!(receive.iter().take(8).sum::<u32>(), 28);
    join_all(senders);
}

#[test]
fn the_core_runs_with_no_monitor_and_no_poller() {
    each_mode(|mode| {
        let builder = gmp_core::Builder::new(Go::new()).procs(2);
        let builder = match mode {
            // SAFETY: this test keeps no thread-local across a wait.
            Mode::Shared => unsafe { builder.share_thread_locals() },
            mode => builder.mode(mode),
        };
        let runtime = builder.build().unwrap();
        crate::until_parked(&runtime.spawn(|| gmp::sleep(crate::HOUR)));
        runtime.run(a_bit_of_everything);
        assert_eq!((runtime.mode(), runtime.shutdown()), (mode, Some(0)));
    });
}

#[test]
fn a_policy_that_never_looks_at_timers_or_the_network_still_gets_both() {
    each_mode(|mode| {
        let runtime = careless(mode, Queue::default(), |g, _| Some(g));
        runtime.run(a_bit_of_everything);
        runtime.set_procs(1).unwrap();
        runtime.run(|| {
            let woken = Count::default();
            gmp::spawn(woken.lend(|woken| (gmp::sleep(MILLISECOND), woken.add())));
            while woken.get() == 0 {
                gmp::yield_now();
            }

            let socket = gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            let address = socket.local_addr().unwrap();
            let reader = gmp::spawn(move || socket.recv_from(&mut [0]).unwrap().0);
            crate::until_parked(&reader);
            let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            sender.send_to(&[1], address).unwrap();
            assert_eq!(reader.join().unwrap(), 1);
        });
    });
}

#[test]
fn goroutines_that_a_policy_drops_run_all_the_same() {
    each_mode(|mode| {
        let every_other = |g: Runnable, _| g.id().is_multiple_of(2).then_some(g);
        careless(mode, Queue::default(), every_other).run(a_bit_of_everything);
        careless(mode, Queue::default(), |_, _| None).run(a_bit_of_everything);
    });
}

#[test]
fn a_policy_has_no_current_goroutine() {
    each_mode(|mode| {
        let admit = |g, _| (assert!(!gmp::in_goroutine()), gmp::yield_now(), Some(g)).2;
        careless(mode, Queue::default(), admit).run(a_bit_of_everything);
    });
}

#[test]
fn a_goroutine_that_a_policy_gives_to_another_runtime_goes_home() {
    each_mode(|mode| {
        let shared = Queue::default();
        let runtimes = [(); 2].map(|()| careless(mode, Arc::clone(&shared), |g, _| Some(g)));
        let stay_home = || {
            let runtime = || gmp::RuntimeHandle::current().unwrap();
            let home = runtime();
            for _ in 0..50 {
                // A child belongs to the runtime of the thread that spawns it.
                assert_eq!(gmp::spawn(runtime).join().unwrap(), home);
            }
        };
        join_all((runtimes.iter().cycle().take(4)).map(|runtime| runtime.spawn(stay_home)));
    });
}

#[test]
#[cfg(unix)]
fn a_panic_in_a_policy_aborts_with_a_message() {
    use std::os::unix::process::ExitStatusExt;

    // On a plain thread, on a goroutine's stack, and on an M's.
    let cases: [(&str, Admit); 3] = [
        ("outside", |_, _| panic!("bad policy")),
        ("spawn", |g, _| {
            (assert!(g.priority() == 0, "bad policy"), Some(g)).1
        }),
        ("yield", |g, why| {
            (assert!(why != Reason::Yielded, "bad policy"), Some(g)).1
        }),
    ];
    for mode in crate::common::modes() {
        for (case, admit) in cases {
            let crash = || {
                let _ = std::panic::catch_unwind(|| {
                    careless(mode, Queue::default(), admit).run(|| {
                        let _ = gmp::GoroutineBuilder::new().priority(1).spawn(|| ());
                        gmp::yield_now();
                    });
                });
            };
            if let Some(ended) = in_child(&format!("{case} {mode}"), crash) {
                assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{ended:?}");
                for part in ["bad policy", "its policy panicked"] {
                    assert!(ended.output.contains(part), "{ended:?}");
                }
            }
        }
    }
}
