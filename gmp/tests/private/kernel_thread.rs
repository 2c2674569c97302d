//! The ways to the kernel thread beneath a goroutine, and what they are for.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::panic::{catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{fs, thread};

use gmp::policy::{M, P, Policy, Reason, Runnable, Wake};
use gmp::{Builder, GoroutineBuilder, with_os_thread_locals};
use nix::sys::pthread::{pthread_kill, pthread_self};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Uid, gettid, getuid, setuid};

use crate::support::{
    Crowd, as_goroutine, both_ways, change_thread, eventually, falls_back, in_private_mode,
    runtime, status_of, together,
};

#[test]
fn with_os_thread_locals_sees_one_thread_for_each_kernel_thread() {
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    as_goroutine(|| {
        let visits = together(10, |me| {
            NUMBER.set(me);
            let visit = |_| {
                change_thread();
                let (kernel, beneath) =
                    with_os_thread_locals(|| (gettid(), thread::current().id()));
                assert_eq!(beneath == thread::current().id(), falls_back());
                assert_eq!(NUMBER.get(), me);
                (kernel, beneath)
            };
            (0..10).map(visit).collect::<Vec<_>>()
        });
        let (mut by_kernel, mut by_std) = (HashMap::new(), HashMap::new());
        for (kernel, beneath) in visits.into_iter().flatten() {
            assert_eq!(*by_kernel.entry(kernel).or_insert(beneath), beneath);
            assert_eq!(*by_std.entry(beneath).or_insert(kernel), kernel);
        }
    });
}

#[test]
fn there_is_no_goroutine_to_switch_on_the_kernel_threads_thread_locals() {
    as_goroutine(|| {
        together(4, |me| {
            change_thread();
            let child_saw = with_os_thread_locals(|| {
                let stays_on = gettid();
                assert_eq!((gmp::in_goroutine(), gmp::current_id()), (false, None));
                assert!(gmp_core::goroutine_local(|| 0).is_none());
                gmp::yield_now();
                gmp::sleep(Duration::from_millis(1));
                let child_saw = gmp::spawn(move || me).join().unwrap();
                assert_eq!(with_os_thread_locals(gettid), stays_on);
                child_saw
            });
            assert_eq!((child_saw, gmp::in_goroutine()), (me, true));
            change_thread();
        });
    });
}

#[test]
fn a_panic_on_the_kernel_threads_thread_locals_comes_back_to_the_goroutine() {
    as_goroutine(|| {
        together(4, |me| {
            change_thread();
            let caught = catch_unwind(|| with_os_thread_locals(|| resume_unwind(Box::new(me))));
            assert_eq!(caught.unwrap_err().downcast_ref(), Some(&me));
            assert!(!thread::panicking() && !with_os_thread_locals(thread::panicking));
            change_thread();
        });
    });
}

/// Only real threads have names.
#[test]
fn a_policy_runs_on_the_kernel_threads_thread_locals() {
    static CALLS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

    #[derive(Default)]
    struct Watchful(Mutex<VecDeque<Runnable>>);

    impl Watchful {
        fn queue(&self) -> std::sync::MutexGuard<'_, VecDeque<Runnable>> {
            let misplaced = gmp::in_goroutine() || thread::current().name().is_none();
            CALLS[usize::from(misplaced)].fetch_add(1, SeqCst);
            self.0.lock().unwrap()
        }
    }

    impl Policy<Runnable> for Watchful {
        type Local = ();
        type Remote = ();

        fn add_processor(&self, _: usize) -> ((), ()) {
            ((), ())
        }
        fn enqueue(&self, _: Option<&mut ()>, g: Runnable, _: Reason) -> Wake {
            self.queue().push_back(g);
            Wake::Any
        }
        fn next(&self, _: &mut (), _: &impl P<G = Runnable>, _: &impl M) -> Option<Runnable> {
            self.queue().pop_front()
        }
        fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
            !self.queue().is_empty()
        }
        fn evict(&self, _: &mut ()) -> Vec<Runnable> {
            Vec::new()
        }
        fn uses_run_next(&self, _: Reason) -> bool {
            true
        }
    }

    both_ways(|| {
        let runtime = Builder::new().procs(2).policy(Watchful::default()).build();
        let errands = |_| {
            gmp::blocking(|| gmp::spawn(gmp::yield_now)).join().unwrap();
            change_thread();
        };
        runtime.unwrap().run(move || together(50, errands));
        assert!(CALLS[0].load(SeqCst) > 100);
        assert_eq!(CALLS[1].load(SeqCst), 0);
    });
}

/// Whether a signal for `pthread_self` reaches the kernel thread, which must not change.
fn is_a_real_thread() -> bool {
    let (me, signal) = (pthread_self(), SigSet::from(Signal::SIGUSR1));
    signal.thread_block().unwrap();
    let sender = thread::spawn(move || pthread_kill(me, Signal::SIGUSR1).ok());
    sender.join().unwrap();
    let pending = SignalFd::with_flags(&signal, SfdFlags::SFD_NONBLOCK).unwrap();
    pending.read_signal().unwrap().is_some()
}

#[test]
fn a_goroutine_with_its_own_thread_is_a_real_thread_and_keeps_it() {
    as_goroutine(|| {
        let owner = || {
            let identity = || (gettid(), thread::current().id());
            let at_first = identity();
            let others = together(10, |_| {
                change_thread();
                gettid()
            });
            assert!(!others.contains(&at_first.0) && is_a_real_thread());
            assert_eq!(
                (identity(), with_os_thread_locals(identity)),
                (at_first, at_first)
            );
        };
        let owners = [(); 3].map(|()| GoroutineBuilder::new().own_thread().spawn(owner).unwrap());
        owners.into_iter().for_each(|owner| owner.join().unwrap());

        let _locked = gmp::lock_os_thread();
        assert_eq!(is_a_real_thread(), falls_back());
        assert!(with_os_thread_locals(is_a_real_thread));
    });
}

/// Anybody may set the id that they have, and glibc tells every thread all the same.
fn another_user() -> Uid {
    match getuid() {
        root if root.is_root() => Uid::from_raw(65534),
        user => user,
    }
}

fn every_thread_is(user: Uid) -> bool {
    fs::read_dir("/proc/self/task").unwrap().all(|task| {
        let task = format!("self/task/{}", task.unwrap().file_name().display());
        status_of(&task, "Uid:").is_none_or(|found| found == user.as_raw() as usize)
    })
}

#[test]
fn setuid_works_on_the_kernel_threads_thread_locals_while_the_others_are_parked() {
    as_goroutine(|| {
        let user = another_user();
        let crowd = Crowd::gather(50, |_, gate| {
            gate.wait();
            change_thread();
            getuid()
        });
        change_thread();
        with_os_thread_locals(|| setuid(user)).unwrap();
        assert!(every_thread_is(user));
        assert_eq!(crowd.release(), [user; 50]);
    });
}

#[test]
fn setuid_does_not_return_while_another_goroutine_is_on_a_thread() {
    in_private_mode(|| {
        let (runtime, user) = (runtime(), another_user());
        let ((entered, has_entered), (release, released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let occupant = runtime.spawn(move || {
            change_thread();
            gmp::blocking(|| entered.send(()).map(|()| released.recv()))
        });
        has_entered.recv().unwrap();
        let setter = runtime.spawn(move || with_os_thread_locals(|| setuid(user)));
        eventually("the occupant's thread has been told", || {
            fs::read_dir("/proc/self/task")
                .unwrap()
                .flatten()
                .any(|task| {
                    let task = format!("self/task/{}", task.file_name().display());
                    status_of(&task, "Uid:") == Some(user.as_raw() as usize)
                })
        });
        thread::sleep(Duration::from_millis(100));
        assert!(!setter.is_finished());
        drop(release);
        assert_eq!(setter.join().unwrap(), Ok(()));
        assert!(occupant.join().is_ok() && every_thread_is(user));
    });
}
