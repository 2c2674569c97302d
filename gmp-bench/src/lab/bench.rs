//! A lab under criterion.

use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};

use super::{Job, Lab};
use crate::Metric::{self, *};
use crate::Outcome;

/// Under `cargo test` criterion only checks that each function runs.
const TEST_SHRINK: u64 = 1_000;

impl Lab {
    /// Benches each workload as a group, with a function for each policy.
    ///
    /// The time that criterion shows is that of the workload's first
    /// [`Metric`]: for a latency the lateness, and for deadlines the length of
    /// the run over the share that was on time. For a closure it is the wall time.
    ///
    /// This is all of a `benches/` file with `harness = false`:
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
        for job in &plan.jobs {
            let size = job.size(shrink);
            let mut group = criterion.benchmark_group(job.name());
            group.sampling_mode(SamplingMode::Flat).sample_size(10);
            let mut metric = TotalMillis;
            if let Job::Workload(workload) = job {
                metric = workload.metrics[0];
                if matches!(metric, NanosPerOp | MicrosPerTask | TotalMillis) {
                    group.throughput(Throughput::Elements(size * workload.ops_per_size));
                }
            }
            for factory in &self.factories {
                // Built on first use, so that a filter skips it.
                let mut runtime = None;
                group.bench_function(&factory.name, |bencher| {
                    let runtime = runtime.get_or_insert_with(|| or_panic(self.build(factory)));
                    let run = |_| as_time(metric, &or_panic(job.run(runtime, size)).0);
                    bencher.iter_custom(|runs| (0..runs).map(run).sum());
                });
            }
            group.finish();
        }
    }
}

/// A figure as a length of time, of which less is better.
fn as_time(metric: Metric, outcome: &Outcome) -> Duration {
    let (value, wall_ns) = (metric.of(outcome, 1.0), outcome.wall_ns as f64);
    // A run with no lateness at all, or nothing on time, still has a time.
    let cost = if metric.higher_is_better() {
        1.0 / value.max(0.1)
    } else {
        value.max(1e-3)
    };
    let nanos = match metric {
        NanosPerOp | BytesPerTask | PeakThreads => wall_ns,
        MicrosPerTask | MedianLateness | TailLateness | CpuPerRequest => cost * 1e3,
        TotalMillis | CpuMillis | WorstLateness | ClientLatency | MedianLatency => cost * 1e6,
        ShareError => cost / 100.0 * wall_ns,
        RequestRate => cost * 1e9,
        OnTime => cost * 100.0 * wall_ns,
    };
    // criterion refuses a time of zero.
    Duration::from_nanos((nanos as u64).max(1))
}

#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}
