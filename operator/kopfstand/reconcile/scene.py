"""What all parts of one pass work with."""

from typing import NamedTuple

from kopfstand.client.api import Api
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.reconcile.journal import Journal
from kopfstand.reconcile.subject import Subject


class Scene(NamedTuple):
    """The object of a pass, its handler and its journal."""

    operator: Declarations
    handler: Handler
    owner: Subject
    journal: Journal
    # The owner's cluster. It is None in a unit test, which has no server.
    api: Api | None
    protect_data: bool
