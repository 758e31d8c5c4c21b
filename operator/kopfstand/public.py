"""The names that `kopfstand` exports."""

import kopfstand.host.collector  # noqa: F401
from kopfstand.children.remote.cluster import RemoteCluster
from kopfstand.client.client import Client, Scale
from kopfstand.client.discovery import ApiResource, Subresource
from kopfstand.client.errors import (
    AlreadyExists,
    ApiError,
    Conflict,
    EvictionRefused,
    Expired,
    FieldConflict,
    Forbidden,
    Invalid,
    LoginError,
    NoSuchKind,
    NoSuchSubresource,
    NotFound,
    Unavailable,
)
from kopfstand.client.pods import ExecResult
from kopfstand.client.watch import WatchEvent
from kopfstand.declarations.external import External, ExternalContext
from kopfstand.declarations.lifespans import Lifespan
from kopfstand.declarations.only import Only
from kopfstand.declarations.operator import Index
from kopfstand.declarations.places import Anywhere, Remote
from kopfstand.declarations.predecessor import Predecessor
from kopfstand.declarations.settings import Settings
from kopfstand.host.operator import Operator
from kopfstand.model.base import Model
from kopfstand.model.checksum import checksum
from kopfstand.model.codec.convert import from_dict, merge_patch, to_dict
from kopfstand.model.errors import InvalidObject, UsageError
from kopfstand.model.markers import Atomic, Column, Immutable, ListMap, Rule, SharedList
from kopfstand.model.resource import ObjectMeta, Resource
from kopfstand.model.status import Condition, Status
from kopfstand.reconcile.context import Context
from kopfstand.runtime.background import BackgroundContext
from kopfstand.status.outcome import ChildNotOwned, NotReady, Paused, Stalled
from kopfstand.status.ownership import FieldOwner, field_owners
from kopfstand.status.reporter import StatusReporter
from kopfstand.webhooks.admission import Admission
from kopfstand.workflows.run import Run
from kopfstand.workflows.steps import StepFailed

__all__ = [
    "Admission",
    "AlreadyExists",
    "Anywhere",
    "ApiError",
    "ApiResource",
    "Atomic",
    "BackgroundContext",
    "ChildNotOwned",
    "Client",
    "Column",
    "Condition",
    "Conflict",
    "Context",
    "EvictionRefused",
    "ExecResult",
    "Expired",
    "External",
    "ExternalContext",
    "FieldConflict",
    "FieldOwner",
    "Forbidden",
    "Immutable",
    "Index",
    "Invalid",
    "InvalidObject",
    "Lifespan",
    "ListMap",
    "LoginError",
    "Model",
    "NoSuchKind",
    "NoSuchSubresource",
    "NotFound",
    "NotReady",
    "ObjectMeta",
    "Only",
    "Operator",
    "Paused",
    "Predecessor",
    "Remote",
    "RemoteCluster",
    "Resource",
    "Rule",
    "Run",
    "Scale",
    "Settings",
    "SharedList",
    "Stalled",
    "Status",
    "StatusReporter",
    "StepFailed",
    "Subresource",
    "Unavailable",
    "UsageError",
    "WatchEvent",
    "checksum",
    "field_owners",
    "from_dict",
    "merge_patch",
    "to_dict",
]
