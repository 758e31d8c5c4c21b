"""The code in the docs runs."""

import inspect
import runpy

import pytest
import yaml

import kopfstand_ingress
from kopfstand.controlplane.cluster import connection_of, user_of
from kopfstand.controlplane.plane import kubeconfig_for
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.model.resource import definition_of
from tests.support import docs
from tests.support.process import ROOT

COPIED = {
    "README.md": ["greeter.py"],
    "docs/moving-from-kopf.md": ["adoption/before.py", "adoption/after.py"],
}
TESTED_APART = (
    "docs/tutorial.md",
    "docs/tutorial-database.md",
    "docs/api.md",
    "docs/recipes.md",
    "docs/pods.md",
)
PAGES = [str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return docs.blocks((ROOT / page).read_text(), language)


def objects(page):
    return [obj for block in blocks(page, "yaml") for obj in yaml.safe_load_all(block)]


@pytest.mark.parametrize("page", COPIED)
def test_a_copied_example_is_the_one_that_is_tested(page):
    whole, excerpts = blocks(page, "python")[: len(COPIED[page])], blocks(page, "python")[len(COPIED[page]) :]
    assert whole == [(ROOT / "examples" / name).read_text() for name in COPIED[page]]
    assert all(excerpt in (ROOT / "docs" / "workflows.md").read_text() for excerpt in excerpts)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page not in (*COPIED, *TESTED_APART)]
)
async def test_a_pages_operator_converges_and_its_scripts_run(sandbox, tmp_path, monkeypatch, page):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    config = kubeconfig_for(connection_of(sandbox.cluster), user_of(sandbox.cluster), sandbox.namespace)
    (tmp_path / "config").write_text(config)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    names = runpy.run_path(tmp_path / "page.py")
    scripts = [function for name, function in names.items() if name == "main" or name.startswith("test_")]
    assert scripts or objects(page)

    def is_external(obj):
        return obj["kind"] in names and definition_of(names[obj["kind"]]).external

    # The operator is not ready until someone else's CRD is there.
    for obj in sorted(objects(page), key=is_external, reverse=True):
        if is_external(obj):
            await assert_reports_on_a_stand_in(sandbox, names["app"], names[obj["kind"]], obj)
        else:
            await sandbox.run(names["app"])
            await sandbox.assert_converges(await sandbox.apply(obj))
    for function in scripts:
        if inspect.isawaitable(result := function(*[sandbox] * function.__code__.co_argcount)):
            await result


async def assert_reports_on_a_stand_in(sandbox, app, cls, obj):
    """The CRD is someone else's, so one that is made from the page's own model stands in for it."""
    crd = crd_of(cls)
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    await sandbox.install(crd)
    await sandbox.run(app)
    await sandbox.wait(await sandbox.apply(obj), lambda live: live.get("status"))
    await sandbox.restart()
    assert len(sandbox.writes) == 1


async def test_the_ingress_example_is_admitted_and_lacks_only_what_it_refers_to(sandbox):
    await sandbox.run(kopfstand_ingress.app)
    gateway, proxy = [await sandbox.apply(obj) for obj in objects("deploy/README.md")]
    await sandbox.not_ready(gateway, "DeploymentUnavailable")
    await sandbox.not_ready(proxy, "SecretNotValid")


def test_the_fixture_of_the_page_on_pods_gives_a_cluster_with_a_node():
    exec("\n".join(blocks("docs/pods.md", "python")), names := {})
    for plane in names["cluster"].__wrapped__():
        assert "Ready" in plane.run("kubectl", "get", "nodes").split()


def test_the_page_on_members_quotes_the_example():
    quoted = "\n".join(blocks("docs/members.md", "py")).split("\n")
    source = (ROOT / "examples/valkey/caches.py").read_text()
    assert len(quoted) > 3 and all(line in source for line in quoted)
