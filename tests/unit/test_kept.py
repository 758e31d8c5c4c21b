"""The task that removes spent copies of records, which anyone who writes ConfigMaps may have edited."""

import asyncio
import datetime
from types import SimpleNamespace

import orjson
import pytest
from kubernetes_asyncio.client import V1Secret

from kopfstand import Operator
from kopfstand.cache.cache import Cache
from kopfstand.host.operator import declarations_of
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.kinds import Key
from kopfstand.model.placement import owner_name
from kopfstand.model.snapshot import Snapshot
from kopfstand.runtime import kept
from tests.support.widgets import Widget


def left_copy(name, strays):
    owner = owner_name(kind_of(Widget), Key("default", name))
    record = orjson.dumps({"version": 2, "owner": f"default/{name}", "strays": strays}).decode()
    metadata = {"namespace": "default", "name": name, "uid": name, "resourceVersion": "1"}
    return Snapshot({"metadata": metadata, "data": {"owner": owner, "record": record, "left": name}})


@pytest.mark.parametrize("time", ["2020-01-01T00:00:00", "9999-12-31T23:59:59Z"], ids=["no zone", "the last"])
async def test_an_odd_time_in_one_copy_does_not_stop_the_removal_of_another(monkeypatch, time):
    app, deleted = Operator("keeper"), []

    @app.reconcile(Widget, owns=[V1Secret])
    async def reconcile(obj, ctx): ...

    async def delete(api, kind, key, **preconditions):
        deleted.append(key.name)
        raise asyncio.CancelledError

    monkeypatch.setattr(kept, "_PERIOD", 0)
    monkeypatch.setattr(kept, "delete", delete)
    cache = Cache(declarations_of(app))
    copies = left_copy("odd", [{"what": "Bucket", "token": "k", "unanswered": time}]), left_copy("spent", [])
    cache.copies.store.on_list(cache.copies.store.add_partition(""), copies, 1)
    api = SimpleNamespace(now=lambda: datetime.datetime.now(datetime.UTC), items=None)
    with pytest.raises(asyncio.CancelledError):
        await kept.remove_spent_copies(declarations_of(app), cache, api, lambda: True)
    assert deleted == ["spent"]
