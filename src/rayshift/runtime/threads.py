"""Prefetching on a thread pool, for work that releases the GIL, such as image decoding."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

NUM_WORKERS = min(os.cpu_count() or 1, 16)
PREFETCH_FACTOR = 2  # pending results per worker


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order, with bounded prefetching. `items` may be infinite."""
    executor = ThreadPoolExecutor(NUM_WORKERS)
    try:
        yield from executor.map(function, items, buffersize=PREFETCH_FACTOR * NUM_WORKERS)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
