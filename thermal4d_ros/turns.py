"""Letting a thread's short, urgent work run without training at its heels.

torch lets go of the GIL for every operation. While another thread wants it, each such handover
takes longer than the operation, and both threads crawl. It is faster for one to stand aside.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

FIELDS, FRAMES = 1, 2
"""Ranks. A thread stands aside for higher ones only, and training has none."""
_LONGEST_S = 0.1  # so that a thread that blocks in its turn holds no other up

_changed = threading.Condition()
_claims: dict[int, tuple[int, float]] = {}
"""By thread, its rank and when the claim lapses."""


def claim(rank: int) -> None:
    """Start this thread's turn."""
    with _changed:
        _claims[threading.get_ident()] = rank, time.monotonic() + _LONGEST_S


def release() -> None:
    """End it."""
    with _changed:
        _claims.pop(threading.get_ident(), None)
        _changed.notify_all()


@contextmanager
def turn(rank: int) -> Iterator[None]:
    """Both."""
    claim(rank)
    try:
        yield
    finally:
        release()


def stand_aside() -> None:
    """Wait for the turns of higher ranks to end. It costs next to nothing if there are none."""
    if _claims:
        with _changed:
            own = _claims.get(threading.get_ident(), (0, 0.0))[0]
            while ends := [end_s for rank, end_s in _claims.values() if rank > own]:
                if (left_s := max(ends) - time.monotonic()) <= 0:
                    break
                _changed.wait(left_s)
