"""Each thread flips its own bytes of a bytearray, through a view."""

from typing import Callable

from corpus import FIXED, run_pair

FLAGS = bytearray(1024)


def start(worker: int) -> Callable[[], object]:
    first = 256 + worker * (256 if FIXED else 4)
    view = memoryview(FLAGS)[first:first + 4]

    def flip() -> None:
        own = view
        for step in range(2000):
            own[step & 3] ^= 1

    return flip


run_pair("bytearray", start)
