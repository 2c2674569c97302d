//! Reads a saved result as a user's program would, and prints it as JSON again.

use gmp_bench::{Comparison, Outcome};

fn main() -> gmp_bench::Result<()> {
    let [_, kind, file] = &Vec::from_iter(std::env::args())[..] else {
        panic!("usage: reopen ab|sweep|run FILE");
    };
    let saved = std::fs::read_to_string(file)?;
    let reopened = if kind == "run" {
        serde_json::to_string(&serde_json::from_str::<Outcome>(&saved)?)?
    } else {
        let comparison: Comparison = serde_json::from_str(&saved)?;
        for shown in [comparison.to_string(), comparison.plot()?] {
            for row in &comparison.rows {
                assert!(shown.contains(&row.workload), "no {}", row.workload);
            }
        }
        serde_json::to_string(&comparison)?
    };
    println!("{reopened}");
    Ok(())
}
