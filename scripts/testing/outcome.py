"""Reads what Rust's test harness has printed.

That has no outcome for a test that is skipped at run time. Such a test says `skipped NAME: WHY` on standard error, and passes.
"""

import re
from dataclasses import dataclass

SKIP = re.compile(r"^(?:test \S+ \.\.\. )?skipped (\S+): (.*)$", re.MULTILINE)
SUMMARY = re.compile(r"^test result: \w+\. (\d+) passed;", re.MULTILINE)
FAILURES = re.compile(r"^failures:\n((?:    \S.*\n)+)\ntest result: FAILED", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    passed: int
    # Why each test was skipped, in whole or in part.
    skipped: dict[str, str]
    # Empty if the process ended before it could list them.
    failed: set[str]

    @staticmethod
    def read(output: str) -> "Outcome":
        skipped = dict(SKIP.findall(output))
        failed = {line.strip() for names in FAILURES.findall(output) for line in names.splitlines()}
        return Outcome(max(sum(map(int, SUMMARY.findall(output))) - len(skipped), 0), skipped, failed)
