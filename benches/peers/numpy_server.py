"""What `benches::python` calls in NumPy."""

import time
from collections.abc import Callable

import numpy as np

TURN_SECONDS = 4e-3
# OpenBLAS's threads spin for about so long after a call, and would take the cores from xpu's turn.
SPIN_SECONDS = 0.12
functions: dict[int, Callable[[], np.ndarray]] = {}


def receive(name: str, dtype: str) -> None:
    globals()[name] = np.fromfile("tensor", dtype)


def prepare(number: int, function: Callable[[], np.ndarray], step: int) -> None:
    function().ravel()[::step].astype(np.float32).tofile("tensor")
    functions[number] = function
    time.sleep(SPIN_SECONDS)


def time_of(number: int) -> float:
    functions[number]()
    start, calls = time.perf_counter(), 0
    while (taken := time.perf_counter() - start) < TURN_SECONDS:
        functions[number]()
        calls += 1
    time.sleep(SPIN_SECONDS)
    return taken / calls
