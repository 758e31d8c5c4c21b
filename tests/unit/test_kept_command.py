"""`kopfstand kept` advises a deletion only if it has seen that the owner is gone."""

import contextlib
import datetime
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from kopfstand.cli import kept
from kopfstand.client.errors import Forbidden
from kopfstand.model.kinds import CLAIM, Key, Kind
from kopfstand.model.names import OWNER_ANNOTATION, PLACEMENT_ANNOTATION
from kopfstand.model.placement import Placement, owner_name

WIDGET = Kind("test.example.com", "v1", "Widget", "widgets", True)


def kept_in_here(monkeypatch, owner, exists=True, may_list=True):
    """What the command prints for the namespace `here`, which has one claim of this owner."""
    claim = CLAIM.stub(Key("here", "data"))
    placement = Placement(owner_name(WIDGET, owner), "here/data")
    claim["metadata"]["annotations"] = {OWNER_ANNOTATION: "uid", PLACEMENT_ANNOTATION: placement.text}

    async def items(scope):
        if scope.kind == CLAIM:
            yield claim
        elif scope.kind == WIDGET and not may_list:
            raise Forbidden("no rights", code=403)
        elif (
            scope.kind == WIDGET and exists and not scope.labels and scope.namespace in ("", owner.namespace)
        ):
            yield WIDGET.stub(owner)

    async def kinds(_):
        return [CLAIM, WIDGET]

    api = SimpleNamespace(items=items, now=lambda: datetime.datetime.now(datetime.UTC))
    monkeypatch.setattr(kept, "chosen_client", contextlib.nullcontext)
    monkeypatch.setattr(kept, "api_of", lambda _: api)
    monkeypatch.setattr(kept, "listable_kinds", kinds)
    return CliRunner().invoke(kept.kept, ["-n", "here"], catch_exceptions=False).output


@pytest.mark.parametrize("namespace", ["here", "there"])
@pytest.mark.parametrize("exists", [True, False])
def test_data_counts_as_left_only_if_its_owner_is_gone(monkeypatch, namespace, exists):
    assert ("kubectl delete" in kept_in_here(monkeypatch, Key(namespace, "w"), exists)) is not exists


def test_an_owner_that_cannot_be_looked_for_does_not_count_as_gone(monkeypatch):
    output = kept_in_here(monkeypatch, Key("here", "w"), may_list=False)
    assert "Could not look at: widgets.test.example.com" in output
    assert "kubectl delete" not in output
