"""Questions to the API server's audit log."""

from unittest import mock

from kopfstand.controlplane.plane import audit_entries

WRITES = ("create", "update", "patch", "delete")


def requests(cluster, namespace, agent="kopfstand/"):
    """What operators asked about one namespace."""
    return [
        entry
        for entry in audit_entries(cluster, namespace or "")
        if entry.get("objectRef", {}).get("namespace") == namespace
        and entry.get("userAgent", "").startswith(agent)
    ]


def writes(cluster, namespace, resource, agent="kopfstand/"):
    return [
        entry
        for entry in requests(cluster, namespace, agent)
        if entry["verb"] in WRITES
        and entry["objectRef"]["resource"] == resource
        and "dryRun" not in entry["requestURI"]
    ]


def refusals(cluster, user):
    return [
        f"{entry['verb']} {entry['requestURI']}"
        for entry in audit_entries(cluster, user)
        if entry["user"].get("username") == user and entry.get("responseStatus", {}).get("code") == 403
    ]


async def events(box):
    """The type, reason and message of each Event, once the operator has stopped and so has sent them all."""
    # No standby is waiting, so there is time for that.
    with mock.patch("kopfstand.runtime.manager._LAST_EVENTS", 30):
        await box.stop()
    return [
        (e["type"], e["reason"], e.get("message", ""))
        for e in await box.client.list("v1/Event", box.namespace)
    ]


def deleted(box):
    """The name of each object that operators have deleted in a sandbox, but for copies of records."""
    return [
        entry["objectRef"]["name"]
        for entry in requests(box.cluster, box.namespace)
        if entry["verb"] == "delete"
        and "dryRun" not in entry["requestURI"]
        and "-record-" not in entry["objectRef"]["name"]
    ]
