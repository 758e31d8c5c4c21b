import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes_asyncio.client import V1Deployment, V1Namespace, V1Secret
from pydantic import Field, SecretStr

from kopfstand import Model, Status, UsageError, from_dict, to_dict
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.json import difference, rebase, same
from kopfstand.model.kinds import plural_of
from kopfstand.model.names import DNS_LABEL, slug
from kopfstand.model.selector import selector_of
from kopfstand.model.status import stated
from kopfstand.status.conditions import cut, stamped
from tests.support.widgets import Widget

keys = st.sampled_from("abc")
values = st.recursive(
    st.integers(0, 2) | st.booleans() | keys,
    lambda below: st.lists(below, max_size=3) | st.dictionaries(keys, below),
    max_leaves=8,
)
objects = st.dictionaries(keys, values)


def test_only_the_letter_after_an_underscore_is_raised():
    class Names(Model):
        k8s_version: int = 1
        pod_ip: int = Field(default=2, alias="podIP")

    assert Names().model_dump() == {"k8sVersion": 1, "podIP": 2}


@pytest.mark.parametrize(
    ("kind", "plural"),
    [
        *[("Greeting", "greetings"), ("HTTPProxy", "httpproxies"), ("Gateway", "gateways"), ("Box", "boxes")],
        *[("Ingress", "ingresses"), ("Analysis", "analyses"), ("SearchIndex", "searchindices")],
        *[("Human", "humans"), ("Settings", "settings"), ("DNS", "dnses"), ("Patch", "patches")],
    ],
)
def test_plurals_are_english(kind, plural):
    assert plural_of(kind) == plural


def test_built_in_classes_know_where_they_live():
    assert [tuple(kind_of(cls)) for cls in (V1Secret, V1Deployment, V1Namespace)] == [
        ("", "v1", "Secret", "secrets", True),
        ("apps", "v1", "Deployment", "deployments", True),
        ("", "v1", "Namespace", "namespaces", False),
    ]


class Nested(Model):
    number: int = 5
    note: str | None = None


class Shared(Status):
    tries: int = 0
    names: list[str] = []
    nested: Nested | None = None
    token: SecretStr | None = None


def test_a_status_states_what_was_set_or_changed():
    changed = Shared()
    changed.names.append("a")
    assert stated(Shared()) == stated(Shared(nested=None)) == {}
    assert stated(Shared(tries=0)) == {"tries": 0}
    assert stated(changed) == {"names": ["a"]}
    assert stated(Shared(nested=Nested())) == {"nested": {"number": 5}}
    assert "hunter2" not in str(stated(Shared(token="hunter2")))


@pytest.mark.parametrize("status", [{"a": float("nan")}, {"a": {"k" * 1100: 1}}, "Ready"])
def test_a_status_that_cannot_be_sent_is_refused(status):
    with pytest.raises(UsageError):
        stated(status)


def test_a_typed_object_gives_back_what_its_model_does_not_know():
    data = {"metadata": {"name": "w", "novel": 1}, "spec": {"size": 2, "novel": [1]}, "novel": {}}
    obj = from_dict(Widget, data)
    obj.spec.size = 3
    head = {"apiVersion": "test.example.com/v1", "kind": "Widget"}
    assert to_dict(obj) == head | data | {"spec": {"size": 3, "novel": [1]}}


def merged(target, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    return {
        k: merged(result.get(k), v) if k in patch else v for k, v in (result | patch).items() if v is not None
    }


@given(objects, objects)
def test_a_difference_turns_one_object_into_the_other(before, after):
    assert same(merged(before, difference(before, after)), after)
    assert difference(after, copy.deepcopy(after)) == {}


@given(objects, objects)
def test_a_rebase_makes_the_edits_and_keeps_the_unknown(before, after):
    assert same(rebase(before | {"unknown": 1}, before, after), after | {"unknown": 1})


@given(st.text(min_size=1))
def test_any_operator_name_makes_a_label(name):
    assert DNS_LABEL.fullmatch(slug(name))


@given(st.text(), st.integers(0, 20))
def test_a_cut_is_the_longest_prefix_that_fits(text, limit):
    kept = cut(text, limit)
    assert text.startswith(kept) and len(kept.encode()) <= limit
    assert kept == text or len(text[: len(kept) + 1].encode()) > limit


@given(st.dictionaries(keys, st.booleans()), st.dictionaries(keys, st.booleans()))
def test_a_condition_is_stamped_only_when_it_is_new_or_flips(before, after):
    def conditions(statuses):
        return [{"type": type, "status": str(status)} for type, status in statuses.items()]

    second = stamped(conditions(after), stamped(conditions(before), [], "then"), "now")
    times = {condition["type"]: condition["lastTransitionTime"] for condition in second}
    assert times == {type: "then" if before.get(type) == status else "now" for type, status in after.items()}
    assert stamped(reversed(conditions(after)), second, "later") == second


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("a=1", True),
        ("a!=1", False),
        ("b!=1", True),
        ("a in (1, 2),!b", True),
        ("a notin (1)", False),
        ("b", False),
    ],
)
def test_selectors_match_as_the_servers_do(selector, matches):
    assert selector_of(selector).matches({"a": "1"}) == matches


def test_a_label_value_cannot_add_a_term():
    with pytest.raises(UsageError, match="is not a label"):
        selector_of({"a": "1,b=2"})
