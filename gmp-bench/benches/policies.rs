//! One criterion group per repeatable workload, one function per policy.

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use gmp::policy::{GlobalFifo, Go};
use gmp::{Builder, Mode, Runtime};
use gmp_bench::{Workload, workloads};

type Build = fn() -> anyhow::Result<Runtime>;

const POLICIES: [(&str, Build); 3] = [
    ("go", || Ok(Builder::new().policy(Go::new()).build()?)),
    ("global-fifo", || {
        Ok(Builder::new().policy(GlobalFifo::new()).build()?)
    }),
    ("tuned", || {
        Ok(Builder::new().policy(Go::tuned()).build()?)
    }),
];

/// criterion repeats each run many times, so a part of the full size will do.
fn size_for(workload: &Workload, runtime: &Runtime) -> u64 {
    // `cargo test` runs each function once, and does not pass this flag.
    let measuring = std::env::args().any(|argument| argument == "--bench");
    workload.shrunk_size(match runtime.mode() {
        _ if !measuring => 1_000,
        Mode::Threads => 100,
        _ => 10,
    })
}

fn policies(criterion: &mut Criterion) {
    for workload in workloads::ALL.iter().filter(|workload| workload.repeatable) {
        let mut group = criterion.benchmark_group(workload.name);
        group.sampling_mode(SamplingMode::Flat).sample_size(10);
        for (policy, build) in POLICIES {
            let runtime = build().expect("the default runtime builds");
            let size = size_for(workload, &runtime);
            let run = |_| {
                workload
                    .run(&runtime, size)
                    .expect("the workload succeeds")
                    .wall_ns
            };
            group.throughput(Throughput::Elements(size * workload.ops_per_size));
            group.bench_function(policy, |bencher| {
                bencher.iter_custom(|runs| Duration::from_nanos((0..runs).map(run).sum()));
            });
        }
        group.finish();
    }
}

criterion_group!(benches, policies);
criterion_main!(benches);
