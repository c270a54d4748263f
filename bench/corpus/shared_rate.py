"""Both threads multiply by a float that an object holds. In the twin, each makes its own."""

from typing import Callable

from corpus import FIXED, run_pair

RATE = float("1.0825")


def start(worker: int) -> Callable[[], object]:
    rates = [RATE + 0.0 if FIXED else RATE]

    def convert() -> float:
        total = 0.0
        for amount in range(2000):
            total += amount * rates[0]
        return total

    return convert


run_pair("float", start)
