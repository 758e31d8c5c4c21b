"""What a refusal may still quote."""

import pytest

from kopfstand import Invalid
from kopfstand.client.redaction import redacted

DENIED = 'admission webhook "policy.example.com" denied the request: '


@pytest.mark.parametrize(
    "message",
    [
        DENIED + "weak entries: [password=hunter2-s3cr3t]",
        DENIED + 'weak entries: .data[password="hunter2-s3cr3t"]',
        "weak entries: [password=hunter2-s3cr3t]",
    ],
)
def test_a_value_is_masked_even_where_it_looks_like_the_key_of_a_list_item(message):
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "hunter2-s3cr3t"}}
    text = str(redacted(Invalid(message, code=400), "Secret s", secret))
    assert "hunter2" not in text and "weak entries" in text
