"""The check `results`: what a release saved still opens whole.

A result's kind is the start of its file's name, up to a dash. Two things are asked of it:

- If the library reads that kind, it reads the saved file, and writing it again loses no value.
- Today's binary, given the same commands, writes the same format version or that in RAISED, with every
  field that the saved files have and the same type in each. So a tool which a user wrote for the old files
  reads the new ones.
"""

import json
import math
from functools import cache
from pathlib import Path

from .commands import run_today
from .workspace import SCRATCH, TODAY, GateError, UserWorkspace, dependency_on, run

# The kinds that reopen.rs reads, each with the fields that the first release's type did not have.
READERS = {"ab": [], "sweep": ["key", "values"], "run": []}
# The kinds whose format version has been raised on purpose, and to what. docs/releases.md gives the
# reason for each. Their fields are held to the saved ones all the same.
RAISED = {"ab": 2, "sweep": 2}


def check(release):
    files = sorted(release.folder.glob("*.json"))
    if not files:
        raise GateError(f"{release.folder} has no results; see `scripts/release-gate --record`")
    todays_folder, _ = run_today(release)
    breaks, saved_fields, todays_fields = [], {}, {}
    for file in files:
        kind, saved = file.stem.partition("-")[0], json.loads(file.read_text())
        if kind in READERS:
            breaks += [f"{file.name} does not open whole: {loss}" for loss in reopen(kind, file, saved)]
        try:
            today = json.loads((todays_folder / file.name).read_text())
        except (OSError, ValueError) as error:
            breaks.append(f"the command that made {file.name} gives no JSON today: {error}")
            continue
        if version(today) not in (version(saved), RAISED.get(kind, version(saved))):
            breaks.append(f"{file.name} has format version {version(saved)}, and today's has {version(today)}")
        # Which events a timeline has depends on timing, so the files of one kind are taken together.
        collect_fields(saved, kind, saved_fields)
        collect_fields(today, kind, todays_fields)

    for field, types in saved_fields.items():
        if field not in todays_fields:
            breaks.append(f"the field {field} is no longer written")
        elif types != {"null"} and not todays_fields[field] <= types | ({"integer"} if "number" in types else set()):
            was, now = (" or ".join(sorted(each)) for each in (types, todays_fields[field]))
            breaks.append(f"the field {field} was {was}, and is {now}")
    return f"{len(files)} files, {len(saved_fields)} fields", breaks


def version(result):
    return result.get("format_version") or result.get("otherData", {}).get("gmp_timeline_version")


def collect_fields(value, path, fields):
    """Notes the type of every field under `value`, by its path."""
    names = {dict: "object", list: "array", str: "string", int: "integer", float: "number", bool: "boolean"}
    fields.setdefault(path, set()).add(names.get(type(value), "null"))
    if isinstance(value, dict):
        for key, inner in value.items():
            collect_fields(inner, f"{path}.{key}", fields)
    elif isinstance(value, list):
        for inner in value:
            # Each phase of a timeline's events has fields of its own.
            phase = f"ph={inner['ph']}" if isinstance(inner, dict) and "ph" in inner else ""
            collect_fields(inner, f"{path}[{phase}]", fields)


@cache
def reader():
    workspace = UserWorkspace(TODAY, SCRATCH / "reopen")
    serde_json = {"name": "serde_json", "req": "1", "features": [], "uses_default_features": True}
    program = {"name": "reopen", "path": str(Path(__file__).with_name("reopen.rs"))}
    workspace.add("reopen", [dependency_on("gmp-bench"), serde_json], {"bin": [program]})
    return workspace.program("reopen", "reopen")


def reopen(kind, file, saved):
    done = run([reader(), kind, file], seconds=60)
    if done.returncode != 0:
        return [done.stderr.strip()]
    readable = {key: value for key, value in saved.items() if key not in READERS[kind]}
    return list(losses(readable, json.loads(done.stdout), kind))


def losses(saved, reopened, path):
    if isinstance(saved, dict) and isinstance(reopened, dict):
        for key, value in saved.items():
            yield from losses(value, reopened[key], f"{path}.{key}") if key in reopened else [f"{path}.{key} is lost"]
    elif isinstance(saved, list) and isinstance(reopened, list) and len(saved) == len(reopened):
        for index, pair in enumerate(zip(saved, reopened)):
            yield from losses(*pair, f"{path}[{index}]")
    elif isinstance(saved, float) and isinstance(reopened, float):
        # serde_json may read the last digit of a float wrong.
        if not math.isclose(saved, reopened, rel_tol=1e-12):
            yield f"{path} was {saved}, and reads as {reopened}"
    elif saved != reopened:
        yield f"{path} was {saved!r}, and reads as {reopened!r}"
