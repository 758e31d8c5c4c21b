"""What `sandbox.assert_converges` checks, phase by phase."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, Protocol

from kopfstand.cache.queries import Query
from kopfstand.client.client import Client, api_of
from kopfstand.client.target import Target
from kopfstand.controlplane.cluster import Cluster
from kopfstand.decide.marks import Marks
from kopfstand.model.data import NO_DATA, data_in
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, WORKLOADS
from kopfstand.model.snapshot import conditions_in
from kopfstand.pass_state.result import ChildChange, PassResult
from kopfstand.testing.conventions import violations
from kopfstand.testing.pods import runs_pods
from kopfstand.testing.running import Running


class _Sandbox(Protocol):
    client: Client
    cluster: Cluster
    namespace: str

    async def ready(self, obj: Any, timeout: float) -> Any: ...
    async def wait(self, obj: Any, check: Callable[[Any], Any], timeout: float) -> Any: ...
    async def idle(self, timeout: float) -> None: ...
    async def restart(self) -> None: ...


@contextlib.contextmanager
def _phase(name: str) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{name}: {error}") from None


class Convergence:
    """One run of the checks, on one object."""

    def __init__(
        self,
        sandbox: _Sandbox,
        others: Mapping[str, _Sandbox],
        running: Running,
        target: Target[Any],
        timeout: float,
    ) -> None:
        """`others` has the sandboxes on other clusters. Children in any further cluster are not deleted."""
        self._places = {"": sandbox, **others}
        self._sandbox, self._running, self._target, self._timeout = sandbox, running, target, timeout

    async def check(self, obj: Any) -> None:
        """Raise an AssertionError that names the phase, unless the object converges."""
        __tracebackhide__ = True
        target = self._target
        with _phase("while waiting for it to become Ready"):
            await self._settle(obj)
        live = await api_of(self._sandbox.client).get(target.kind, target.key)
        if broken := list(violations(live, self._running.declared.name)):
            raise AssertionError(f"the status breaks the conventions: {'; '.join(broken)}")

        await self._assert_quiet("a second pass", self._second_pass)
        for result in await self._assert_quiet("a restart", self._sandbox.restart):
            for change in result.children:
                place = self._places.get(change.cluster)
                if (
                    place
                    and self._is_about_target(result)
                    and change.after
                    and _is_disposable(change, result)
                ):
                    with _phase(f"after deleting {change.kind.describe(change.key)}"):
                        await self._assert_returns(place, change.after.parse())
                        await self._settle(obj)

    async def _settle(self, obj: Any) -> None:
        __tracebackhide__ = True
        await self._sandbox.ready(obj, self._timeout)
        await self._sandbox.idle(self._timeout)
        # What we saw may have been the verdict from before a pass that was still running.
        await self._sandbox.ready(obj, self._timeout)

    async def _second_pass(self) -> None:
        self._running.wake(self._target.kind, self._target.key)
        await self._sandbox.idle(self._timeout)

    async def _assert_quiet(self, what: str, action: Callable[[], Awaitable[None]]) -> list[PassResult]:
        """Return each handler's last result on each object of this test. None may have written."""
        __tracebackhide__ = True
        results: list[PassResult] = []
        self._running.listeners.append(results.append)
        try:
            with _phase(f"during {what}"):
                await action()
        finally:
            self._running.listeners.remove(results.append)
        # Other tests can have left objects behind in other namespaces, or outside any.
        ours = [
            r for r in results if self._is_about_target(r) or r.first.key.namespace == self._sandbox.namespace
        ]
        if writes := [write for result in ours for write in result.writes]:
            raise AssertionError(f"{what} wrote: {writes}")
        return list({(result.handler, result.first.key): result for result in ours}.values())

    def _is_about_target(self, result: PassResult) -> bool:
        return (result.handler.kind, result.first.key) == (self._target.kind, self._target.key)

    async def _assert_returns(self, place: _Sandbox, child: Json) -> None:
        __tracebackhide__ = True
        client, metadata = place.client, child["metadata"]
        saved = await client.get(child, metadata["name"], metadata.get("namespace"))
        await client.delete(saved)
        with _phase("it is not recreated"):
            back = await place.wait(
                saved, lambda live: live["metadata"]["uid"] != saved["metadata"]["uid"], self._timeout
            )
        if runs_pods(place.cluster) and saved["kind"] in (kind.name for kind in WORKLOADS):
            return
        # No controller runs here, so a status that the test wrote, and that Ready may follow, is put back.
        is_reconciled = any(
            h.kind.name == saved["kind"] for h in self._running.declared.handlers if h.gives_verdict
        )
        if (status := saved.get("status")) and status != back.get("status") and not is_reconciled:
            if status.get("observedGeneration") == saved["metadata"].get("generation", "none"):
                status["observedGeneration"] = back["metadata"]["generation"]
            for condition in conditions_in(status):
                if "observedGeneration" in condition:
                    condition["observedGeneration"] = back["metadata"]["generation"]
            await client.patch(back, {"status": status}, subresource="status")


def _is_disposable(change: ChildChange, result: PassResult) -> bool:
    """Whether deleting a child loses nothing, and can finish without the controllers of a real cluster."""
    assert change.after
    # A handler that reads its own Secret before it applies it is keeping a generated value there.
    reads_secret = change.kind == SECRET and any(
        tracker.store.kind == SECRET and isinstance(query, Query) and query.name in (None, change.key.name)
        for tracker, query in result.reads
    )
    marks = Marks.of(change.after.parse())
    is_data = data_in(change.kind, change.after.parse(), marks.data or NO_DATA)
    lingers = change.kind.name == "Namespace" or change.after.finalizers
    return not (change.created_once or reads_secret or lingers or marks.is_kept or is_data)
