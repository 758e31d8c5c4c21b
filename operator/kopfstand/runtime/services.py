"""What all of an operator's passes share."""

from dataclasses import dataclass

from kopfstand.client.api import Api
from kopfstand.runtime.bodies import Bodies
from kopfstand.runtime.caches import Caches
from kopfstand.runtime.declarations import Declarations
from kopfstand.runtime.events import Events
from kopfstand.runtime.settings import Settings


@dataclass(frozen=True)
class Services:
    declarations: Declarations
    settings: Settings
    api: Api
    caches: Caches
    bodies: Bodies
    events: Events
