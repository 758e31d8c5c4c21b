"""How long to wait before trying again."""

import random


def backoff(failures: int, least: float, most: float, luck: float | None = None) -> float:
    """The delay after `failures` failures in a row. It starts at `least` and doubles up to `most`.

    Jitter shortens it by up to a fifth, so `most` is a true limit. `luck`, from 0 to 1, fixes the jitter.
    """
    jitter = 0.8 + 0.2 * (random.random() if luck is None else luck)
    return min(most, least * 2.0 ** min(failures - 1, 64)) * jitter
