"""The kind on which every peer works."""

from kopfstand import Model, Resource, Status


class SampleSpec(Model):
    payload: str


class SampleStatus(Status):
    digest: str | None = None


class Sample(Resource[SampleSpec, SampleStatus], api="bench.example.com/v1"):
    pass
