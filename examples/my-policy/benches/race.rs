use gmp_bench::criterion::{Criterion, criterion_group, criterion_main};

fn race(criterion: &mut Criterion) {
    gmp_bench::Lab::new()
        .policy("go", gmp::policy::Go::new)
        .policy("waiters-first", my_policy::WaitersFirst::default)
        .bench(criterion);
}

criterion_group!(benches, race);
criterion_main!(benches);
