//! Small programs of different shapes, for `scripts/replay-accuracy` to record, replay and run live.
//!
//! ```sh
//! GMP_PROCS=1 GMP_DEBUG=record=pipeline.gmprec target/release/examples/programs pipeline
//! ```
//!
//! Each does a fixed amount of real work on real memory, and reads no clock to decide how much. Each
//! prints a checksum. `service` and `tenants` then print the time that matters to them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use gmp::sync::Mutex;
use gmp::{GoroutineBuilder, Runtime, SchedGroup, chan};

#[derive(Parser)]
struct Arguments {
    program: Program,
}

#[derive(Clone, Copy, ValueEnum)]
enum Program {
    /// Four stages with short channels between them write, parse, sort and count batches of records
    Pipeline,
    /// Eight goroutines build an index, and hold its mutex for most of their time
    Index,
    /// Eight workers take jobs of very different sizes from one channel
    Pool,
    /// A merge sort that forks and joins
    Sort,
    /// Four stages pass on single numbers, so that scheduling is nearly all that they do
    Relay,
    /// Short urgent requests arrive from a thread, beside batch work
    Service,
    /// A tenant with one goroutine, beside one with twelve; none has checkpoints
    Tenants,
}

fn main() -> Result<()> {
    let program = Arguments::parse().program;
    let runtime = gmp::Builder::new().build()?;
    let (checksum, time) = match program {
        Program::Pipeline => (runtime.run(pipeline), None),
        Program::Index => (runtime.run(index), None),
        Program::Pool => (runtime.run(pool), None),
        Program::Sort => (runtime.run(sort), None),
        Program::Relay => (runtime.run(relay), None),
        Program::Service => service(&runtime)?,
        Program::Tenants => tenants(&runtime)?,
    };
    println!("checksum {checksum}");
    if let Some(time) = time {
        println!("lifetime {} ns", time.as_nanos());
    }
    Ok(())
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The hash of the hash, and so on.
fn stretch(seed: u64, rounds: u64) -> u64 {
    (0..rounds).fold(seed, |value, _| hash(value))
}

/// Runs `work` on each item, on a goroutine of its own.
#[track_caller]
fn stage<T: Send + 'static, U: Send + 'static>(
    items: impl IntoIterator<Item = T> + Send + 'static,
    capacity: usize,
    work: fn(T) -> U,
) -> chan::Receiver<U> {
    let (sender, results) = chan::bounded(capacity);
    gmp::spawn(move || {
        items
            .into_iter()
            .try_for_each(|item| sender.send(work(item)))
            .ok()
    });
    results
}

fn pipeline() -> u64 {
    let texts = stage(0..3000_u64, 8, |batch| {
        (0..1000).fold(String::new(), |mut text, line| {
            _ = writeln!(text, "{}", hash((batch, line)));
            text
        })
    });
    let numbers = stage(texts, 8, |text| {
        Vec::from_iter(text.lines().filter_map(|line| line.parse::<u64>().ok()))
    });
    let sorted = stage(numbers, 8, |mut numbers| {
        numbers.sort();
        numbers
    });
    let mut counts: HashMap<u64, u64> = HashMap::new();
    for number in sorted.into_iter().flatten() {
        *counts.entry(number % 1000).or_default() += 1;
    }
    counts.iter().map(|(key, count)| key * count).sum()
}

fn index() -> u64 {
    let index = Mutex::new(BTreeMap::<u64, u64>::new());
    let add_documents = |worker: u64| {
        for document in 0..1500 {
            let word = |word| stretch(hash((worker, document, word)), 2) % 4096;
            let words = Vec::from_iter((0..300).map(word));
            let mut index = index.lock();
            for word in words {
                *index.entry(word).or_default() += 1;
            }
        }
    };
    gmp::scope(|scope| {
        for worker in 0..8 {
            scope.spawn(move || add_documents(worker));
        }
    });
    hash(index.into_inner())
}

fn pool() -> u64 {
    let ((submit, jobs), (report, results)) = (chan::unbounded(), chan::unbounded());
    for _ in 0..8 {
        let (jobs, report) = (jobs.clone(), report.clone());
        let work = |job| stretch(job, 100 << (hash(job) % 9));
        gmp::spawn(move || jobs.iter().try_for_each(|job| report.send(work(job))));
    }
    (0..4000).for_each(|job| _ = submit.send(job));
    drop((submit, report));
    results.iter().fold(0, u64::wrapping_add)
}

fn sort() -> u64 {
    fn merge_sort(numbers: &mut [u64]) {
        if numbers.len() > 20_000 {
            let (left, right) = numbers.split_at_mut(numbers.len() / 2);
            gmp::scope(|scope| {
                scope.spawn(|| merge_sort(left));
                merge_sort(right);
            });
        }
        // std's stable sort finds the two sorted halves, and merges them.
        numbers.sort();
    }
    let mut numbers = Vec::from_iter((0..5_000_000).map(hash));
    merge_sort(&mut numbers);
    hash(numbers)
}

fn relay() -> u64 {
    let hashes = stage(stage(stage(0..500_000_u64, 16, hash), 16, hash), 16, hash);
    hashes.iter().fold(0, u64::wrapping_add)
}

/// The time is the median from a request's spawn to its end.
fn service(runtime: &Runtime) -> Result<(u64, Option<Duration>)> {
    let step = |value, _| {
        gmp::checkpoint();
        stretch(value, 1000)
    };
    let batch = [1, 2, 3, 4].map(|seed| runtime.spawn(move || (0..10_000).fold(seed, step)));
    let (group, mut requests) = (SchedGroup::new("measured", 100), Vec::new());
    for request in 0..61 {
        std::thread::sleep(Duration::from_millis(2));
        let (urgent, start) = (GoroutineBuilder::new().priority(1), Instant::now());
        let serve = move || (stretch(request, 10_000), start.elapsed());
        requests.push(urgent.sched_group(&group).spawn_on(runtime, serve)?);
    }
    let served = requests.into_iter().flat_map(gmp::JoinHandle::join);
    let (answers, mut times): (Vec<_>, Vec<_>) = served.unzip();
    times.sort();
    let batch = Vec::from_iter(batch.into_iter().flat_map(gmp::JoinHandle::join));
    Ok((hash((answers, batch)), Some(times[times.len() / 2])))
}

/// The time is from the small tenant's spawn to its end.
fn tenants(runtime: &Runtime) -> Result<(u64, Option<Duration>)> {
    let [big, small] = ["big", "measured"].map(|name| SchedGroup::new(name, 100));
    let spawn = |group, seed| {
        let (builder, start) = (GoroutineBuilder::new().sched_group(group), Instant::now());
        builder.spawn_on(runtime, move || (stretch(seed, 3_000_000), start.elapsed()))
    };
    let all = (0..13).map(|seed| spawn(if seed == 12 { &small } else { &big }, seed));
    let all = all.collect::<Result<Vec<_>, _>>()?;
    let (answers, times): (Vec<_>, Vec<_>) = all.into_iter().flat_map(|it| it.join()).unzip();
    Ok((hash(answers), times.last().copied()))
}
