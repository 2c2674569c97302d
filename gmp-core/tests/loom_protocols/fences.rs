//! Takes out each fence of the protocols in turn, to show that it is needed and that the models
//! would notice its loss.

use std::env;
use std::panic::Location;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

const IDLE: &str = include_str!("../../src/protocol/idle.rs");
const PREEMPTION: &str = include_str!("../../src/protocol/preemption.rs");
const RESUMING: &str = include_str!("../../src/protocol/resuming.rs");
/// The line of the fence that this process goes without. It runs one model, which uses one file.
const OMITTED: &str = "GMP_OMITTED_FENCE";

/// Each function of `idle.rs` that fences, and a model that must deadlock if it does not.
const WITNESSES: [(&str, &str); 6] = [
    ("wake_any", "a_g_queued_while_the_last_m_gives_up_is_run"),
    ("release", "a_g_queued_while_the_last_m_gives_up_is_run"),
    ("begin_poll", "the_polling_m_never_sleeps_past_a_new_timer"),
    ("timer_added", "the_polling_m_never_sleeps_past_a_new_timer"),
    (
        "stop_spinning_alone",
        "a_timer_is_fired_though_the_promised",
    ),
    ("alone_since", "a_timer_is_fired_though_the_promised"),
];

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    static LINE: LazyLock<Option<u32>> = LazyLock::new(|| env::var(OMITTED).ok()?.parse().ok());
    if *LINE != Some(Location::caller().line()) {
        loom::sync::atomic::fence(order);
    }
}

/// To loom, the two halves of an asymmetric fence are two fences.
pub(crate) fn light_fence() {
    fence_unless_omitted("light");
}

pub(crate) fn heavy_fence() -> bool {
    fence_unless_omitted("heavy");
    true
}

fn fence_unless_omitted(half: &str) {
    static HALF: LazyLock<Option<String>> = LazyLock::new(|| env::var(OMITTED).ok());
    if HALF.as_deref() != Some(half) {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }
}

/// What `model` fails with when it goes without a fence. In a child, since loom may abort.
fn failure_without(fence: &str, model: &str) -> String {
    let child = Command::new(env::current_exe().unwrap())
        .args([model, "--nocapture"])
        .env(OMITTED, fence)
        .output()
        .unwrap();
    assert!(!child.status.success(), "{model} does not miss {fence}");
    String::from_utf8_lossy(&child.stderr).into_owned()
}

/// The line of each fence, and the function that it is in.
fn fences(source: &str) -> Vec<(usize, &str)> {
    let (mut found, mut function) = (Vec::new(), "");
    for (number, line) in (1..).zip(source.lines().map(str::trim)) {
        if line.starts_with("fence(") {
            found.push((number, function));
        } else if let Some((_, signature)) = line.split_once("fn ") {
            function = signature.split(['(', '<']).next().unwrap();
        }
    }
    found
}

#[test]
fn without_any_one_fence_a_wake_up_is_lost() {
    let fences = fences(IDLE);
    assert_eq!(fences.len(), WITNESSES.len(), "{fences:?}");
    for (line, function) in fences {
        let witness = WITNESSES.iter().find(|(name, _)| *name == function);
        let (_, model) = witness.unwrap_or_else(|| panic!("no model for `{function}`"));
        let report = failure_without(&line.to_string(), model);
        assert!(report.contains("deadlock"), "`{function}`: {report}");
    }
}

#[test]
fn without_either_fence_a_request_for_a_p_is_lost() {
    let fences = fences(PREEMPTION);
    assert_eq!(fences.len(), 2, "{fences:?}");
    for (line, function) in fences {
        let report = failure_without(&line.to_string(), "a_request_outlives_the_start");
        assert!(report.contains("request is lost"), "`{function}`: {report}");
    }
}

#[test]
fn without_either_fence_the_runs_of_a_suspended_g_overlap() {
    let fences = fences(RESUMING);
    assert_eq!(fences.len(), 2, "{fences:?}");
    for (line, function) in fences {
        let report = failure_without(&line.to_string(), "a_thread_that_wakes_itself_waits");
        assert!(
            report.contains("Causality violation"),
            "`{function}`: {report}"
        );
    }
}

#[test]
fn without_either_half_of_the_asymmetric_fence_a_p_has_two_holders() {
    for half in ["light", "heavy"] {
        let report = failure_without(half, "a_p_is_never_retaken_in_the_middle");
        assert!(report.contains("Causality violation"), "{half}: {report}");
    }
}
