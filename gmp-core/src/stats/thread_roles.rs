//! Which threads of the process are known not to wake a G of their own accord.
//!
//! A thread is known by its kernel id. Its name would not do, since a thread
//! that a G starts inherits the M's.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::context::with_context;
use crate::goroutine::WeakG;
use crate::util::lock;

static ROLES: Mutex<BTreeMap<i32, Role>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The role that this thread keeps until it ends.
    static ROLE: OnceCell<RoleGuard> = const { OnceCell::new() };
    static IS_CLASSIFIED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// An M, which does nothing while it sleeps in the kernel.
    Machine,
    /// It never wakes a G.
    Ignored,
    /// It looks at Ms, as a monitor's thread does, but has not promised never to wake a G.
    Monitor,
    /// It is in `run`, until this G ends.
    Caller(WeakG),
}

/// Tells the deadlock detector that the calling thread will never wake or spawn
/// a goroutine, as a watchdog or an exporter of metrics does not.
///
/// While the process has any other thread of its own, no deadlock is reported,
/// since that thread might yet end it. In a goroutine this does nothing.
pub fn ignore_this_thread() {
    if with_context(|context| context.is_none()) {
        // It fails only on a thread that is ending anyway.
        let _ = ROLE.try_with(|role| {
            let thread = role.get_or_init(|| RoleGuard::new(Role::Ignored)).thread;
            if let Some(role @ Role::Monitor) = lock(&ROLES).get_mut(&thread) {
                *role = Role::Ignored;
            }
        });
    }
}

/// Takes the calling thread for a monitor's, unless it has a role already.
pub(crate) fn note_monitor_thread() {
    if with_context(|context| context.is_some()) || IS_CLASSIFIED.replace(true) {
        return;
    }
    if !lock(&ROLES).contains_key(&kernel_thread_id()) {
        let _ = ROLE.try_with(|role| _ = role.set(RoleGuard::new(Role::Monitor)));
    }
}

fn kernel_thread_id() -> i32 {
    #[cfg(target_os = "linux")]
    return nix::unistd::gettid().as_raw();
    #[cfg(not(target_os = "linux"))]
    0
}

/// Gives the thread that made it a role, until it is dropped.
pub(crate) struct RoleGuard {
    thread: i32,
    before: Option<Role>,
}

impl RoleGuard {
    pub(crate) fn new(role: Role) -> Self {
        let thread = kernel_thread_id();
        let before = lock(&ROLES).insert(thread, role);
        Self { thread, before }
    }
}

impl Drop for RoleGuard {
    fn drop(&mut self) {
        let mut roles = lock(&ROLES);
        match self.before {
            Some(role) => roles.insert(self.thread, role),
            None => roles.remove(&self.thread),
        };
    }
}

/// Every thread that has a role, by kernel id.
pub(crate) fn thread_roles() -> BTreeMap<i32, Role> {
    lock(&ROLES).clone()
}
