"""kopf's own connection, on our credentials so that it outlives their rotation."""

from collections.abc import Callable

import aiohttp
import kopf

from kopfstand.client.credentials import Credentials


class KopfSession:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._opened = self._used = self._watched = False
        self.on_first_watch: Callable[[], None] = lambda: None

    @property
    def may_run_handlers(self) -> bool:
        """kopf has no public list of its handlers, but without any it connects and then watches nothing."""
        return self._opened and (self._watched or not self._used)

    def open(self) -> kopf.AiohttpSession:
        who, self._opened = self._credentials, True
        connector = aiohttp.TCPConnector(limit=0, ssl=who.tls)
        session = aiohttp.ClientSession(connector=connector, proxy=who.proxy, middlewares=[self._authorize])
        # An author's own login handler comes first.
        return kopf.AiohttpSession(
            server=who.server, aiohttp_session=session, default_namespace=who.namespace, priority=-1
        )

    async def _authorize(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        who = self._credentials
        self._used = True
        if "watch" in request.url.query and not self._watched:
            self._watched = True
            self.on_first_watch()
        await who.refresh()
        if who.authorization:
            request.headers["Authorization"] = who.authorization
        request.server_hostname = who.server_name
        response = await send(request)
        if response.status == 401:
            # kopf logs in again next, and gets what this loads.
            await who.refresh(refused=True)
        return response
