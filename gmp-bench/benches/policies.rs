//! One criterion group per repeatable workload, one function per preset.

use std::time::Duration;

use gmp::policy::Spec;
use gmp_bench::criterion::{Criterion, criterion_group, criterion_main};
use gmp_bench::{Lab, workloads};

fn policies(criterion: &mut Criterion) {
    // Those beside hogs take too long for criterion's many samples.
    let is_brief = |name| workloads::HOGS.iter().all(|work| work.name != name);
    let all = workloads::ALL.iter();
    let mut lab = Lab::new().workloads(all.filter(|work| work.repeatable && is_brief(work.name)));
    for preset in Spec::presets() {
        lab = lab.policy(preset.name(), || preset.spec().build());
    }
    lab.bench(criterion);
}

criterion_group! {
    name = benches;
    // There are over a hundred functions, so each gets less time than is usual.
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = policies
}
criterion_main!(benches);
