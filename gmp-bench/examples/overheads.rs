//! What the monitor, the latency histogram and the accounting of times cost the tightest workloads.

use gmp::diag::Diagnostics;
use gmp_bench::{Lab, workloads};

fn main() -> anyhow::Result<()> {
    let measured = Diagnostics::new().latency(true);
    let accounted = Diagnostics::new().times(true);
    let lab = Lab::new()
        .runtime("no monitor", |builder| builder.no_monitor().build())
        .runtime("default", |builder| builder.build())
        .runtime("latency=1", move |builder| {
            builder.diagnostics(measured).build()
        })
        .runtime("times=1", move |builder| {
            builder.diagnostics(accounted).build()
        })
        .workloads([workloads::find("yield")?, workloads::find("pingpong")?])
        .shrink(1)
        .rounds(51);
    println!("{}", lab.compare()?);
    Ok(())
}
