"""The main thread makes small objects, and each worker updates every other one.

In the twin, each worker makes its own.
"""

from typing import Callable

from corpus import FIXED, run_pair


class Counter:
    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0


COUNTERS = [Counter() for _ in range(8)]


def start(worker: int) -> Callable[[], object]:
    counters = [Counter() for _ in range(4)] if FIXED else COUNTERS[worker::2]

    def update() -> None:
        for step in range(500):
            for counter in counters:
                counter.value = step & 127

    return update


run_pair("Counter", start)
