"""Driving any operator as a process, which shows us nothing but its requests.

So quiet is a guess, and the operator's own delays cannot be cut short. A run that has reached the expected
state goes on after twice the longest pause that the operator has been seen to make. One that has not gets a
long wait before the operator is accused.
"""

import asyncio
import contextlib
import json
import math
import re
import secrets
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kopfstand.client.api import Api
from kopfstand.client.deleting import delete
from kopfstand.client.errors import ApiError
from kopfstand.client.target import Target
from kopfstand.controlplane.cluster import connection_of, user_of
from kopfstand.controlplane.plane import (
    ControlPlane,
    kubeconfig_for,
    operator_environment,
    serving_certificate,
)
from kopfstand.controlplane.processes import Server, kill_all_with
from kopfstand.model.codec.builtin import is_custom
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.shape import value_at
from kopfstand.testing.verification.driver import Expected, Restless, Tending, View
from kopfstand.testing.verification.plan import Disturbance, edits_by_schema
from kopfstand.testing.verification.proxy import LAG, Proxy
from kopfstand.testing.verification.states import essence_of
from kopfstand.testing.verification.tap import Tap
from kopfstand.testing.verification.world import Identity

HOME = "default"
_MARK = "KOPFSTAND_VERIFY_RUN"
_TICK = 0.1
_RETRYING = re.compile(r'"retries": ?[1-9]\d*, ?"success": ?false')
_GIVEN_UP = re.compile(r"Handler '[^']+' failed (permanently|with an exception and will stop)")
# A view lags for this long after each step and each start. If it lagged for ever, even a sound operator with
# a heartbeat could never write under a current resourceVersion.
_LAG_LASTS = 4.0
# An operator's retry delay says nothing about its start, so a short wait does not shorten this.
_LEAST_TIME_TO_START = 30.0


class Waits(NamedTuple):
    """In seconds: the silence that counts as quiet, and the silence after which the operator is accused."""

    quiet: float = 2.5
    # kopf retries a handler after 60 s, unless it is told otherwise.
    wait: float = 65.0


class Command:
    """A `Driver`. A crash is a real kill, of the process and of all that it has started."""

    guesses = True

    def __init__(
        self,
        command: str,
        waits: Waits,
        crds: Sequence[Json],
        admin: Api,
        proxy: Proxy,
        environment: dict[str, str],
    ) -> None:
        self._command, self._waits, self._crds, self._admin, self._proxy = command, waits, crds, admin, proxy
        self._environment = (
            {"KOPFSTAND_LEADER_ELECTION": "false"} | environment | {_MARK: secrets.token_hex()}
        )
        self._log = Path(environment["KUBECONFIG"]).with_name("operator.log")
        self._kept_log = self._log.with_name("all.log")
        self._process: Server | None = None
        self._is_lagging, self._started, self._longest_start = False, 0.0, 0.0
        # The longest that the operator has been silent and then gone on, in a step that was waited out in
        # full.
        self._longest_pause = 0.0

    def rank(self, kind: Kind) -> int:
        """A custom kind is likelier than one that is built in."""
        return 1 + is_custom(kind)

    def edits_of(self, subject: Target[Any], seed: int) -> Iterator[Disturbance]:
        """They come from the schema of its CRD."""
        for crd in self._crds:
            for version in (
                crd["spec"]["versions"] if crd["metadata"]["name"] == subject.kind.resource else ()
            ):
                if version["name"] == subject.kind.version:
                    return edits_by_schema(version["schema"]["openAPIV3Schema"], subject.body, seed)
        return iter(())

    def essence(self, obj: Json) -> object:
        """A heartbeat's time and kopf's bookkeeping do not count."""
        return essence_of(obj)

    async def start(self, tap: Tap, subject: Identity, view: View) -> None:
        """Start it, and wait until it asks for the samples' kind. Raises `UsageError` if it never does."""
        self._proxy.expect(tap, view)
        if self._log.exists():
            with self._kept_log.open("ab") as kept:
                kept.write(self._log.read_bytes())
        self._log.unlink(missing_ok=True)
        self._process = process = Server(["sh", "-c", self._command], self._log, self._environment)
        self._is_lagging, resource = bool(view.lags), subject.kind.resource
        began, limit = time.monotonic(), max(self._waits.wait, _LEAST_TIME_TO_START)
        while resource not in self._proxy.kinds_used and not tap.crashed.is_set():
            if process.exited:
                raise UsageError(
                    f"the command has exited without a request for {resource}. {self.errors_of(subject)}"
                )
            if time.monotonic() > began + limit:
                raise UsageError(
                    f"the command has not made any request for {resource} within {limit:g} s. If it needs "
                    f"longer to start, set --wait above that time. {self.errors_of(subject)}"
                )
            await asyncio.sleep(_TICK / 4)
        self._started = time.monotonic()
        self._longest_start = max(self._longest_start, self._started - began)

    async def stop(self) -> None:
        """Kill it, and end its Leases as their time would."""
        self.kill()
        while self._proxy.leases:
            with contextlib.suppress(ApiError):
                await delete(self._admin, *self._proxy.leases.pop()[:2], uid=None)

    def kill(self) -> None:
        """End every process that the command has started."""
        process, self._process = self._process, None
        if process:
            process.kill()
            kill_all_with(_MARK, self._environment[_MARK])

    async def settle(self, tap: Tap, tending: Tending, expected: Expected | None, is_patient: bool) -> None:
        """Wait for silence: no write that is news, and no request for something new."""
        try:
            await self._settle(tap, tending, expected, is_patient)
        finally:
            self._proxy.lags_until = math.inf

    async def _settle(self, tap: Tap, tending: Tending, expected: Expected | None, is_patient: bool) -> None:
        (quiet, wait), proxy = self._waits, self._proxy
        began = stirred = last = time.monotonic()
        wait = max(wait, quiet) if is_patient else 2 * quiet
        while True:
            if self._process and self._process.exited:
                tap.crashed.set()  # A pod would be started again too.
            if await tending.revive() or await tending.stand_in():
                stirred = time.monotonic()
            proxy.lags_until = max(began, self._started) + _LAG_LASTS
            earlier, last = max(stirred, last), max(stirred, tap.last_news, proxy.last_new)
            if not expected and not self._is_lagging:
                self._longest_pause = max(self._longest_pause, last - earlier)
            # A step may include one start. The starts of an operator that keeps crashing count against it.
            if last > began + self._longest_start + tending.longest_step + (wait if expected else 0):
                raise Restless
            silence = time.monotonic() - last - LAG * self._is_lagging
            # A new process may take a while to begin, and what it then does to a state that looks right is
            # just what a crash is to find out.
            is_warm = self._started < max(began, tap.last_news)
            brief = min(max(quiet / 6, 2 * self._longest_pause), quiet)
            needed = brief if expected and is_warm else quiet
            is_quiet = silence >= needed and not tap.in_flight
            if is_quiet and (not expected or silence >= wait or await expected()):
                return
            # Wake just after the silence is complete, so that neither a tick nor rounding delays the end.
            left = needed - silence
            await asyncio.sleep(left + _TICK / 100 if 0 < left < _TICK else _TICK)

    def has_handled(self, subject: Identity, tap: Tap) -> bool:
        """Only a write can show that."""
        return bool(tap.history)

    def errors_of(self, identity: Identity) -> str:
        """The end of its output."""
        lines = self._log.read_text(errors="replace").splitlines()[-12:]
        return "\n".join(["Its output ends:", *lines]) if lines else "It has printed nothing."

    def whole_log(self) -> bytes:
        """What all its processes have printed."""
        return b"".join(path.read_bytes() for path in (self._kept_log, self._log) if path.exists())

    def is_failing(self, obj: Json) -> bool:
        """kopf stores the progress of a handler that it is retrying, and logs one that it has given up."""
        stored = [
            *obj["metadata"].get("annotations", {}).values(),
            json.dumps(value_at(obj, ("status", "kopf", "progress"))),
        ]
        return any(_RETRYING.search(text) for text in stored) or bool(
            _GIVEN_UP.search(self._log.read_text(errors="replace"))
        )

    def exception_of(self, identity: Identity) -> type[BaseException] | None:
        """That cannot be known."""
        return None


@contextlib.asynccontextmanager
async def driving(
    command: str, waits: Waits, crds: Sequence[Json], plane: ControlPlane, admin: Api, folder: Path
) -> AsyncIterator[Command]:
    """The driver of a shell command, whose kubeconfig leads to a proxy for the length of the block."""
    async with Proxy(admin, *serving_certificate(plane)) as proxy:
        kubeconfig = folder / "proxied.kubeconfig"
        kubeconfig.write_text(
            kubeconfig_for(connection_of(plane) | {"server": proxy.url}, user_of(plane), HOME)
        )
        environment = operator_environment(plane, kubeconfig)
        environment["PATH"] += f":{Path(sys.executable).parent}"
        driver = Command(command, waits, crds, admin, proxy, environment)
        try:
            yield driver
        finally:
            driver.kill()
