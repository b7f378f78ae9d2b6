"""Allowlists: what their entries mean, and which addresses are public. Nothing here does I/O."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import attrs

import niceeval_core as ne

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

LOCALHOST = "localhost"
LOOPBACK: tuple[Address, ...] = (IPv4Address("127.0.0.1"), IPv6Address("::1"))

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_NAME = re.compile(rf"(?:{_LABEL}\.)*{_LABEL}")
# Resolvers read 2130706433, 0x7f.1 and 127.1 as addresses.
_ENDS_IN_A_NUMBER = re.compile(r"(?:.*\.)?(?:[0-9]+|0x[0-9a-f]*)")
_HOST_AND_PORT = re.compile(r"(?:\[(.*:.*)\]|([^:\[\]]*))(?::([0-9]{1,5}))?")
_LONGEST_NAME = 253
_NAT64, _GLOBAL_UNICAST = IPv6Network("64:ff9b::/96"), IPv6Network("2000::/3")
# Which of these `is_global` knows to be special depends on Python's patch release.
_SPECIAL = [
    ip_network(each)
    for each in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20")
]


def is_public(address: Address) -> bool:
    """Whether an address is one of the internet's, and not of a machine or its own networks."""
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    is_special = address.is_multicast or any(address in each for each in _SPECIAL)
    return address.is_global and not is_special


def read_address(text: str) -> Address:
    """An IPv4 address is the same one when IPv6 spells it. Raises `ValueError`."""
    address = ip_address(text)
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


@attrs.frozen
class Target:
    """Where a request wants to go. A name is in lower case, with no final dot."""

    host: str | Address
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int | None = None) -> "Target":
        """Raises `ValueError`."""
        written, port = _split(authority.lower())
        if not (port := port or default_port):
            raise ValueError("it has no port")
        return cls(_read_host(written), port)

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if isinstance(self.host, IPv6Address) else str(self.host)

    def __str__(self) -> str:
        return f"{self.url_host}:{self.port}"


@attrs.frozen
class Entry:
    """One line of an allowlist: a name, `*.name`, `*`, or a range. No port means any."""

    hosts: str | Network
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """Raises `ValueError`."""
        text = text.strip().lower()
        if "://" in text:
            raise ValueError("it is a URL")
        is_bare_ipv6 = text.count(":") > 1 and not text.startswith("[")
        written, port = (text, None) if is_bare_ipv6 else _split(text)
        if "/" in written:
            return cls(_read_range(written), port)
        if written == "*":
            return cls(written, port)
        host = _read_host(written.removeprefix("*."))
        if not written.startswith("*."):
            return cls(host if isinstance(host, str) else ip_network(host), port)
        if not isinstance(host, str):
            raise ValueError("a wildcard goes before a name, not an address")
        return cls(f"*.{host}", port)

    @property
    def is_wildcard(self) -> bool:
        """Whether it has a star, or is a range wider than any private one."""
        if isinstance(self.hosts, str):
            return self.hosts.startswith("*")
        return self.hosts.prefixlen < (8 if self.hosts.version == 4 else 7)

    def lists(self, target: Target) -> bool:
        """Whether it lets a request ask for this. Where that may lead is for `names` to say."""
        if self.port not in (None, target.port):
            return False
        if not isinstance(self.hosts, str):
            return not isinstance(target.host, str) and target.host in self.hosts
        if self.is_wildcard and isinstance(target.host, str):
            return target.host.endswith(self.hosts[1:])
        return self.hosts in ("*", target.host)

    def names(self, address: Address, port: int) -> bool:
        """Whether it was written for this address, which it then opens even if it is private."""
        if self.port not in (None, port):
            return False
        if isinstance(self.hosts, str):
            return self.hosts == LOCALHOST and address in LOOPBACK
        # 0.0.0.0/0 holds the private ranges, but whoever writes it means the internet.
        return address in self.hosts and not self.is_wildcard

    def __str__(self) -> str:
        text = str(self.hosts)
        if not isinstance(self.hosts, str) and self.hosts.num_addresses == 1:
            text = str(self.hosts.network_address)
        if self.port is None:
            return text
        return f"[{text}]:{self.port}" if ":" in text else f"{text}:{self.port}"


def read_allowlist(given: object) -> tuple[Entry, ...]:
    """The entries of a list, in an order that does not depend on how they were written."""
    if isinstance(given, str | bytes | dict) or not isinstance(given, Iterable):
        shown = "one string" if isinstance(given, str) else type(given).__name__
        cause = f"`allow` is a list of hosts, not {shown}"
        raise ne.ConfigError(where="", cause=cause, fix='write allow=["docs.example.com"]')
    return tuple(sorted({_read_entry(each) for each in given}, key=str))


def read_standing(allow: Iterable[str]) -> tuple[Entry, ...]:
    """The entries of `Gateway(allow=)`, whose loopback addresses are this machine's."""
    entries = read_allowlist(allow)
    if any(str(each) == "127.0.0.1" for each in entries):
        raise ne.ConfigError(
            where="",
            cause="`allow` cannot take all of 127.0.0.1, which the sandbox needs for itself",
            fix='give a port, as in "127.0.0.1:8123", or write "localhost" for every port',
        )
    return entries


def _read_entry(text: object) -> Entry:
    try:
        if not isinstance(text, str):
            raise ValueError("it is not a string")
        return Entry.parse(text)
    except ValueError as error:
        shown = re.sub(r"[^/'\"]*@", "", repr(text))  # less a URL's password
        raise ne.ConfigError(
            where="",
            cause=f"{shown} cannot be an allowed host: {error}",
            fix='write "example.com", "*.example.com", "example.com:443", "10.0.0.5" or '
            '"10.0.0.0/8"',
        ) from None


def _split(text: str) -> tuple[str, int | None]:
    found = _HOST_AND_PORT.fullmatch(text)
    if not found or (found[3] and not 0 < int(found[3]) < 2**16):
        raise ValueError("a port is a number from 1 to 65535")
    return found[1] or found[2], int(found[3]) if found[3] else None


def _read_host(text: str) -> str | Address:
    if not text.isascii():
        raise ValueError("an international name is written in its xn-- form")
    name = text.removesuffix(".")
    if ":" in name or _ENDS_IN_A_NUMBER.fullmatch(name):
        try:
            return read_address(name.replace("%", "?"))  # A zone is one machine's own.
        except ValueError:
            raise ValueError("it is not an address in its usual spelling") from None
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError("it is not a host's name")
    return name


def _read_range(text: str) -> Network:
    try:
        return ip_network(text.replace("%", "?"))
    except ValueError:
        raise ValueError("it has a path, or is not a range from its first address") from None
