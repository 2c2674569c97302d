//! Which threads of the process are known not to wake a G of their own accord.
//!
//! A thread is known by its kernel id. Its name would not do, since a thread
//! that a G starts inherits the M's.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;

use crate::context::with_context;
use crate::goroutine::Sighting;
use crate::util::lock;

static ROLES: Mutex<BTreeMap<i32, Role>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The role that this thread keeps until it ends.
    static LASTING: OnceCell<Enrolment> = const { OnceCell::new() };
    static HAS_WATCHED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    /// An M, which does nothing while it sleeps in the kernel.
    Machine,
    /// It never wakes a G.
    Bystander,
    /// It looks at Ms, as a monitor's thread does, but has not promised never to wake a G.
    Monitor,
    /// It is in `run`, until this G ends.
    Caller(Sighting),
}

/// Tells the deadlock detector that the calling thread will never wake or spawn
/// a goroutine, as a watchdog or an exporter of metrics does not.
///
/// While the process has any other thread of its own, no deadlock is reported,
/// since that thread might yet end it. In a goroutine this does nothing.
pub fn ignore_this_thread() {
    if with_context(|context| context.is_none()) {
        // It fails only on a thread that is ending anyway.
        let _ = LASTING.try_with(|lasting| {
            let thread = lasting
                .get_or_init(|| Enrolment::new(Role::Bystander))
                .thread;
            if let Some(role @ Role::Monitor) = lock(&ROLES).get_mut(&thread) {
                *role = Role::Bystander;
            }
        });
    }
}

/// Takes the calling thread for a monitor's, unless it has a role already.
pub(crate) fn note_monitor_thread() {
    if with_context(|context| context.is_some()) || HAS_WATCHED.replace(true) {
        return;
    }
    if !lock(&ROLES).contains_key(&kernel_thread_id()) {
        let _ = LASTING.try_with(|lasting| _ = lasting.set(Enrolment::new(Role::Monitor)));
    }
}

fn kernel_thread_id() -> i32 {
    #[cfg(target_os = "linux")]
    return nix::unistd::gettid().as_raw();
    #[cfg(not(target_os = "linux"))]
    0
}

/// Gives the thread that made it a role, until it is dropped.
pub(crate) struct Enrolment {
    thread: i32,
    before: Option<Role>,
}

impl Enrolment {
    pub(super) fn new(role: Role) -> Self {
        let thread = kernel_thread_id();
        let before = lock(&ROLES).insert(thread, role);
        Self { thread, before }
    }

    pub(crate) fn of_machine() -> Self {
        Self::new(Role::Machine)
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        let mut roles = lock(&ROLES);
        match self.before {
            Some(role) => roles.insert(self.thread, role),
            None => roles.remove(&self.thread),
        };
    }
}

/// What each thread is stuck at. Two equal ones mean that none has moved between them.
#[derive(PartialEq, Eq)]
pub(super) struct Census {
    threads: Vec<(i32, u64)>,
    /// One of them is a [`Role::Monitor`], which might yet wake a G.
    pub(super) has_monitor_thread: bool,
}

impl Census {
    /// `None` if any thread is unknown or at work, or there is no `/proc` to tell.
    pub(super) fn take() -> Option<Self> {
        // In this order: a thread that was enrolled before the count, and exists
        // after it, is among those counted.
        let roles = lock(&ROLES).clone();
        let process = fs::read_to_string("/proc/self/status").ok()?;
        if field(&process, "Threads:")?.parse() != Ok(roles.len()) {
            return None;
        }
        let stuck = |(thread, role)| Some((thread, stuck_at(thread, role)?));
        Some(Self {
            has_monitor_thread: roles.values().any(|role| matches!(role, Role::Monitor)),
            threads: roles.into_iter().map(stuck).collect::<Option<_>>()?,
        })
    }
}

fn stuck_at(thread: i32, role: Role) -> Option<u64> {
    let status = fs::read(format!("/proc/self/task/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    match role {
        Role::Machine if field(&status, "State:")?.starts_with('S') => {
            field(&status, "voluntary_ctxt_switches:")?.parse().ok()
        }
        Role::Machine => None,
        Role::Bystander | Role::Monitor => Some(0),
        Role::Caller(g) => (!g.has_result()).then(|| g.id()),
    }
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    let value = status.lines().find_map(|line| line.strip_prefix(name));
    value.map(str::trim)
}
