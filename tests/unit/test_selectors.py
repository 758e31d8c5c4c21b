"""Label selectors in each of their forms, and namespace patterns."""

import pytest
from kubernetes_asyncio.client import V1LabelSelector, V1LabelSelectorRequirement

from kopfstand import Model, UsageError
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.model.selector import selector_of


class OwnSelector(Model):
    match_labels: dict[str, str] | None = None


def expression(operator, *values, key="b"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({}, ""),
        (V1LabelSelector(), ""),
        ({"matchLabels": {}}, ""),
        ({"matchLabels": None}, ""),
        ({"matchLabels": "a-label"}, "matchLabels=a-label"),
        (OwnSelector(match_labels={"a": "1"}), "a=1"),
        ({"matchLabels": {"a": ""}} | expression("NotIn", "x", "y"), "a=,b notin (x,y)"),
        (expression("DoesNotExist"), "!b"),
        (V1LabelSelector(match_expressions=[V1LabelSelectorRequirement("b", "Exists")]), "b"),
    ],
)
def test_each_form_is_the_selector_that_kubectl_would_take(given, text):
    assert selector_of(given) == selector_of(text)


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        (["a=b"], "takes a dict of labels"),
        ({"a": 1}, "is not a label"),
        ({"matchLabels": {"a": "1"}, "b": "2"}, "has no 'b'"),
        ({"matchExpressions": {"key": "a"}}, "is a list of dicts"),
        (expression("In"), "use In or NotIn with a list of values"),
        (expression("Gt", "1"), "use In or NotIn"),
        (expression("In", "x),c notin (y"), "is not a label"),
        (expression("Exists", key="a,b"), "is not a label"),
    ],
)
def test_a_wrong_selector_names_the_fix(given, fix):
    with pytest.raises(UsageError, match=fix):
        selector_of(given)


@pytest.mark.parametrize(
    ("pattern", "served"),
    [
        ("app-*", "app-live app-pr-1 app-pr-2"),
        ("app-pr-?", "app-pr-1 app-pr-2"),
        ("!*-pr-*", "app-live other"),
        ("app-*, !*-pr-*, *pr-1", "app-live app-pr-1"),
        ("!*-pr-*, *pr-1", "app-live app-pr-1 other other-pr-1"),
    ],
)
def test_patterns_mean_what_they_do_in_kopf(pattern, served):
    names = ("app-live", "app-pr-1", "app-pr-2", "other", "other-pr-1")
    assert " ".join(name for name in names if Namespaces.of([pattern]).admits(name, None)) == served
