"""The trees that the gate compares, and how it builds in them.

Every build goes to today's target folder, so that the dependencies which `.ci/run` has just compiled
are not compiled again.
"""

import json
import os
import re
import shutil
import signal
import subprocess
from functools import cache, cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
SCRATCH = TARGET / "release-gate"
BUILD_SECONDS = 1800


class GateError(Exception):
    """A check could not be carried out, so it shows neither a break nor the lack of one."""


def run(command, *, cwd=ROOT, env=None, seconds=BUILD_SECONDS):
    """Runs a command, and keeps its output. At the timeout, it and all that it started are killed."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GMP_")}
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=inherited | {"CARGO_TARGET_DIR": str(TARGET), "CARGO_TERM_COLOR": "never"} | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as child:
        try:
            stdout, stderr = child.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            stdout, stderr = child.communicate()
            stderr += f"\nkilled after {seconds} s"
        except KeyboardInterrupt:
            # In a session of its own, the child does not get the terminal's signal.
            os.killpg(child.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)


def output_of(command, **options):
    """Like `run`, for a command that has to succeed."""
    done = run(command, **options)
    if done.returncode != 0:
        raise GateError(f"`{' '.join(map(str, command))}` failed:\n{done.stderr}")
    return done.stdout


def empty_folder(path):
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


class Tree:
    """A checkout of the workspace."""

    def __init__(self, root):
        self.root = root

    @cached_property
    def packages(self):
        metadata = output_of(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=self.root)
        return json.loads(metadata)["packages"]

    @cached_property
    def published(self):
        """The packages that users depend on, by name."""
        return {package["name"]: package for package in self.packages if package["publish"] != []}


TODAY = Tree(ROOT)


class Release:
    def __init__(self, commit):
        self.commit = commit
        self.folder = ROOT / "releases" / commit
        self.scratch = SCRATCH / commit

    @cached_property
    def tree(self):
        return Tree(self.export("source"))

    def export(self, name):
        """Unpacks the released source from git, into a scratch folder of this name."""
        if run(["git", "cat-file", "-e", self.commit + "^{commit}"]).returncode != 0:
            raise GateError(f"this clone has no commit {self.commit}; the gate needs the whole history")
        root = empty_folder(self.scratch / name)
        archive = self.scratch / "source.tar"
        output_of(["git", "archive", "--output", archive, self.commit])
        output_of(["tar", "-xf", archive], cwd=root)
        # Cargo tells packages apart by name, version and path within the workspace. If all three were
        # today's, it would take the artifacts of either tree for those of the other.
        for manifest in root.rglob("Cargo.toml"):
            marked = re.sub(r'(?m)^(version = "[^"]+)"', rf'\1+{self.commit}.{name}"', manifest.read_text())
            manifest.write_text(marked)
            # Git gave every file the commit's time, which lets cargo keep what it built from them.
            shutil.copystat(root / "Cargo.lock", manifest)
        return root


@cache
def releases():
    lines = (line.partition("#")[0].strip() for line in (ROOT / "releases/list").read_text().splitlines())
    found = [Release(line) for line in lines if line]
    if not found:
        raise GateError("releases/list names no commit")
    return found


def toml(value):
    """A value as inline TOML."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


class UserWorkspace:
    """A workspace in which packages of the gate's making use the crates of a tree.

    The crates are linked in under their own names, and the tree's manifest and lock file are copied.
    So cargo sees the packages that it has already built, and builds only the new ones.
    """

    # Cargo gives a dependency the features that the selected packages ask for. This package asks for
    # those of `cargo test --workspace`, and is always selected.
    ALL_FEATURES = "same-features"

    def __init__(self, tree, root):
        self.tree = tree
        self.root = empty_folder(root)
        for entry in tree.root.iterdir():
            if entry.name not in ("Cargo.toml", "Cargo.lock", "target", ".git"):
                (root / entry.name).symlink_to(entry)
        shutil.copy(tree.root / "Cargo.lock", root)
        manifest = (tree.root / "Cargo.toml").read_text()
        (root / "Cargo.toml").write_text(manifest.replace("members = [", 'members = ["users/*", ', 1))
        dependencies = [dependency for package in tree.packages for dependency in package["dependencies"]]
        dependencies = [each for each in dependencies if "path" not in each or each["name"] in tree.published]
        self.add(self.ALL_FEATURES, dependencies, {"lib": {"path": "lib.rs", "test": False, "doctest": False}})
        (root / "users" / self.ALL_FEATURES / "lib.rs").touch()

    def add(self, name, dependencies, targets, edition="2024"):
        """Adds a package. `dependencies` are as `cargo metadata` lists them, and are merged by name."""
        tables = {}
        for dependency in dependencies:
            table = tables.setdefault(dependency.get("target") or "cfg(all())", {})
            entry = table.setdefault(dependency["name"], {"default-features": False, "features": []})
            entry["default-features"] |= dependency["uses_default_features"]
            entry["features"] += dependency["features"]
            if "path" in dependency:
                entry["path"] = f"../../{dependency['name']}"
            else:
                entry["version"] = dependency["req"]
        manifest = {
            "package": {"name": name, "edition": edition},
            "target": {platform: {"dependencies": table} for platform, table in tables.items()},
        }
        folder = self.root / "users" / name
        folder.mkdir(parents=True)
        (folder / "Cargo.toml").write_text("".join(f"{k} = {toml(v)}\n" for k, v in (manifest | targets).items()))

    def cargo(self, subcommand, packages, *arguments):
        selected = [f"--package={name}" for name in (self.ALL_FEATURES, *packages)]
        return run(["cargo", subcommand, *selected, *arguments], cwd=self.root)

    def program(self, package, name):
        """Builds a program, and returns a copy that no later build will replace."""
        built = self.cargo("build", [package], "--bin", name)
        if built.returncode != 0:
            raise GateError(f"cannot build {name}:\n{built.stderr}")
        return Path(shutil.copy(TARGET / "debug" / name, self.root / f"{name}.bin"))


def dependency_on(name):
    """One of our crates with its default features, in the form that `UserWorkspace.add` takes."""
    return {"name": name, "path": name, "features": [], "uses_default_features": True}


def named_in(folder, dependencies):
    """Those of the dependencies that the Rust under a folder names."""
    source = "".join(file.read_text() for file in folder.rglob("*.rs"))
    return [each for each in dependencies if each["name"].replace("-", "_") + "::" in source]
