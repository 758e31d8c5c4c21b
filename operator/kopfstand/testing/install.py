"""Putting in place what a chart would: CRDs, an account with the generated rights, and webhooks."""

import base64
from collections.abc import Sequence
from pathlib import Path

from kopfstand.client.client import Client, api_of
from kopfstand.client.errors import Invalid
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.declarations.operator import Declarations
from kopfstand.manifests.crd.cost import cost_refusal
from kopfstand.manifests.rbac import rules_of
from kopfstand.manifests.rights_guard import rights_guard
from kopfstand.manifests.webhooks import webhooks_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import LEASE, NAMESPACE, Key, Kind
from kopfstand.testing.waiting import until

MANAGER = "kopfstand-test"

_RBAC = "rbac.authorization.k8s.io"
_ACCOUNT = Kind("", "v1", "ServiceAccount", "serviceaccounts", True)
# This allows no request. Without it, the server refuses children for up to 30 s if their owner's CRD is new.
_ANY_OWNER = {"apiGroups": ["*"], "resources": ["*/finalizers"], "verbs": ["update"]}


async def install_crds(client: Client, crds: Sequence[Json]) -> None:
    """Apply CRDs, and wait until the server serves them."""
    for crd in crds:
        try:
            await client.apply(crd, manager=MANAGER, force=True)
        except Invalid as error:
            if advice := cost_refusal(crd, error.details):
                raise UsageError(advice) from None
            raise
    wanted = {
        (crd["spec"]["group"], version["name"], crd["spec"]["names"]["plural"])
        for crd in crds
        for version in crd["spec"]["versions"]
        if version["served"]
    }

    async def served() -> bool:
        return wanted <= {
            (each.group, each.version, each.plural) for each in await api_of(client).discovery.refresh()
        }

    await until(served, lambda: f"the server does not serve all of {sorted(wanted)}")


async def install_account(
    client: Client, operator: Declarations, home: str, served: Namespaces
) -> tuple[str, list[Json]]:
    """A token with the operator's generated rights, and the objects made for it outside its home."""
    name = f"{operator.slug}.{home}"
    await client.apply(_ACCOUNT.stub(Key(home, operator.slug)), manager=MANAGER)
    rules = rules_of(operator)
    namespaces = () if served.has_wildcards else served.patterns
    if served.is_dynamic:
        rules.cluster.append({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]})
    lease = [{"apiGroups": [LEASE.group], "resources": [LEASE.plural], "verbs": ["create", "get", "update"]}]
    everywhere = rules.cluster if namespaces else rules.cluster + rules.namespaced
    # The kind, the name, the namespace and the rules of each role.
    roles = [("ClusterRole", name, "", [_ANY_OWNER, *everywhere])]
    roles += [("Role", name, namespace, rules.namespaced) for namespace in namespaces]
    for namespace, granted in rules.elsewhere.items():
        await client.apply(NAMESPACE.stub(Key("", namespace)), manager=MANAGER)
        roles.append(("Role", f"{name}.children", namespace, granted))
    if rules.home:
        roles.append(("Role", f"{name}.records", home, rules.home))
    roles.append(("Role", f"{name}.lease", home, lease))
    # The sandbox's own namespace outlasts its operator.
    made = rights_guard(name) if set(namespaces) - {home} else []
    for obj in made:
        await client.apply(obj, manager=MANAGER, force=True)
    for kind, role, namespace, granted in roles:
        head = {
            "apiVersion": f"{_RBAC}/v1",
            "metadata": {"name": role} | ({"namespace": namespace} if namespace else {}),
        }
        binding = {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": operator.slug, "namespace": home}],
        }
        for obj in (head | {"kind": kind, "rules": granted}, head | binding):
            await client.apply(obj, manager=MANAGER, force=True)
            if namespace != home:
                made.append(obj)

    # The server's authorizer learns of bindings through a watch of its own.
    attributes = {"namespace": home, "verb": "create", "group": LEASE.group, "resource": LEASE.plural}
    spec = {"user": f"system:serviceaccount:{home}:{operator.slug}", "resourceAttributes": attributes}

    async def allowed() -> bool:
        review = await client.create(
            {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
        )
        return bool(review["status"]["allowed"])  # type: ignore[index]

    await until(allowed, lambda: "the operator's rights did not take effect")
    request = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": 86400},
    }
    answer = await api_of(client).write(
        "create", _ACCOUNT, Key(home, operator.slug), request, subresource="token"
    )
    return answer["status"]["token"], made


async def install_webhooks(
    client: Client, operator: Declarations, namespace: str, port: int, ca: Path
) -> list[Json]:
    """Point the server at the operator's webhooks for one namespace or all, and return the configurations."""
    made = []
    for kind, entries in webhooks_of(operator).items():
        webhooks = [
            {
                "name": entry["name"],
                "rules": entry["rules"],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "matchConditions": entry.get("matchConditions", []),
                "namespaceSelector": {
                    "matchLabels": {"kubernetes.io/metadata.name": namespace} if namespace else {}
                },
                "clientConfig": _on_loopback(port, entry["path"], ca),
            }
            for entry in entries
        ]
        configuration: Json = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": f"{operator.slug}.{namespace or 'all'}"},
            "webhooks": webhooks,
        }
        await client.apply(configuration, manager=MANAGER, force=True)
        made.append(configuration)
    return made


async def replace_webhooks(client: Client, operator: Declarations, port: int, ca: Path) -> None:
    """Install the webhooks for all namespaces, and remove those that an earlier version has left."""
    made = await install_webhooks(client, operator, "", port, ca)
    wanted = [(each["kind"], each["metadata"]["name"]) for each in made]
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
        found: Json
        for found in await client.list(f"admissionregistration.k8s.io/v1/{kind}"):
            name = found["metadata"]["name"]
            if name.endswith(".all") and (kind, name) not in wanted:
                await client.delete(found)


def converting_at(crd: Json, port: int, ca: Path) -> Json:
    """A CRD whose conversion webhook, if it has one, is the operator on this port."""
    if conversion := crd["spec"].get("conversion"):
        conversion["webhook"]["clientConfig"] = _on_loopback(port, f"/convert/{crd['metadata']['name']}", ca)
    return crd


def _on_loopback(port: int, path: str, ca: Path) -> Json:
    return {"url": f"https://127.0.0.1:{port}{path}", "caBundle": base64.b64encode(ca.read_bytes()).decode()}
