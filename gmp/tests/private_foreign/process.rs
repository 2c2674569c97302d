//! What changes under stacks that exist already: a new library, or a new process.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use gmp_test_support::glibc::{Counter, load_counter};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use crate::support::{Crowd, both_ways, change_thread, runtime, together};

/// Runs `body` in a forked child. Call it while no runtime exists.
pub(crate) fn fork_and_run(body: impl FnOnce()) -> ForkedChild {
    // SAFETY: no runtime exists, and the harness's other thread only waits.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            // Alarms are not inherited, and a panic would end only this thread.
            nix::unistd::alarm::set(100);
            let passed = catch_unwind(AssertUnwindSafe(body));
            std::process::exit(passed.is_err().into());
        }
        ForkResult::Parent { child } => ForkedChild(child),
    }
}

#[must_use]
pub(crate) struct ForkedChild(Pid);

impl ForkedChild {
    /// Waits for the child, and fails unless its closure returned.
    pub(crate) fn join(self) {
        assert_eq!(waitpid(self.0, None), Ok(WaitStatus::Exited(self.0, 0)));
    }
}

#[test]
fn a_library_loaded_after_the_stacks_were_made_has_thread_locals_in_each() {
    both_ways(|| {
        for tls_model in ["global-dynamic", "initial-exec"] {
            runtime().run(move || {
                let loaded = Arc::new(OnceLock::<Counter>::new());
                let next = Arc::clone(&loaded);
                let crowd = Crowd::gather(30, move |_, gate| {
                    gate.wait();
                    [(); 3].map(|()| {
                        change_thread();
                        next.get().unwrap()()
                    })
                });
                change_thread();
                loaded.set(load_counter(tls_model)).unwrap();
                assert_eq!(crowd.release(), [[42, 43, 44]; 30]);
            });
        }
        assert!(gmp::trim_slots() >= 30);
    });
}

/// In the child glibc has forgotten the pooled stacks, so `dlopen` passes them by.
#[test]
fn the_child_of_a_fork_makes_stacks_of_its_own() {
    thread_local!(static USED: Cell<bool> = const { Cell::new(false) });
    both_ways(|| {
        runtime().run(|| together(20, |_| USED.set(true)));
        let child = fork_and_run(|| {
            let next = load_counter("initial-exec");
            let member = move |_| {
                change_thread();
                (USED.get(), next())
            };
            assert_eq!(
                runtime().run(move || together(20, member)),
                [(false, 42); 20]
            );
            assert!(gmp::trim_slots() >= 20);
        });
        child.join();
    });
}
