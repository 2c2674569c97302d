//! One criterion group per repeatable workload, one function per policy.

use gmp::policy::{GlobalFifo, Go};
use gmp_bench::criterion::{Criterion, criterion_group, criterion_main};
use gmp_bench::{Lab, workloads};

fn policies(criterion: &mut Criterion) {
    Lab::new()
        .policy("go", Go::new)
        .policy("global-fifo", GlobalFifo::new)
        .policy("tuned", Go::tuned)
        .workloads(workloads::ALL.iter().filter(|workload| workload.repeatable))
        .bench(criterion);
}

criterion_group!(benches, policies);
criterion_main!(benches);
