//! The tables of `gmp-bench ab`, for a policy that the command does not know.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let lab = gmp_bench::Lab::new()
        .policy("go", gmp::policy::Go::new)
        .policy("waiters-first", my_policy::WaitersFirst::default);
    println!("{}", lab.compare()?);
    Ok(())
}
