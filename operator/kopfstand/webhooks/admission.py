"""Typed admission: from an AdmissionReview to its answer."""

import asyncio
import base64
import copy
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import orjson

from kopfstand.client import chain
from kopfstand.client.api import Api
from kopfstand.client.client import Client, client_on
from kopfstand.client.errors import ApiError, Forbidden
from kopfstand.declarations.lifespans import Lifespan, Values, value_of
from kopfstand.declarations.operator import Webhook
from kopfstand.model.codec.convert import kind_of, load, to_dict
from kopfstand.model.errors import InvalidObject
from kopfstand.model.json import Json, same
from kopfstand.model.kinds import NAMESPACE, Key
from kopfstand.model.resource import replicas_path

log = logging.getLogger("kopfstand.admission")

T = TypeVar("T")
V = TypeVar("V")


class Admission(Generic[T]):
    """The request that an admission handler is asked about. The framework makes it.

    Attributes:
        old: The stored object if this is an update or a deletion, and None if it is a create.
        user: The name of the user who sent the request.
        dry_run: Whether the request is a dry run.
        client: A client for reading. Admission must have no side effects, so its writes are dry runs.
    """

    def __init__(self, request: Json, old: T | None, client: Client, values: Values) -> None:
        self._values = values
        self.old = old
        self.user: str = request.get("userInfo", {}).get("username", "")
        self.dry_run: bool = bool(request.get("dryRun"))
        self.client = client
        self._denials: list[tuple[str, str]] = []
        self._warnings: list[str] = []

    def use(self, lifespan: Lifespan[V]) -> V:
        """Return the value that a function under `@app.lifespan` has yielded."""
        return value_of(lifespan, self._values)

    def deny(self, field: str, message: str) -> None:
        """Refuse the request because of a field, like `spec.size`. Call it once for each problem."""
        self._denials.append((field, message))

    def warn(self, message: str) -> None:
        """Show the user a warning, whether or not the request is admitted."""
        # It travels as an HTTP header.
        self._warnings.append(" ".join(message.split()))


async def review(
    webhooks: Sequence[Webhook], api: Api, document: Json, values: Values, ignored: tuple[str, ...] = ()
) -> Json:
    """Run the handlers of one path, in order. A mutator sees the changes of those before it.

    A change of the annotations that begin with one of `ignored` does not concern them.
    """
    request = document["request"]
    response: Json = {"uid": request["uid"], "allowed": True}
    if _concerns_handlers(request, ignored):
        try:
            if request.get("subResource") == "scale":
                request = await _as_update(request, webhooks[0].cls, api)
            response |= await _judge(webhooks, client_on(api.through(chain.dry_run)), request, values)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            log.exception("Admission of %s %r failed.", request["kind"]["kind"], request.get("name"))
            message = f"the admission handler failed with {type(error).__name__}: see the operator's log"
            response |= {"allowed": False, "status": {"code": 500, "message": message}}
        if not response["allowed"] and await _deletes_a_namespace(request, api):
            response = {"uid": request["uid"], "allowed": True}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


async def _deletes_a_namespace(request: Json, api: Api) -> bool:
    """Whether a request is part of a namespace's deletion, by a controller that the chart does not know."""
    if request.get("operation") != "DELETE" or not request.get("namespace"):
        return False
    try:
        return "deletionTimestamp" in (await api.get(NAMESPACE, Key("", request["namespace"])))["metadata"]
    except Forbidden:
        # Our Role goes with the namespace. Its controller deletes whole collections, which have no name.
        return not request.get("name")
    except ApiError:
        return False


async def _as_update(request: Json, cls: type, api: Api) -> Json:
    """A request to scale, as the update of the whole object that it amounts to."""
    kind = kind_of(cls)
    old = await api.get(kind, Key(request.get("namespace", ""), request["name"]))
    new = node = copy.deepcopy(old)
    *parents, field = replicas_path(cls)
    for name in parents:
        node = node.setdefault(name, {})
    # A Scale leaves out a zero.
    node[field] = request["object"].get("spec", {}).get("replicas", 0)
    return request | {"kind": {"kind": kind.name}, "oldObject": old, "object": new}


def _concerns_handlers(request: Json, ignored: tuple[str, ...]) -> bool:
    """Whether the request changes anything that handlers judge.

    An update of finalizers or owners alone does not, or a rule that is newer than an object could block
    that object's deletion.
    """

    def content(obj: Json) -> Json:
        annotations = obj["metadata"].get("annotations") or {}
        judged = {name: text for name, text in annotations.items() if not name.startswith(ignored)}
        return {**obj, "metadata": [obj["metadata"].get("labels"), judged]}

    new, old = request.get("object"), request.get("oldObject")
    if request.get("operation") == "DELETE":
        return bool(old and "deletionTimestamp" not in old["metadata"])
    return new is not None and (old is None or content(old) != content(new))


async def _judge(webhooks: Sequence[Webhook], client: Client, request: Json, values: Values) -> Json:
    cls, mutating = webhooks[0].cls, webhooks[0].type == "mutate"
    old = request.get("oldObject") and load(cls, orjson.dumps(request["oldObject"]), lenient=True)
    admission: Admission[Any] = Admission(request, old, client, values)
    response: Json = {}
    try:
        # A mutator may be about to mend an invalid object. A deletion has only the stored one, valid or not.
        obj = load(cls, orjson.dumps(request["object"]), lenient=mutating) if request.get("object") else old
    except InvalidObject as error:
        admission._denials += error.problems
    else:
        for webhook in webhooks:
            obj = await webhook.function(obj, admission) or obj
        if mutating and (patch := list(_edits(request["object"], to_dict(obj), ""))):
            response = {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()}
    if admission._denials:
        causes = [
            {"reason": "FieldValueInvalid", "field": f, "message": text} for f, text in admission._denials
        ]
        details = {"kind": request["kind"]["kind"], "name": request.get("name", ""), "causes": causes}
        message = "; ".join(f"{field}: {text}" for field, text in admission._denials)
        response = {
            "allowed": False,
            "status": {"code": 422, "reason": "Invalid", "message": message, "details": details},
        }
    return response | {"warnings": admission._warnings}


def _edits(old: Any, new: Any, path: str) -> Iterator[Json]:
    """A JSON patch. A general library looks for moves too, which blocks the loop on a large object."""
    if same(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            place = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
            if name not in new:
                yield {"op": "remove", "path": place}
            elif name not in old:
                yield {"op": "add", "path": place, "value": new[name]}
            else:
                yield from _edits(old[name], new[name], place)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from _edits(*pair, f"{path}/{at}")
    else:
        yield {"op": "replace", "path": path, "value": new}
