"""`@app.validate` and `@app.mutate`, called by the real server."""

import pytest
from kubernetes_asyncio.client import V1Lease

from kopfstand import ApiError, Invalid, Operator, to_dict
from tests.support.widgets import Widget, widget


def operator():
    app = Operator("guard")

    @app.mutate(Widget)
    async def default(obj, admission):
        if not obj.spec.mode:
            obj.spec.mode = f"by {admission.user}"

    @app.validate(Widget)
    async def check(obj, admission):
        if obj.spec.mode == "crash":
            raise KeyError("hunter2")
        if admission.old and obj.spec.size < admission.old.spec.size:
            admission.deny("spec.size", "cannot shrink")
        if obj.spec.names:
            admission.warn("names are\nold-fashioned")

    return app


async def test_handlers_change_warn_and_deny(box, caplog):
    await box.run(operator())
    obj = await box.apply(widget(size=5, names=["a"]))
    assert obj.spec.mode == "by admin"
    assert "names are old-fashioned" in caplog.text
    with pytest.raises(Invalid, match=r"spec\.size: cannot shrink") as caught:
        await box.apply(widget(size=4))
    assert [cause["field"] for cause in caught.value.details["causes"]] == ["spec.size"]


async def test_the_models_own_validators_run(box):
    await box.run(operator())
    with pytest.raises(Invalid, match=r"spec\.size: must not be 13"):
        await box.apply(to_dict(widget()) | {"spec": {"size": 13}})


async def test_a_handler_that_fails_denies_without_quoting_its_error(box):
    await box.run(operator())
    with pytest.raises(ApiError, match="failed with KeyError") as caught:
        await box.apply(widget(mode="crash"))
    assert "hunter2" not in str(caught.value)


async def test_an_object_older_than_the_rule_can_still_be_deleted(box):
    metadata = {"name": "w", "finalizers": ["example.com/hold"]}
    obj = await box.apply(to_dict(widget()) | {"metadata": metadata, "spec": {"size": 13}})
    await box.run(operator())
    await box.client.delete(obj)
    await box.client.patch(obj, {"metadata": {"finalizers": None}})
    await box.gone(obj)


async def test_a_standby_serves_admission(box):
    await box.apply(
        V1Lease(metadata={"name": "guard"}, spec={"holderIdentity": "x", "leaseDurationSeconds": 600})
    )
    await box.run(operator(), leader_election=True)
    assert (await box.apply(widget())).spec.mode == "by admin"
