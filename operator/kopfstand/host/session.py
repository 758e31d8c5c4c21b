"""kopf's own connection, made on our credentials so that it outlives their rotation."""

import aiohttp
import kopf

from kopfstand.client.credentials import Credentials


def kopf_session(who: Credentials, *middlewares: aiohttp.ClientMiddlewareType) -> kopf.AiohttpSession:
    """A new session for kopf, which closes it after a 401 and at exit."""

    async def authorize(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        await who.refresh()
        for name, _ in who.headers:
            request.headers.popall(name, None)
        request.headers.extend(who.headers)
        request.server_hostname = who.server_name
        response = await send(request)
        if response.status == 401:
            # kopf logs in again next, and gets what this loads.
            await who.refresh(refused=True)
        return response

    connector = aiohttp.TCPConnector(limit=0, ssl=who.tls)
    session = aiohttp.ClientSession(
        connector=connector, proxy=who.proxy, middlewares=[*middlewares, authorize]
    )
    # The low priority lets an author's own login handler come first.
    return kopf.AiohttpSession(
        server=who.server, aiohttp_session=session, default_namespace=who.namespace, priority=-1
    )
