//! Takes out each fence of the monitor's wake-up in turn, to show that it is needed and that the
//! models would notice its loss.

use std::panic::Location;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::{env, fs};

use walkdir::WalkDir;

const SOURCE: &str = include_str!("../../src/parker.rs");
/// Names the function whose fence this process goes without.
const OMITTED: &str = "SYSMON_OMITTED_FENCE";
/// Stands in that variable for the fence before `Monitor::wake` in gmp-core.
const CORE: &str = "gmp-core";

const BUSY_HOST: &str = "a_host_that_gets_busy_is_never_slept_through";
const INTERRUPTS: &str = "no_interrupt_waits_for_the_end_of_a_short_sleep";

/// Each function that fences, and a model that must deadlock if it does not.
const NEEDED_BY: [(&str, &str); 4] = [
    (CORE, BUSY_HOST),
    ("prepare_park", BUSY_HOST),
    ("interrupt", INTERRUPTS),
    ("end_interrupt", INTERRUPTS),
];

fn fence_unless_omitted(function: &str, order: Ordering) {
    if !env::var(OMITTED).is_ok_and(|omitted| omitted == function) {
        loom::sync::atomic::fence(order);
    }
}

/// The function that `line` of the source is in.
fn function_at(line: usize) -> &'static str {
    let lines_above = SOURCE.lines().take(line);
    let signatures = lines_above.filter_map(|text| text.split_once("fn "));
    let (_, signature) = signatures.last().unwrap();
    signature.split('(').next().unwrap()
}

/// What the shipped code calls.
#[track_caller]
pub(crate) fn fence(order: Ordering) {
    fence_unless_omitted(function_at(Location::caller().line() as usize), order);
}

/// The M's code cannot run under loom. So the model fences if, in gmp-core's source, a fence comes
/// right before each call of `Monitor::wake`.
pub(crate) fn fence_of_the_core() {
    static CORE_FENCES: LazyLock<bool> = LazyLock::new(|| {
        let mut code = Vec::new();
        for file in WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../gmp-core/src")) {
            let text = fs::read_to_string(file.unwrap().path()).unwrap_or_default();
            let lines = text.lines().map(|line| line.trim().to_owned());
            code.extend(lines.filter(|line| !line.starts_with("//")));
        }
        let is_call = |pair: &&[String]| pair[1].contains("monitor.wake()");
        let calls: Vec<_> = code.windows(2).filter(is_call).collect();
        assert!(!calls.is_empty(), "no `monitor.wake()` in gmp-core");
        calls.iter().all(|pair| pair[0].contains("fence(SeqCst)"))
    });
    if *CORE_FENCES {
        fence_unless_omitted(CORE, Ordering::SeqCst);
    }
}

#[test]
fn without_any_one_fence_a_wake_up_is_lost() {
    for (line, text) in (1..).zip(SOURCE.lines()) {
        if text.trim().starts_with("fence(") {
            let function = function_at(line);
            let is_listed = NEEDED_BY.iter().any(|(name, _)| *name == function);
            assert!(is_listed, "no model for `{function}`");
        }
    }
    for (function, model) in NEEDED_BY {
        // In a child, since loom may abort.
        let child = Command::new(env::current_exe().unwrap())
            .args([model, "--exact", "--nocapture"])
            .env(OMITTED, function)
            .output()
            .unwrap();
        assert!(!child.status.success(), "{model} does not miss {function}");
        let report = String::from_utf8_lossy(&child.stderr);
        assert!(report.contains("deadlock"), "`{function}`: {report}");
    }
}
