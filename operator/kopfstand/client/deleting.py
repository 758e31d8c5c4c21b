"""The request that deletes an object.

It is no method of `Api`, so that import-linter can limit who sends it: a user's `Client`, the test kit and
its node, the removal of spent copies of records, and the effects of a pass, which only the gate's decisions
can reach.
"""

from kopfstand.client.api import Api
from kopfstand.client.chain import Request
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind


async def delete(
    api: Api,
    kind: Kind,
    key: Key,
    *,
    uid: str | None,
    version: int | None = None,
    propagation: str = "Background",
    grace_period: int | None = None,
    dry_run: bool = False,
) -> None:
    """Delete an object. Raises `Conflict` if it lacks the `uid` or the `version` that is given."""
    preconditions = {"uid": uid or None, "resourceVersion": str(version) if version else None}
    options: Json = {"propagationPolicy": propagation, "preconditions": preconditions}
    if grace_period is not None:
        options["gracePeriodSeconds"] = grace_period
    await api.ask(Request("DELETE", kind.path(*key), body=options, kind=kind, key=key, dry_run=dry_run), kind)
