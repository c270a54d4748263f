"""Two threads share something, in the way that the first argument names.

Before they start, it prints the interpreter's own answer for where each object is.
"""

import array
import sys
import threading
import time
from typing import Any, Callable


class Config:
    def __init__(self) -> None:
        self.secret = "a-value-of-the-program"


class Tally:
    __slots__ = ("first", "second")


class Gauge:
    def __init__(self) -> None:
        self.unit = None
        self.level = 0


settings = {"a_key_of_the_program": Config()}
queue: list[int] = []
counts = array.array("q", [0] * 64)
tallies = [Tally() for _ in range(16)]
gauge = Gauge()


def make_scale() -> Callable[[int], int]:
    factor = 3

    def scale(value: int) -> int:
        return value * factor

    return scale


scales = [make_scale()]


def read_config(thread: int) -> None:
    box = [settings["a_key_of_the_program"]]
    for _ in range(10000):
        box[0]  # read_config


def call_closure(thread: int) -> None:
    box = [scales[0]]
    for _ in range(10000):
        box[0]  # call_closure


def use_queue(thread: int) -> None:
    own = queue
    for _ in range(10000):
        own.append(1)
        own.pop()


def fill(thread: int, values: Any, first: int) -> None:
    view, index = memoryview(values), first + thread
    for _ in range(10000):
        view[index] ^= 1  # fill


def set_slots(thread: int) -> None:
    own = tallies[thread::2]
    for _ in range(1000):
        for tally in own:
            tally.second = None  # set_slots


def set_attribute(thread: int) -> None:
    own = gauge
    for _ in range(10000):
        own.level = 1


def main() -> None:
    mode = sys.argv[1]
    values: Any = counts
    address = counts.buffer_info()[0]
    if mode == "numpy":
        import numpy

        values = globals()["totals"] = numpy.zeros(64, dtype=numpy.int64)
        address = values.ctypes.data
    # The first element of a line.
    first = 16 + -address % 64 // 8
    work = globals().get(mode, lambda thread: fill(thread, values, first))

    def run(thread: int) -> None:
        while True:
            work(thread)

    config = settings["a_key_of_the_program"]
    print("addresses Config", id(config), "function", id(scales[0]), "list", id(queue), end=" ")
    print("Gauge", id(gauge), "elements", address, *(f"Tally {id(it)}" for it in tallies))
    for thread in range(2):
        threading.Thread(target=run, args=(thread,), daemon=True).start()
    print("ready", flush=True)
    time.sleep(600)


main()
