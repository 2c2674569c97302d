//! `calibrate`: measures each of the simulator's [`Costs`] on this machine.
//!
//! Each figure is the median of many samples. Some costs cannot be timed alone, and are the difference
//! between two runs that the model tells apart by just that cost.

use std::hint::{black_box, spin_loop};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, available_parallelism};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use gmp::diag::{Event, EventKind, PreemptStep};
use gmp::policy::sim::Costs;
use gmp::policy::{G, LocalQueue, Reason};
use gmp::{GoroutineBuilder, Runtime, chan};
use gmp_bench::text::{print_to_stderr, progress_bar};

use super::costs::{self, Calibration, MAX_COST, Machine};
use crate::RuntimeArgs;
use crate::choice::Choice;
use crate::output::{self, Destination};
use crate::setup::{ModeName, Named};

const SAMPLES: usize = 41;
/// A sample of a cost of nanoseconds is the mean of this many.
const BATCH: u32 = 2000;
/// After this long without work, an M has stopped spinning and is asleep.
const UNTIL_ASLEEP: Duration = Duration::from_millis(1);
const HOG_TIME: Duration = Duration::from_millis(150);

#[derive(Debug, Args)]
pub(crate) struct CalibrateArgs {
    /// Where goroutines keep their thread-locals [default: the runtime's]
    #[arg(long, value_parser = Named::<ModeName>::new())]
    mode: Option<ModeName>,
    /// Writes the costs into this file, for `gmp-bench sim --costs`
    #[arg(long, value_name = "FILE.json", value_parser = output::file_in_a_folder)]
    save: Option<PathBuf>,
    /// Prints JSON in place of the table
    #[arg(long)]
    json: bool,
}

pub(crate) fn calibrate(args: &CalibrateArgs) -> Result<()> {
    let cores = available_parallelism()?.get();
    ensure!(
        cores >= 2,
        "a steal and a wake-up take two cores, and this process may use only one"
    );
    let mut costs = Costs::default();
    let parts = [switches, other_cores, wake_ups, slices, hogs];
    let progress = progress_bar(parts.len());
    for measure in progress.wrap_iter(parts.into_iter()) {
        measure(args, &mut costs)?;
    }
    for (name, cost) in costs.iter_mut().filter(|(_, cost)| **cost > MAX_COST) {
        print_to_stderr(format!(
            "warning: {name} took {cost:.1?}, and counts as {MAX_COST:?}; is the machine busy?"
        ));
        *cost = MAX_COST;
    }
    let calibration = Calibration {
        format_version: Calibration::FORMAT_VERSION,
        calibrated_on: Machine {
            system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            cores,
            mode: args.runtime("go", 1)?.mode().to_string(),
        },
        costs_ns: costs::by_name(&costs),
    };
    let json = serde_json::to_string_pretty(&calibration)?;
    if let Some(path) = &args.save {
        Destination::File(path.clone()).write(|out| writeln!(out, "{json}"))?;
    }
    output::print(if args.json {
        json
    } else {
        calibration.to_string()
    })
}

impl CalibrateArgs {
    fn runtime(&self, policy: &str, procs: usize) -> Result<Runtime> {
        let (mode, procs) = (self.mode, Some(procs));
        let policy: Choice = policy.parse()?;
        Ok(RuntimeArgs { mode, procs }.with(policy).build()?)
    }
}

/// `None` if there are no samples.
fn median(samples: impl IntoIterator<Item = Duration>) -> Option<Duration> {
    let mut samples = Vec::from_iter(samples);
    samples.sort_unstable();
    samples.get(samples.len() / 2).copied()
}

fn typical(sample: impl FnMut() -> Duration) -> Duration {
    median(std::iter::repeat_with(sample).take(SAMPLES)).expect("there are samples")
}

fn mean_of_batch(mut work: impl FnMut()) -> Duration {
    let start = Instant::now();
    (0..BATCH).for_each(|_| work());
    start.elapsed() / BATCH
}

/// Keeps its P and its core, and comes to no checkpoint.
fn busy_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        // A thread is seldom suspended inside the clock's code, so it spends little time there.
        (0..200).for_each(|n| _ = black_box(n));
    }
}

/// In a ping-pong, each hop is two calls and a switch. Without runnext it has a search too, and through
/// the global queue also a push to that and a take.
fn switches(args: &CalibrateArgs, costs: &mut Costs) -> Result<()> {
    let hop = |policy| -> Result<Duration> {
        Ok(args.runtime(policy, 1)?.run(|| {
            let ((ping, pings), (pong, pongs)) = (chan::bounded(1), chan::bounded(1));
            gmp::spawn(move || pings.iter().try_for_each(|()| pong.send(())));
            typical(|| mean_of_batch(|| _ = (ping.send(()), pongs.recv()))) / 2
        }))
    };
    costs.call = args.runtime("go", 1)?.run(|| {
        let (sender, receiver) = chan::bounded(1);
        typical(|| mean_of_batch(|| _ = (sender.send(()), receiver.recv()))) / 2
    });
    let [direct, local, global] = ["go", "go,woken=local", "go,woken=global"].map(hop);
    let (direct, local) = (direct?, local?);
    costs.switch = direct.saturating_sub(2 * costs.call);
    costs.search = local.saturating_sub(direct);
    costs.global = global?.saturating_sub(local) / 2;
    // The pause of gmp's mutex.
    costs.spin = typical(|| mean_of_batch(|| (0..30).for_each(|_| spin_loop())));
    Ok(())
}

/// What a queue holds when only its cost matters.
struct Token;

impl G for Token {
    fn id(&self) -> u64 {
        0
    }

    fn has_started(&self) -> bool {
        false
    }
}

/// Looks into, and then steals from, queues that a thread on another core has just filled.
fn other_cores(_: &CalibrateArgs, costs: &mut Costs) -> Result<()> {
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        let (filled, is_done) = (OnceLock::new(), AtomicBool::new(false));
        // Both threads spin, so that they are on two cores.
        let fill = || {
            let queues = (0..BATCH).map(|_| LocalQueue::unbounded());
            let (owners, mut thieves): (Vec<_>, Vec<_>) = queues.unzip();
            // In the order of their addresses, the processor would fetch them ahead.
            fastrand::shuffle(&mut thieves);
            for owner in &owners {
                (0..4).for_each(|_| owner.push_back(Token));
            }
            filled.get_or_init(|| thieves);
            while !is_done.load(Relaxed) {
                spin_loop();
            }
        };
        thread::scope(|scope| {
            scope.spawn(fill);
            let thieves = std::iter::repeat_with(|| filled.get()).flatten().next();
            let mut thieves = thieves.into_iter().flatten().cycle();
            let (own, _) = LocalQueue::unbounded();
            let probe = mean_of_batch(|| _ = black_box(thieves.next().map(|it| it.is_empty())));
            let steal = mean_of_batch(|| _ = thieves.next().map(|it| it.steal(2, &own)));
            samples.push((probe, steal));
            is_done.store(true, Relaxed);
        });
    }
    costs.probe = median(samples.iter().map(|sample| sample.0)).unwrap_or_default();
    costs.steal = median(samples.iter().map(|sample| sample.1)).unwrap_or_default();
    Ok(())
}

/// Sends to a parked G while the other M sleeps. The sender keeps its P, so that M has to wake.
fn wake_ups(args: &CalibrateArgs, costs: &mut Costs) -> Result<()> {
    let samples = args.runtime("go,woken=local", 2)?.run(|| {
        let ((wake, wakes), (answer, answers)) = (chan::bounded(1), chan::bounded(1));
        gmp::spawn(move || wakes.iter().try_for_each(|()| answer.send(Instant::now())));
        let sample = |_| {
            busy_for(UNTIL_ASLEEP);
            let before = Instant::now();
            wake.send(()).ok()?;
            let after = Instant::now();
            busy_for(UNTIL_ASLEEP);
            // A receiver that ran before the send returned may have taken the sender's core.
            let ran_at = answers.recv().ok().filter(|&ran_at| ran_at > after)?;
            Some((after - before, ran_at - after))
        };
        Vec::from_iter((0..3 * SAMPLES).filter_map(sample))
    });
    let wake = median(samples.iter().map(|sample| sample.0));
    match wake.zip(median(samples.iter().map(|sample| sample.1))) {
        Some(measured) => (costs.wake, costs.wake_latency) = measured,
        None => print_to_stderr(
            "warning: no other core was free, so wake and wake-latency keep their defaults",
        ),
    }
    Ok(())
}

fn slices(args: &CalibrateArgs, costs: &mut Costs) -> Result<()> {
    // Two Gs take turns, under the shortest slice that the monitor tries to end.
    costs.shortest_slice = args.runtime("go,slice=20us", 1)?.run(|| {
        let (start, last, turns) = (Instant::now(), AtomicU64::new(0), AtomicU64::new(0));
        let take_turns = |own| {
            while start.elapsed() < HOG_TIME {
                turns.fetch_add((last.swap(own, Relaxed) != own).into(), Relaxed);
                gmp::checkpoint();
            }
        };
        gmp::scope(|scope| {
            scope.spawn(|| take_turns(1));
            take_turns(2);
        });
        start.elapsed() / turns.into_inner().max(1) as u32
    });
    // A G that is queued behind a blocked thread runs once the monitor has come round.
    costs.monitor_round = args.runtime("go", 1)?.run(|| {
        typical(|| {
            busy_for(UNTIL_ASLEEP);
            let (waiter, blocked_at) = (gmp::spawn(Instant::now), Instant::now());
            thread::sleep(2 * MAX_COST);
            waiter.join().map_or(MAX_COST, |ran_at| ran_at - blocked_at)
        })
    });
    Ok(())
}

/// Reads the steps by which the monitor stops a hog from the runtime's own events.
fn hogs(args: &CalibrateArgs, costs: &mut Costs) -> Result<()> {
    let is_step =
        |wanted| move |kind: &_| matches!(kind, EventKind::Preempt { step, .. } if *step == wanted);
    let (ask, retake) = (is_step(PreemptStep::Ask), is_step(PreemptStep::Retake));

    let runtime = args.runtime("go,slice=2ms", 1)?;
    let recorder = runtime.inspector().record(10_000);
    for hog in [(); 2].map(|()| runtime.spawn(|| busy_for(HOG_TIME))) {
        _ = hog.join();
    }
    let events = recorder.take().events;
    let grace = typical_gap(&events, ask, retake);
    let suspend = typical_gap(&events, retake, is_step(PreemptStep::Suspend));

    let runtime = args.runtime("priority", 1)?;
    let hog = runtime.spawn(|| busy_for(HOG_TIME));
    let recorder = runtime.inspector().record(10_000);
    while !hog.is_finished() {
        thread::sleep(2 * UNTIL_ASLEEP);
        let urgent = GoroutineBuilder::new().priority(1);
        _ = urgent.spawn_on(&runtime, || ())?.join();
    }
    let is_spawn =
        |kind: &_| matches!(kind, EventKind::Ready { reason, .. } if *reason == Reason::Spawned);
    let urgent_grace = typical_gap(&recorder.take().events, is_spawn, retake);

    for (name, cost, measured) in [
        ("grace", &mut costs.grace, grace),
        ("suspend", &mut costs.suspend, suspend),
        ("urgent-grace", &mut costs.urgent_grace, urgent_grace),
    ] {
        match measured {
            Some(measured) => *cost = measured,
            None => print_to_stderr(format!(
                "warning: the monitor never took that step here, so {name} keeps its default"
            )),
        }
    }
    Ok(())
}

/// The median time to an event of the second kind, from the last one of the first kind.
fn typical_gap(
    events: &[Event],
    from: impl Fn(&EventKind) -> bool,
    to: impl Fn(&EventKind) -> bool,
) -> Option<Duration> {
    let mut since = None;
    median(events.iter().filter_map(|event| {
        if from(&event.kind) {
            since = Some(event.at);
        }
        Some(event.at - since.take_if(|_| to(&event.kind))?)
    }))
}
