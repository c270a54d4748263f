"""Both threads count in one dict. In the twin, each has its own, to be merged at the end."""

from typing import Callable

from corpus import FIXED, run_pair

RESULTS: dict[int, bool] = {}


def start(worker: int) -> Callable[[], object]:
    results = {} if FIXED else RESULTS

    def record() -> None:
        own = results
        for value in range(2000):
            own[value & 7] = value % 3 == 0

    return record


run_pair("dict", start)
