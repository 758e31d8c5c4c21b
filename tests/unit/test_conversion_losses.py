"""What a version cannot hold: which list item it stays with, and what is said about it."""

from typing import Annotated

import pytest

from kopfstand import ListMap, Model, Operator, Resource
from kopfstand.host.operator import declarations_of
from kopfstand.webhooks.conversion import convert


def versions(forgets=False, keyed=False):
    class OldMount(Model):
        path: str
        size: int = 0

    class Mount(OldMount):
        read_only: bool = False

    class OldSpec(Model):
        mounts: list[OldMount] = []
        extras: list[str] = []

    class Spec(Model):
        mounts: Annotated[list[Mount], ListMap("path") if keyed else None] = []
        extras: list[str] = []

    class Old(Resource[OldSpec], api="example.com/v1alpha1", kind="Page"): ...

    class Page(Resource[Spec], api="example.com/v1"): ...

    app = Operator("pages")
    app.convert(Old, Page)(
        lambda old: Page(spec=old.spec.model_dump(exclude={"extras"} if forgets else None))
    )
    app.convert(Page, Old)(lambda new: Old(spec=new.spec.model_dump()))
    [found] = declarations_of(app).versions().values()
    return found


def page(version, **spec):
    return {"apiVersion": f"example.com/{version}", "kind": "Page", "metadata": {"name": "p"}, "spec": spec}


def read_only_after(kind, before, after):
    old = convert(kind, page("v1", mounts=before), "v1alpha1")
    old["spec"]["mounts"] = [{"size": 0, **mount} for mount in after]
    return [mount["path"] for mount in convert(kind, old, "v1")["spec"]["mounts"] if mount.get("readOnly")]


@pytest.mark.parametrize(
    ("after", "read_only"),
    [
        ("/etc /data /new", ["/etc"]),
        ("/data /etc", ["/etc"]),
        ("/data /logs", []),
        ("/logs /data", []),
        ("/data /a /b", []),
    ],
)
def test_a_hidden_member_stays_on_its_own_item(after, read_only):
    before = [{"path": "/etc", "readOnly": True}, {"path": "/data"}]
    assert read_only_after(versions(), before, [{"path": path} for path in after.split()]) == read_only


def test_an_edited_item_is_known_by_its_key_and_one_of_two_twins_is_not_guessed():
    before = [{"path": "/etc", "readOnly": True}]
    assert read_only_after(versions(keyed=True), before, [{"path": "/etc", "size": 2}]) == ["/etc"]
    assert read_only_after(versions(), [*before, {"path": "/etc"}], [{"path": "/etc"}]) == []


def test_a_forgotten_field_is_logged_once_by_path_and_can_be_recovered(caplog):
    faulty, mended = versions(forgets=True), versions()
    for _ in range(2):
        stored = convert(faulty, page("v1alpha1", extras=["hunter2"]), "v1")
    assert caplog.text.count("spec.extras of Page v1alpha1 does not come back") == 1
    assert "hunter2" not in caplog.text and stored["spec"]["extras"] == []
    stored["spec"]["extras"] = convert(mended, stored, "v1alpha1")["spec"]["extras"]
    assert convert(mended, convert(mended, stored, "v1alpha1"), "v1")["spec"]["extras"] == ["hunter2"]
    assert convert(mended, stored, "v1alpha1")["spec"]["extras"] == ["hunter2"]
