"""Makes `requests`, which the SDKs of Azure and Google use, check certificates and choose proxies as our clients do."""

from typing import Any

import requests
from requests.adapters import HTTPAdapter

from legation import net, tls


class _Adapter(HTTPAdapter):  # type: ignore[misc]
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, ssl_context=tls.empty_context(), **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if known := self.proxy_manager.get(proxy):
            return known
        contexts = {"ssl_context": tls.empty_context()}
        if proxy.startswith("https:"):
            contexts["proxy_ssl_context"] = tls.client_context()
        return super().proxy_manager_for(proxy, **contexts, **options)

    def send(self, request: Any, **options: Any) -> Any:
        proxy = net.proxy_for(request.url)
        return super().send(request, **{**options, "proxies": {"all": proxy} if proxy else {}})


def adapt(session: Any) -> Any:
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter())
    return session


def new_session() -> Any:
    return adapt(requests.Session())
