"""OpenTelemetry: a span for each pass, with its requests under it.

Tracing is on if the program has set a tracer provider of its own, or if the standard `OTEL_` variables name
an exporter or an endpoint. Otherwise `start_tracing` returns None, nothing of OpenTelemetry is imported, and
no link is added to the chain. Spans hold names, reasons and codes, and never a body or an error's text.
"""

import asyncio
import contextlib
import importlib.metadata
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.errors import ApiError
from kopfstand.model.calls import Call
from kopfstand.model.errors import UsageError

log = logging.getLogger("kopfstand")

Attributes = Mapping[str, str | int | float]

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_TIME_TO_FLUSH = 2.0


class Tracing:
    """Makes spans with the global tracer provider."""

    def __init__(self) -> None:
        from opentelemetry import context, trace

        self._trace, self._no_parent = trace, context.Context()
        self._tracer = trace.get_tracer("kopfstand")

    @contextlib.contextmanager
    def span_of_pass(self, name: str, attributes: Attributes) -> Iterator[Callable[[Attributes, bool], None]]:
        """The root span of a pass. What it yields takes the final attributes, and whether the pass failed."""
        with self._span(name, attributes, context=self._no_parent) as span:

            def finish(more: Attributes, failed: bool) -> None:
                span.set_attributes(more)
                if failed:
                    span.set_status(self._trace.StatusCode.ERROR)

            yield finish

    async def trace_request(self, request: Request, send: Send) -> Response:
        """The link that gives each request of a pass a span."""
        if not self._trace.get_current_span().is_recording():
            return await send(request)
        resource = "/".join(filter(None, (request.kind and request.kind.resource, request.subresource)))
        attributes = {"http.request.method": request.method, "url.path": request.path}
        with self._span(
            f"{request.method} {resource}".strip(), attributes, kind=self._trace.SpanKind.CLIENT
        ) as span:
            try:
                response = await send(request)
            except ApiError as error:
                span.set_attributes(
                    {"http.response.status_code": error.code, "error.type": type(error).__name__}
                )
                span.set_status(self._trace.StatusCode.ERROR)
                raise
            span.set_attribute("http.response.status_code", response.code)
            return response

    async def trace_call(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        """The link that gives each call to the outside a span."""
        attributes = {"kopfstand.subject": call.subject}
        with self._span(f"{call.method} {call.type}", attributes, kind=self._trace.SpanKind.CLIENT) as span:
            try:
                return await proceed()
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(self._trace.StatusCode.ERROR)
                raise

    async def flush(self) -> None:
        """Give the last spans a moment to be exported."""
        if flush := getattr(self._trace.get_tracer_provider(), "force_flush", None):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TIME_TO_FLUSH):
                    await asyncio.to_thread(flush)

    def _span(self, name: str, attributes: Attributes, **options: Any) -> Any:
        return self._tracer.start_as_current_span(
            name, attributes=attributes, record_exception=False, set_status_on_exception=False, **options
        )


def start_tracing(service: str) -> Tracing | None:
    """Set tracing up, or return None if it is off.

    If it is asked for and cannot work, that is logged, and the operator runs on.
    """
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    trace = sys.modules.get("opentelemetry.trace")
    if trace and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    ):
        return Tracing()
    has_endpoint = any(map(os.environ.get, _ENDPOINTS))
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    if named == "none":
        return None
    try:
        _set_provider(service, [name.strip() for name in named.split(",")])
    except ImportError:
        log.error("Tracing is off, though OTEL_ variables ask for it: install Kopfstand's `otel` extra.")
    except UsageError as error:
        log.error("Tracing is off: %s", error)
    else:
        return Tracing()
    return None


def _set_provider(service: str, exporters: list[str]) -> None:
    from opentelemetry import trace
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(
        resource=Resource.create({"service.name": service}).merge(OTELResourceDetector().detect())
    )
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    otlp = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for name in exporters:
        registered = otlp if name == "otlp" else name
        found = importlib.metadata.entry_points(group="opentelemetry_traces_exporter", name=registered)
        if not found:
            raise UsageError(f"no package that is installed has the exporter {registered!r}")
        provider.add_span_processor(BatchSpanProcessor(found[registered].load()()))
    trace.set_tracer_provider(provider)
