"""The tests that scripts/gpu-report runs before it measures anything."""

import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

Parts = dict[str, Callable[[], None]]
Commands = dict[str, list[str | Path]]
# A check that takes longer than this is taken to hang, and ends with status 124.
CHECK_SECONDS = 600
SANITIZER = ["compute-sanitizer", "--report-api-errors", "no", "--error-exitcode", "1", "--tool"]
# The part of the conformance suite that is quick enough under compute-sanitizer.
SANITISED = ["arguments::", "batches::", "events::", "lifetimes::", "ranges::", "transfers::", "vectors::", "::gather", "::iota"]


class Failure(Exception):
    """A part of the report has failed. The others still run."""


def run(*command: str | Path, **variables: str) -> str:
    """Gives a command's standard output."""
    done = subprocess.run(command, env=os.environ | variables, text=True, capture_output=True, check=False)
    if done.returncode != 0:
        raise Failure(f"{done.stdout[-6000:]}\n{done.stderr[-2000:]}\n{shlex.join(map(str, command))} ended with status {done.returncode}")
    return done.stdout


def side_by_side(jobs: list[Callable[[], None]]) -> None:
    """Runs all the jobs to their ends, even if some fail."""
    with ThreadPoolExecutor(32) as pool:
        outcomes = [pool.submit(job) for job in jobs]
    if failures := [str(outcome.exception()) for outcome in outcomes if outcome.exception()]:
        raise Failure("\n".join(failures))


def check(commands: dict[str, Commands]) -> None:
    """Runs the commands for all devices side by side, since they spend most of their time in compilers. Prints the verdict of each."""

    def one(device: str, name: str, command: list[str | Path]) -> None:
        start, lines = time.monotonic(), run("timeout", str(CHECK_SECONDS), *command, XPU_DEVICE=device).splitlines()
        verdict = " ".join(line.split("; 0 measured")[0] for line in lines if line.startswith("test result") or "SUMMARY" in line)
        print(f"{name} on {device}, in {time.monotonic() - start:.0f} s: {verdict}", flush=True)

    side_by_side([partial(one, device, *named) for device, own in commands.items() for named in own.items()])


def in_parts(name: str, suite: Path, parts: int, *wrapper: str) -> Commands:
    """Shares a suite's tests out among several processes."""
    tests = [line.removesuffix(": test") for line in run(suite, "--list").splitlines() if line.endswith(": test")]
    return {f"{name}, part {part}": [*wrapper, suite, "--test-threads=1", "--exact", *tests[part::parts]] for part in range(parts)}


def driver_alone(dist: Path) -> list[str]:
    """Variables that hide NVIDIA's OpenCL library and NVRTC. The search for a library ends at the first file of its name."""
    folder = dist / "no-compilers"
    folder.mkdir(exist_ok=True)
    for name in ("libnvidia-opencl.so.1", "libnvrtc.so.12", "libnvrtc.so.13"):
        (folder / name).touch()
    return [f"LD_LIBRARY_PATH={folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"), "OCL_ICD_VENDORS=/dev/null", "OCL_ICD_FILENAMES="]


def sanitised(dist: Path, tool: str) -> Commands:
    """The tests of kernels and of products, on short inputs and with the driver alone. A tool takes one launch at a time in each process."""
    wrapper = ["env", "XPU_TEST_SLOW=1", *driver_alone(dist), *SANITIZER, tool]
    return in_parts(f"{tool}, kernels", dist / "kernel-tests", 9, *wrapper) | in_parts(f"{tool}, math", dist / "math-tests", 4, *wrapper)


def stages(dist: Path, devices: list[str]) -> Parts:
    conformance, kernels = dist / "conformance", dist / "kernel-tests"
    cuda = [device for device in devices if device.startswith("cuda")]
    products: Commands = {"products and attention": [dist / "math-tests"]}
    suites: Commands = {"conformance": [conformance], "kernels in Rust": [kernels], **products}
    backend: Commands = {"the backend's own tests": [dist / "cuda_backend"]}
    # Through OpenCL these two each take five minutes or more in one process.
    shared_out = in_parts("conformance", conformance, 4) | in_parts("kernels in Rust", kernels, 8) | products
    # One large test at a time in each process keeps them all within 40 GiB.
    stress: Commands = {
        "soak": ["env", "XPU_SOAK_SECONDS=30", conformance, "soak::"],
        "large vectors": [conformance, "--ignored", "--test-threads=1"],
        "large launches": [kernels, "--ignored", "--test-threads=1"],
    }
    in_batches: Commands = {
        "conformance inside batches": ["env", "XPU_TEST_BATCHES=whole", conformance],
        "conformance inside random batches": ["env", "XPU_TEST_BATCHES=1", conformance],
        "kernels inside random batches": ["env", "XPU_TEST_BATCHES=1", kernels],
    }
    memcheck: Commands = {"memcheck, conformance": [*SANITIZER, "memcheck", conformance, *SANITISED]}
    return {
        "suites": lambda: check(dict.fromkeys(devices, shared_out) | dict.fromkeys(cuda, suites | backend)),
        "stress": lambda: check(dict.fromkeys(devices, stress) | dict.fromkeys(cuda, stress | in_batches)),
        "sanitizer": lambda: check(dict.fromkeys(cuda, sanitised(dist, "racecheck") | sanitised(dist, "memcheck") | memcheck)),
    }


def histogram(dist: Path, device: str) -> None:
    """The device must count a file's bytes as the host does."""
    ours, theirs = (run(dist / "histogram", dist / "conformance", XPU_DEVICE=selector) for selector in (device, "host"))
    if ours != theirs:
        raise Failure(f"histogram printed\n{ours}\non the device, but\n{theirs}\non the host")
    print("histogram: the same as on the host", flush=True)


def two_ranks(dist: Path, device: str) -> None:
    """Two ranks that share the device must train the model that one process does."""
    if shutil.which("mpirun") is None or not (dist / "gbdt-mpi").exists():
        print(f"gbdt on two ranks: not run, since it needs mpirun and {dist / 'gbdt-mpi'}", flush=True)
        return
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    launcher = ["mpirun", *as_root, "--oversubscribe", "--bind-to", "none", "--timeout", "120", "-n", "2"]
    alone = run(dist / "gbdt", XPU_DEVICE=device)
    # If mpirun opens NVIDIA's OpenCL loader, the ranks inherit only the first driver in OCL_ICD_FILENAMES.
    together = run(*launcher, dist / "gbdt-mpi", XPU_DEVICE=device, HWLOC_COMPONENTS="-opencl")
    if alone.strip() not in together.splitlines():
        raise Failure(f"gbdt printed {alone!r} alone, but {together!r} on two ranks")
    print(f"gbdt on two ranks: {alone.strip()}", flush=True)
