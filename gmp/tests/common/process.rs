//! What Linux says of this process. For tests that run [`alone`](super::alone).

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::time::ClockId;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// In private mode, `thread::current()` names the goroutine instead.
pub(crate) fn kernel_thread() -> i32 {
    nix::unistd::gettid().as_raw()
}

pub(crate) fn thread_exists(id: i32) -> bool {
    Path::new(&format!("/proc/self/task/{id}")).exists()
}

/// Whether that thread has a core or waits for one.
pub(crate) fn is_running(id: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/self/task/{id}/status"));
    status.unwrap().contains("State:\tR")
}

/// How many threads have a name that starts with `prefix`.
pub(crate) fn threads_named(prefix: &str) -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|name| name.starts_with(prefix)).count()
}

/// How many threads run goroutines, in all runtimes.
pub(crate) fn machines() -> usize {
    threads_named("gmp-m")
}

/// Of all its threads together.
pub(crate) fn cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap().into()
}

/// A system call and, to single some of its uses out, an argument's index and value.
pub(crate) type Call = (libc::c_long, Option<(u8, u32)>);

/// Has the kernel answer these system calls with `errno`, on every thread from now on, as an old
/// kernel does, or one at a limit that only the whole machine could set.
pub(crate) fn fail_system_calls(calls: &[Call], errno: i32) {
    filter_system_calls(calls, SeccompAction::Errno(errno as u32));
}

/// Has the kernel kill the process if any thread makes one of these system calls from now on.
pub(crate) fn kill_on_system_calls(calls: &[Call]) {
    filter_system_calls(calls, SeccompAction::KillProcess);
}

fn filter_system_calls(calls: &[Call], action: SeccompAction) {
    let has = |(index, value): (u8, u32)| {
        let (length, equal) = (SeccompCmpArgLen::Dword, SeccompCmpOp::Eq);
        let condition = SeccompCondition::new(index, length, equal, value.into());
        SeccompRule::new(vec![condition.unwrap()]).unwrap()
    };
    let rules = calls
        .iter()
        .map(|&(call, argument)| (call, Vec::from_iter(argument.map(has))));
    let filter = SeccompFilter::new(
        rules.collect(),
        SeccompAction::Allow,
        action,
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    seccompiler::apply_filter_all_threads(&program).unwrap();
}

/// From now on the system refuses this process any more threads.
pub(crate) fn refuse_threads() {
    let calls = [(libc::SYS_clone, None), (libc::SYS_clone3, None)];
    fail_system_calls(&calls, libc::EAGAIN);
}
