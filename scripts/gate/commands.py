"""The check `commands`: today's gmp-bench takes every command line and GMP_* value that a release took.

They are listed in releases/COMMIT/commands.txt, one a line, and each is really run:

    [NAME=VALUE..] gmp-bench ARGUMENTS.. [> FILE]

`{a|b}` makes one command of each alternative. A command that writes a file into its working folder, by `>`
or by itself, makes a saved result if that file's name ends in .json. See results.py.
"""

import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from .workspace import SCRATCH, TODAY, GateError, UserWorkspace, empty_folder, output_of, releases, run

SECONDS_EACH = 300


def check(release):
    lines = read(release)
    return f"{len(lines)} commands", run_today(release)[1]


@cache
def run_today(release):
    """Runs a release's commands with today's binary. Returns the folder of their results, and the refusals."""
    folder = release.scratch / "results"
    return folder, run_all(todays_binary(), read(release), folder)


@cache
def todays_binary():
    return UserWorkspace(TODAY, SCRATCH / "gmp-bench").program("gmp-bench", "gmp-bench")


def read(release):
    file = release.folder / "commands.txt"
    lines = file.read_text().splitlines() if file.exists() else []
    commands = [command for line in lines if line.strip() and not line.startswith("#") for command in expand(line)]
    if not commands:
        raise GateError(f"{file} lists no command")
    return commands


def expand(line):
    choice = re.search(r"\{(.*?)\}", line)
    if not choice:
        return [line]
    before, after = line[: choice.start()], line[choice.end() :]
    return [command for each in choice[1].split("|") for command in expand(before + each + after)]


def run_all(binary, lines, folder):
    empty_folder(folder)

    def refusal(line):
        command, _, saved_as = line.partition(" > ")
        words = shlex.split(command)
        start = words.index("gmp-bench")
        settings = dict(word.split("=", 1) for word in words[:start])
        done = run([binary, *words[start + 1 :]], cwd=folder, env=settings, seconds=SECONDS_EACH)
        if done.returncode != 0:
            return f"`{line}` ends with status {done.returncode}:\n{done.stderr.strip()}"
        if saved_as:
            (folder / saved_as).write_text(done.stdout)
        return None

    with ThreadPoolExecutor(max_workers=2) as pool:
        return [message for message in pool.map(refusal, lines) if message]


def record(commit):
    """Runs a release's commands with the binary of that release, and saves their results."""
    known = [release.commit for release in releases()]
    if commit not in known:
        raise GateError(f"add {commit} to releases/list first")
    so_far = releases()[: known.index(commit) + 1]
    release = so_far[-1]
    if any(release.folder.glob("*.json")):
        raise GateError(f"{release.folder} has its results already, and they are never made again")
    if len(so_far) > 1 and not release.folder.exists():
        # The earlier releases' commands go on being run, so this one needs only those that save results.
        release.folder.mkdir()
        saving = [line for line in read(so_far[-2]) if ".json" in line]
        (release.folder / "commands.txt").write_text("".join(line + "\n" for line in saving))

    binary = UserWorkspace(release.tree, release.scratch / "record").program("gmp-bench", "gmp-bench")
    missing = unlisted(binary, [line for each in so_far for line in read(each)])
    if missing:
        raise GateError(f"add commands to {release.folder}/commands.txt that use: {', '.join(missing)}")
    folder = release.scratch / "results"
    refusals = run_all(binary, read(release), folder)
    if refusals:
        raise GateError("\n".join(["the release itself refuses these:", *refusals]))
    for file in sorted(folder.glob("*.json")):
        print("saved", shutil.copy(file, release.folder))
    return 0


def unlisted(binary, lines):
    """The subcommands, flags, presets, keys and workloads which the binary offers and no line uses."""

    def first_words(pattern, *arguments):
        return re.findall(pattern, output_of([binary, *arguments]), re.MULTILINE)

    def words_in(lines):
        return {word for line in lines for word in re.split(r"[\s,=']+", line)}

    missing = []
    for subcommand in first_words(r"^  (?!help )([a-z-]+)  ", "--help"):
        used = words_in(line for line in lines if f"gmp-bench {subcommand}" in line)
        flags = first_words(r"^ +(?:-\w, )?(?!--help)(--[a-z-]+)", subcommand, "--help")
        missing += [f"{subcommand} {flag}" for flag in flags if flag not in used] if used else [subcommand]
    names = first_words(r"^([a-z0-9-]+)(?:  | [*!] )", "policies") + first_words(r"^([a-z0-9-]+) ", "workloads")
    return missing + [name for name in names if name not in words_in(lines)]
