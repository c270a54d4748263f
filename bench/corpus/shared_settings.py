"""Both threads read one global object. In the twin, each has a copy."""

import copy
from typing import Callable

from corpus import FIXED, run_pair


class Settings:
    def __init__(self) -> None:
        self.limit = 100


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def count(self) -> int:
        return sum(1 for value in range(2000) if value < self.settings.limit)


SETTINGS = Settings()


def start(worker: int) -> Callable[[], object]:
    return Worker(copy.copy(SETTINGS) if FIXED else SETTINGS).count


run_pair("Settings", start)
