//! The decisions, against a made-up clock and kernel.

use super::*;

const AWAKE: Option<bool> = Some(false);
const ASLEEP: Option<bool> = Some(true);

/// One worker's story. All times are in µs.
struct Story {
    watch: Watch,
    start: Instant,
    load: Load,
    kernel: Kernel,
}

struct Kernel {
    cpu: u64,
    asleep: Option<bool>,
}

impl Probe for Kernel {
    fn cpu_time(&self) -> Option<Duration> {
        self.asleep.map(|_| Duration::from_micros(self.cpu))
    }

    fn is_asleep(&self) -> Option<bool> {
        self.asleep
    }
}

impl Story {
    fn new(load: Load, asleep: Option<bool>) -> Self {
        Self {
            watch: Watch::default(),
            start: Instant::now(),
            load,
            kernel: Kernel { cpu: 0, asleep },
        }
    }

    /// The action at `time`, and when the next is due.
    fn at(&mut self, time: u64, sample: Sample) -> (Option<Action>, Option<u128>) {
        let now = self.start + Duration::from_micros(time);
        let moment = Moment {
            now,
            load: self.load,
            config: &Config::default(),
        };
        let Decision { action, due } = self.watch.decide(sample, moment, &self.kernel);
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
    let mut story = Story::new(Load::Full, AWAKE);
    let unanswered = Event::Unanswered { asleep: AWAKE };
    assert_eq!(story.at(0, running(1, true)), (None, Some(10_000)));
    assert_eq!(story.at(9_999, running(1, true)), (None, Some(10_000)));
    assert_eq!(
        story.at(10_000, running(1, true)),
        (Some(Action::Ask { slice: 1 }), Some(10_200))
    );
    assert_eq!(story.at(10_199, running(1, true)), (None, Some(10_200)));
    assert_eq!(story.at(10_200, running(1, true)).0, retake(unanswered));
    story.watch.retaken(unanswered, story.start);
    assert_eq!(
        story.at(10_220, Sample::Detached),
        (Some(Action::Suspend), Some(10_420))
    );
    assert_eq!(story.at(10_300, Sample::Detached).0, None);
    assert_eq!(
        story.at(10_420, Sample::Detached).0,
        Some(Action::Suspend),
        "declined, so again"
    );
}

#[test]
fn a_worker_that_answers_keeps_its_permit() {
    let mut story = Story::new(Load::Full, AWAKE);
    story.at(0, running(1, true));
    story.at(10_000, running(1, true));
    assert_eq!(story.at(10_200, running(2, true)), (None, Some(20_200)));
    assert_eq!(story.at(10_300, Sample::Idle), (None, None));
}

#[test]
fn a_refused_retake_is_repeated_ever_more_rarely() {
    let mut story = Story::new(Load::Light, None);
    story.at(0, running(1, false));
    story.at(10_000, running(1, false));
    let mut now = 10_200;
    for pause in [200, 400, 800, 1_600, 3_200, 6_400, 10_000, 10_000] {
        assert_eq!(
            story.at(now, running(1, false)).0,
            retake(Event::Unanswered { asleep: None })
        );
        now += pause;
        assert_eq!(
            story.at(now - 1, running(1, false)),
            (None, Some(now.into()))
        );
    }
}

#[test]
fn an_announced_call_loses_a_needed_permit_at_the_second_sighting() {
    for (load, work_waits) in [(Load::Light, true), (Load::Full, false)] {
        let mut story = Story::new(load, ASLEEP);
        assert_eq!(story.at(0, in_call(1, work_waits)).0, None);
        assert_eq!(story.at(20, in_call(2, work_waits)).0, None, "another call");
        assert_eq!(
            story.at(40, in_call(2, work_waits)).0,
            retake(Event::InCall { asleep: ASLEEP })
        );
    }
}

#[test]
fn an_announced_call_keeps_a_permit_that_nobody_needs_for_10_ms() {
    let mut story = Story::new(Load::Light, ASLEEP);
    story.at(0, running(1, false));
    story.at(5_000, in_call(1, false));
    assert_eq!(
        story.at(10_000, in_call(1, false)).0,
        Some(Action::Ask { slice: 1 })
    );
    assert_eq!(story.at(14_999, in_call(1, false)), (None, Some(15_000)));
    assert_eq!(
        story.at(15_000, in_call(1, false)).0,
        retake(Event::InCall { asleep: ASLEEP })
    );
}

#[test]
fn a_stream_of_short_calls_is_retaken_once_its_slice_is_over() {
    let mut story = Story::new(Load::Full, AWAKE);
    assert_eq!(story.at(0, in_call(1, true)), (None, Some(10_000)));
    assert_eq!(
        story.at(10_000, in_call(2, true)).0,
        Some(Action::Ask { slice: 1 })
    );
    assert_eq!(
        story.at(10_020, in_call(3, true)).0,
        retake(Event::InCall { asleep: AWAKE })
    );
}

#[test]
fn an_unannounced_sleep_is_found_at_once_but_only_while_work_waits() {
    let mut story = Story::new(Load::Full, ASLEEP);
    story.at(0, running(1, false));
    assert_eq!(story.at(400, running(1, false)), (None, Some(10_000)));
    assert_eq!(story.at(800, running(1, true)), (None, Some(850)));
    assert_eq!(story.at(850, running(1, true)).0, retake(Event::Asleep));
}

#[test]
fn neither_a_descheduled_thread_nor_a_brief_wait_is_a_sleep() {
    let mut descheduled = Story::new(Load::Full, AWAKE);
    let mut fitful = Story::new(Load::Full, ASLEEP);
    for time in (0..10_000).step_by(100) {
        fitful.kernel.cpu += 5;
        assert_eq!(descheduled.at(time, running(1, true)).0, None);
        assert_eq!(fitful.at(time, running(1, true)).0, None);
    }
}

#[test]
fn a_detached_sleeper_is_suspended_only_after_it_burns_again() {
    let mut story = Story::new(Load::Full, ASLEEP);
    assert_eq!(story.at(0, Sample::Detached), (None, Some(1_000)));
    assert_eq!(story.at(900_000, Sample::Detached), (None, Some(910_000)));
    story.kernel = Kernel {
        cpu: 5_000,
        asleep: AWAKE,
    };
    assert_eq!(story.at(910_000, Sample::Detached), (None, Some(910_200)));
    story.kernel.cpu += 199;
    assert_eq!(story.at(910_200, Sample::Detached).0, None);
    story.kernel.cpu += 1;
    assert_eq!(story.at(910_400, Sample::Detached).0, Some(Action::Suspend));
    story.kernel = Kernel {
        cpu: 9_000,
        asleep: ASLEEP,
    };
    assert_eq!(story.at(910_600, Sample::Detached).0, None, "asleep again");
}

#[test]
fn a_thread_that_the_kernel_says_nothing_of_is_never_suspended() {
    let mut story = Story::new(Load::Full, None);
    story
        .watch
        .retaken(Event::Unanswered { asleep: AWAKE }, story.start);
    assert_eq!(story.at(1_000, Sample::Detached), (None, None));
}
