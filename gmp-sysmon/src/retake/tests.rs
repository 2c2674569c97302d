//! The decisions, against a made-up clock and kernel.

use super::*;

const AWAKE: Option<bool> = Some(false);
const ASLEEP: Option<bool> = Some(true);

/// One worker, as time passes. All times are in µs.
struct Scenario {
    history: WorkerHistory,
    start: Instant,
    load: Load,
    config: Config,
    limits: Limits,
    kernel: Kernel,
}

struct Kernel {
    cpu: u64,
    asleep: Option<bool>,
}

impl ThreadStats for Kernel {
    fn cpu_time(&self) -> Option<Duration> {
        self.asleep.map(|_| Duration::from_micros(self.cpu))
    }

    fn is_asleep(&self) -> Option<bool> {
        self.asleep
    }
}

impl Scenario {
    fn new(load: Load, asleep: Option<bool>) -> Self {
        Self {
            history: WorkerHistory::default(),
            start: Instant::now(),
            load,
            config: Config::default(),
            limits: Limits::default(),
            kernel: Kernel { cpu: 0, asleep },
        }
    }

    /// The action at `time`, and when the next is due.
    fn at(&mut self, time: u64, sample: Sample) -> (Option<Action>, Option<u128>) {
        let now = self.start + Duration::from_micros(time);
        let conditions = Conditions {
            now,
            load: self.load,
            config: &self.config,
            limits: self.limits,
        };
        let Decision { action, due } = self.history.decide(sample, conditions, &self.kernel);
        assert!(
            due.is_none_or(|due| due > now),
            "a past deadline would make the monitor spin"
        );
        (action, due.map(|due| (due - self.start).as_micros()))
    }
}

fn running(slice: u64, work_waits: bool) -> Sample {
    Sample::Running { slice, work_waits }
}

fn in_call(call: u64, work_waits: bool) -> Sample {
    Sample::InCall {
        slice: 1,
        call,
        work_waits,
    }
}

fn retake(event: Event) -> Option<Action> {
    Some(Action::Retake(event))
}

#[test]
fn a_hog_is_asked_then_retaken_then_suspended() {
    let mut scenario = Scenario::new(Load::Full, AWAKE);
    let unanswered = Event::Unanswered { asleep: AWAKE };
    assert_eq!(scenario.at(0, running(1, true)), (None, Some(10_000)));
    assert_eq!(scenario.at(9_999, running(1, true)), (None, Some(10_000)));
    assert_eq!(
        scenario.at(10_000, running(1, true)),
        (Some(Action::Ask { slice: 1 }), Some(10_200))
    );
    assert_eq!(scenario.at(10_199, running(1, true)), (None, Some(10_200)));
    scenario.kernel.cpu += 200;
    assert_eq!(scenario.at(10_200, running(1, true)).0, retake(unanswered));
    scenario.history.retaken(unanswered, scenario.start);
    // Each signal is declined.
    let mut now = 10_220;
    for pause in [[20; 64].as_slice(), &[200; 2]].concat() {
        assert_eq!(
            scenario.at(now, Sample::Detached),
            (Some(Action::Suspend), Some((now + pause).into()))
        );
        now += pause;
        assert_eq!(scenario.at(now - 1, Sample::Detached).0, None);
    }
}

#[test]
fn a_worker_that_may_run_on_is_asked_only_once_its_p_is_wanted_or_it_sleeps() {
    for is_wanted in [true, false] {
        let mut scenario = Scenario::new(Load::Full, AWAKE);
        scenario.limits.may_run_on = true;
        for now in [0, 10_000, 20_000] {
            let due = Some((now + 10_000).into());
            assert_eq!(scenario.at(now, running(1, false)), (None, due));
        }
        let now = if is_wanted { 20_400 } else { 30_000 };
        scenario.limits.may_run_on = !is_wanted;
        scenario.kernel.asleep = Some(!is_wanted);
        let ask = Some(Action::Ask { slice: 1 });
        assert_eq!(scenario.at(now, running(1, is_wanted)).0, ask);
    }
}

#[test]
fn limits_take_the_place_of_the_settings_even_in_the_middle_of_a_slice() {
    let mut scenario = Scenario::new(Load::Full, AWAKE);
    scenario.limits.slice = Some(Duration::MAX);
    scenario.at(0, running(1, true));
    assert_eq!(scenario.at(50_000, running(1, true)).0, None);
    scenario.limits.slice = Some(Duration::ZERO);
    scenario.limits.grace = Some(Duration::from_micros(70));
    assert_eq!(
        scenario.at(50_010, running(1, true)),
        (Some(Action::Ask { slice: 1 }), Some(50_080))
    );
    let unanswered = retake(Event::Unanswered { asleep: AWAKE });
    scenario.kernel.cpu += 50;
    assert_eq!(scenario.at(50_080, running(1, true)).0, unanswered);
}

#[test]
fn short_slices_follow_each_other_with_one_round_for_each() {
    let mut scenario = Scenario::new(Load::Full, AWAKE);
    scenario.config = Config::default().time_slice(Duration::from_micros(50));
    scenario.at(0, running(1, true));
    for slice in 1..5 {
        assert_eq!(
            scenario.at(50 * slice, running(slice, true)),
            (Some(Action::Ask { slice }), Some((50 * slice + 50).into()))
        );
    }
}

#[test]
fn a_worker_that_answers_keeps_its_p() {
    let mut scenario = Scenario::new(Load::Full, AWAKE);
    scenario.at(0, running(1, true));
    scenario.at(10_000, running(1, true));
    assert_eq!(scenario.at(10_200, running(2, true)), (None, Some(20_200)));
    assert_eq!(scenario.at(10_300, Sample::Idle), (None, None));
}

#[test]
fn a_refused_retake_is_repeated_ever_more_rarely() {
    let mut scenario = Scenario::new(Load::Light, None);
    scenario.at(0, running(1, false));
    scenario.at(10_000, running(1, false));
    let mut now = 10_200;
    for pause in [200, 400, 800, 1_600, 3_200, 6_400, 10_000, 10_000] {
        assert_eq!(
            scenario.at(now, running(1, false)).0,
            retake(Event::Unanswered { asleep: None })
        );
        now += pause;
        assert_eq!(
            scenario.at(now - 1, running(1, false)),
            (None, Some(now.into()))
        );
    }
}

#[test]
fn an_announced_call_loses_a_needed_p_when_it_is_seen_again() {
    for (load, work_waits) in [(Load::Light, true), (Load::Full, false)] {
        let mut scenario = Scenario::new(load, ASLEEP);
        assert_eq!(scenario.at(0, in_call(1, work_waits)).0, None);
        assert_eq!(
            scenario.at(20, in_call(2, work_waits)).0,
            None,
            "another call"
        );
        assert_eq!(
            scenario.at(40, in_call(2, work_waits)).0,
            retake(Event::InCall { asleep: ASLEEP })
        );
    }
}

#[test]
fn an_announced_call_keeps_a_p_that_nobody_needs_for_10_ms() {
    let mut scenario = Scenario::new(Load::Light, ASLEEP);
    scenario.at(0, running(1, false));
    scenario.at(5_000, in_call(1, false));
    assert_eq!(
        scenario.at(10_000, in_call(1, false)).0,
        Some(Action::Ask { slice: 1 })
    );
    assert_eq!(scenario.at(14_999, in_call(1, false)), (None, Some(15_000)));
    assert_eq!(
        scenario.at(15_000, in_call(1, false)).0,
        retake(Event::InCall { asleep: ASLEEP })
    );
}

#[test]
fn a_stream_of_short_calls_is_retaken_once_its_slice_is_over() {
    let mut scenario = Scenario::new(Load::Full, AWAKE);
    assert_eq!(scenario.at(0, in_call(1, true)), (None, Some(10_000)));
    assert_eq!(
        scenario.at(10_000, in_call(2, true)).0,
        Some(Action::Ask { slice: 1 })
    );
    assert_eq!(
        scenario.at(10_020, in_call(3, true)).0,
        retake(Event::InCall { asleep: AWAKE })
    );
}

#[test]
fn an_unannounced_sleep_is_found_at_once_but_only_while_work_waits() {
    let mut scenario = Scenario::new(Load::Full, ASLEEP);
    scenario.at(0, running(1, false));
    assert_eq!(scenario.at(400, running(1, false)), (None, Some(10_000)));
    assert_eq!(scenario.at(800, running(1, true)), (None, Some(850)));
    assert_eq!(scenario.at(850, running(1, true)).0, retake(Event::Asleep));
}

#[test]
fn neither_a_descheduled_thread_nor_a_brief_wait_is_a_sleep() {
    let mut descheduled = Scenario::new(Load::Full, AWAKE);
    let mut fitful = Scenario::new(Load::Full, ASLEEP);
    for time in (0..10_000).step_by(100) {
        fitful.kernel.cpu += 5;
        assert_eq!(descheduled.at(time, running(1, true)).0, None);
        assert_eq!(fitful.at(time, running(1, true)).0, None);
    }
}

#[test]
fn a_sleeping_worker_of_an_idle_host_is_checked_rarely_and_in_any_round_past_halfway() {
    for sample in [Sample::Detached, Sample::Blocking { slice: 1 }] {
        let mut scenario = Scenario::new(Load::Idle, ASLEEP);
        assert_eq!(scenario.at(0, sample), (None, Some(10_000)));
        assert_eq!(scenario.at(4_000, sample), (None, Some(10_000)));
        assert_eq!(scenario.at(6_000, sample), (None, Some(16_000)));
        // It has only gone from one call to the next.
        scenario.kernel.cpu += 20;
        assert_eq!(scenario.at(500_000, sample), (None, Some(600_000)));
        // A host that gets busy has it checked at once.
        scenario.load = Load::Light;
        assert_eq!(scenario.at(520_000, sample), (None, Some(530_000)));
    }
}

#[test]
fn a_detached_worker_that_sleeps_is_suspended_only_after_it_burns_again() {
    let mut scenario = Scenario::new(Load::Full, ASLEEP);
    assert_eq!(scenario.at(0, Sample::Detached), (None, Some(1_000)));
    assert_eq!(
        scenario.at(900_000, Sample::Detached),
        (None, Some(910_000))
    );
    scenario.kernel = Kernel {
        cpu: 5_000,
        asleep: AWAKE,
    };
    assert_eq!(
        scenario.at(910_000, Sample::Detached),
        (None, Some(910_200))
    );
    scenario.kernel.cpu += 199;
    assert_eq!(scenario.at(910_200, Sample::Detached).0, None);
    scenario.kernel.cpu += 1;
    assert_eq!(
        scenario.at(910_400, Sample::Detached).0,
        Some(Action::Suspend)
    );
    scenario.kernel = Kernel {
        cpu: 9_000,
        asleep: ASLEEP,
    };
    assert_eq!(
        scenario.at(910_600, Sample::Detached).0,
        None,
        "asleep again"
    );
}

#[test]
fn a_thread_that_the_kernel_says_nothing_of_is_never_suspended() {
    let mut scenario = Scenario::new(Load::Full, None);
    scenario
        .history
        .retaken(Event::Unanswered { asleep: AWAKE }, scenario.start);
    assert_eq!(scenario.at(1_000, Sample::Detached), (None, None));
}

#[test]
fn a_worker_that_is_expected_to_block_is_asked_only_once_it_has_computed() {
    let mut scenario = Scenario::new(Load::Full, ASLEEP);
    let blocking = |slice| Sample::Blocking { slice };
    assert_eq!(scenario.at(0, blocking(1)), (None, Some(1_000)));
    scenario.kernel.cpu += 999;
    for (now, next) in [(1, 2), (2, 4), (4, 8), (8, 16), (16, 26)] {
        let due = Some(1_000 * next);
        assert_eq!(scenario.at(1_000 * now, blocking(1)), (None, due));
    }
    assert_eq!(scenario.at(17_000, blocking(2)), (None, Some(18_000)));
    scenario.kernel.cpu += 999;
    assert_eq!(scenario.at(18_000, blocking(2)).0, None, "a new slice");
    scenario.kernel.cpu += 1;
    let ask = Some(Action::Ask { slice: 2 });
    assert_eq!(scenario.at(19_000, blocking(2)).0, ask);
}

#[test]
fn a_block_is_early_by_the_cpu_time_of_its_own_slice() {
    for (used, is_early) in [(500, true), (1_000, false)] {
        let mut scenario = Scenario::new(Load::Full, ASLEEP);
        scenario.kernel.cpu = 70_000;
        scenario.at(0, running(1, false));
        scenario.at(400, running(1, false));
        scenario.kernel.cpu += used;
        scenario.at(9_000, running(1, false));
        assert_eq!(
            scenario.history.has_blocked_early(&scenario.kernel),
            is_early
        );
    }
}

#[test]
fn a_worker_that_waits_for_a_core_keeps_its_p_for_a_while() {
    for gets_a_core in [true, false] {
        let mut scenario = Scenario::new(Load::Full, AWAKE);
        scenario.at(0, running(1, true));
        assert_eq!(
            scenario.at(10_000, running(1, true)).0,
            Some(Action::Ask { slice: 1 })
        );
        assert_eq!(scenario.at(10_200, running(1, true)).0, None);
        let (cpu, then) = if gets_a_core {
            (100, 10_600)
        } else {
            (0, 20_200)
        };
        scenario.kernel.cpu += cpu;
        assert_eq!(
            scenario.at(then, running(1, true)).0,
            retake(Event::Unanswered { asleep: AWAKE })
        );
    }
}

#[test]
fn a_block_after_many_slices_is_found_one_round_later() {
    let mut scenario = Scenario::new(Load::Full, AWAKE);
    for slice in 0..20 {
        assert_eq!(scenario.at(400 * slice, running(slice, true)).0, None);
    }
    scenario.kernel.asleep = ASLEEP;
    assert_eq!(scenario.at(8_000, running(20, true)), (None, Some(18_000)));
    assert_eq!(scenario.at(8_400, running(20, true)), (None, Some(8_450)));
    assert_eq!(
        scenario.at(8_450, running(20, true)).0,
        retake(Event::Asleep)
    );
}
