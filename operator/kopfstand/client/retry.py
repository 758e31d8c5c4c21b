"""The retries that are always safe, even for a write, because the server did not act on the request."""

import asyncio

from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.credentials import Credentials
from kopfstand.client.errors import ApiError

_THROTTLED_TRIES = 3
_LONGEST_THROTTLE = 5.0


class Retry:
    """The link that renews credentials, and repeats a request after a 401 or a 429.

    It is the first link of every chain. Each new attempt therefore passes all the others, and a write
    that waited here cannot slip past the Lease's fence.
    """

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    async def __call__(self, request: Request, send: Send) -> Response:
        who, tries = self._credentials, 0
        while True:
            tries += 1
            if who.stale:
                await who.refresh()
            identity = who.authorization, who.tls
            try:
                return await send(request)
            except ApiError as error:
                if error.code == 401 and tries == 1:
                    await who.refresh(refused=True)
                    if identity != (who.authorization, who.tls):
                        continue
                delay = error.retry_after or 1
                if error.code != 429 or tries >= _THROTTLED_TRIES or delay > _LONGEST_THROTTLE:
                    raise
            await asyncio.sleep(delay)
