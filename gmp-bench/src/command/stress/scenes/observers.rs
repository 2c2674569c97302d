//! Looking at the runtime while the other scenes change it.

use std::collections::HashSet;

use gmp::diag::Inspector;

use crate::stress::context::{OrShutdown, SceneContext};

/// A dump reads the stacks of parked goroutines, whose wake-ups must survive that.
pub(super) fn dump(cx: &mut SceneContext) {
    let sleepers = cx.spawn(super::timers::sleep);
    let inspector = Inspector::current().unwrap();
    let _recorder = cx.one_in(2).then(|| inspector.record(64));
    inspector.measure_latency(cx.one_in(2));
    for _ in 0..cx.number(1..6) {
        gmp::sleep(cx.short_time());
        let dump = inspector.dump().unwrap();
        let members = dump.groups.iter().flat_map(|group| &group.members);
        let ids = HashSet::<_>::from_iter(members.map(|member| member.id));
        assert_eq!(ids.len(), dump.goroutine_count(), "one was listed twice");
        assert!(ids.contains(&gmp::current_id().unwrap()), "we are missing");
    }
    sleepers.join().or_shutdown();
}
