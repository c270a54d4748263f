"""Each thread notes its progress in its own element of an array."""

import array
from typing import Callable

from corpus import FIXED, run_pair

PROGRESS = array.array("i", [0] * 256)


def start(worker: int) -> Callable[[], object]:
    view, index = memoryview(PROGRESS), 64 + worker * (32 if FIXED else 1)

    def advance() -> None:
        own, place = view, index
        for step in range(2000):
            own[place] = step & 127

    return advance


run_pair("array.array", start)
