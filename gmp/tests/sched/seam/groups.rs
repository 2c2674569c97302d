//! Who is in which `SchedGroup`, and what each has used, under policies that know nothing of them.

use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use gmp::chan::bounded;
use gmp::context::{Cancelled, Context};
use gmp::{Builder, GoroutineBuilder, Group, MAX_SCHED_GROUPS, SchedGroup, SchedGroupError};

use super::spin;
use crate::common::fixtures::{MILLISECOND, message, until_parked};
use crate::common::{Count, alone, each_setup, everywhere, join_all, until};

fn current_name() -> Option<String> {
    SchedGroup::current().map(|group| group.name().to_string())
}

fn enter(name: &str) {
    assert!(gmp::set_sched_group(Some(&SchedGroup::new(name, 1))));
}

#[test]
fn every_kind_of_child_inherits_the_group() {
    everywhere(|| {
        assert_eq!(current_name(), None);
        enter("tenant");
        let grandchild = || gmp::spawn(current_name).join().unwrap();
        let runtime = gmp::RuntimeHandle::current().unwrap();
        let names = [
            gmp::spawn(grandchild).join().unwrap(),
            GoroutineBuilder::new()
                .name("named")
                .spawn(current_name)
                .unwrap()
                .join()
                .unwrap(),
            gmp::scope(|scope| scope.spawn(current_name).join().unwrap()),
            gmp::blocking(|| gmp::spawn(current_name)).join().unwrap(),
            runtime.spawn(current_name).unwrap().join().unwrap(),
            gmp::run(current_name),
        ];
        assert!(
            names.iter().all(|name| name.as_deref() == Some("tenant")),
            "{names:?}"
        );
    });
}

#[test]
fn a_builder_or_the_goroutine_itself_chooses_another_group() {
    everywhere(|| {
        enter("parent");
        let name_with =
            |builder: GoroutineBuilder| builder.spawn(current_name).unwrap().join().unwrap();
        let other = GoroutineBuilder::new().sched_group(&SchedGroup::new("other", 1));
        assert_eq!(name_with(other.clone()).unwrap(), "other");
        assert_eq!(name_with(other.no_sched_group()), None);
        let earlier = gmp::spawn(|| (gmp::yield_now(), current_name()).1);
        gmp::set_sched_group(None);
        assert_eq!(current_name(), None);
        assert_eq!(earlier.join().unwrap().unwrap(), "parent");
    });
    assert!(!gmp::set_sched_group(None));
}

#[test]
fn work_that_another_goroutine_spawns_later_is_in_the_group_of_its_caller() {
    everywhere(|| {
        let (sender, names) = bounded(8);
        let callers = [Some("first"), Some("second"), None];
        let become_caller = |name: Option<&str>| match name {
            Some(name) => enter(name),
            None => _ = gmp::set_sched_group(None),
        };
        for caller in callers {
            become_caller(caller);
            let sender = sender.clone();
            let report = move || sender.send((caller, current_name())).unwrap();
            gmp::time::spawn_after(2 * MILLISECOND, report);
        }
        // Each of these waits in the backlog, and the member before it starts it.
        let ran: Result<(), Cancelled> = Group::new(&Context::background()).limit(1).run(|group| {
            group.spawn(|group| {
                for caller in callers {
                    become_caller(caller);
                    let sender = sender.clone();
                    group.spawn(move |_| {
                        sender.send((caller, current_name())).unwrap();
                        Ok(())
                    })?;
                }
                Ok(())
            })
        });
        ran.unwrap();
        for (caller, name) in names.iter().take(6) {
            assert_eq!(caller, name.as_deref());
        }
    });
}

#[test]
fn cpu_time_counts_runs_and_children_but_no_waits() {
    each_setup(|setup| {
        let (group, start) = (SchedGroup::new("counted", 1), Instant::now());
        let (runtime, moved_to) = (setup.unmonitored(1), group.clone());
        runtime.run(move || {
            spin(5 * MILLISECOND);
            gmp::set_sched_group(Some(&moved_to));
            gmp::spawn(|| spin(3 * MILLISECOND)).join().unwrap();
            gmp::sleep(5 * MILLISECOND);
            gmp::blocking(|| std::thread::sleep(5 * MILLISECOND));
            spin(3 * MILLISECOND);
            // The run that is under way counts too.
            assert!(moved_to.cpu_time() >= 6 * MILLISECOND);
        });
        let used = group.cpu_time();
        assert!(used >= 6 * MILLISECOND && used <= start.elapsed() - 15 * MILLISECOND);
    });
}

#[test]
fn dumps_and_metrics_show_each_group_of_their_runtime() {
    let [runtime, other] = [(); 2].map(|()| Builder::new().procs(1).build().unwrap());
    let group = SchedGroup::new("acme\ninc", 7)
        .with_priority(-2)
        .with_cap(0.25);
    let builder = GoroutineBuilder::new().sched_group(&group);
    let (gate, opened) = bounded::<()>(0);
    let parked = [builder.clone(), builder, GoroutineBuilder::new()].map(|builder| {
        let opened = opened.clone();
        let work = move || (spin(MILLISECOND), _ = opened.recv()).0;
        builder.spawn_on(&runtime, work).unwrap()
    });
    parked.iter().for_each(until_parked);

    assert!(other.metrics().sched_groups.is_empty());
    let dump = runtime.dump();
    let [shown] = &dump.runtimes[0].sched_groups[..] else {
        panic!("{dump}");
    };
    let settings = (&*shown.name, shown.weight, shown.priority, shown.cap);
    assert_eq!(settings, ("acme\ninc", 7, -2, Some(0.25)));
    assert_eq!((shown.id, shown.goroutines.waiting), (group.info().id(), 2));
    assert!(shown.cpu_time <= group.cpu_time() && !shown.cpu_time.is_zero());
    let members = dump
        .groups
        .iter()
        .map(|same| (same.sched_group.as_deref(), same.members.len()));
    assert_eq!(Vec::from_iter(members), [(Some("acme\ninc"), 2), (None, 1)]);
    let text = dump.to_string();
    let line = "group \"acme\\ninc\": weight 7, priority -2, cap 25%, 2 goroutines, used ";
    assert!(
        text.contains(line) && text.contains("  in group \"acme\\ninc\"\n"),
        "{text}"
    );
    drop(gate);
    join_all(parked);
}

#[test]
fn settings_out_of_range_are_refused_and_change_nothing() {
    let group = SchedGroup::new("checked", 10_000).with_cap(1.0);
    for weight in [0, 10_001] {
        assert_eq!(
            SchedGroup::try_new("", weight),
            Err(SchedGroupError::Weight(weight))
        );
        assert_eq!(
            group.set_weight(weight),
            Err(SchedGroupError::Weight(weight))
        );
    }
    for share in [0.0, -0.5, 50.0, f64::NAN] {
        assert!(matches!(
            group.set_cap(Some(share)),
            Err(SchedGroupError::Cap(_))
        ));
    }
    assert_eq!(
        (group.info().weight(), group.info().cap()),
        (10_000, Some(1.0))
    );
    let panic = catch_unwind(|| SchedGroup::new("", 0)).unwrap_err();
    assert_eq!(
        message(&*panic),
        "a group's weight must be from 1 to 10000, not 0"
    );
}

#[test]
fn a_group_lasts_while_it_has_a_handle_or_a_goroutine_and_then_makes_room() {
    // The table of groups belongs to the process.
    alone(|| {
        let runtime = Builder::new().procs(2).build().unwrap();
        let (first, stop) = (SchedGroup::new("first", 1).with_cap(0.5), Count::default());
        let (index, id) = (first.info().index(), first.info().id());
        let parent = stop.lend(|stop| {
            join_all((0..200).map(|_| gmp::spawn(gmp::yield_now)));
            gmp::spawn(stop.lend(|stop| (until(|| stop.get() > 0), current_name()).1))
        });
        let parent = GoroutineBuilder::new()
            .sched_group(&first)
            .spawn_on(&runtime, parent);
        let child = parent.unwrap().join().unwrap();
        drop(first);

        let _others = Vec::from_iter((1..MAX_SCHED_GROUPS).map(|_| SchedGroup::new("other", 1)));
        assert_eq!(SchedGroup::try_new("", 1), Err(SchedGroupError::TooMany));
        stop.add();
        assert_eq!(child.join().unwrap().unwrap(), "first");
        until(|| SchedGroup::try_new("", 1).is_ok());
        let last = SchedGroup::new("last", 2);
        assert_eq!((last.info().index(), last.info().cap()), (index, None));
        assert_eq!(last.cpu_time(), Duration::ZERO);
        assert_ne!(last.info().id(), id);
    });
}
