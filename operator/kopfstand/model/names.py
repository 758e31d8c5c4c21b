"""The names that we leave on users' objects. They are a stored format: none of them may change."""

import hashlib
import re

from kopfstand.model.errors import UsageError

OPERATOR_LABEL = "kopfstand.dev/operator"
OWNER_ANNOTATION = "kopfstand.dev/owner"
INTENT_ANNOTATION = "kopfstand.dev/intent"
# What the version in which an object is shown or stored cannot hold of it.
CONVERSION_ANNOTATION = "kopfstand.dev/conversion"
KEEP_ANNOTATION = "kopfstand.dev/keep"
# On a child, with `protect_data`: why it holds data, if its kind does not show that.
DATA_ANNOTATION = "kopfstand.dev/data"
# On a Secret or a ConfigMap: the generated keys that are no longer stated, and that stay.
HELD_KEYS_ANNOTATION = "kopfstand.dev/held-keys"
# On a workload, what the pods of its earlier revisions use and its present one does not.
NEEDS_ANNOTATION = "kopfstand.dev/needs"
# A user puts these on an owner: that its data shall go with it, that the object from whose backup it was
# restored is gone, and what its workflows had reached if their record is lost.
DELETE_DATA_ANNOTATION = "kopfstand.dev/delete-data"
ORIGINAL_GONE_ANNOTATION = "kopfstand.dev/original-gone"
REACHED_ANNOTATION = "kopfstand.dev/reached"
# On the ConfigMap with the copy of a record: the operator whose record it is.
RECORD_LABEL = "kopfstand.dev/record-of"
# On data, and on a child that cannot refer to its owner: whose it is, and a digest of that owner's name to
# list it by.
PLACEMENT_ANNOTATION, PLACED_LABEL = "kopfstand.dev/placement", "kopfstand.dev/placed-by"
# A user puts this on an owner, with the names of the Secrets whose clusters it should give up.
ABANDON_ANNOTATION = "kopfstand.dev/abandon"
# A user puts this on an object that is held, with the name of the operator that should let it go.
LET_GO_ANNOTATION = "kopfstand.dev/let-go"
# A user changes this on an object to have its failed workflows run again, or to go on without lost data.
RETRY_ANNOTATION = "kopfstand.dev/retry"
# On the Job of a workflow's step: the step's name.
STEP_LABEL = "kopfstand.dev/step"
# On a child: the named reconciler that states it, the roll of which it is a member, and its content then.
RECONCILER_LABEL = "kopfstand.dev/reconciler"
ROLL_LABEL = "kopfstand.dev/roll"
REVISION_ANNOTATION = "kopfstand.dev/revision"
# On the Job of a step: that it is suspended until the record has its uid.
UNRECORDED_ANNOTATION = "kopfstand.dev/unrecorded"
# On a Job whose TTL is held back: the TTL that it gets once its result is in the record.
TTL_ANNOTATION = "kopfstand.dev/ttl"
# The member of the status that holds the record, and the field manager that writes it.
RECORD_FIELD, RECORD_MANAGER = "kopfstand", "kopfstand-record"
# On the Lease: the kinds that its holder handles, so that `kopfstand why` can find it.
KINDS_ANNOTATION = "kopfstand.dev/kinds"
# On a Lease, which operator holds it for which objects.
SERVES_ANNOTATION = "kopfstand.dev/serves"
# On a CRD from a chart: the revision of the Helm release that has written it, and its fields.
RELEASE_ANNOTATION = "kopfstand.dev/release"
FIELDS_ANNOTATION = "kopfstand.dev/fields"
# On the main Lease of a sharded install: its replicas. On a shard's Lease: which it is, like "3/12".
MEMBERS_ANNOTATION = "kopfstand.dev/members"
SHARD_ANNOTATION = "kopfstand.dev/shard"
# On a shard's Lease: that the claim of the holder named here ends with its membership.
CLAIM_ANNOTATION = "kopfstand.dev/claim"
# On a child with `shared=`: the items that we last stated in each shared list.
SHARED_ANNOTATION = "kopfstand.dev/shared"
# On a child: the paths of `initial=` and `shared=`, and a sign that a step has set its initial replicas.
PATHS_ANNOTATION = "kopfstand.dev/paths"
SCALED_ANNOTATION = "kopfstand.dev/scaled-by-step"
# What a plain kopf operator leaves on its objects.
KOPF_PREFIX = "kopf.zalando.org/"
KOPF_FINALIZER = f"{KOPF_PREFIX}KopfFinalizerMarker"
# kubectl's, which holds a copy of the whole object.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")

LABEL_VALUE = re.compile("[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def checked_manager(name: str) -> str:
    """`name`, if the server takes it as a field manager."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name.encode()) > 128:
        raise UsageError(
            f"{name!r} cannot name a field manager: use 1 to 128 bytes of printable text, like 'my-operator'"
        )
    if name == RECORD_MANAGER:
        raise UsageError(f"{name!r} is the field manager of Kopfstand's own record: choose another name")
    return name


def digest(data: bytes, length: int = 8) -> str:
    """The first `length` hexadecimal digits of the SHA-256 hash."""
    return hashlib.sha256(data).hexdigest()[:length]


def slug(name: str) -> str:
    """An operator's name as a DNS label. Distinct names stay distinct."""
    if DNS_LABEL.fullmatch(name):
        return name
    readable = re.sub("[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return f"{readable or 'operator'}-{digest(name.encode())}"


def finalizer_of(operator: str) -> str:
    """The finalizer of the operator with this name."""
    return f"kopfstand.dev/{slug(operator)}"


def operator_of_finalizer(finalizer: str) -> str | None:
    """A name that gives this finalizer, or None if it is no operator's of this framework."""
    prefix, _, name = finalizer.partition("/")
    return name if prefix == "kopfstand.dev" and DNS_LABEL.fullmatch(name) else None


def part_manager(operator: str) -> str:
    """How the field manager of each named reconciler's status begins."""
    return f"{slug(operator)}/reconciler/"
