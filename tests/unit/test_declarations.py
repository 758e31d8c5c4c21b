"""A mistake in a declaration fails at import, with the fix."""

import re

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Namespace, V1Pod, V1Secret

from kopfstand import Operator, Resource, Settings, UsageError
from kopfstand.declarations.settings import with_environment
from kopfstand.host.operator import declarations_of
from kopfstand.manifests.rbac import rules_of
from tests.support.widgets import Widget, WidgetStatus


async def handler(obj, ctx):
    pass


def blocking(obj, ctx):
    pass


async def kopf_style(**kwargs):
    pass


def twice(decorator):
    return decorator(handler), decorator(handler)


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda app: app.reconcile(Widget)(blocking), "write `async def blocking(obj, ctx)`"),
        (lambda app: app.reconcile(Widget)(kopf_style), "must take two arguments"),
        (lambda app: twice(app.reconcile(Widget)), "give each its own name="),
        (lambda app: twice(app.cleanup(Widget)), "merge the two"),
        (lambda app: twice(app.reporting()), "give each function its own manager="),
        (lambda app: app.report(Widget, manager="ours"), "give the report another"),
        (lambda app: app.reconcile(dict), "use a Resource class"),
        (lambda app: app.reconcile(Widget, owns=V1Secret), "write owns=[V1Secret]"),
        (lambda app: app.reconcile(Widget, owns=[V1Namespace]), "cannot own a cluster-scoped Namespace"),
        (lambda app: app.reconcile(Widget, every=0), "positive number of seconds"),
        (lambda app: app.reconcile(Widget, workers=0), "at least 1"),
        (lambda app: app.reconcile(Widget, when=handler), "remove `async`"),
        (lambda app: app.reconcile(Widget, when=blocking), "must be a function of the object"),
        (lambda app: app.report(Widget, manager="m", labels=["a"]), "takes a dict of labels"),
        (lambda app: app.reconcile(Widget, reads="v1/Secret"), "write reads=['v1/Secret']"),
        (lambda app: app.reconcile(Widget, reads=["things.example.com"]), "like 'apps/v1/Deployment'"),
        (lambda app: app.reconcile(Widget, owns=["v1/Deployment"]), "is not a built-in kind"),
        (lambda app: app.lifespan(handler), "is an async generator with no arguments"),
        (lambda app: app.background(handler), "write `async def handler(ctx)`"),
        (lambda app: app.wake(Widget, "w"), "add @app.reconcile(Widget)"),
        (lambda app: (app.reconcile(Widget)(handler), app.wake(Widget, key="k")), "either a name, or index="),
        (lambda app: app.allow(V1Pod, "*"), "name each verb"),
        (lambda app: Operator("é" * 65), "use 1 to 128 bytes"),
        (lambda app: Operator("a\nb"), "printable text"),
        (lambda app: Operator("x", migrate_from="kopf"), "write migrate_from=['kopf']"),
        (lambda app: app.reconcile(type("Bare", (Resource,), {})), "add api="),
        (lambda app: type("Odd", (Resource,), {}, api="v1"), "is not a group and version"),
        (lambda app: WidgetStatus(sise=1), "did you mean 'size'"),
    ],
)
def test_the_message_names_the_fix(mistake, fix):
    with pytest.raises(UsageError, match=re.escape(fix)):
        mistake(Operator("ours"))


def rights(app):
    rules = rules_of(declarations_of(app))
    return {rule["resources"][0]: " ".join(rule["verbs"]) for rule in rules.namespaced + rules.cluster}


def test_a_status_only_operator_cannot_write_the_main_resource():
    (app := Operator("x")).reconcile(Widget)(handler)
    assert rights(app) == {"widgets": "get list watch", "widgets/status": "patch", "events": "create patch"}


def test_each_declaration_adds_only_its_own_rights():
    (app := Operator("x")).reconcile(Widget, owns=[V1ConfigMap], reads=[V1Secret])(handler)
    app.cleanup(Widget)(handler)
    app.allow(V1Pod, "create", subresource="eviction")
    assert rights(app) == {
        "widgets": "get list patch watch",
        "widgets/status": "patch",
        "widgets/finalizers": "update",
        "configmaps": "create delete get list patch watch",
        "secrets": "get list watch",
        "pods/eviction": "create",
        "events": "create patch",
    }


def test_a_kind_by_name_and_a_namespace_selector_get_their_rights():
    app = Operator("x", settings=Settings(namespace_selector="a=b"))
    app.reconcile(Widget, reads=["v1/Endpoints", "monitoring.example.com/v1/Policy"])(handler)
    expected = {"endpoints": "get list watch", "policies": "get list watch", "namespaces": "list watch"}
    assert expected.items() <= rights(app).items()


def test_the_environment_overrides_settings_in_code():
    settings = with_environment(Settings(workers=2, events=False), {"KOPFSTAND_WORKERS": "3"})
    assert (settings.workers, settings.events) == (3, False)
    with pytest.raises(UsageError, match="lease_renew_deadline < lease_duration"):
        with_environment(Settings(), {"KOPFSTAND_LEASE_DURATION": "5"})
