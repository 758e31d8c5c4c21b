"""Simulate many seeds, on all cores. `make soak` runs this."""

import argparse
import logging
import time
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.fleet import simulate


def failure_of(seed):
    logging.disable()
    try:
        simulate(seed)
    except AssertionError as error:
        return str(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many")
    options, started, failed = parser.parse_args(), time.monotonic(), 0
    with ProcessPoolExecutor() as pool:
        seeds = range(options.first, options.first + options.seeds)
        for failure in filter(None, pool.map(failure_of, seeds, chunksize=20)):
            failed += 1
            print(failure, end="\n\n", flush=True)
    print(f"{failed} of {options.seeds} seeds failed, in {time.monotonic() - started:.0f} s.")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
