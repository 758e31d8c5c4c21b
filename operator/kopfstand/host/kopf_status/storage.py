"""kopf's progress and last handled configuration, in `status.kopf` for our kinds.

What the operator's own storages have left is still read, and they go on serving every other kind.
"""

from collections.abc import Callable
from typing import Any, cast

import kopf

from kopfstand.host.kopf_status.statuses import FAILED, without_additions
from kopfstand.model.names import KOPF_PREFIX

IsOurs = Callable[[kopf.Body], bool]


def prefix_of(theirs: kopf.DiffBaseStorage) -> str:
    """What goes before each key. Operators that share a kind keep their state apart by their own prefixes."""
    prefixes = (f"{getattr(each, 'prefix', '')}/" for each in getattr(theirs, "storages", [theirs]))
    return next((each for each in prefixes if each not in ("/", KOPF_PREFIX)), "")


class Progress(kopf.ProgressStorage):
    """`on_patch` is told of an object just before kopf patches it."""

    def __init__(
        self,
        theirs: kopf.ProgressStorage,
        is_ours: IsOurs,
        on_patch: Callable[[kopf.Body], None],
        prefix: str,
    ) -> None:
        self._prefix = prefix
        self._ours, self._theirs = kopf.StatusProgressStorage(), theirs
        self._is_ours, self._on_patch = is_ours, on_patch

    def fetch(self, *, key: Any, body: kopf.Body) -> kopf.ProgressRecord | None:
        """The record of one handler."""
        record = self._ours.fetch(key=self._own(key), body=body) if self._is_ours(body) else None
        return record or self._theirs.fetch(key=key, body=body)

    def store(self, *, key: Any, record: kopf.ProgressRecord, body: kopf.Body, patch: kopf.Patch) -> None:
        """Put a record into the patch."""
        if not self._is_ours(body):
            self._theirs.store(key=key, record=record, body=body, patch=patch)
            return
        # An error's text may hold anything. kopf has logged it, and does not read it back.
        self._ours.store(key=self._own(key), record=record | {"message": None}, body=body, patch=patch)
        patch.status["observedGeneration"] = body.meta.get("generation")
        # kopf drops all records once the last handler has ended, even that of one which has failed.
        if record.get("failure"):
            patch.status["kopf"][FAILED] = key
        elif record.get("purpose") != "resume" and not body.status.get("kopf", {}).get("progress"):
            patch.status["kopf"].setdefault(FAILED, None)

    def purge(self, *, key: Any, body: kopf.Body, patch: kopf.Patch) -> None:
        """Remove a record, wherever it is."""
        if self._is_ours(body):
            self._ours.purge(key=self._own(key), body=body, patch=patch)
        self._theirs.purge(key=key, body=body, patch=patch)

    def touch(self, *, body: kopf.Body, patch: kopf.Patch, value: str | None) -> None:
        """kopf wakes an object by this, and calls it with None before each patch."""
        if is_ours := self._is_ours(body):
            self._on_patch(body)
            _remove_spent_progress(body, patch)
        (self._ours if is_ours else self._theirs).touch(body=body, patch=patch, value=value)

    def clear(self, *, essence: kopf.BodyEssence) -> kopf.BodyEssence:
        """An essence without any progress."""
        return self._theirs.clear(essence=self._ours.clear(essence=essence))

    def flush(self) -> None:
        """Only the operator's own storage can have anything buffered."""
        self._theirs.flush()

    def _own(self, key: Any) -> Any:
        return f"{self._prefix}{key}"


class DiffBase(kopf.DiffBaseStorage):
    """From this, kopf works out `old`, `new` and `diff`."""

    def __init__(self, theirs: kopf.DiffBaseStorage, is_ours: IsOurs, prefix: str) -> None:
        super().__init__()
        self._ours = kopf.StatusDiffBaseStorage(
            field=("status", "kopf", f"{prefix}last-handled-configuration")
        )
        self._theirs, self._is_ours = theirs, is_ours

    def build(self, *, body: kopf.Body, extra_fields: Any = None) -> kopf.BodyEssence:
        """What handlers watch. What we add to the status is no change, even to one that watches all of it."""
        essence: Any = self._theirs.build(body=body, extra_fields=extra_fields)
        is_watched = isinstance(essence.get("status"), dict) and self._is_ours(body)
        if is_watched and (status := without_additions(essence.pop("status"))):
            essence["status"] = status
        return cast(kopf.BodyEssence, essence)

    def fetch(self, *, body: kopf.Body) -> kopf.BodyEssence | None:
        """What was last handled, or None for a new object."""
        essence = self._ours.fetch(body=body) if self._is_ours(body) else None
        return self._theirs.fetch(body=body) if essence is None else essence

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        """Put what has been handled into the patch."""
        if is_ours := self._is_ours(body):
            patch.status["observedGeneration"] = body.meta.get("generation")
        (self._ours if is_ours else self._theirs).store(body=body, patch=patch, essence=essence)


def _remove_spent_progress(body: kopf.Body, patch: kopf.Patch) -> None:
    """An apply leaves no empty object behind, and kopf would warn that its patch had been cut short."""
    state = patch.get("status", {}).get("kopf") or {}
    changes, stored = state.get("progress"), body.status.get("kopf", {}).get("progress", {})
    if changes and not any((stored | changes).values()):
        state["progress"] = None
