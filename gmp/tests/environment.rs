//! `GMP_PROCS` and `GMP_POLICY`, each case in a process of its own.

mod common;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};

use gmp::policy::{GlobalFifo, Go, Priority, register, register_with};
use gmp::{BuildError, Builder, GoroutineBuilder, Runtime};

fn with_variable(variable: &str, value: impl AsRef<OsStr>, test: impl FnOnce()) {
    let value = value.as_ref();
    let ended = common::in_child(&format!("{variable}={value:?}"), || {
        // SAFETY: this child runs one test, and has started no runtime yet, so
        // no other thread reads the environment.
        unsafe {
            std::env::remove_var("GMP_PROCS");
            std::env::remove_var("GMP_POLICY");
            std::env::set_var(variable, value);
        }
        test();
    });
    if let Some(ended) = ended {
        assert!(ended.status.success(), "{value:?}: {}", ended.output);
    }
}

/// The order in which goroutines of priorities 1, 3 and 2 run.
fn run_order(runtime: Result<Runtime, BuildError>) -> Vec<i32> {
    runtime.unwrap().run(|| {
        let order = Arc::new(Mutex::new(Vec::new()));
        for priority in [1, 3, 2] {
            let order = Arc::clone(&order);
            let builder = GoroutineBuilder::new().priority(priority);
            builder
                .spawn(move || order.lock().unwrap().push(priority))
                .unwrap();
        }
        while order.lock().unwrap().len() < 3 {
            gmp::yield_now();
        }
        order.lock().unwrap().clone()
    })
}

/// With no monitor to preempt, the order of goroutines is the policy's alone.
fn one_p() -> Builder {
    Builder::new().procs(1).no_monitor()
}

#[test]
fn gmp_procs_sets_the_number_of_ps() {
    for value in ["7", " 7\t\n", "+07"] {
        with_variable("GMP_PROCS", value, || {
            assert_eq!(Builder::new().build().unwrap().procs(), 7);
            let own_policy = Builder::new().policy(GlobalFifo::new());
            assert_eq!(own_policy.build().unwrap().procs(), 7);
        });
    }
}

#[test]
fn gmp_policy_chooses_the_policy() {
    for (value, order) in [
        ("priority", [3, 2, 1]),
        (" Global-FIFO ", [1, 3, 2]),
        ("GO, run-next = Off, queue=LIFO", [2, 3, 1]),
    ] {
        with_variable("GMP_POLICY", value, || {
            assert_eq!(run_order(one_p().build()), order);
        });
    }
}

#[test]
fn empty_means_unset() {
    for value in ["", "  "] {
        with_variable("GMP_PROCS", value, || {
            let cpus = std::thread::available_parallelism().unwrap().get();
            assert_eq!(Builder::new().build().unwrap().procs(), cpus);
        });
        with_variable("GMP_POLICY", value, || {
            assert_eq!(run_order(one_p().build()), [2, 1, 3]);
        });
    }
}

#[test]
fn what_the_code_sets_wins() {
    for value in ["7", "many"] {
        with_variable("GMP_PROCS", value, || {
            let builder = Builder::new().procs(3).policy(GlobalFifo::new());
            assert_eq!(builder.build().unwrap().procs(), 3);
        });
    }
    for value in ["priority", "fastest"] {
        with_variable("GMP_POLICY", value, || {
            let builder = one_p().policy(GlobalFifo::new());
            assert_eq!(run_order(builder.build()), [1, 3, 2]);
        });
    }
}

#[test]
fn a_bad_value_is_an_error_that_names_the_variable_and_the_value() {
    for (name, bytes, hint) in [
        ("GMP_PROCS", &b"0"[..], "from 1 to 4096"),
        ("GMP_PROCS", b"4097", "from 1 to 4096"),
        ("GMP_PROCS", b"-1", "from 1 to 4096"),
        ("GMP_PROCS", b" Two", "from 1 to 4096"),
        ("GMP_PROCS", b"2\xff", "from 1 to 4096"),
        ("GMP_POLICY", b"Fastest", "go, global-fifo, tokio"),
        ("GMP_POLICY", b"go,steal=all", "half or one"),
        ("GMP_POLICY", b"go,without=local", "could strand"),
    ] {
        with_variable(name, OsStr::from_bytes(bytes), || {
            let error = Builder::new().build().unwrap_err();
            assert!(matches!(error, BuildError::Environment { .. }), "{error:?}");
            let (message, given) = (error.to_string(), String::from_utf8_lossy(bytes));
            assert!(
                message.starts_with(&format!("{name}={given:?}: ")),
                "{message}"
            );
            assert!(message.contains(hint), "{message}");
        });
    }
}

fn register_ours() {
    register("By_Rank", Priority::new);
    register("lifo", GlobalFifo::new);
    register_with("mine", |keys| {
        let run_next = keys.get("run-next")?.unwrap_or(true);
        match keys.get("batch")?.unwrap_or(8) {
            0 => Err("a batch cannot be empty".into()),
            batch => Ok(Go::new().run_next(run_next).global_batch(batch)),
        }
    });
}

#[test]
fn gmp_policy_names_a_registered_policy_and_reports_say_so() {
    for (value, name, order) in [
        (" by-RANK, ", "by-rank", [3, 2, 1]),
        ("mine", "mine", [2, 1, 3]),
        (
            "Mine, run_next=true, Run-Next = false",
            "mine,run-next=false",
            [1, 3, 2],
        ),
        // A preset that a later release adds must not take a program's own name from it.
        ("lifo", "lifo", [1, 3, 2]),
        ("Go, Steal=one", "go,steal=one", [2, 1, 3]),
        ("", "tuned", [2, 1, 3]),
    ] {
        with_variable("GMP_POLICY", value, || {
            register_ours();
            let runtime = one_p().build().unwrap();
            assert_eq!(&*runtime.metrics().policy, name);
            let dump = gmp::dump().to_string();
            assert!(dump.contains(&format!(", policy {name}\n")), "{dump}");
            assert_eq!(run_order(Ok(runtime)), order);
            let in_code = one_p().policy(GlobalFifo::new()).build().unwrap();
            assert_eq!(&*in_code.metrics().policy, "global-fifo");
        });
    }
}

#[test]
fn a_registered_policy_refuses_what_it_cannot_read() {
    for (value, hint) in [
        ("yours", "or one of this program's: by-rank, lifo, mine"),
        (
            "mine,bach=2",
            "no key is called \"bach\"; the keys are run-next, batch",
        ),
        (
            "mine,batch=many",
            "`batch` cannot be \"many\": invalid digit",
        ),
        ("mine,batch=0", "a batch cannot be empty"),
        ("by-rank,slice=1ms", "`by-rank` has no keys"),
    ] {
        with_variable("GMP_POLICY", value, || {
            register_ours();
            let message = Builder::new().build().unwrap_err().to_string();
            assert!(
                message.starts_with("GMP_POLICY=") && message.contains(hint),
                "{message}"
            );
        });
    }
}

#[test]
#[should_panic = "a policy's name must be letters"]
fn a_name_that_gmp_policy_could_not_spell_is_refused() {
    register("mine,yours", GlobalFifo::new);
}
