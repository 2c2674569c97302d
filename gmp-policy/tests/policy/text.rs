//! The text form.

use gmp_policy::{Spec, SpecError, Step};

pub(crate) fn spec(text: &str) -> Spec {
    text.parse()
        .unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn refusal(text: &str) -> String {
    text.parse::<Spec>().expect_err(text).to_string()
}

/// Values for each key, as they print.
const VALUES: &[(&str, &[&str])] = &[
    (
        "order",
        &[
            "local+global-batch",
            "steal+netpoll+global-batch+local+run-next+timers",
        ],
    ),
    (
        "without",
        &["none", "steal", "run-next+timers", "netpoll+global-check"],
    ),
    ("global-every", &["1", "2", "31", "never"]),
    ("poll-every", &["1", "7", "never"]),
    ("global-batch", &["1", "3", "1000000"]),
    (
        "global",
        &["fifo", "priority", "deadline", "fair", "mlfq", "shinjuku"],
    ),
    ("ageing", &["1", "5", "never"]),
    ("queue", &["fifo", "lifo"]),
    ("queue-size", &["0", "1", "2", "5", "unbounded"]),
    ("run-next", &["on", "off", "1", "3"]),
    ("spawned", &["next", "local", "global"]),
    ("woken", &["next", "local", "global"]),
    ("yielded", &["local", "global"]),
    ("preempted", &["local", "global"]),
    ("steal", &["half", "one"]),
    ("victims", &["random", "ring", "neighbour", "longest"]),
    ("passes", &["1", "3"]),
    ("spin-limit", &["0%", "100%", "none"]),
    ("spin-base", &["busy", "all"]),
    ("steal-next", &["0s", "250ns", "1ms", "never"]),
    ("slice", &["10us", "1500us", "3600s"]),
    ("join", &["run", "wait"]),
    ("preempt", &["on", "off"]),
    ("levels", &["1", "16"]),
];

/// A preset with some keys changed at random, where that strands no G.
pub(crate) fn random_spec(random: &mut fastrand::Rng) -> Spec {
    let mut spec = random.choice(Spec::presets()).unwrap().spec();
    for _ in 0..random.usize(1..12) {
        let (key, values) = random.choice(VALUES).unwrap();
        spec = spec
            .with(key, random.choice(*values).unwrap())
            .unwrap_or(spec);
    }
    spec
}

#[test]
fn every_value_of_every_key_prints_back_as_it_was_given() {
    let keys = Spec::keys().iter().map(|key| key.name());
    assert!(keys.eq(VALUES.iter().map(|(key, _)| *key)));
    for (key, values) in VALUES {
        for value in *values {
            let text = format!("go,{key}={value}");
            assert_eq!(spec(&text).to_string(), text);
            assert_eq!(spec(&text).get(key).unwrap(), *value);
        }
    }
}

#[test]
fn any_spec_parses_from_what_it_prints() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let original = random_spec(&mut random);
        assert_eq!(spec(&original.to_string()), original);
    }
}

#[test]
fn a_preset_is_go_with_its_changes() {
    let names = Vec::from_iter(Spec::presets().iter().map(|preset| preset.name()));
    assert_eq!(
        names,
        [
            "go",
            "global-fifo",
            "tokio",
            "lifo",
            "priority",
            "deadline",
            "tuned",
            "fair",
            "mlfq",
            "shinjuku"
        ]
    );
    for preset in Spec::presets() {
        assert_eq!(spec(preset.name()), preset.spec());
        let spelled_out = spec(&format!("go,{}", preset.changes()));
        for key in Spec::keys() {
            assert_eq!(preset.spec().get(key.name()), spelled_out.get(key.name()));
        }
    }
}

#[test]
fn spaces_case_and_spelling_do_not_matter() {
    for (typed, clean) in [
        (
            " GO ,\tSteal = ONE , global_every= 31,, ",
            "go,steal=one,global-every=31",
        ),
        ("Global_FIFO\n", "global-fifo"),
        (
            "go,order= Local + Global-Batch",
            "go,order=local+global-batch",
        ),
        (
            "go,slice=0.5 MS,steal-next=3µs",
            "go,slice=500us,steal-next=3us",
        ),
        (
            "go,spin-limit=25,global-every=0",
            "go,spin-limit=25%,global-every=never",
        ),
        ("go,passes=2,steal=one,passes=3", "go,passes=3,steal=one"),
    ] {
        assert_eq!(spec(typed), spec(clean));
        assert_eq!(spec(typed).to_string(), clean);
    }
}

#[test]
fn a_wrong_name_key_or_value_lists_the_right_ones() {
    for text in ["og", "", "steal=one"] {
        let message = refusal(text);
        assert!(message.contains(&format!("{text:?}")), "{message}");
        assert!(Spec::presets().iter().all(|p| message.contains(p.name())));
    }
    let message = refusal("go,stael=one");
    assert!(message.contains("\"stael\""), "{message}");
    assert!(Spec::keys().iter().all(|key| message.contains(key.name())));

    assert_eq!(
        refusal("go,steal=All"),
        "`steal` cannot be \"All\"; it takes half or one"
    );
    assert_eq!(
        refusal("go,steal"),
        "`steal` cannot be \"\"; it takes half or one"
    );
    let message = refusal("go,order=local+globl");
    assert!(Step::ALL.iter().all(|step| message.contains(step.name())));
}

#[test]
fn values_out_of_range_are_refused() {
    let long_order = format!("order={}global-batch", "local+".repeat(32));
    for change in [
        "passes=0",
        "passes=1001",
        "passes=-1",
        "passes=1 0",
        "global-batch=0",
        "queue-size=99999999999999999999999",
        "spin-limit=101%",
        "slice=10",
        "slice=9us",
        "slice=-1ms",
        "slice=nans",
        "slice=1e99s",
        "slice=1h",
        "steal-next=2ms",
        "yielded=next",
        "order=",
        &long_order,
    ] {
        let refused = format!("go,{change}").parse::<Spec>();
        assert!(matches!(refused, Err(SpecError::Value { .. })), "{change}");
    }
}

#[test]
fn an_order_that_could_strand_a_g_is_refused() {
    assert!(refusal("go,without=local").contains("strand a G in a P's own queue"));
    assert!(refusal("go,without=global-batch").contains("strand a G in the global queue"));
    assert!(refusal("global-fifo,queue-size=8").contains("add `local`"));
    for steps in [&[][..], &[Step::Local, Step::GlobalCheck, Step::Steal]] {
        let refused = spec("go").with_order(steps.iter().copied());
        assert!(matches!(refused, Err(SpecError::Strands { .. })));
    }
    // The whole text is judged, so the remedy may come after the cause.
    spec("go,without=local,queue-size=0");
    spec("go,without=global-batch,global-every=1");
}

#[test]
fn an_order_given_in_code_is_the_whole_order() {
    let steps = [Step::Steal, Step::GlobalBatch, Step::Local];
    let reordered = spec("go,without=steal").with_order(steps).unwrap();
    assert_eq!(reordered.order(), steps);
    assert_eq!(reordered.to_string(), "go,order=steal+global-batch+local");
}
