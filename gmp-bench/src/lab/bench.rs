//! A lab under criterion.

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};

use super::Lab;

/// Under `cargo test` criterion only checks that each function runs.
const TEST_SHRINK: u64 = 1_000;

impl Lab {
    /// Benches each workload as a group, with a function for each policy.
    ///
    /// The time that criterion shows is that of the workload's first
    /// [`Metric`](crate::Metric): for a latency, the lateness and not the length
    /// of the run. This is all of a `benches/` file with `harness = false`:
    ///
    /// ```no_run
    /// use gmp::policy::{GlobalFifo, Go};
    /// use gmp_bench::criterion::{Criterion, criterion_group, criterion_main};
    ///
    /// fn policies(criterion: &mut Criterion) {
    ///     gmp_bench::Lab::new()
    ///         .policy("go", Go::new)
    ///         .policy("mine", GlobalFifo::new)
    ///         .bench(criterion);
    /// }
    ///
    /// criterion_group!(benches, policies);
    /// criterion_main!(benches);
    /// ```
    ///
    /// # Panics
    ///
    /// If a setting is wrong, a runtime cannot be built, or a run fails its check.
    pub fn bench(&self, criterion: &mut Criterion) {
        let plan = or_panic(self.plan());
        let measuring = std::env::args().any(|argument| argument == "--bench");
        let shrink = match self.shrink {
            None if !measuring => TEST_SHRINK,
            _ => plan.shrink,
        };
        for workload in &plan.workloads {
            let (size, metric) = (workload.shrunk_size(shrink), workload.metrics[0]);
            let mut group = criterion.benchmark_group(workload.name);
            group.sampling_mode(SamplingMode::Flat).sample_size(10);
            if metric.is_wall_time() {
                group.throughput(Throughput::Elements(size * workload.ops_per_size));
            }
            for entrant in &self.entrants {
                // Built on first use, so that a filter skips it.
                let mut runtime = None;
                group.bench_function(&entrant.name, |bencher| {
                    let runtime = runtime.get_or_insert_with(|| or_panic(self.build(entrant)));
                    let run = |_| metric.as_time(&or_panic(workload.run(runtime, size)));
                    bencher.iter_custom(|runs| (0..runs).map(run).sum());
                });
            }
            group.finish();
        }
    }
}

#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}
