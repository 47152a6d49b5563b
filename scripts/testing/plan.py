"""What runs on each set-up. A suite that needs no driver runs on `none` alone."""

import json
import os
import subprocess
import tomllib
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
# The interpreter leaves its kernels here, for scripts/assemble-ptx.
PTX = TARGET / "test-ptx"
KNOWN_FAULTS = tomllib.loads(Path(__file__).with_name("known-faults.toml").read_text())
CARGO_TEST = ["cargo", "test", "--locked", "--workspace", "--exclude", "models"]

# The slowest come first, so that no core waits for the last of them.
SETUPS = ["pocl", "intel-cpu", "oclgrind", "ze-cpu", "interpreter", "none", "ze-cpu-1.3", "cuda-stub"]
SETUPS += ["cuda-compilers", "sim-skl", "sim-tgllp", "sim-dg2", "sim-pvc"]
# One for each backend, and the interpreter for the GPUs' forms of kernels.
DEFAULT_SETUPS = ["intel-cpu", "ze-cpu", "interpreter", "none", "cuda-stub"]

# These take minutes on some drivers, so each is a job of its own.
LONG_SUITES = ["kernels", "conformance", "math", "faults"]
SHORT_SUITES = ["adopt", "backend", "bridge", "commands", "cuda_backend", "environment", "heap", "jobs", "process", "strictness"]

# A CPU driver takes up to seconds to compile each kernel, and what a kernel computes does not depend on the driver's calls. The host, the
# interpreter and intel-cpu run all tests. Unless they are named, these others run only some modules of the kernel suite, and leave
# some of conformance out.
KERNEL_MODULES = {
    "pocl": ["conditions", "differential", "faults", "formulas", "own_types", "parameters", "spoiled", "subset"],
    "oclgrind": ["faults", "groups", "soundness", "tile_soundness"],
    "ze-cpu": ["faults", "groups", "parameters", "tiles"],
}
LEFT_OUT = {"oclgrind": ["algorithms", "gbdt"], "ze-cpu": ["algorithms"], "ze-cpu-1.3": ["algorithms", "gbdt", "lanes"]}


class Choice(Enum):
    """How the set-ups were chosen."""

    DEFAULT = auto()
    ALL = auto()
    NAMED = auto()


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    folder: Path = ROOT
    variables: dict[str, str] = field(default_factory=dict)
    # It runs one test, which a known fault of the driver's must make fail.
    must_fail: bool = False


@dataclass(frozen=True)
class Job:
    """Commands that run one after another, with one set-up's driver visible."""

    setup: str
    name: str
    commands: list[Command]
    # It runs once all other jobs have ended.
    is_last: bool = False


@dataclass(frozen=True)
class Suite:
    program: str
    package: Path
    # A crate's own unit tests.
    is_unit: bool

    def run(self, *arguments: str, **variables: str) -> Command:
        return Command([self.program, *arguments], self.package, {"CARGO_MANIFEST_DIR": str(self.package), **variables})


def driver_of(setup: str) -> str:
    """The name that `scripts/with-driver` takes."""
    return "none" if setup == "interpreter" else setup


def build_suites() -> dict[str, Suite]:
    build = [*CARGO_TEST, "--no-run", "--message-format", "json-render-diagnostics"]
    suites = {}
    for line in subprocess.run(build, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines():
        message = json.loads(line)
        if message.get("executable") and message["profile"]["test"]:
            package, is_unit = Path(message["manifest_path"]).parent, message["target"]["kind"] != ["test"]
            name = message["target"]["name"]
            suites[f"{package.name}/{name}" if is_unit else name] = Suite(message["executable"], package, is_unit)
    return suites


def interpreter_jobs(suites: dict[str, Suite]) -> list[Job]:
    kernels, conformance = suites["kernels"], suites["conformance"]
    # Sub-groups of 32 lanes are NVIDIA's, whose forms are also printed for the assembler. 0 stands for none.
    nvidia = {"XPU_TEST_LANES": "32", "XPU_TEST_PTX": str(PTX)}
    algorithms = ["algorithms::", "lanes::"]
    in_groups = ["groups::", "sums::", "tiles::", "tile_soundness::"]
    commands = {
        "kernels, 32 lanes": [kernels.run(**nvidia)],
        "math, 32 lanes": [suites["math"].run(**nvidia)],
        "algorithms, 32 lanes": [conformance.run(*algorithms, **nvidia)],
        "algorithms, 16 lanes and none": [conformance.run(*algorithms, XPU_TEST_LANES=lanes) for lanes in ["16", "0"]],
        "kernels, no lanes": [kernels.run("--skip", "differential", "--skip", "host::", XPU_TEST_LANES="0")],
        "groups, 8, 16 and 64 lanes": [kernels.run(*in_groups, XPU_TEST_LANES=lanes) for lanes in ["8", "16", "64"]],
    }
    return [Job("interpreter", name, own) for name, own in commands.items()]


def around_known_failures(setup: str, name: str, suite: Suite, arguments: list[str]) -> list[Command]:
    """A test that is known to fail runs alone, since it may end its process."""
    failures = KNOWN_FAULTS["failure"]
    tests = [test for fault in failures if (fault["setup"], fault["suite"]) == (setup, name) for test in fault["tests"]]
    alone = [replace(suite.run("--exact", test), must_fail=True) for test in tests]
    return [suite.run(*arguments, *(f"--skip={test}" for test in tests)), *alone]


def jobs_of(setup: str, suites: dict[str, Suite], choice: Choice) -> list[Job]:
    if setup == "interpreter":
        return interpreter_jobs(suites)
    if setup == "cuda-compilers":
        return [Job(setup, "nvidia", [suites["nvidia"].run()])]

    # This set-up differs from ze-cpu in the driver's calls, and not in its compiler.
    long = ["conformance", "faults"] if setup == "ze-cpu-1.3" else LONG_SUITES
    short = [name for name in suites if name not in LONG_SUITES]
    if setup != "none":
        short = [name for name in short if name in SHORT_SUITES or suites[name].is_unit]
    if setup == "oclgrind":
        # A thousand launches take it a minute.
        short.remove("heap")
    arguments = {
        "kernels": [f"{module}::" for module in KERNEL_MODULES.get(setup, []) if choice != Choice.NAMED],
        "conformance": [f"--skip={module}::" for module in LEFT_OUT.get(setup, []) if choice != Choice.NAMED],
    }
    commands = {name: around_known_failures(setup, name, suites[name], arguments.get(name, [])) for name in long}
    commands["the short suites"] = [suites[name].run() for name in short]

    if setup == "none":
        commands["the docs"] = [Command([*CARGO_TEST, "--no-fail-fast", "--doc"])]
    if setup in ["none", "cuda-stub"]:
        commands["in batches"] = [suites[name].run(XPU_TEST_BATCHES="1") for name in ["conformance", "kernels"]]
    if setup in ["none", "pocl", "intel-cpu"]:
        commands["NumPy"] = [Command([str(ROOT / "scripts/test-numpy")])]
    # This installs Open MPI and libclang, and needs a build of its own.
    if setup in ["none", "pocl"] and choice != Choice.DEFAULT:
        commands["MPI"] = [Command([str(ROOT / "scripts/test-mpi")])]
    # The build for MPI has other features, and may replace files that the other jobs use.
    return [Job(setup, name, own, is_last=name == "MPI") for name, own in commands.items()]
