"""Threads for the blocking calls of handlers, in a process that exists to run the operator."""

import asyncio
import concurrent.futures

from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import Settings


def provide_threads(operator: Declarations, settings: Settings) -> None:
    """Give `asyncio.to_thread` threads enough for every worker. Each is started only when it is needed."""
    workers = sum(handler.workers or settings.workers for handler in operator.handlers)
    # A pass may run several calls at once, and the loop itself looks up addresses in these threads.
    asyncio.get_running_loop().set_default_executor(
        concurrent.futures.ThreadPoolExecutor(4 * workers + 32, "kopfstand")
    )
