"""An encrypted bucket on AWS for each Bucket object, with its own key and a connection Secret."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from kubernetes_asyncio.client import V1Secret
from pydantic import Field

from kopfstand import (
    Column,
    Context,
    External,
    ExternalContext,
    Model,
    NotReady,
    Operator,
    Resource,
    Stalled,
    Status,
)


class BucketSpec(Model):
    purpose: str = Field(default="", max_length=1000)
    """It becomes the description of the key."""


class BucketStatus(Status):
    bucket: Annotated[str | None, Column("Bucket")] = None
    key_id: str | None = None


class Bucket(Resource[BucketSpec, BucketStatus], api="aws.example.com/v1"):
    """A bucket. It outlives this object, unless that has the annotation kopfstand.dev/delete-data=true."""


app = Operator("buckets")


class Aws(NamedTuple):
    s3: Any
    kms: Any


@app.lifespan
async def aws() -> AsyncIterator[Aws]:
    # boto3 would repeat a CreateKey whose answer was lost, and so make a second key. Kopfstand looks first.
    once = Config(retries={"total_max_attempts": 1}, read_timeout=20)
    yield Aws(boto3.client("s3", config=once), boto3.client("kms", config=once))


class KeyInfo(Model):
    id: str
    description: str


class Key(External[KeyInfo]):
    """AWS chooses a key's id, so a tag is the only way to find one whose creation was never answered."""

    holds_data = True
    settles_in = 600  # KMS can take minutes to list a new key.
    description: str

    def find(self, ctx: ExternalContext) -> KeyInfo | None:
        kms = ctx.use(aws).kms
        ids = [ctx.last.id] if ctx.last else kms.get_paginator("list_keys").paginate().search("Keys[].KeyId")
        for id in ids:
            key = kms.describe_key(KeyId=id)["KeyMetadata"]
            is_usable = key["KeyManager"] == "CUSTOMER" and key["KeyState"] != "PendingDeletion"
            if is_usable and _tag(ctx) in kms.list_resource_tags(KeyId=key["KeyId"])["Tags"]:
                return KeyInfo(id=key["KeyId"], description=key["Description"])
        return None

    def create(self, ctx: ExternalContext) -> KeyInfo:
        key = ctx.use(aws).kms.create_key(Description=self.description, Tags=[_tag(ctx)])["KeyMetadata"]
        return KeyInfo(id=key["KeyId"], description=self.description)

    def differs(self, found: KeyInfo) -> bool:
        return found.description != self.description

    def update(self, ctx: ExternalContext, found: KeyInfo) -> KeyInfo:
        ctx.use(aws).kms.update_key_description(KeyId=found.id, Description=self.description)
        return KeyInfo(id=found.id, description=self.description)

    def delete(self, ctx: ExternalContext, found: KeyInfo) -> None:
        ctx.use(aws).kms.schedule_key_deletion(KeyId=found.id, PendingWindowInDays=30)


def _tag(ctx: ExternalContext) -> dict[str, str]:
    return {"TagKey": "owner", "TagValue": ctx.token}


class StorageInfo(Model):
    name: str
    key_id: str | None


class Storage(External[StorageInfo]):
    """We choose a bucket's name, so the token is a part of it, and nobody can take that name first."""

    holds_data = True
    key_id: str

    def find(self, ctx: ExternalContext) -> StorageInfo | None:
        try:
            stored = ctx.use(aws).s3.get_bucket_encryption(Bucket=_name(ctx))
        except ClientError as error:
            if _code(error) == "NoSuchBucket":
                return None
            if _code(error) != "ServerSideEncryptionConfigurationNotFoundError":
                raise
            return StorageInfo(name=_name(ctx), key_id=None)
        default = stored["ServerSideEncryptionConfiguration"]["Rules"][0][
            "ApplyServerSideEncryptionByDefault"
        ]
        return StorageInfo(name=_name(ctx), key_id=default.get("KMSMasterKeyID"))

    def create(self, ctx: ExternalContext) -> StorageInfo:
        s3 = ctx.use(aws).s3
        region = s3.meta.region_name
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        s3.create_bucket(Bucket=_name(ctx), **where)
        # If we stop here, `differs` sees that the encryption is missing.
        return self.update(ctx, StorageInfo(name=_name(ctx), key_id=None))

    def differs(self, found: StorageInfo) -> bool:
        return found.key_id != self.key_id

    def update(self, ctx: ExternalContext, found: StorageInfo) -> StorageInfo:
        default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": self.key_id}
        rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": default}]}
        ctx.use(aws).s3.put_bucket_encryption(Bucket=found.name, ServerSideEncryptionConfiguration=rules)
        return StorageInfo(name=found.name, key_id=self.key_id)

    def delete(self, ctx: ExternalContext, found: StorageInfo) -> None:
        ctx.use(aws).s3.delete_bucket(Bucket=found.name)


def _name(ctx: ExternalContext) -> str:
    return f"bucket-{ctx.token}"


def _code(error: ClientError) -> str:
    return str(error.response["Error"]["Code"])


@app.explain(ClientError)
def explain(error: ClientError) -> NotReady | Stalled | None:
    if _code(error) == "BucketNotEmpty":
        return NotReady("BucketNotEmpty", "The bucket still has objects. It is deleted once it is empty.")
    if _code(error).startswith("AccessDenied"):
        return NotReady("AccessDenied", f"The operator's AWS role may not call {error.operation_name}.")
    return None


@app.reconcile(Bucket, owns=[Key, Storage, V1Secret], every=600)
async def provide(bucket: Bucket, ctx: Context) -> BucketStatus:
    # What is stated last is deleted first, so the key outlives the data that it protects.
    key = await ctx.apply(Key(description=bucket.spec.purpose))
    storage = await ctx.apply(Storage(key_id=key.id))
    await ctx.apply(V1Secret(string_data={"bucket": storage.name, "keyId": key.id}))
    return BucketStatus(bucket=storage.name, key_id=key.id)
