"""What all parts of one pass work with."""

from typing import NamedTuple

from kopfstand.client.api import Api
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.pass_state.calls import Calls
from kopfstand.pass_state.journal import Journal
from kopfstand.pass_state.owner import Owner
from kopfstand.pass_state.recorder import Recorder


class Scene(NamedTuple):
    """The object of a pass, its handler and its journal."""

    operator: Declarations
    handler: Handler
    owner: Owner
    journal: Journal
    # The owner's cluster. It is None in a unit test, which has no server.
    api: Api | None
    protect_data: bool
    recorder: Recorder
    calls: Calls
    # The open lifespans.
    values: Values

    @property
    def is_dry_run(self) -> bool:
        """Whether this pass is a plan, which must change nothing."""
        return bool(self.api and self.api.dry_run)
