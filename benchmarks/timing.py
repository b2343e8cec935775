"""How everything is timed: the best call, in interleaved rounds."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Call = Callable[[], object]
Key = TypeVar("Key")

#: Weights that rotate through this many bytes come from DRAM.
ROTATION_BYTES = 400 << 20


def best_seconds(
    calls: Mapping[Key, Call], budget: float = 0.1, rounds: int = 5
) -> dict[Key, float]:
    """Gives each call `budget` seconds a round, so that a busy spell hurts all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _, (key, call) in itertools.product(range(rounds), calls.items()):
        deadline = time.perf_counter() + budget
        while (start := time.perf_counter()) < deadline:
            call()
            best[key] = min(best[key], time.perf_counter() - start)
    return best


def in_turn(calls: Sequence[Call]) -> Call:
    """A call that makes the next of `calls` each time."""
    turns = itertools.cycle(calls)
    return lambda: next(turns)()
