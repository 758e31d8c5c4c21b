import importlib

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes_asyncio.client import V1Secret

from kopfstand.testing import call, until


@pytest.fixture
def records(monkeypatch):
    monkeypatch.setenv("RECORDS_EVERY", "0.5")
    return importlib.import_module("records")


@pytest.fixture
async def service(monkeypatch):
    """The records of a stand-in for the outside service."""
    held = {}

    async def handle(request):
        host = request.match_info["host"]
        if request.headers["Authorization"] != "Bearer right":
            raise web.HTTPUnauthorized
        if request.method == "PUT":
            held[host] = await request.json()
        if host not in held:
            raise web.HTTPNotFound
        return web.json_response(held.pop(host) if request.method == "DELETE" else held[host])

    app = web.Application()
    app.router.add_route("*", "/records/{host}", handle)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("RECORDS_URL", f"http://127.0.0.1:{server.port}")
        yield held


def token(value):
    return V1Secret(metadata={"name": "dns-token"}, string_data={"token": value})


def shop(records):
    return records.Record(
        metadata={"name": "shop"}, spec={"host": "shop.example.com", "address": "192.0.2.1"}
    )


async def test_with_no_server(records, service):
    assert (await call(records.app, records.publish, shop(records))).reason == "TokenMissing"
    result = await call(records.app, records.publish, shop(records), [token("right")])
    assert (result.status.address, result.events[0][0]) == ("192.0.2.1", "Published")


async def test_a_record_follows_its_object_from_start_to_finish(sandbox, records, service):
    await sandbox.run(records.app)
    record = await sandbox.not_ready(await sandbox.apply(shop(records)), "TokenMissing")
    await sandbox.apply(token("wrong"))
    await sandbox.not_ready(record, "TokenRefused")
    await sandbox.apply(token("right"))
    await sandbox.assert_converges(record)
    assert service == {"shop.example.com": {"address": "192.0.2.1"}}

    service.clear()
    await until(lambda: service)
    await sandbox.client.delete(record)
    await sandbox.gone(record)
    assert service == {}


async def test_a_record_does_not_hold_up_the_deletion_of_its_namespace(sandbox, records, service, caplog):
    await sandbox.run(records.app)
    secret = await sandbox.apply(token("right"))
    record = await sandbox.ready(await sandbox.apply(shop(records)))
    # In this order a cluster's namespace controller would do it, at worst.
    await sandbox.client.delete(await sandbox.client.get("namespaces", sandbox.namespace))
    await sandbox.client.delete(secret)
    await sandbox.idle()
    await sandbox.client.delete(record)
    await sandbox.gone(record)
    assert "shop.example.com stays in the DNS service" in caplog.text
