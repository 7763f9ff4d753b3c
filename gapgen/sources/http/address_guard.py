"""Protection against untrusted URLs that refer to this machine or to its private network."""

import asyncio
import ipaddress
import socket
import urllib.request
from collections.abc import Container

import aiohttp

from gapgen.sources.http.errors import PrivateAddressError


class PrivateAddressGuard:
    """Rejects non-public IP addresses, except those of `allowed_hosts`.

    `check_request` is an aiohttp middleware, which also sees every redirect. `create_socket` is an
    aiohttp socket factory. A session needs both.
    """

    def __init__(self, allowed_hosts: Container[str]) -> None:
        self._allowed_hosts = allowed_hosts
        self._allowed_addresses: set[str] = set()
        self._has_proxy = bool(urllib.request.getproxies().keys() & {"http", "https"})

    async def check_request(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        host = request.url.raw_host or ""
        addresses = await _resolve_host(host)
        if host in self._allowed_hosts:
            self._allowed_addresses.update(addresses)
        elif not all(map(_is_public_address, addresses)):
            raise PrivateAddressError(f"{host} is a private address")
        return await handler(request)

    def create_socket(self, address_info: aiohttp.AddrInfoType) -> socket.socket:
        """Check the address again, because a second DNS lookup may return a different one."""
        family, socket_type, protocol, _, socket_address = address_info
        address = socket_address[0]
        # With a proxy, the socket connects to the proxy, which may well be private.
        if not (
            self._has_proxy or _is_public_address(address) or address in self._allowed_addresses
        ):
            raise PrivateAddressError("the host has turned to a private address")
        return socket.socket(family, socket_type, protocol)


async def _resolve_host(host: str) -> set[str]:
    try:
        address_infos = await asyncio.get_running_loop().getaddrinfo(host, None)
    except OSError:
        return set()  # Either the connection fails in the same way, or a proxy resolves the name.
    return {str(socket_address[0]) for *_, socket_address in address_infos}


def _is_public_address(address: str) -> bool:
    address_without_zone = address.partition("%")[0]
    ip_address = ipaddress.ip_address(address_without_zone)
    if isinstance(ip_address, ipaddress.IPv6Address) and ip_address.ipv4_mapped:
        ip_address = ip_address.ipv4_mapped
    return ip_address.is_global and not ip_address.is_multicast
