"""The request that deletes an object.

It is no method of `Api`, so that import-linter can limit who sends it: a user's `Client`, the test kit, and
the effects of a pass, which only the gate's decisions reach.
"""

from kopfstand.client.api import Api
from kopfstand.client.chain import Request
from kopfstand.model.kinds import Key, Kind


async def delete(
    api: Api,
    kind: Kind,
    key: Key,
    *,
    uid: str | None,
    version: int | None = None,
    propagation: str = "Background",
    dry_run: bool = False,
) -> None:
    """Delete an object. Raises `Conflict` if it lacks the `uid` or the `version` that is given."""
    preconditions = {"uid": uid or None, "resourceVersion": str(version) if version else None}
    options = {"propagationPolicy": propagation, "preconditions": preconditions}
    await api.ask(Request("DELETE", kind.path(*key), body=options, kind=kind, key=key, dry_run=dry_run), kind)
