//! The scenes. Each is a few goroutines that use one part of gmp and check what
//! they get. None waits for another scene, and each must survive a shutdown at
//! any of its waits.
//!
//! They also run in shared mode, so none may hold anything from a thread-local
//! across a wait.

mod channels;
mod goroutines;
mod locks;
mod observers;
mod sockets;
mod std_descriptors;
mod std_locks;
mod threads;
mod timers;

use anyhow::{Context, Result};

use super::context::SceneContext;

#[derive(Debug)]
pub(super) struct Scene {
    pub(super) name: &'static str,
    pub(super) run: fn(&mut SceneContext),
}

const fn scene(name: &'static str, run: fn(&mut SceneContext)) -> Scene {
    Scene { name, run }
}

pub(super) static ALL: &[Scene] = &[
    scene("tree", goroutines::tree),
    scene("burst", goroutines::burst),
    scene("scope", goroutines::scope),
    scene("group", goroutines::group),
    scene("locals", goroutines::locals),
    scene("panics", goroutines::panics),
    scene("leftovers", goroutines::leftovers),
    scene("park", goroutines::park),
    scene("channel", channels::channel),
    scene("select", channels::select),
    scene("pingpong", channels::pingpong),
    scene("mutex", locks::mutex),
    scene("rwlock", locks::rwlock),
    scene("condvar", locks::condvar),
    scene("semaphore", locks::semaphore),
    scene("barrier", locks::barrier),
    scene("sleep", timers::sleep),
    scene("timer", timers::timer),
    scene("delayed", timers::delayed),
    scene("cancel", timers::cancel),
    scene("tcp", sockets::tcp),
    scene("unix", sockets::unix),
    scene("blocking", threads::blocking),
    scene("hogs", threads::hogs),
    scene("idle-p", threads::idle_p),
    scene("locked", threads::locked),
    scene("thread-locals", threads::thread_locals),
    scene("resize", threads::resize),
    scene("dump", observers::dump),
    scene("std-mutex", std_locks::mutex),
    scene("std-rwlock", std_locks::rwlock),
    scene("std-condvar", std_locks::condvar),
    scene("std-channel", std_locks::channel),
    scene("std-park", std_locks::park),
    scene("std-sleep", std_locks::sleep),
];

/// The scenes that need `--intercept`.
pub(super) static PARKING: &[Scene] = &[
    scene("std-tcp", std_descriptors::tcp),
    scene("std-unix", std_descriptors::unix),
    scene("std-pipe", std_descriptors::pipe),
    scene("std-poll", std_descriptors::poll),
    scene("std-cancel", std_descriptors::cancel),
    scene("std-leftovers", std_descriptors::leftovers),
];

pub(super) fn find(name: &str) -> Result<&'static Scene> {
    let is_it = |scene: &&Scene| scene.name.eq_ignore_ascii_case(name.trim());
    ALL.iter().chain(PARKING).find(is_it).with_context(|| {
        let names = Vec::from_iter(ALL.iter().chain(PARKING).map(|scene| scene.name));
        format!("the scenes are {}", names.join(", "))
    })
}
