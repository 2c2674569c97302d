//! The source has the shape that the front page describes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// From the bottom up. A module may name only those before it.
const LAYERS: [&str; 17] = [
    "util",
    "protocol",
    "policy",
    "steplog",
    "tls",
    "context",
    "goroutine",
    "config",
    "stats",
    "clock",
    "poller",
    "monitor",
    "processor",
    "sched",
    "machine",
    "diag",
    "api",
];

/// An item that modules below it may name.
struct Exception {
    item: &'static str,
    named_by: &'static [&'static str],
}

const EXCEPTIONS: [Exception; 6] = [
    // A stack holds the state of the G that is on it, and that G's record holds the stack.
    Exception {
        item: "goroutine::RunState",
        named_by: &["context"],
    },
    // A running G reaches its M through its stack: to call it, and for the record of a new G.
    Exception {
        item: "machine::DynMachine",
        named_by: &["context"],
    },
    Exception {
        item: "goroutine::GCache",
        named_by: &["context"],
    },
    // An M runs Gs and calls the scheduler, and these point back to it: a G to the M that runs it or
    // that it is locked to, a P to its holder, and the scheduler and its monitor to every M.
    Exception {
        item: "machine::MachineShared",
        named_by: &["context", "goroutine", "monitor", "processor", "sched"],
    },
    // The scheduler holds Gs, and a G that any thread wakes must find its scheduler.
    Exception {
        item: "sched::with_scheduler",
        named_by: &["goroutine"],
    },
    // The scheduler holds its monitor, which calls back into it.
    Exception {
        item: "sched::WeakScheduler",
        named_by: &["monitor"],
    },
];

/// Each source file's path under `src`, and its code without comments.
fn sources() -> Vec<(String, String)> {
    let files = WalkDir::new(SOURCES).into_iter().map(Result::unwrap);
    let read = |path: &Path| {
        let text = fs::read_to_string(path).unwrap();
        let code = text.lines().map(|line| line.split("//").next().unwrap());
        let name = path.strip_prefix(SOURCES).unwrap().to_str().unwrap();
        (name.to_owned(), code.collect::<Vec<_>>().join("\n"))
    };
    files
        .filter(|file| file.file_type().is_file())
        .map(|file| read(file.path()))
        .collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

/// Each `module::item` that `code` names from the crate's root.
fn paths_from_root(code: &str) -> Vec<(&str, &str)> {
    let mut paths = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let module = words(rest).next().unwrap();
        assert!(rest.starts_with(module), "one `use` names several modules");
        match rest[module.len()..].strip_prefix("::") {
            Some(list) if list.starts_with('{') => {
                let items = words(list.split('}').next().unwrap());
                paths.extend(items.map(|item| (module, item)));
            }
            Some(item) => paths.push((module, words(item).next().unwrap())),
            None => paths.push((module, "self")),
        }
    }
    paths
}

#[test]
fn no_module_names_a_layer_above_it() {
    let layer = |module: &str| LAYERS.iter().position(|&layer| layer == module);
    let mut upward = BTreeSet::new();
    for (file, code) in sources().iter().filter(|(file, _)| file != "lib.rs") {
        let module = words(file).next().unwrap();
        let own = layer(module).unwrap_or_else(|| panic!("{file} is in no layer"));
        // So many steps up would reach the root, and get round this check.
        let depth = file.trim_end_matches("/mod.rs").split('/').count();
        let to_root = format!("\nuse {}", "super::".repeat(depth));
        assert!(
            !code.contains(&to_root),
            "{file} must start that path at `crate`"
        );
        for (named, item) in paths_from_root(code) {
            let other =
                layer(named).unwrap_or_else(|| panic!("{file} names `{named}` without its module"));
            if other > own {
                upward.insert(format!("{module} names {named}::{item}"));
            }
        }
    }
    let allowed = EXCEPTIONS.iter().flat_map(|exception| {
        let describe = |module| format!("{module} names {}", exception.item);
        exception.named_by.iter().map(describe)
    });
    assert_eq!(upward, allowed.collect());
}

#[test]
fn unsafe_code_is_in_few_files_and_not_in_the_loop() {
    let has_unsafe = |(_, code): &(String, String)| words(code).any(|word| word == "unsafe");
    let files = Vec::from_iter(
        sources()
            .into_iter()
            .filter(has_unsafe)
            .map(|(file, _)| file),
    );
    assert!(files.len() <= 15, "{files:#?}");
    let in_the_scheduler =
        |file: &&String| file.starts_with("machine/") || file.starts_with("sched/");
    assert_eq!(
        Vec::from_iter(files.iter().filter(in_the_scheduler)),
        ["machine/suspend.rs"]
    );
}

#[test]
fn the_front_page_points_to_what_exists() {
    let page = include_str!("../src/lib.rs").replace("\n//! ", " ");
    let sources = sources();
    let mut pointers = 0;
    // Both the tour and the index write "`name` in [file]" or "`name` | [file]".
    for (end, _) in page.match_indices(".rs]") {
        let (before, file) = page[..end + ".rs".len()].rsplit_once('[').unwrap();
        let code = sources.iter().find(|(path, _)| path == file);
        let (_, code) = code.unwrap_or_else(|| panic!("there is no {file}"));
        if let Some(before) = before.strip_suffix("` in ").or(before.strip_suffix("` | ")) {
            let name = before.rsplit('`').next().unwrap();
            let is_defined = |keyword| {
                words(code)
                    .zip(words(code).skip(1))
                    .any(|pair| pair == (keyword, name))
            };
            assert!(
                ["fn", "struct", "trait"].into_iter().any(is_defined),
                "{file} has no `{name}`"
            );
            pointers += 1;
        }
    }
    assert!(pointers > 50, "only {pointers} were found");
}
