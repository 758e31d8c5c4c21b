"""A plain kopf operator with every kind of handler. It prints each call. `APPLIED` adds the one line."""

import json
import os

import kopf

if os.environ.get("APPLIED"):
    from kopfstand import Operator

    app = Operator("plain", kopf_status=True)

KIND = os.environ["KIND"]


def note(handler, **seen):
    # One write, so that no line of the log gets in between.
    os.write(1, f"CALL {json.dumps([handler, seen], sort_keys=True, default=repr)}\n".encode())


@kopf.on.startup()
def configure(settings, **_):
    settings.persistence.finalizer = "plain.example.com/own"
    settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix="plain.example.com")
    if os.environ.get("TURNED_OFF"):
        field = "status", "kopf", "plain.example.com/last-handled-configuration"
        storages = [kopf.StatusDiffBaseStorage(field=field), settings.persistence.diffbase_storage]
        settings.persistence.diffbase_storage = kopf.MultiDiffBaseStorage(storages)


@kopf.on.create(KIND)
def created(spec, patch, old, new, **_):
    note("created", old=old, new=new)
    patch.status["hint"] = "new"
    return {"id": spec["size"]}


@kopf.on.create(KIND)
async def flaky(retry, **_):
    note("flaky", retry=retry)
    if not retry:
        raise kopf.TemporaryError("hunter2", delay=0.3)

    @kopf.subhandler(id="inner")
    def inner(**_):
        note("inner")
        return "done"


@kopf.on.update(KIND)
def updated(old, new, diff, patch, spec, **_):
    note("updated", old=old, new=new, diff=diff)
    if spec["size"] == 13:
        raise kopf.PermanentError("hunter2")
    patch.status["hint"] = None
    if spec["size"] == 3:
        patch.fns.append(lambda body: body["status"].update(last=True))


@kopf.on.field(KIND, field="spec.size")
def sized(old, new, **_):
    note("sized", old=old, new=new)
    return new


@kopf.on.resume(KIND)
def resumed(**_):
    note("resumed")


def has_finalizer(meta, **_):
    # If a write gets in before kopf's finalizer, kopf retries adding that on a later event. When the
    # finalizer is there by then, kopf skips the create handlers and makes no write, so that no further event
    # comes.
    return bool(meta.get("finalizers"))


@kopf.timer(KIND, interval=0.2, when=has_finalizer)
def ticked(status, patch, **_):
    if "ticked" not in status:
        patch.status["ticked"] = {"once": True}


@kopf.daemon(KIND, cancellation_timeout=1, when=has_finalizer)
async def served(**_):
    return "over"


@kopf.on.event(KIND, when=has_finalizer)
def seen(status, patch, type, **_):
    if "seen" not in status and type != "DELETED":
        patch.status["seen"] = True


@kopf.on.delete(KIND)
def deleted(status, **_):
    note("deleted", id=status["created"]["id"])
