"""The HTTP server for /healthz, /readyz and /metrics."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

# Lists what is wrong, one line for each problem.
Check = Callable[[], list[str]]


async def serve_probes(
    host: str, port: int, dead: Check, unready: Check, degraded: Check, exposition: Callable[[], bytes]
) -> web.AppRunner:
    """Start the server, and return what stops it.

    /healthz fails if `dead` lists anything, and /readyz if `unready` does. What `degraded` lists is shown in
    the body of /readyz without failing it.
    """

    def probe(check: Check, remarks: Check = list) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def answer(_: web.Request) -> web.Response:
            problems = check()
            lines = problems or ["ok", *remarks()]
            return web.Response(status=503 if problems else 200, text="\n".join(lines) + "\n")

        return answer

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes(
        [
            web.get("/healthz", probe(dead)),
            web.get("/readyz", probe(unready, degraded)),
            web.get("/metrics", metrics),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, host, port).start()
    return runner
