"""One of our own operators with a planted bug, for the command. VARIANT chooses it."""

import os

from tests.support.planted import operator

tickets = []
app = operator(os.environ["VARIANT"], tickets)


def observe():
    return tickets
