"""Where the examples for a text come from."""

import aiohttp

from flyrank.core.runtime.settings import Settings
from flyrank.gateway.providers.base import Provider
from flyrank.gateway.providers.commons import Commons
from flyrank.gateway.providers.folder import Folder
from flyrank.gateway.providers.openverse import Openverse
from flyrank.gateway.providers.searxng import Searxng


def choose(settings: Settings, session: aiohttp.ClientSession) -> Provider:
    if settings.provider == "folder":
        return Folder(settings)
    online = {"commons": Commons, "openverse": Openverse, "searxng": Searxng}
    return online[settings.provider](settings, session)
