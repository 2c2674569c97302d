"""The check `api`: every public item and feature of a release is still there, and unchanged."""

import json
from pathlib import Path

from .listing import Crates, Listing
from .workspace import TARGET, TODAY, GateError, empty_folder, output_of

# An item that needed no feature must need none today, so the API is compared at both ends.
FEATURE_SETS = {
    "no features": lambda released: [],
    "the released features": lambda released: list(released["features"]),
}


def check(release):
    breaks = list(feature_breaks(release.tree))
    released_docs = document(release.tree, release.tree, release.scratch / "api-released")
    todays_docs = document(TODAY, release.tree, release.scratch / "api-today")
    count, reported = 0, set()
    for features in FEATURE_SETS:
        released = Listing(released_docs[features])
        today = Listing(todays_docs[features], known_paths=released.paths)
        # For a person who wants to see what was compared.
        (release.scratch / "api-released.txt").write_text(str(released))
        (release.scratch / "api-today.txt").write_text(str(today))
        count = max(count, len(released.facts))
        for message in differences(released, today):
            if message not in reported:
                reported.add(message)
                breaks.append(f"with {features}, {message}")
    if count == 0:
        raise GateError(f"found no public item in {release.commit}")
    return f"{count} declarations", breaks


def differences(released, today):
    """A fact of the release must hold today, under the same conditions or fewer."""
    for fact, alternatives in sorted(released.facts.items()):
        if fact not in today.facts:
            yield f"this is gone or changed: {fact}"
            continue
        for conditions in alternatives:
            added = min((now - conditions for now in today.facts[fact]), key=len)
            if added:
                yield f"this now has the condition `{'`, `'.join(sorted(added))}`: {fact}"


def feature_breaks(released):
    for name, package in released.published.items():
        if name not in TODAY.published:
            yield f"the crate {name} is gone"
            continue
        today = TODAY.published[name]
        for feature in package["features"]:
            if feature not in today["features"]:
                yield f"the feature {name}/{feature} is gone"
                continue
            for lost in sorted(enabled(package, [feature]) - enabled(today, [feature])):
                yield f"the feature {name}/{feature} no longer turns on {lost}"


def enabled(package, asked):
    """The package's own features that are on when these are asked for."""
    on, pending = set(), list(asked)
    while pending:
        feature = pending.pop()
        if feature in package["features"] and feature not in on:
            on.add(feature)
            pending += package["features"][feature]
    return on


def document(tree, released, folder):
    """Has rustdoc describe the tree's crates, under each of the FEATURE_SETS."""
    empty_folder(folder)
    jobs, files = {}, {label: {} for label in FEATURE_SETS}
    for name, package in tree.published.items():
        crate = name.replace("-", "_")
        # Cargo does not start rustdoc if it finds the page that an ordinary `cargo doc` has left.
        (TARGET / "doc" / crate / "index.html").unlink(missing_ok=True)
        for label, choose in FEATURE_SETS.items():
            features = sorted(enabled(package, choose(released.published.get(name, package))))
            output = folder / "+".join([crate, *features])
            files[label][crate] = output / f"{crate}.json"
            if (str(output), features) not in jobs.setdefault(crate, []):
                jobs[crate].append((str(output), features))
    environment = {
        "RUSTDOC": str(Path(__file__).with_name("rustdoc")),
        "RUSTDOCFLAGS": "-Zunstable-options --output-format=json --cap-lints=allow",
        "GATE_DOC_JOBS": json.dumps(jobs),
    }
    # The same selection as the `cargo doc` of `.ci/run`, which has checked the dependencies.
    output_of(["cargo", "doc", "--workspace", "--all-features", "--no-deps"], cwd=tree.root, env=environment)
    return {label: Crates(paths) for label, paths in files.items()}
