"""macOS's proxy settings, whose lookup can crash a forked child."""

from __future__ import annotations

import urllib.request
from collections.abc import Iterable
from urllib.parse import urlsplit


def system_proxy_variables(urls: Iterable[str]) -> dict[str, str]:
    """Return the system's proxies as variables. With any one of them set, Python asks no more."""
    if urllib.request.getproxies_environment():
        return {}
    proxies = urllib.request.getproxies()
    if not proxies:
        return {"no_proxy": "*"}
    hosts = {"localhost", "127.0.0.1"}
    hosts |= {h for url in urls if (h := urlsplit(url).hostname) and urllib.request.proxy_bypass(h)}
    variables = {f"{scheme}_proxy": proxy for scheme, proxy in proxies.items()}
    return variables | {"no_proxy": ",".join(sorted(hosts))}
