"""Keeping `sys.exit` in a handler's own task from ending the process.

asyncio lets SystemExit and KeyboardInterrupt out of a task straight through the event loop, past anyone
who awaits that task. A pass can catch them in its own task, but not in one that its handler starts with
`gather` or a `TaskGroup`. So the loop's task factory wraps those tasks, and no others.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Coroutine, Iterator
from typing import Any

# The name of the pass to which the running code belongs.
current_pass: contextvars.ContextVar[str | None] = contextvars.ContextVar("kopfstand_pass", default=None)


class HandlerExit(Exception):
    """A task that a handler started has asked for the process to end."""


class _TaskFactory:
    def __init__(self, earlier: Any) -> None:
        self.earlier, self.users = earlier, 0

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> Any:
        # aiohttp sends the body of each request in a task, which runs no code of the author's.
        name = None if getattr(work, "__name__", "") == "write_bytes" else current_pass.get()
        coroutine = _contained(work) if name else work
        if self.earlier:
            task = self.earlier(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        if name:
            # The name says whose task it is, should it block the loop.
            if not options.get("name"):
                task.set_name(name)
            # A task that is cancelled before it starts never reaches `work`, and Python would warn of that.
            task.add_done_callback(lambda _: work.close())
        return task


async def _contained(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise HandlerExit(f"a task of the handler raised {type(error).__name__}") from error


@contextlib.contextmanager
def containing_exits() -> Iterator[None]:
    """Have our task factory on the running loop, around any that is there, while an operator runs."""
    loop = asyncio.get_running_loop()
    present = loop.get_task_factory()
    factory = present if isinstance(present, _TaskFactory) else _TaskFactory(present)
    loop.set_task_factory(factory)
    factory.users += 1
    try:
        yield
    finally:
        factory.users -= 1
        if not factory.users and loop.get_task_factory() is factory:
            loop.set_task_factory(factory.earlier)
