"""Admission policies, which the API server enforces by itself, even while the operator is down."""

from kopfstand.model.json import Json


def policy_with_binding(name: str, spec: Json) -> list[Json]:
    """A ValidatingAdmissionPolicy, and the binding that makes it refuse requests in the whole cluster."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1"}
    name = name[:253]
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "metadata": {"name": name}, "spec": spec},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name}, "spec": binding},
    ]
