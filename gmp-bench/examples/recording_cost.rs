//! What recording costs goroutines that run for 20 µs at a time, and how large the file is.

use std::fs::{self, File};
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gmp::diag::steplog::{Entry, Reader};
use gmp_bench::Lab;

const BURST: Duration = Duration::from_micros(20);
const GOROUTINES: usize = 8;
const BURSTS_EACH: usize = 250;

/// Work whose length does not go by the clock, which would hide time that the writer takes from it.
#[derive(Clone, Copy)]
struct Burst(u32);

impl Burst {
    fn calibrated() -> Self {
        let trial = Self(100_000);
        let time = |_| {
            let start = Instant::now();
            trial.run();
            start.elapsed()
        };
        let quickest = (0..100).map(time).min().expect("there were trials");
        Self((f64::from(trial.0) * BURST.div_duration_f64(quickest)) as u32)
    }

    #[inline(never)]
    fn run(self) {
        let step =
            |hash: u64, number| (hash.rotate_left(5) ^ u64::from(number)).wrapping_mul(0x9e37_79b9);
        black_box((0..black_box(self.0)).fold(1, step));
    }
}

/// Runs `work` on several goroutines, each with its number.
fn on_each(work: impl Fn(usize) + Sync) {
    gmp::scope(|scope| {
        for number in 0..GOROUTINES {
            let work = &work;
            scope.spawn(move || work(number));
        }
    });
}

/// One step for each burst.
fn yields(burst: Burst) {
    on_each(|_| {
        for _ in 0..BURSTS_EACH {
            burst.run();
            gmp::yield_now();
        }
    });
}

/// Three steps: a spawn, an exit and a join.
fn spawns(burst: Burst) {
    on_each(|_| {
        for _ in 0..BURSTS_EACH {
            gmp::spawn(move || burst.run())
                .join()
                .expect("it only computes");
        }
    });
}

/// Four steps: a message comes, a lock is taken and released, and the message goes round a ring.
fn ring(burst: Burst) {
    let channels = Vec::from_iter((0..GOROUTINES).map(|_| gmp::chan::bounded(GOROUTINES)));
    let total = gmp::sync::Mutex::new(0);
    on_each(|number| {
        let ((_, input), (output, _)) = (&channels[number], &channels[(number + 1) % GOROUTINES]);
        for _ in 0..BURSTS_EACH {
            output.send(()).expect("the ring stays open");
            input.recv().expect("the ring stays open");
            burst.run();
            *total.lock() += 1;
        }
    });
}

fn main() -> anyhow::Result<()> {
    let burst = Burst::calibrated();
    let programs = [
        ("yields", yields as fn(Burst)),
        ("spawns", spawns),
        ("ring", ring),
    ];
    let folder = tempfile::tempdir()?;
    let path = Arc::new(folder.path().join("run.gmp"));
    for procs in [1, 2] {
        let path = Arc::clone(&path);
        let lab = Lab::new()
            .runtime("default", |builder| builder.build())
            .runtime("record", move |builder| {
                builder.record(File::create(&*path)?).build()
            });
        let add =
            |lab: Lab, (name, program): (_, fn(Burst))| lab.time(name, move || program(burst));
        let lab = programs.into_iter().fold(lab, add);
        println!("{}", lab.procs(procs).rounds(41).compare()?);
    }
    for (name, program) in programs {
        let builder = gmp::Builder::new().procs(1).record(File::create(&*path)?);
        builder.build()?.run(move || program(burst));
        let file = fs::read(&*path)?;
        let entries = Reader::new(&file[..])?.collect::<Result<Vec<_>, _>>()?;
        let steps = entries
            .iter()
            .filter(|entry| matches!(entry, Entry::Step(_)))
            .count();
        println!(
            "{name}: {steps} steps of {:.1} bytes",
            file.len() as f64 / steps as f64
        );
    }
    Ok(())
}
