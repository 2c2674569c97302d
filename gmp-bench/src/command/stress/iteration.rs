//! One runtime's life, drawn from a seed: its settings, its scenes and its end.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::Result;
use fastrand::Rng;
use gmp::monitor::{Config, RuntimeMonitor};
use gmp::policy::Spec;
use gmp::{Builder, GoroutineBuilder, Mode, Runtime};
use gmp_bench::text::counted;

use super::context::SceneContext;
use super::scenes::{self, Scene};
use super::watchdog::Watchdog;
use super::{StressArgs, tracking};
use crate::choice::Choice;
use crate::setup::{ModeName, Setup, name_of};

/// Several times what an iteration needs, and still no burden to the system.
const MAX_THREADS: usize = 2_000;

pub(super) struct Iteration {
    seed: u64,
    rng: Rng,
    setup: Setup,
    mode: ModeName,
    procs: usize,
    monitor: Monitor,
    intercepts: bool,
    scenes: Vec<&'static Scene>,
    ending: Ending,
}

#[derive(Clone, Copy, PartialEq)]
enum Monitor {
    /// A lost wake-up then hangs, where a monitor might make up for it.
    Absent,
    Standard,
    /// Retakes and suspends as often as it can.
    Eager,
}

#[derive(Clone, Copy)]
struct Ending {
    /// `None` lets the scenes finish.
    after: Option<Duration>,
    /// One of the runtime's own goroutines drops it.
    from_within: bool,
}

/// The modes that this platform has.
pub(super) fn modes() -> Result<Vec<ModeName>> {
    let mut modes = vec![ModeName::Shared, ModeName::Threads];
    if Builder::new().build()?.mode() == Mode::Private {
        modes.push(ModeName::Private);
    }
    Ok(modes)
}

impl Iteration {
    /// Consecutive seeds go through every pair of policy and mode.
    pub(super) fn from_seed(seed: u64, modes: &[ModeName], args: &StressArgs) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        // The default is written by hand, and so is other code than any preset.
        let policies = Spec::presets().len() + 1;
        let turn = (seed % (policies * modes.len()) as u64) as usize;
        let mode = modes[turn / policies];
        let policy = match Spec::presets().get(turn % policies) {
            Some(preset) => Choice::from(&vary(preset.spec(), &mut rng)?),
            None => Choice::Default,
        };
        let procs = pick(&mut rng, &[1, 1, 2, 2, 2, 3, 4, 8]);
        let monitors = [Monitor::Absent, Monitor::Standard, Monitor::Eager];
        let offered = if args.scene.is_empty() {
            let parking = scenes::PARKING.iter().filter(|_| args.intercept);
            Vec::from_iter(scenes::ALL.iter().chain(parking))
        } else {
            args.scene.clone()
        };
        // Often one or two: among many scenes, the next wake-up would hide a lost one.
        let count = pick(&mut rng, &[1, 1, 2, 2, 3, 5, 8]);
        let cut_after = Duration::from_micros(rng.u64(..1 << 13) >> rng.u32(..4));
        Ok(Self {
            seed,
            setup: Setup {
                mode: Some(mode),
                procs: Some(procs),
                policy: args.policy.clone().unwrap_or(policy),
            },
            mode,
            procs,
            intercepts: args.intercept,
            monitor: pick(&mut rng, &monitors),
            scenes: Vec::from_iter((0..count).map(|_| pick(&mut rng, &offered))),
            ending: Ending {
                after: (rng.u8(..4) == 0).then_some(cut_after),
                from_within: rng.u8(..4) == 0,
            },
            rng,
        })
    }

    /// Reads the seed back from what `Display` wrote.
    pub(super) fn seed_in(line: &str) -> Option<&str> {
        Some(line.strip_prefix("seed ")?.split_once(':')?.0)
    }

    pub(super) fn run(mut self, watchdog: &Watchdog) -> Result<()> {
        tracking::begin_iteration();
        watchdog.watch(self.seed);
        watchdog.awaiting("a new runtime");
        // The delays are not drawn from the seed, so that `--repeat` tries other timings.
        #[cfg(feature = "jitter")]
        gmp_core::set_jitter((self.rng.u8(..8) != 0).then(|| fastrand::u64(..)));
        let runtime = self.build()?;
        let second_runtime = self.rng.bool().then(|| self.build()).transpose()?;
        let mut cx = SceneContext {
            rng: self.rng.fork(),
            runtime: Arc::downgrade(&runtime),
            second_runtime: second_runtime
                .as_ref()
                .map(Arc::downgrade)
                .unwrap_or_default(),
            mode: runtime.mode(),
            has_monitor: self.monitor != Monitor::Absent,
            std_waits_park: self.intercepts && runtime.mode() == Mode::Private,
            may_block_threads: true,
            fewest_procs: self.rng.usize(1..=self.procs),
        };

        watchdog.awaiting("the scenes");
        let mut running = Vec::new();
        for scene in &self.scenes {
            let builder = GoroutineBuilder::new().name(scene.name);
            running.push(builder.spawn_on(&runtime, cx.track_run(scene.run))?);
        }
        if let Some(time) = self.ending.after {
            // The shutdown below then finds the scenes in the middle of their work.
            thread::sleep(time);
        } else {
            running.drain(..).for_each(|scene| scene.join().unwrap());
            // A scene may leave goroutines behind, and each must run without a shutdown's help.
            watchdog.awaiting("detached goroutines");
            await_zero(tracking::unconsumed);
        }

        watchdog.awaiting("the shutdown");
        tracking::expect_shutdown();
        if self.ending.from_within {
            let (sender, receiver) = gmp::chan::bounded(1);
            runtime.spawn(move || shut_down(receiver.recv().unwrap()));
            sender.send(runtime).unwrap();
        } else {
            shut_down(runtime);
        }
        // Each may have ended in any way, but must have ended.
        running.into_iter().for_each(|scene| drop(scene.join()));
        // Plain threads and the second runtime may still hold values. The next iteration can begin
        // only when all are dropped, since a value from an earlier one counts as a failure.
        watchdog.awaiting("the last drops");
        await_zero(tracking::undropped);
        watchdog.awaiting("the second runtime's shutdown");
        second_runtime.into_iter().for_each(shut_down);
        Ok(())
    }

    fn build(&mut self) -> Result<Arc<Runtime>> {
        let spare = Duration::from_micros(pick(&mut self.rng, &[100, 1_000, 10_000_000]));
        let builder = Builder::new()
            .max_threads(MAX_THREADS)
            .spare_thread_timeout(spare)
            // A goroutine that does not end is a hang to report, not one to leak.
            .shutdown_grace(Duration::from_secs(3600));
        let soon = Duration::from_micros(50);
        let eager = Config::default().grace(soon).busy_sleep(soon);
        let builder = match self.monitor {
            Monitor::Absent => builder.no_monitor(),
            Monitor::Standard => builder,
            Monitor::Eager => builder.monitor(RuntimeMonitor::new(eager.self_wake(20 * soon))),
        };
        Ok(Arc::new(self.setup.build_on(builder)?))
    }
}

/// Often leaves a preset alone; else makes its rare paths common.
fn vary(mut spec: Spec, rng: &mut Rng) -> Result<Spec> {
    if rng.bool() {
        spec = spec.with("slice", pick(rng, &["50us", "200us", "1ms"]))?;
    }
    if rng.u8(..4) == 0 && spec.get("queue-size")? != "0" {
        spec = spec.with("queue-size", pick(rng, &["2", "8"]))?;
    }
    if rng.u8(..4) == 0 {
        spec = spec.with("steal", "one")?.with("passes", "1")?;
    }
    Ok(spec)
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// If a scene holds the runtime this instant, it is that scene which drops it.
fn shut_down(runtime: Arc<Runtime>) {
    let leaked = Arc::into_inner(runtime).and_then(Runtime::shutdown);
    assert_eq!(leaked.unwrap_or(0), 0, "goroutines were leaked");
}

/// Polls, since a wake-up of our own could hide one that the runtime lost.
fn await_zero(count: fn() -> u64) {
    while count() != 0 {
        thread::sleep(Duration::from_micros(100));
    }
}

impl fmt::Display for Iteration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mode, procs) = (name_of(&self.mode), counted(self.procs, "P"));
        let monitor = match self.monitor {
            Monitor::Absent => "no",
            Monitor::Standard => "standard",
            Monitor::Eager => "eager",
        };
        let scenes = Vec::from_iter(self.scenes.iter().map(|scene| scene.name)).join(", ");
        write!(f, "seed {}: {}; ", self.seed, self.setup.policy)?;
        write!(f, "{mode} mode, {procs}, {monitor} monitor; {scenes}; ")?;
        match self.ending.after {
            Some(time) => write!(f, "shutdown after {time:?}")?,
            None => write!(f, "shutdown at the end")?,
        }
        f.write_str(if self.ending.from_within {
            ", from within"
        } else {
            ""
        })
    }
}
