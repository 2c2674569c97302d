//! What there is to choose from.

use gmp::policy::Spec;
use gmp_bench::{Workload, workloads};

use crate::peers::{futures, intercepted};

pub(crate) fn workloads() -> String {
    let line = |workload: &Workload| {
        let mut usual = workloads::RACE.iter().chain(workloads::LAB);
        let mark = if usual.any(|usual| usual.name == workload.name) {
            '*'
        } else if intercepted::all().any(|other| other.name == workload.name) {
            '+'
        } else if futures::has(workload) {
            '~'
        } else if workload.repeatable {
            ' '
        } else {
            '!'
        };
        let about = workload.describe(workload.full_size);
        format!("{:16}{mark} {about}\n", workload.name)
    };
    let all = workloads::ALL.iter().chain(futures::all());
    String::from_iter(all.chain(intercepted::all()).map(line))
        + "\n* `ab` and `sweep` run it by default\n\
           ! needs a process of its own: for `run` and `peers` only\n\
           ~ runs futures on gmp and on tokio: for `peers --workload` only, in a checkout\n\
           + measures gmp-intercept: for `peers --workload` only, in a checkout"
}

pub(crate) fn policies() -> anyhow::Result<String> {
    let mut lines = Vec::new();
    for preset in Spec::presets() {
        lines.push(format!("{:14}{}", preset.name(), preset.about()));
        if !preset.changes().is_empty() {
            lines.push(format!("{:14}= go,{}", "", preset.changes()));
        }
    }
    lines.push(
        "\n`ab`, `run` and `peers` also take two names that no key may follow:\n\n\
         default       what a program gets that names none: GMP_POLICY, or tuned written by hand\n\
         go-by-hand    go written by hand, not put together from steps"
            .into(),
    );
    lines.push(
        "\nAny of these keys may follow a preset, as in go,steal=one,global-every=31:\n".into(),
    );
    let go: Spec = "go".parse()?;
    for key in Spec::keys() {
        lines.push(format!("{:14}{}", key.name(), key.about()));
        lines.push(format!(
            "{:14}{}; go has {}",
            "",
            key.values(),
            go.get(key.name())?
        ));
    }
    Ok(lines.join("\n"))
}
