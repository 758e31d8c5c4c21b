"""Every setting, in one place."""

import difflib
import re
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from kopfstand.model.errors import UsageError, problems_in
from kopfstand.model.selector import selector_of

# The test kit's variables, and those that a kubelet gives each Pod for a Service named kopfstand-something.
_NO_SETTING = re.compile(r"^KOPFSTAND_TEST_|^\w*_(SERVICE_HOST=|SERVICE_PORT\w*=|PORT_\d+_\w+=|PORT=\w+://)")


def variable_of(setting: str) -> str:
    """The environment variable that overrides a setting."""
    return f"KOPFSTAND_{setting.upper()}"


class Settings(BaseModel):
    """How an operator runs. A variable `KOPFSTAND_<NAME>` in the environment overrides each setting.

    Times are in seconds. A bad value stops the operator at start-up, and the error names the setting.

    Example:
        app = Operator("greeter", settings=Settings(pass_timeout=60))
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    workers: int = Field(default=16, ge=1, description="How many passes of each handler may run at once.")
    backoff_min: float = Field(default=0.5, gt=0, description="The first delay after a failed pass.")
    backoff_max: float = Field(default=300, gt=0, description="The delay doubles up to this.")
    pass_timeout: float = Field(default=300, gt=0, description="A pass is cancelled after this long.")
    request_timeout: float = Field(
        default=30, gt=0, description="The time limit of each request, other than a watch."
    )
    watch_timeout: float = Field(
        default=45, ge=1, description="Watches are renewed this often, which is how a silent one is noticed."
    )
    drain_timeout: float = Field(
        default=20,
        ge=0,
        description="How long running passes get after SIGTERM, or when their shard is handed over.",
    )
    namespaces: tuple[str, ...] = Field(
        default=(), description="The namespaces to serve where `kopf run -n` names none, as when embedded."
    )
    namespace_selector: str = Field(default="", description="Serve only the namespaces whose labels match.")
    label_selector: str = Field(default="", description="Handle only the objects that match.")
    events: bool = Field(default=True, description="Whether to post Kubernetes Events.")
    protect_data: bool = Field(
        default=True,
        description="Delete nothing that may hold data just because it was left out. With false, data is a "
        "child like any other.",
    )

    leader_election: bool = Field(default=True, description="Run handlers only while holding a Lease.")
    shards: int = Field(
        default=1,
        ge=1,
        le=128,
        description="Divide the objects among this many Leases, which the replicas share. "
        "More than 1 turns leader election on.",
    )
    lease_name: str = Field(
        default="",
        description="The name of the Lease. By default it is made from the operator's name and selectors.",
    )
    lease_namespace: str = Field(
        default="", description="The namespace of the Lease. By default it is that of the credentials."
    )
    lease_duration: float = Field(default=15, ge=1, description="How long standbys wait for a silent leader.")
    lease_renew_deadline: float = Field(
        default=10, gt=0, description="A leader that could not renew for this long stops."
    )
    lease_retry_period: float = Field(default=2, gt=0, description="The time between tries at the Lease.")

    bind_address: str = Field(default="127.0.0.1", description="Where the two servers below listen.")
    http_port: int | None = Field(
        default=None, ge=1, le=65535, description="Serve /healthz, /readyz and /metrics on this port."
    )
    webhook_port: int | None = Field(
        default=None, ge=1, le=65535, description="Serve admission on this port."
    )
    webhook_cert_dir: str = Field(
        default="", description="The folder with the webhook's tls.crt and tls.key."
    )

    @field_validator("namespaces", mode="before")
    @classmethod
    def _split(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        # In a pattern that excludes something, the commas are part of the pattern.
        return [
            name for word in given.split() for name in ([word] if "!" in word else word.split(",")) if name
        ]

    @field_validator("label_selector", "namespace_selector")
    @classmethod
    def _parses(cls, text: str) -> str:
        return selector_of(text).text

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.lease_retry_period < self.lease_renew_deadline < self.lease_duration:
            raise ValueError("keep lease_retry_period < lease_renew_deadline < lease_duration")
        if self.backoff_min > self.backoff_max:
            raise ValueError("backoff_min must not exceed backoff_max")
        if self.webhook_port and not self.webhook_cert_dir:
            raise ValueError("webhook_port needs webhook_cert_dir")
        return self


def uses_leases(settings: Settings) -> bool:
    """Whether handlers run only under a Lease: with `leader_election`, or with several `shards`."""
    return settings.leader_election or settings.shards > 1


def with_environment(settings: Settings, environment: Mapping[str, str]) -> Settings:
    """`settings` with the overrides in `environment`. Raises `UsageError`, naming a bad variable."""
    given = {name: value for name in Settings.model_fields if (value := environment.get(variable_of(name)))}
    try:
        return Settings.model_validate({**settings.model_dump(exclude_unset=True), **given})
    except ValidationError as error:
        problems = [f"{variable_of(name)}: {text}" if name else text for name, text in problems_in(error)]
        raise UsageError(f"bad setting: {'; '.join(problems)}") from None


def unknown_variables(environment: Mapping[str, str]) -> list[str]:
    """A warning for each variable that looks like a setting and is none."""
    known = [variable_of(name) for name in Settings.model_fields]
    prefix = variable_of("")
    warnings = []
    for name, value in sorted(environment.items()):
        if name.startswith(prefix) and name not in known and not _NO_SETTING.search(f"{name}={value}"):
            # The prefix would make all names look alike.
            short = [each.removeprefix(prefix) for each in known]
            [nearest] = difflib.get_close_matches(name.removeprefix(prefix).upper(), short, n=1, cutoff=0)
            warnings.append(f"{name} is not a setting, and is ignored. The nearest is {prefix}{nearest}.")
    return warnings
