import re

import aiohttp
from yarl import URL

from flyrank.core import web
from flyrank.core.runtime.settings import Settings
from flyrank.fetcher.guard import Guard
from flyrank_protocol.errors import Unusable

MAX_DOWNLOAD_BYTES = 128 * 2**20


class Downloader:
    """Make it on the event loop that it will run on."""

    def __init__(self, settings: Settings) -> None:
        self._guard = Guard(settings.allow_host or [])
        self._session = aiohttp.ClientSession(
            # The gateway's permits set the limits, across all fetchers.
            connector=aiohttp.TCPConnector(resolver=self._guard, limit=0),
            middlewares=[self._guard.middleware],
            headers={"User-Agent": settings.user_agent},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=web.DOWNLOAD_SECONDS),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def get(self, address: str) -> bytes:
        try:
            # An address that is already quoted goes out as it came: servers may sign or cache it.
            url = URL(address, encoded=bool(re.fullmatch(r"[!-~]+", address)))
            self._guard.check_url(url)
            async with self._session.get(url) as response:
                if response.status != 200:
                    raise _refusal(response)
                return await web.read_body(response, MAX_DOWNLOAD_BYTES)
        except TimeoutError as error:
            raise Unusable(
                f"the download took over {web.DOWNLOAD_SECONDS} s", cause="timeout"
            ) from error
        except aiohttp.TooManyRedirects as error:
            raise Unusable("too many redirects", cause="refused") from error
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, ValueError, IndexError) as error:
            raise Unusable("not a valid http or https address", cause="address") from error
        except (aiohttp.ClientError, OSError) as error:
            raise Unusable(f"the download failed ({error})", cause="network") from error


def _refusal(response: aiohttp.ClientResponse) -> Unusable:
    reason = f"the server answered with HTTP {response.status}"
    if response.status in (429, 503) and (seconds := web.retry_after(response)) is not None:
        later = web.Later(reason, cause="refused")
        later.seconds = seconds
        return later
    return Unusable(reason, cause="refused")
