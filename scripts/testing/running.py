"""Runs one job, and judges it beside the drivers' known faults."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from plan import KNOWN_FAULTS, ROOT, TARGET, Command, Job, driver_of

LOGS = TARGET / "test-logs"
# The slowest test takes a fifth of this.
STALL_SECONDS = 480

# Rust's harness has no outcome for a test that is skipped at run time. Such a test says so on standard error, and passes.
SKIP = re.compile(r"^(?:test \S+ \.\.\. )?skipped (\S+): (.*)$", re.MULTILINE)
SUMMARY = re.compile(r"^test result: \w+\. (\d+) passed;", re.MULTILINE)

# The process groups that are running.
running: set[int] = set()


@dataclass
class Report:
    job: Job
    seconds: float = 0
    passed: int = 0
    known: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    has_failed: bool = False
    # The output of each command that failed or stalled.
    details: str = ""

    def __str__(self) -> str:
        reasons = "".join(why for why, _ in self.skipped.most_common(1)) + ("; …" if len(self.skipped) > 1 else "")
        counts = [(self.passed, "passed"), (self.known, "known to fail"), (self.skipped.total(), f"skipped ({reasons})")]
        said = ", ".join(f"{count} {what}" for count, what in counts if count)
        verdict = "FAILED" if self.has_failed else "ok"
        return f"{self.job.setup}: {self.job.name} ... {verdict} in {self.seconds:.0f} s" + (f": {said}" if said else "")


def stacks(group: int) -> str:
    if not shutil.which("gdb"):
        return "gdb would show its stacks, but is not installed\n"
    processes = subprocess.run(["pgrep", "-g", str(group)], capture_output=True, text=True).stdout.split()
    gdb = ["timeout", "60", "gdb", "-batch", "-ex", "thread apply all bt 24", "-p"]
    return "".join(subprocess.run([*gdb, process], capture_output=True, text=True).stdout for process in processes)


def run_command(setup: str, command: Command) -> tuple[int | None, str]:
    """Gives the exit status, or `None` after a stall, and the output."""
    # Jobs run side by side, so one thread in each fills the cores, and a driver's fault then belongs to one test.
    threads = {} if setup == "none" else {"RUST_TEST_THREADS": "1"}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [ROOT / "scripts/with-driver", driver_of(setup), *command.arguments],
            cwd=command.folder,
            env={**threads, **os.environ, **command.variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        running.add(process.pid)
        size, last_output, stall = 0, time.monotonic(), ""
        while process.poll() is None:
            time.sleep(0.05)
            if size != (size := os.fstat(log.fileno()).st_size):
                last_output = time.monotonic()
            elif not stall and time.monotonic() - last_output > STALL_SECONDS:
                stall = f"\nit has printed nothing for {STALL_SECONDS} s\n{stacks(process.pid)}"
                os.killpg(process.pid, signal.SIGKILL)
        running.remove(process.pid)
        log.seek(0)
        return None if stall else process.returncode, log.read().decode(errors="replace") + stall


def run_job(job: Job) -> Report:
    report, start, outputs = Report(job), time.monotonic(), ""
    may_stall = [fault["why"] for fault in KNOWN_FAULTS["stall"] if job.setup in fault["setups"]]
    for command in job.commands:
        status, output = run_command(job.setup, command)
        if status is None and may_stall:
            report.details += f"{output}\nIt runs once more, for this known fault: {may_stall[0]}\n"
            status, output = run_command(job.setup, command)
        outputs, skipped = outputs + output, dict(SKIP.findall(output))
        report.passed += max(sum(map(int, SUMMARY.findall(output))) - len(skipped), 0)
        report.skipped.update(skipped.values())
        if command.must_fail and status != 0:
            report.known += 1
        elif command.must_fail or status != 0:
            what = "is listed in known-faults.toml, but did not fail" if command.must_fail else f"ended with status {status}"
            report.details += f"{output}\n`{' '.join(command.arguments)}` {what}\n"
            report.has_failed = True
    LOGS.mkdir(exist_ok=True)
    (LOGS / f"{job.setup} {job.name}.log".replace(" ", "-").replace(",", "")).write_text(outputs)
    report.seconds = time.monotonic() - start
    return report
