//! What changes under slots that exist already: a new library, or a new process.

use std::cell::Cell;
use std::ffi::c_int;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use libloading::Library;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::support::{Crowd, both_ways, change_thread, runtime, together};

type Next = extern "C" fn() -> c_int;

/// Loads, for good, a library whose function counts up from 42 in a thread-local.
fn load_counter(tls_model: &str) -> Next {
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (
        folder.path().join("count.c"),
        folder.path().join("count.so"),
    );
    fs::write(
        &source,
        "__thread int n = 41; int next(void) { return ++n; }",
    )
    .unwrap();
    let mut cc = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    cc.args(["-shared", "-fPIC", &format!("-ftls-model={tls_model}")]);
    assert!(
        cc.arg(source)
            .arg("-o")
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );
    // SAFETY: the library has no initialiser, is never unloaded, and `next` has this type.
    unsafe {
        let library = Box::leak(Box::new(Library::new(library).unwrap()));
        *library.get::<Next>("next").unwrap()
    }
}

#[test]
fn a_library_loaded_after_the_slots_were_made_has_thread_locals_in_each() {
    both_ways(|| {
        for tls_model in ["global-dynamic", "initial-exec"] {
            runtime().run(move || {
                let loaded = Arc::new(OnceLock::<Next>::new());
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

/// In the child glibc has forgotten the pooled slots, so `dlopen` passes them by.
#[test]
fn the_child_of_a_fork_makes_slots_of_its_own() {
    thread_local!(static USED: Cell<bool> = const { Cell::new(false) });
    both_ways(|| {
        runtime().run(|| together(20, |_| USED.set(true)));
        // SAFETY: the runtime has ended, and the harness's other thread only waits.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                // Alarms are not inherited, and a panic would end only this thread.
                nix::unistd::alarm::set(100);
                let passed = std::panic::catch_unwind(|| {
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
                std::process::exit(passed.is_err().into());
            }
            ForkResult::Parent { child } => {
                assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            }
        }
    });
}
