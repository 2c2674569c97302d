//! Composed policies on real threads.

use std::time::Duration;

use gmp_core::{Builder, sleep, spawn, yield_now};
use gmp_policy::Spec;

fn leaves(depth: u32) -> u64 {
    if depth == 0 {
        yield_now();
        sleep(Duration::from_micros(10));
        return 1;
    }
    let children = Vec::from_iter((0..7).map(|_| spawn(move || leaves(depth - 1))));
    children.into_iter().map(|g| g.join().unwrap()).sum()
}

#[test]
fn every_preset_runs_a_tree_of_goroutines() {
    for preset in Spec::presets() {
        for procs in [1, 3] {
            let runtime = Builder::new(preset.spec().build()).procs(procs).build();
            assert_eq!(runtime.unwrap().run(|| leaves(3)), 343, "{preset:?}");
        }
    }
}
