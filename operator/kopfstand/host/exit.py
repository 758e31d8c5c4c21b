"""Ending a process that Python would keep alive, as it waits for every task and every thread."""

import logging
import os
import threading
from typing import NoReturn

log = logging.getLogger("kopfstand")

# From the end of kopf's cleanup handlers, how long leftover threads and tasks get.
_LINGER = 3.0


def exit_now(code: int) -> NoReturn:
    """End the process at once, after the log has been written out."""
    logging.shutdown()
    os._exit(code)


def exit_if_lingering(code: int) -> None:
    """End the process in a few seconds, unless it has ended by itself."""

    def give_up() -> None:
        log.warning("Exiting without waiting for the threads or tasks that cancelled passes left behind.")
        exit_now(code)

    timer = threading.Timer(_LINGER, give_up)
    timer.daemon = True
    timer.start()
