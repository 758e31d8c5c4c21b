"""Versions and converters, without a server."""

import re

import pytest

from kopfstand import Model, UsageError
from kopfstand.cli.ownership import restated
from kopfstand.host.operator import declarations_of
from kopfstand.manifests.crd.definition import crds_of
from kopfstand.manifests.crd.rules import spares_old_objects
from kopfstand.model.samples import Sampler
from kopfstand.testing import assert_round_trips
from kopfstand.webhooks.conversion import content_of, convert
from tests.support.pages import CONVERTERS, HEAD, NEW, OLD, ON_NEW, ON_OLD, RELEASES, loaded

NAMES = loaded(RELEASES["both"])
[VERSIONS] = declarations_of(NAMES["app"]).versions().values()


def page(version, spec, **more):
    head = {"apiVersion": f"pages.example.com/{version}", "kind": "Page"}
    return head | {"metadata": {"name": "p", "labels": {"a": "b"}}, "spec": spec, **more}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            HEAD + OLD + NEW + CONVERTERS.split("@app.convert(Page")[0] + ON_NEW,
            r"add `@app.convert\(Page, OldPage\)`",
        ),
        (HEAD + OLD + NEW + CONVERTERS + ON_NEW + ON_OLD, "handlers use both"),
        (
            RELEASES["both"].replace('["v1beta1"]', '["v1alpha1"]'),
            "both define pages.pages.example.com v1alpha1",
        ),
        (RELEASES["both"].replace("def up", "async def up"), "remove `async`"),
        (RELEASES["both"].replace(', kind="Page"', ""), "not two versions of one kind"),
    ],
)
def test_versions_that_do_not_fit_fail_when_the_declarations_are_first_used(source, message):
    with pytest.raises(UsageError, match=message):
        crds_of((), [declarations_of(loaded(source)["app"])])


@pytest.mark.parametrize(("name", "there"), [("Page", "v1alpha1"), ("OldPage", "v1"), ("OldPage", "v1beta1")])
def test_any_object_comes_back_whole(name, there):
    cls, tried = NAMES[name], 0
    for seed in range(200):
        sampler = Sampler(cls, seed)
        spec = sampler.value(sampler.root["properties"]["spec"])
        if spec.get("title") != "":
            whole = cls(spec=spec).spec.model_dump(exclude_none=True) | {"unknown": seed}
            status = {"observedGeneration": 3, "conditions": [{"type": "Ready", "status": "True"}]}
            obj = page("v1" if name == "Page" else "v1alpha1", whole, status=status)
            back = convert(VERSIONS, convert(VERSIONS, obj, there), obj["apiVersion"].split("/")[1])
            assert (back["spec"], back["status"], back["metadata"]["labels"]) == (whole, status, {"a": "b"})
            tried += 1
    assert tried > 100


def test_an_edit_through_the_old_version_wins_and_the_rest_survives():
    old = convert(VERSIONS, page("v1", {"heading": "a", "seconds": 90, "theme": "dark"}), "v1alpha1")
    old["spec"]["title"] = "b"
    new = convert(VERSIONS, old, "v1")
    assert new["spec"] == {"heading": "b", "seconds": 90, "theme": "dark"}
    assert "annotations" not in new["metadata"]
    old["spec"]["minutes"] = 2
    assert convert(VERSIONS, old, "v1")["spec"]["seconds"] == 120


def test_an_object_without_a_required_field_converts_as_far_as_it_goes():
    partial = convert(VERSIONS, page("v1alpha1", {"minutes": 2}), "v1")
    assert content_of(partial) == {"spec": {"seconds": 120, "theme": "light"}}


def test_round_trips_show_the_smallest_object_that_fails():
    with pytest.raises(AssertionError, match=r"(?s)and back:\n\nspec:\n  title: ''\n\n.*heading"):
        assert_round_trips(NAMES["app"])
    sound = RELEASES["both"].replace("title: str", "title: str = Field(min_length=1)")
    assert_round_trips(loaded(sound)["app"])
    with pytest.raises(AssertionError, match="The converters disagree"):
        assert_round_trips(
            loaded(sound.replace("title=new.spec.heading", "title='x' + new.spec.heading"))["app"]
        )


@pytest.mark.parametrize("pattern", [r"^[a-z]([-a-z0-9]*[a-z0-9])?$", r"^(\d+(ms|s))+$", r"^[^/]+/\w{2,3}.$"])
def test_sampled_text_matches_its_pattern(pattern):
    assert all(re.search(pattern, Sampler(Model, seed).value({"pattern": pattern})) for seed in range(50))


def test_a_renamed_or_moved_field_stays_with_its_manager():
    fields = {
        "f:spec": {".": {}, "f:title": {}, "f:size": {}, "f:gone": {}},
        "f:metadata": {"f:labels": {"f:a": {}}},
    }
    entry = {
        "manager": "m",
        "operation": "Apply",
        "apiVersion": "pages.example.com/v1alpha1",
        "fieldsV1": fields,
    }
    old = page("v1alpha1", {"title": "a", "size": 1, "gone": 7})
    new = page("v1", {"text": {"heading": "a"}, "size": 2, "theme": "light"})
    new["metadata"]["managedFields"] = [entry]
    [result] = restated(new, {old["apiVersion"]: old})
    assert result["apiVersion"] == new["apiVersion"]
    assert result["fieldsV1"] == fields | {"f:spec": {".": {}, "f:size": {}, "f:text": {"f:heading": {}}}}


@pytest.mark.parametrize(
    ("rule", "spared"),
    [
        ("!(has(self.b) && has(self.c))", True),
        ("!has(self.b) || self.b.startsWith('a||b')", True),
        ("has(self.b) ? self.b > self.a : true", True),
        ("has(self.b) == has(oldSelf.b)", True),
        ("has(self.b) || has(self.c)", False),
        ("!has(self.b) && self.a > 0", False),
        ("!has(self.a) || has(self.b)", False),
        ("self.b > 0", False),
    ],
)
def test_a_rule_spares_old_objects_only_if_it_holds_without_the_new_fields(rule, spared):
    assert spares_old_objects(rule, {"b", "c"}) is spared


def test_a_field_that_is_added_through_the_old_version_leaves_its_kept_sibling():
    source = RELEASES["both"].replace(
        "served: str | None = None", "served: str | None = None\n    url: str = ''"
    )
    [versions] = declarations_of(loaded(source)["app"]).versions().values()
    old = convert(versions, page("v1", {"heading": "a"}, status={"url": "u"}), "v1alpha1")
    assert convert(versions, old | {"status": {"shown": "a"}}, "v1")["status"] == {"url": "u", "served": "a"}


def test_nothing_is_derived_from_a_status_field_that_is_missing():
    source = RELEASES["both"].replace("shown: str | None = None", "shown: int")
    source = source.replace("served=old.status.shown", "served=str(old.status.shown > 0)")
    [versions] = declarations_of(loaded(source)["app"]).versions().values()
    status = {"conditions": [{"type": "Ready", "status": "False"}]}
    assert convert(versions, page("v1alpha1", {"title": "a"}, status=status), "v1")["status"] == status


def test_a_renamed_field_that_could_be_either_of_two_gets_no_owner():
    old, new = page("v1alpha1", {"size": 1, "min": 1}), page("v1", {"replicas": 1, "minimum": 1})
    entry = {"manager": "m", "apiVersion": old["apiVersion"], "fieldsV1": {"f:spec": {"f:min": {}}}}
    new["metadata"]["managedFields"] = [entry]
    assert restated(new, {old["apiVersion"]: old}) == [{}]


@pytest.mark.parametrize(
    ("pattern", "sample"),
    [(r"^\p{Ll}+$", "[a-z]+"), (r"^\p{Lu}[\p{L}\pN]\z", "[A-Z][a-z0-9]"), (r"^(?<first>a)\x{62}$", ".+")],
)
def test_a_pattern_that_python_cannot_read_still_gets_a_made_up_value(pattern, sample):
    schema = {"type": "string", "pattern": pattern}
    assert re.fullmatch(sample, Sampler(schema, 0, plain=True).value(schema))
