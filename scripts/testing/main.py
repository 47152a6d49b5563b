"""Builds the tests once, and runs them on each set-up, several jobs at a time. `scripts/test` starts it."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed

from plan import DEFAULT_SETUPS, PTX, ROOT, SETUPS, Choice, Job, build_suites, driver_of, jobs_of
from running import Report, run_job, running

# Many tests wait for a stalled queue, or for a compiler that has one thread.
JOBS_AT_ONCE = min(len(os.sched_getaffinity(0)) + 1, 8)


def install(setups: list[str]) -> None:
    for setup in setups:
        subprocess.run([ROOT / "scripts/with-driver", driver_of(setup), "true"], check=True)


def run_all(jobs: list[Job]) -> list[Report]:
    reports: list[Report] = []
    pool = ThreadPoolExecutor(JOBS_AT_ONCE)
    try:
        for is_last in [False, True]:
            for ended in as_completed([pool.submit(run_job, job) for job in jobs if job.is_last == is_last]):
                reports.append(ended.result())
                print(f"{reports[-1].details}[{len(reports)}/{len(jobs)}] {reports[-1]}", flush=True)
    except KeyboardInterrupt:
        for group in list(running):
            os.killpg(group, signal.SIGKILL)
        os._exit(130)
    return reports


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/test")
    parser.add_argument("setups", nargs="*", help=f"by default {', '.join(DEFAULT_SETUPS)}; scripts/with-driver lists others")
    parser.add_argument("--all", action="store_true", help=f"run what CI does: {', '.join(SETUPS)}")
    options = parser.parse_args()
    if options.all and options.setups:
        parser.error("--all takes no set-ups")
    choice = Choice.NAMED if options.setups else Choice.ALL if options.all else Choice.DEFAULT
    setups: list[str] = options.setups or list(SETUPS if options.all else DEFAULT_SETUPS)
    if options.all and not shutil.which("micromamba"):
        print("skipped the set-up cuda-compilers: it needs micromamba", file=sys.stderr)
        setups.remove("cuda-compilers")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if "CARGO_TARGET_DIR" in os.environ:
        os.environ["CARGO_TARGET_DIR"] = os.path.abspath(os.environ["CARGO_TARGET_DIR"])

    with ThreadPoolExecutor() as pool:
        installed, suites = pool.submit(install, setups), build_suites()
        installed.result()
    if "interpreter" in setups:
        shutil.rmtree(PTX, ignore_errors=True)
        PTX.mkdir()
    reports = run_all([job for setup in setups for job in jobs_of(setup, suites, choice)])
    if failed := [f"{report.job.setup}: {report.job.name}" for report in reports if report.has_failed]:
        sys.exit("these failed:\n  " + "\n  ".join(failed))
    print("tests passed on:", *setups)


main()
