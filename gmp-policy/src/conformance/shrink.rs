//! Cutting a failing case down.

use std::time::Duration;

use super::case::Case;
use crate::sim::script::{Action, FOR_EVER, Input, Work};
use crate::sim::{Costs, Script};

/// Takes one simplification after another, as long as the case `still_fails`.
/// Each makes something smaller and nothing larger, so this ends.
pub(super) fn shrink(mut case: Case, mut still_fails: impl FnMut(&Case) -> bool) -> Case {
    // Those that were of no use a moment ago are tried again only in the next round.
    let mut skipped = 0;
    loop {
        let mut candidates = simpler_cases(&case).into_iter().enumerate().skip(skipped);
        match candidates.find(|(_, simpler)| still_fails(simpler)) {
            Some(found) => (skipped, case) = found,
            None if skipped == 0 => return case,
            None => skipped = 0,
        }
    }
}

fn simpler_cases(case: &Case) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |change: &dyn Fn(&mut Case)| {
        cases.push(case.clone());
        change(cases.last_mut().expect("just pushed"));
    };
    let inputs = || case.scenario.inputs.iter().enumerate();
    for (index, _) in inputs() {
        add(&|case| drop(case.scenario.inputs.remove(index)));
    }
    for procs in 1..case.simulation.procs {
        add(&|case| case.simulation.procs = procs);
    }
    if case.simulation.costs != Costs::default() {
        add(&|case| case.simulation.costs = Costs::default());
    }
    for (index, (time, input)) in inputs() {
        let earliest = index
            .checked_sub(1)
            .map_or(Duration::ZERO, |i| case.scenario.inputs[i].0);
        if *time > earliest {
            add(&|case| case.scenario.inputs[index].0 = earliest);
        }
        let simpler_inputs = match input {
            Input::Spawn(script) => Vec::from_iter(simpler_scripts(script).map(Input::Spawn)),
            Input::Resize(procs) => Vec::from_iter((1..*procs).map(Input::Resize)),
            Input::Signal(_) | Input::Stop => Vec::new(),
        };
        for input in simpler_inputs {
            add(&|case| case.scenario.inputs[index].1 = input.clone());
        }
    }
    cases
}

fn simpler_scripts(script: &Script) -> std::vec::IntoIter<Script> {
    let with = |index: usize, replacement: &[Action]| {
        let (before, after) = (&script.actions[..index], &script.actions[index + 1..]);
        let actions = before.iter().chain(replacement).chain(after).cloned();
        let empty = Script {
            actions: Default::default(),
            ..script.clone()
        };
        actions.fold(empty, Script::then)
    };
    let mut scripts = Vec::from_iter((0..script.actions.len()).map(|index| with(index, &[])));
    for (index, action) in script.actions.iter().enumerate() {
        match action {
            Action::Spawn(child) => scripts.push(child.clone()),
            Action::Repeat(_, body) => scripts.push(with(index, &body.actions)),
            _ => {}
        }
        let simpler = simpler_actions(action).into_iter();
        scripts.extend(simpler.map(|action| with(index, &[action])));
    }
    if script.priority != 0 {
        scripts.push(script.clone().priority(0));
    }
    if script.deadline.is_some() {
        scripts.push(Script {
            deadline: None,
            ..script.clone()
        });
    }
    if script.group.is_some() {
        scripts.push(Script {
            group: None,
            ..script.clone()
        });
    }
    scripts.into_iter()
}

fn simpler_actions(action: &Action) -> Vec<Action> {
    let shorter = |time: Duration| {
        let round = [1, 10, 100].map(Duration::from_micros).into_iter();
        round.filter(move |round| *round < time)
    };
    match action {
        Action::Work(kind, time) => {
            let plainer =
                (*kind == Work::Hog).then_some(Action::Work(Work::WithCheckpoints, *time));
            let shorter = shorter(*time).map(|time| Action::Work(*kind, time));
            plainer.into_iter().chain(shorter).collect()
        }
        Action::Pause(pause, time) => shorter(*time).map(|t| Action::Pause(*pause, t)).collect(),
        Action::Spawn(child) => simpler_scripts(child).map(Action::Spawn).collect(),
        Action::Repeat(times, body) => {
            let fewer = match *times {
                FOR_EVER => Vec::new(),
                times => vec![times / 2, times - 1 - times / 8, times - 1],
            };
            let fewer = fewer
                .into_iter()
                .map(|times| Action::Repeat(times, body.clone()));
            let plainer = simpler_scripts(body).map(|body| Action::Repeat(*times, body));
            fewer.chain(plainer).collect()
        }
        Action::Yield
        | Action::Join
        | Action::Signal(_)
        | Action::Wait(_)
        | Action::SetGroup(_)
        | Action::SetPriority(_) => Vec::new(),
    }
}
