import base64
from pathlib import Path

import boto3
import pytest
import yaml
from botocore.exceptions import ReadTimeoutError
from botocore.httpsession import URLLib3Session
from moto.core import DEFAULT_ACCOUNT_ID
from moto.kms.models import kms_backends
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from buckets import Bucket, app


@pytest.fixture(autouse=True)
def moto(monkeypatch, tmp_path):
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield
    server.stop()
    # What a test has left would otherwise be there for the next.
    for backends in (kms_backends, s3_backends):
        backends.reset()


def world(forget_deleted=False):
    """The descriptions of the usable keys, and the number of buckets."""
    kms = boto3.client("kms")
    keys = [kms.describe_key(KeyId=key["KeyId"])["KeyMetadata"] for key in kms.list_keys()["Keys"]]
    usable = [key["Description"] for key in keys if key["KeyState"] != "PendingDeletion"]
    # Their 30 days pass at once. Each of verify's runs would otherwise have to look through all earlier keys.
    for key in keys:
        if key["KeyState"] == "PendingDeletion" and forget_deleted:
            del kms_backends[DEFAULT_ACCOUNT_ID]["eu-west-1"].keys[key["KeyId"]]
    return usable, len(boto3.client("s3").list_buckets()["Buckets"])


def bucket(purpose):
    return Bucket(metadata={"name": "invoices"}, spec={"purpose": purpose})


async def test_a_bucket_is_made_changed_and_deleted_only_once_it_is_empty(sandbox):
    await sandbox.run(app)
    await sandbox.ready(
        await sandbox.apply(yaml.safe_load(Path(__file__).with_name("sample.yaml").read_text()))
    )
    obj = await sandbox.assert_converges(await sandbox.apply(bucket("Receipts")))
    secret = await sandbox.client.get("secrets", "invoices")
    assert base64.b64decode(secret["data"]["keyId"]).decode() == obj.status.key_id
    assert world() == (["Receipts"], 1)

    s3, where = boto3.client("s3"), {"Bucket": obj.status.bucket, "Key": "january"}
    s3.put_object(**where, Body=b"data")
    await sandbox.client.patch(obj, {"metadata": {"annotations": {"kopfstand.dev/delete-data": "true"}}})
    await sandbox.client.delete(obj)
    await sandbox.not_ready(obj, "BucketNotEmpty")
    assert world() == (["Receipts"], 1)
    s3.delete_object(**where)
    await sandbox.gone(obj)
    assert world() == ([], 0)


@pytest.mark.parametrize("run", ["crash-call-2", "lose-call-2"])
async def test_a_key_whose_creation_was_never_answered_is_found_again(sandbox, run):
    result = await sandbox.verify(app, bucket("Invoices"), bucket("Receipts"), observe=world, only=run)
    assert result.explored == (run,) and not result.remark


async def test_a_lost_answer_to_create_key_makes_one_key(sandbox, monkeypatch):
    send, lost = URLLib3Session.send, []

    def losing(session, request):
        answer = send(session, request)
        if request.headers.get("X-Amz-Target") == b"TrentService.CreateKey" and not lost:
            lost.append(answer)
            raise ReadTimeoutError(endpoint_url=request.url)
        return answer

    monkeypatch.setattr(URLLib3Session, "send", losing)
    await sandbox.run(app)
    await sandbox.ready(await sandbox.apply(bucket("Invoices")))
    assert lost and world() == (["Invoices"], 1)


async def test_two_objects_of_one_name_get_buckets_of_different_names(sandbox):
    await sandbox.run(app)
    names = set()
    for _ in range(2):
        obj = await sandbox.ready(await sandbox.apply(bucket("Invoices")))
        names.add(obj.status.bucket)
        await sandbox.client.patch(obj, {"metadata": {"annotations": {"kopfstand.dev/delete-data": "true"}}})
        await sandbox.client.delete(obj)
        await sandbox.gone(obj)
        await sandbox.client.delete(await sandbox.client.get("secrets", "invoices"))
    assert len(names) == 2


@pytest.mark.thorough
async def test_no_disturbance_leaks_or_doubles_anything(sandbox):
    steps = bucket("Invoices"), bucket("Receipts")
    await sandbox.verify(app, *steps, observe=lambda: world(forget_deleted=True), budget=1800, strict=True)
