"""Whole operators under the real `kopf run`."""

import asyncio
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import aiohttp

from kopfstand.testing.waiting import until

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

PRELUDE = """\
import asyncio, os
import kopf
from kubernetes_asyncio.client import V1ConfigMap, V1Secret
from kopfstand import *
from tests.support.widgets import *
"""

SIZER = """
app = Operator("sizer")

@app.reconcile(Widget)
async def reconcile(obj, ctx):
    return WidgetStatus(size=obj.spec.size)
"""


# Leader election with short times.
QUICK = {"leader_election": True, "lease_duration": 4, "lease_renew_deadline": 2.5, "lease_retry_period": 0.3}


def as_variables(**settings):
    return {f"KOPFSTAND_{name.upper()}": str(value) for name, value in settings.items()}


def source_at(revision, folder):
    """Put Kopfstand as it was at a git revision into `folder`, and return the path to import it from."""
    archive = subprocess.check_output(["git", "archive", revision, "operator"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "operator"


def script(folder, source, name="op.py"):
    path = folder / name
    path.write_text(PRELUDE + textwrap.dedent(source))
    return path


async def kopfstand(box, *arguments, code=0):
    """What the command prints when it is run against a sandbox's cluster."""
    environment = box.cluster.environment() | {"PYTHONPATH": str(ROOT)}
    process = await asyncio.create_subprocess_exec(
        BIN / "kopfstand", *arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    output, errors = (text.decode() for text in await process.communicate())
    assert process.returncode == code, output + errors
    return output + errors * bool(code)


class Process:
    def __init__(self, command, environment, log, cwd=None):
        self._log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                command, env=environment, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    async def says(self, text, timeout=60):
        await until(lambda: text in self.log, lambda: f"no {text!r} in:\n{self.log}", timeout)

    async def exit_code(self, timeout=60):
        await until(lambda: not self.running, lambda: f"it is still running:\n{self.log}", timeout)
        return self.popen.returncode

    async def stop(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return await self.exit_code()

    def kill(self):
        self.popen.kill()
        self.popen.wait()


async def http_get(port, path, host="127.0.0.1"):
    """The status and text, or (0, "") while nothing listens."""
    try:
        async with aiohttp.ClientSession() as session, session.get(f"http://{host}:{port}{path}") as answer:
            return answer.status, await answer.text()
    except aiohttp.ClientConnectionError:
        return 0, ""


async def until_status(port, path, wanted, timeout=60, host="127.0.0.1"):
    last = None

    async def reached():
        nonlocal last
        last = await http_get(port, path, host)
        return last[0] == wanted

    await until(reached, lambda: f"{path} answers {last}", timeout)
    return last[1]


async def in_batches(work, items, size=16):
    """`work(item)` for each, `size` at a time."""
    items = iter(items)

    async def worker():
        for item in items:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(size)))
