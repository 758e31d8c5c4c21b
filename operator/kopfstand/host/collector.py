"""Tuning the garbage collector, in a process that exists only to run the operator."""

import gc

from kopfstand.host.command import own_process

# Lists and watches make many containers that reference counting soon frees. With Python's threshold of 700,
# the collector would walk them all before that.
_ALLOCATIONS_BETWEEN_RUNS = 20_000


def spare_what_is_imported() -> None:
    """Keep the collector from walking what exists now, which lives for good, and have it run less often."""
    gc.freeze()
    if gc.get_threshold()[0] in (700, 2000):  # Python's defaults. Anything else is the author's choice.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_RUNS)


# The package imports this module first. Otherwise the allocations of our own imports would make the collector
# walk everything that kopf has imported.
if own_process():
    spare_what_is_imported()
