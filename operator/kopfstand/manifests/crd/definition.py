"""The CustomResourceDefinition of a resource class: its names, schema, subresources and columns."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.versions import versions_of
from kopfstand.manifests.crd.schema import LIST_TYPE, structural_schema
from kopfstand.manifests.crd.unions import PRESERVE
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.markers import COLUMN, IMMUTABLE, RULES
from kopfstand.model.names import RECORD_FIELD
from kopfstand.model.resource import Resource, definition_of, model_of
from kopfstand.model.status import UNOBSERVED, Status
from kopfstand.status import conditions, record

_READY = '.status.conditions[?(@.type=="Ready")]'
_MAY_REFUSE_EMPTY = {"oneOf", "anyOf", "minProperties", RULES}


def _conditions_schema() -> Json:
    """metav1.Condition, with its limits."""
    properties = {
        "type": {
            "type": "string",
            "maxLength": conditions.MAX_TYPE,
            "pattern": f"^{conditions.TYPE.pattern}$",
        },
        "status": {"type": "string", "enum": list(conditions.STATUSES)},
        "reason": {
            "type": "string",
            "maxLength": conditions.MAX_REASON,
            "pattern": f"^{conditions.REASON.pattern}$",
        },
        "message": {"type": "string", "maxLength": conditions.MAX_MESSAGE},
        "observedGeneration": {"type": "integer", "format": "int64", "minimum": 0},
        "lastTransitionTime": {"type": "string", "format": "date-time"},
    }
    return {
        "type": "array",
        "description": "The latest observations, one of each type.",
        LIST_TYPE: "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {"type": "object", "required": ["type", "status"], "properties": properties},
    }


def crds_of(classes: Iterable[type[Any]], operators: Sequence[Declarations] = ()) -> list[Json]:
    """The CRDs of these classes and operators, in order of name. Built-in and external kinds have none."""
    used = [cls for operator in operators for cls in operator.classes()]
    converters = {pair: function for operator in operators for pair, function in operator.converters.items()}
    judged = {kind for operator in operators for kind in operator.judged_kinds()}
    crds = []
    for name, versions in versions_of(used, converters, classes).items():
        is_judged = kind_of(versions.stored) in judged
        crd = crd_of(versions.stored, is_judged)
        crds.append(crd)
        for other in versions.others:
            crd["spec"]["versions"] += [
                v | {"storage": False} for v in crd_of(other, is_judged)["spec"]["versions"]
            ]
        _share_carried_status(crd)
        if any(
            operator.replaces and kind_of(versions.stored) in operator.judged_kinds()
            for operator in operators
        ):
            # What the earlier operator has stored there is needed to go back to it.
            for version in crd["spec"]["versions"]:
                version["schema"]["openAPIV3Schema"]["properties"]["status"][PRESERVE] = True
        if versions.others:
            # A chart or a sandbox says where the operator really is. Without any webhook the server would
            # take each version for the other, and drop the fields that differ.
            slug = next(o.slug for o in operators if (versions.others[0], versions.stored) in o.converters)
            service = {
                "name": f"{slug[:54]}-webhook",
                "namespace": f"{slug[:56]}-system",
                "path": f"/convert/{name}",
            }
            webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    return crds


def _share_carried_status(crd: Json) -> None:
    """A conversion carries these members across as they are, so each version must have room for them."""
    statuses = [each["schema"]["openAPIV3Schema"]["properties"]["status"] for each in crd["spec"]["versions"]]
    for name in ("conditions", "observedGeneration"):
        schemas = [each["properties"][name] for each in statuses if name in each.get("properties", {})]
        for status in statuses:
            if schemas and "properties" in status:
                status["properties"].setdefault(name, copy.deepcopy(schemas[0]))


def stored_only(crd: Json) -> Json:
    """A CRD without the versions that need a webhook, for a cluster that cannot call one."""
    if "conversion" not in crd["spec"]:
        return crd
    spec = {key: value for key, value in crd["spec"].items() if key != "conversion"}
    spec["versions"] = [version for version in spec["versions"] if version["storage"]]
    return crd | {"spec": spec}


def crd_of(cls: type[Resource[Any, Any]], judged: bool = False) -> Json:
    """The CRD of one resource class. It is `judged` if a reconciler says whether each object is Ready.

    Raises `UsageError`, naming the field, if a CRD cannot hold the model.
    """
    definition = definition_of(cls)
    kind = definition.kind
    schema = _root_schema(cls)
    if judged:
        _start_unobserved(schema)
    columns = list(_columns(schema, ""))
    # A status that is a map of one type of value has no room for the record.
    status = schema["properties"]["status"]
    if "additionalProperties" not in status:
        status.setdefault("properties", {})[RECORD_FIELD] = dict(record.SCHEMA)
    if "conditions" in status.get("properties", {}):
        columns += [
            {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
            {"name": "Reason", "type": "string", "jsonPath": f"{_READY}.reason"},
            {"name": "Message", "type": "string", "jsonPath": f"{_READY}.message", "priority": 1},
        ]
    columns.append({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
    names: Json = {
        "kind": kind.name,
        "listKind": f"{kind.name}List",
        "plural": kind.plural,
        "singular": kind.name.lower(),
    }
    for key, values in (("shortNames", definition.short_names), ("categories", definition.categories)):
        if values:
            names[key] = list(values)
    scale = {"scale": _scale(kind.name, definition.scale, schema)} if definition.scale else {}
    version: Json = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, **scale},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    if definition.deprecated:
        version["deprecated"] = True
    if isinstance(definition.deprecated, str):
        version["deprecationWarning"] = definition.deprecated
    versions = [version, *(version | {"name": name, "storage": False} for name in definition.also_serves)]
    scope = "Namespaced" if kind.namespaced else "Cluster"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource},
        "spec": {"group": kind.group, "scope": scope, "names": names, "versions": versions},
    }


def _root_schema(cls: type[Resource[Any, Any]]) -> Json:
    name = definition_of(cls).kind.name
    whole = structural_schema(cls, name)
    properties = whole["properties"]
    spec, status = properties["spec"], properties["status"]
    properties |= {"metadata": {"type": "object"}}
    whole["properties"] = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, **properties}
    if not cls.__doc__:
        whole.pop("description", None)
    # With an empty default, the defaults inside the spec apply even if it is left out.
    spec["default"] = {}
    is_optional = cls.model_fields["spec"].default is None
    is_required = not is_optional and (spec.get("required") or spec.keys() & _MAY_REFUSE_EMPTY)
    if is_optional or is_required or not (spec.get("properties") or RULES in whole):
        del spec["default"]
    if is_required:
        whole["required"] = sorted({"spec", *whole.get("required", ())})
    status.pop("required", None)
    for field in status.get("properties", {}).values():
        field.pop("default", None)
        _fit_to_status(field)
    model = model_of(cls, "status")
    if model and issubclass(model, Status):
        if not model.__doc__ or model is Status:
            status.pop("description", None)
        status["properties"]["observedGeneration"]["format"] = "int64"
        if model.model_fields["conditions"].annotation == Status.model_fields["conditions"].annotation:
            status["properties"]["conditions"] = _conditions_schema()
    return whole


def _start_unobserved(schema: Json) -> None:
    """Make an object that no operator has seen look in progress.

    To kstatus, one with no status is healthy.
    """
    status = schema["properties"]["status"]
    # A rule about status was written for one that a handler has stated, and might refuse every new object.
    has_rule = any("status" in rule["rule"] for rule in schema.get(RULES, ()))
    if not has_rule and not status.keys() & _MAY_REFUSE_EMPTY:
        status["default"] = {"observedGeneration": UNOBSERVED}


def _fit_to_status(schema: Json) -> None:
    """A status is sent without its nulls, empty objects and empty keyed lists, so none can be demanded."""
    for name, field in schema.get("properties", {}).items():
        _fit_to_status(field)
        if field.get("nullable"):
            field.pop("default", None)
        if name not in schema.get("required", ()):
            continue
        if field.get("nullable"):
            schema["required"] = [other for other in schema["required"] if other != name]
        elif field.get("type") == "object" and _may_be_empty(field):
            field["default"] = {}
        elif field.get(LIST_TYPE) == "map" and not field.get("minItems"):
            field["default"] = []
    if schema.get("required") == []:
        del schema["required"]
    for key in ("items", "additionalProperties"):
        if key in schema:
            _fit_to_status(schema[key])


def _may_be_empty(schema: Json) -> bool:
    fillable = all("default" in schema["properties"][name] for name in schema.get("required", ()))
    return fillable and not schema.keys() & _MAY_REFUSE_EMPTY


def _columns(schema: Json, path: str) -> Iterator[Json]:
    """Collect the columns, and take our own keywords out of the schema."""
    schema.pop(IMMUTABLE, None)
    if column := schema.pop(COLUMN, None):
        if schema.get("format") == "date-time":
            type_ = "date"
        elif schema.get("type") in ("integer", "number", "boolean"):
            type_ = schema["type"]
        else:
            type_ = "string"
        yield {**column, "type": type_, "jsonPath": path}
    for name, field in schema.get("properties", {}).items():
        yield from _columns(field, path + "." + name.replace(".", r"\."))
    for key, step in (("items", "[*]"), ("additionalProperties", ".*")):
        if key in schema:
            yield from _columns(schema[key], path + step)


def _scale(kind: str, scale: bool | tuple[str, ...], schema: Json) -> Json:
    def field_at(path: str) -> tuple[Json, bool]:
        """The field, and whether every object has it."""
        node, always = schema, True
        for name in path.lstrip(".").split("."):
            field = node.get("properties", {}).get(name, {})
            node, always = field, always and ("default" in field or name in node.get("required", ()))
        return node, always

    if isinstance(scale, bool):
        has_selector = field_at(".status.selector")[0].get("type") == "string"
        scale = ".spec.replicas", ".status.replicas"
        if has_selector:
            scale += (".status.selector",)
    if isinstance(scale, str) or len(scale) not in (2, 3):
        raise UsageError(f"{kind}: scale= is True, or paths like ('.spec.size', '.status.size')")
    paths = ["." + path.lstrip(".") for path in scale]
    for path, type_ in zip(paths, ("integer", "integer", "string"), strict=False):
        if field_at(path)[0].get("type") != type_:
            raise UsageError(f"{kind}{path}: scale= needs this to be a field of type {type_}")
    if not field_at(paths[0])[1]:
        raise UsageError(f"{kind}{paths[0]}: give it a default, as /scale fails on an object without it")
    return dict(zip(("specReplicasPath", "statusReplicasPath", "labelSelectorPath"), paths, strict=False))
