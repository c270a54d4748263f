"""What the corpus's Python programs have in common. See README.md for what they print."""

import sys
import threading
import time
from typing import Callable

FIXED = "fixed" in sys._xoptions


def run_pair(culprit: str, start: Callable[[int], Callable[[], object]]) -> None:
    """Each thread calls `start` with its number, and then repeats what that returns."""
    print("culprit-type", culprit)
    end = time.monotonic() + float(sys.argv[1])
    work = [0, 0]

    def repeat(worker: int) -> None:
        batch, batches = start(worker), 0
        while time.monotonic() < end:
            batch()
            batches += 1
        work[worker] = batches

    threads = [threading.Thread(target=repeat, args=(worker,)) for worker in range(2)]
    for thread in threads:
        thread.start()
    for worker, thread in enumerate(threads):
        thread.join()
        print("work", work[worker])
