"""The check `examples`: a release's examples build against today's crates, and run.

They are the files under each crate's examples/ folder, and the packages under examples/, whose doctests
are the code of the released README and docs. What the release's own `cargo test` ran is run. The rest
are measurements that take minutes, and are only built.
"""

import re
from pathlib import Path

from .workspace import TODAY, UserWorkspace, dependency_on, named_in

# It compares the docs with the list of presets and keys, so a new one would fail it on the released docs.
SKIPPED_TEST = "its_page_has_a_row_for_every_preset_and_key"


def check(release):
    workspace = UserWorkspace(TODAY, release.scratch / "examples")
    packages = [name for package in release.tree.packages if (name := add_examples(workspace, release, package))]

    tested = workspace.cargo("test", packages, "--no-fail-fast", "--", "--skip", SKIPPED_TEST)
    passed = sum(map(int, re.findall(r"(?m)^test result: \w+\. (\d+) passed", tested.stdout)))
    if tested.returncode != 0 or passed == 0:
        return f"{passed} tests passed", [failure(tested)]
    # criterion runs each function once under `cargo test`, but it does not know `--skip`.
    benched = workspace.cargo("test", packages, "--benches")
    summary = f"{passed} tests and {benched.stdout.count('Success')} benches passed"
    return summary, [failure(benched)] if benched.returncode != 0 else []


def failure(done):
    return f"the released examples do not build and run:\n{done.stdout}{done.stderr}"


def add_examples(workspace, release, package):
    """Adds a package that has the examples of a released one, if it has any, and returns its name."""
    folder = Path(package["manifest_path"]).parent
    is_library = package["name"] in release.tree.published
    targets = package["targets"]
    if is_library:
        folder /= "examples"
        targets = [target for target in targets if Path(target["src_path"]).is_relative_to(folder)]
    elif folder.parent.name != "examples":
        return None  # It only serves the project's own tests.
    if not targets:
        return None

    tables = {}
    for target in targets:
        # The prefix keeps a program from replacing today's of the same name in the target folder.
        entry = {"name": f"released-{target['name']}", "path": target["src_path"]}
        if target["kind"] == ["lib"]:
            flags = {"test": target["test"], "doctest": target["doctest"], "bench": False}
            tables["lib"] = entry | {"name": target["name"]} | flags
        elif target["kind"] == ["bench"]:
            tables.setdefault("bench", []).append(entry | {"harness": False})
        else:
            tables.setdefault("test" if target["test"] else "example", []).append(entry)

    dependencies = package["dependencies"]
    if is_library:
        # A crate's examples may use all of its dependencies. Those that they do not name are left out,
        # or CI would go on compiling each one that the crate has since dropped.
        dependencies = named_in(folder, dependencies) + [dependency_on(package["name"])]
    name = f"released-{package['name']}"
    workspace.add(name, dependencies, tables, package["edition"])
    return name
