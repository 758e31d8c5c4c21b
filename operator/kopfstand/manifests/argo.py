"""The health checks by which Argo CD reads our conditions. Without one, it calls a stalled object healthy."""

from collections.abc import Iterable

from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind

_CHECK = """\
local health = {status = "Progressing", message = "Its operator has not reported yet."}
for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
  local seen = condition.observedGeneration
  local is_current = seen == nil or seen == obj.metadata.generation
  if is_current and condition.status == "True" and condition.type == "Stalled" then
    return {status = "Degraded", message = condition.message}
  elseif is_current and condition.status == "True" and condition.type == "Paused" then
    return {status = "Suspended", message = condition.message}
  elseif is_current and condition.type == "Ready" then
    health = {status = condition.status == "True" and "Healthy" or "Progressing", message = condition.message}
  end
end
return health
"""


def health_checks(kinds: Iterable[Kind]) -> Json:
    """A merge patch for the ConfigMap `argocd-cm`."""
    names = sorted(f"resource.customizations.health.{kind.group}_{kind.name}" for kind in kinds)
    return {"data": dict.fromkeys(names, _CHECK)}
