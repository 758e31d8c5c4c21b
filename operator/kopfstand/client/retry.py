"""The retries of a request that the server did not take: after a 401, or when it says to come back."""

import asyncio

from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.credentials import Credentials
from kopfstand.client.errors import ApiError, Unavailable

# As in client-go: a first try and ten more.
_PATIENT_TRIES = 11
_LONGEST_PATIENCE = 120.0
_THROTTLED_TRIES = 3
_LONGEST_THROTTLE = 5.0


class Retry:
    """Renews credentials, and repeats a request after a 401 or a Retry-After.

    It goes around every chain. Each new attempt therefore passes all the links, and a write that has waited
    here cannot slip past the Lease's fence.

    A script is `patient`, and waits as kubectl does. An operator waits only for a short throttle, since its
    queue retries without holding a worker, and its probes should tell of an outage at once.
    """

    def __init__(self, credentials: Credentials, patient: bool = False) -> None:
        self._credentials, self._patient = credentials, patient

    async def send(self, request: Request, send: Send) -> Response:
        """Send a request down the rest of the chain, as often as that takes."""
        who, tries, renewed = self._credentials, 0, False
        while True:
            tries += 1
            if who.stale:
                await who.refresh()
            identity = who.headers, who.tls
            try:
                return await send(request)
            except ApiError as error:
                if error.code == 401 and not renewed:
                    renewed = True
                    if identity == (who.headers, who.tls):
                        await who.refresh(refused=True)
                    if identity != (who.headers, who.tls):
                        continue
                if (delay := self._delay(error, tries)) is None:
                    raise
            await asyncio.sleep(delay)

    def _delay(self, error: ApiError, tries: int) -> float | None:
        """How long to wait before the next try, or None to give up."""
        if not isinstance(error, Unavailable):
            return None
        delay = 1 if error.retry_after is None else error.retry_after
        if self._patient:
            invited = error.code == 429 or error.retry_after is not None
            return delay if invited and tries < _PATIENT_TRIES and delay <= _LONGEST_PATIENCE else None
        is_short_throttle = error.code == 429 and delay <= _LONGEST_THROTTLE
        return delay if is_short_throttle and tries < _THROTTLED_TRIES else None
