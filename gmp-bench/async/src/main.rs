//! Runs one async workload, and prints its outcome. `gmp-bench peers` starts this.
//!
//!     async-workloads WORKLOAD SIZE PROCS tokio|private|shared|threads

mod executor;
mod workloads;

// gmp-bench's own measuring code, which its other peers use too.
#[allow(dead_code, unreachable_pub)]
#[path = "../../src/hello.rs"]
mod hello;
#[allow(dead_code, unreachable_pub)]
#[path = "../../src/memory.rs"]
mod memory;
#[allow(dead_code, unreachable_pub)]
#[path = "../../src/meter.rs"]
mod meter;

use anyhow::{Context, Result, anyhow, bail};
use gmp::{Builder, Mode};

use self::executor::{Gmp, Tokio};
use self::meter::{Outcome, Stopwatch};

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [workload, size, procs, runtime] = &arguments[..] else {
        bail!("the arguments are WORKLOAD SIZE PROCS tokio|private|shared|threads");
    };
    let (workload, size) = (workload.clone(), size.parse().context("SIZE")?);
    let procs = procs.parse().context("PROCS")?;
    let builder = match runtime.as_str() {
        "tokio" => return print(on_tokio(workload, size, procs)?),
        "private" => Builder::new().mode(Mode::Private),
        "threads" => Builder::new().mode(Mode::Threads),
        // SAFETY: no poll of these workloads holds a thread-local across a call of gmp's.
        "shared" => unsafe { Builder::new().share_thread_locals() },
        unknown => bail!("no runtime is named {unknown:?}"),
    };
    let runtime = builder.procs(procs).build()?;
    let task = runtime.spawn_async(workloads::run::<Gmp>(workload, size));
    print(
        task.join()
            .map_err(|_| anyhow!("the workload panicked"))??,
    )
}

fn on_tokio(workload: String, size: u64, procs: usize) -> Result<Outcome> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(procs).enable_all().build()?;
    // Spawned, since `block_on` alone would run it outside the workers.
    let outcome = runtime.block_on(runtime.spawn(workloads::run::<Tokio>(workload, size)));
    runtime.shutdown_background();
    outcome?
}

fn print(outcome: Outcome) -> Result<()> {
    println!("{}", serde_json::to_string(&outcome)?);
    Ok(())
}
