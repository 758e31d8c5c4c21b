import json

import pytest

from kopfstand import AlreadyExists, Conflict, Expired, Forbidden, Invalid, NoSuchKind, NotFound, Unavailable
from kopfstand.client.errors import error_for

EXHAUSTED = "rpc error: code = ResourceExhausted desc ="


def status(**members):
    return json.dumps({"kind": "Status", **members}).encode()


@pytest.mark.parametrize(
    ("code", "body", "cls", "permanent"),
    [
        (404, status(details={"name": "x"}), NotFound, True),
        (404, b"404 page not found", NoSuchKind, False),
        (409, status(reason="AlreadyExists"), AlreadyExists, True),
        (409, status(reason="Conflict"), Conflict, False),
        (410, status(), Expired, False),
        (401, b"\xff", Forbidden, False),
        (413, status(), Invalid, True),
        (500, status(message="etcdserver: request is too large"), Invalid, True),
        (500, status(message="etcdserver: leader changed"), Unavailable, False),
        (500, status(message=f"{EXHAUSTED} trying to send message larger than max (2 vs. 1)"), Invalid, True),
        (500, status(message=f"{EXHAUSTED} etcdserver: throttle: too many requests"), Unavailable, False),
        (429, status(message=f"{EXHAUSTED} etcdserver: throttle: too many requests"), Unavailable, False),
        (429, status(message="request is too large"), Unavailable, False),
        (503, b"<html>", Unavailable, False),
    ],
)
def test_an_answer_becomes_a_typed_error(code, body, cls, permanent):
    error = error_for(code, body)
    assert (type(error), error.permanent, error.code) == (cls, permanent, code)
