use std::time::Duration;

use gmp::{GoroutineBuilder, SchedGroup};
use my_policy::FairShare;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = gmp::Builder::new().policy(FairShare::default()).build()?;
    let (light, heavy) = (SchedGroup::new("light", 1), SchedGroup::new("heavy", 3));
    for (group, hogs) in [(&light, 64), (&heavy, 8)] {
        for _ in 0..hogs {
            let hog = GoroutineBuilder::new().sched_group(group);
            hog.spawn_on(&runtime, || {
                loop {
                    gmp::checkpoint();
                }
            })?;
        }
    }
    std::thread::sleep(Duration::from_secs(2));
    let (light, heavy) = (light.cpu_time(), heavy.cpu_time());
    let ratio = heavy.div_duration_f64(light);
    println!("light {light:.2?}, heavy {heavy:.2?}: 1 to {ratio:.2}");
    Ok(())
}
