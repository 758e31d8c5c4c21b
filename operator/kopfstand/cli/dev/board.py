"""Following the objects that the operator handles."""

import asyncio
import contextlib

from kopfstand.cli.dev.screen import Row, Screen
from kopfstand.client.api import Api
from kopfstand.client.errors import ApiError
from kopfstand.client.scope import Scope
from kopfstand.model.json import Json
from kopfstand.model.kinds import NAMESPACE, Kind
from kopfstand.model.names import RECORD_FIELD
from kopfstand.model.snapshot import conditions_in

_TICK = 0.15


class Board:
    """Keeps the screen's table current. `kinds` are those to show, and may be replaced at any time."""

    def __init__(self, admin: Api, screen: Screen) -> None:
        self._admin, self._screen = admin, screen
        self.kinds: list[Kind] = []

    async def follow(self) -> None:
        """Look again whenever the storage has changed. Runs until cancelled."""
        seen = None
        while True:
            await asyncio.sleep(_TICK)
            # A kind cannot be listed while its CRD changes, or while its converter is starting.
            with contextlib.suppress(ApiError):
                now = await self._admin.revision(Scope(NAMESPACE)), self.kinds
                if now != seen:
                    await self._show()
                    seen = now

    async def _show(self) -> None:
        rows = {}
        for kind in dict.fromkeys(self.kinds):
            for obj in await self._all(kind):
                metadata = obj["metadata"]
                name = "/".join(filter(None, (kind.name, metadata.get("namespace"), metadata["name"])))
                rows[name] = row_for(obj)
        self._screen.show(rows)

    async def _all(self, kind: Kind) -> list[Json]:
        return [item async for item in self._admin.items(Scope(kind))]


def row_for(obj: Json) -> Row:
    """An object's state. For one that is Ready, its own status fields take the place of a reason."""
    status, metadata = obj.get("status") or {}, obj["metadata"]
    conditions = {each["type"]: each for each in conditions_in(status)}
    ready, held = conditions.get("Ready", {}), conditions.get("DeletionHeld", {})
    why = ": ".join(filter(None, (ready.get("reason"), ready.get("message"))))
    if "deletionTimestamp" in metadata:
        return Row("Deleting", "" if ready.get("status") == "True" else why)
    if ready and ready.get("observedGeneration") not in (None, metadata.get("generation")):
        return Row("Changed")
    if ready.get("status") not in (None, "True"):
        return Row("Stalled" if conditions.get("Stalled", {}).get("status") == "True" else "NotReady", why)
    state = "Ready" if ready else "Present"
    if held.get("status") == "True":
        return Row(state, held["message"])
    hidden = "conditions", "observedGeneration", RECORD_FIELD
    fields = ", ".join(f"{key}={value}" for key, value in status.items() if key not in hidden)
    return Row(state, fields[:200])
