//! Every number that a policy takes works at both ends of its range, simulated and live.

use std::time::Duration;

use gmp_core::policy::{G, P};
use gmp_policy::sim::{Scenario, Script, Simulation};
use gmp_policy::{CustomStep, Go, Position, Search, Spec};

use crate::recorded::runtime;
use crate::text::spec;

const SECOND: Duration = Duration::from_secs(1);
const GOROUTINES: u64 = 46;

/// Uses every queue, and has a thief meet a runnext that keeps changing.
fn scenario() -> Scenario {
    let work = Script::new().work(Duration::from_micros(30));
    let leaf = work.clone().yield_now().sleep(Duration::from_micros(50));
    let main = Script::new()
        .spawn(Script::new().repeat(20, work.clone().signal(0).wait(1)))
        .spawn(Script::new().repeat(20, work.wait(0).signal(1)))
        .repeat(42, Script::new().spawn(leaf.clone()))
        .repeat(44, Script::new().join());
    Scenario::of(main).spawn_at(Duration::from_millis(2), leaf)
}

/// A macro, since the simulator and the runtime each need the policy with their own kind of G.
macro_rules! assert_works {
    ($name:expr, $policy:expr) => {
        for procs in [1, 3] {
            println!("{} on {procs} Ps", $name);
            let report = Simulation::new(procs).run($policy, &scenario()).unwrap();
            assert_eq!((report.goroutines, report.deadlocked), (GOROUTINES, 0));
            assert!(report.elapsed < SECOND, "{report:?}");
            let ended = scenario().replay(&runtime($policy, procs));
            assert_eq!(ended.unwrap(), GOROUTINES);
        }
    };
}

#[test]
fn each_number_of_go_works_at_its_least_and_its_most() {
    macro_rules! at_both_ends {
        ($($method:ident: $least:expr, $most:expr;)*) => {$(
            for value in [$least, $most] {
                let name = format!("{}({value:?})", stringify!($method));
                assert_works!(name, Go::tuned().$method(value));
            }
        )*};
    }
    at_both_ends! {
        global_every: 0, u64::MAX;
        queue_size: 1, usize::MAX;
        global_batch: 1, usize::MAX;
        passes: 1, u32::MAX;
        spin_limit: 0, usize::MAX;
        steal_next: Duration::ZERO, Duration::MAX;
        time_slice: Duration::ZERO, Duration::MAX;
    }
}

#[test]
fn each_number_of_the_text_form_works_at_its_least_and_its_most() {
    const COUNTS: &[&str] = &["0", "1", "1000000"];
    let ranges: [(&str, &str, &[&str]); 11] = [
        ("go", "global-every", COUNTS),
        ("tokio", "poll-every", COUNTS),
        ("go", "global-batch", &["1", "1000000"]),
        ("priority", "ageing", COUNTS),
        ("lifo", "queue-size", COUNTS),
        ("go", "run-next", COUNTS),
        ("go", "passes", &["1", "1000"]),
        ("go", "spin-limit", &["0%", "100%", "none"]),
        ("go", "steal-next", &["0", "1ms"]),
        ("go", "slice", &["10us", "3600s"]),
        ("mlfq", "levels", &["1", "16"]),
    ];
    let has_digits = |text: &str| text.contains(|it: char| it.is_ascii_digit());
    let numeric = Spec::keys().iter().filter(|key| has_digits(key.values()));
    let numeric = numeric.filter(|key| !["order", "without"].contains(&key.name()));
    assert!(numeric.map(|key| key.name()).eq(ranges.map(|it| it.1)));

    for (preset, key, values) in ranges {
        for value in values {
            let text = format!("{preset},{key}={value}");
            assert_works!(text, spec(&text).build());
        }
    }
}

/// Asks for the longest pause there is.
struct Pause;

impl<T: G> CustomStep<T> for Pause {
    fn find(&self, search: &impl Search<T>) -> Option<T> {
        search.p().pause(Duration::MAX);
        None
    }
}

#[test]
fn a_step_that_pauses_for_ever_is_cut_short() {
    assert_works!(
        "pause",
        spec("go").build().insert(Position::Last, Pause).unwrap()
    );
}

#[test]
fn a_thief_waits_only_until_the_g_in_runnext_is_gone() {
    let searching = |busy_for| {
        let main = Script::new().spawn(Script::new()).work(busy_for);
        let policy = Go::new().steal_next(Duration::MAX);
        let report = Simulation::new(2).run(policy, &Scenario::of(main));
        report.unwrap().searching.as_micros()
    };
    assert!((50..110).contains(&searching(Duration::from_micros(100))));
    assert!((1000..1010).contains(&searching(Duration::from_millis(5))));
}
