//! What a program takes on by depending on gmp. This file must name no other crate.

use std::collections::BTreeSet;
use std::process::Command;

/// The crates from outside this workspace that a build of gmp compiles.
fn outside_crates(flags: &[&str]) -> BTreeSet<String> {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--package=gmp", "--edges=normal,build"])
        .arg("--prefix=none")
        .args(flags)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&tree.stderr);
    assert!(tree.status.success(), "{errors}");
    let tree = String::from_utf8(tree.stdout).unwrap();
    let names = tree.lines().filter_map(|line| line.split(' ').next());
    let outside = names.filter(|name| *name != "gmp" && !name.starts_with("gmp-"));
    outside.map(String::from).collect()
}

/// serde_json compares its `Value` with integers, so where it is linked the type of this sum is
/// ambiguous, and the test does not compile.
#[test]
fn linking_gmp_leaves_type_inference_alone() {
    let numbers = gmp::run(|| vec![1_u64, 2, 3]);
    assert_eq!(6_u64, numbers.iter().sum::<_>());
}

#[test]
fn no_feature_brings_serde_json() {
    let crates = outside_crates(&["--all-features"]);
    assert!(crates.contains("lock_api"), "{crates:?}");
    assert!(!crates.contains("serde_json"), "{crates:?}");
}

#[test]
fn without_default_features_it_builds_at_most_25_outside_crates() {
    let crates = outside_crates(&["--no-default-features"]);
    assert!(crates.len() <= 25, "{} crates: {crates:?}", crates.len());
}

#[cfg(not(feature = "timeline"))]
#[test]
fn without_its_feature_a_timeline_is_an_error_that_names_the_feature() {
    let error = gmp::diag::write_timeline(&Default::default(), Vec::new()).unwrap_err();
    assert!(error.to_string().contains("feature `timeline`"), "{error}");
}

#[cfg(not(feature = "sigquit"))]
#[test]
fn without_its_feature_a_runtime_that_asks_for_sigquit_still_runs() {
    let diagnostics = gmp::diag::Diagnostics::new().sigquit(true);
    let runtime = gmp::Builder::new().diagnostics(diagnostics).build();
    assert_eq!(runtime.unwrap().run(|| 7), 7);
}

#[cfg(not(feature = "backtrace"))]
#[test]
fn without_its_feature_a_dump_has_no_stacks_and_names_the_feature() {
    let runtime = gmp::Builder::new().build().unwrap();
    let sleeper = runtime.spawn(|| gmp::sleep(std::time::Duration::MAX));
    while sleeper.state() != gmp::State::Waiting {
        std::thread::yield_now();
    }
    let dump = runtime.dump().to_string();
    assert!(
        dump.contains("waiting [sleep]") && dump.contains("feature `backtrace`"),
        "{dump}"
    );
}
