"""How to reach a server and prove who is calling: see docs/reference/connecting.md."""

from __future__ import annotations

import ipaddress
import os
import re
from dataclasses import dataclass, field
from typing import TypeAlias

from gradwire._base.errors import InvalidArgumentError

FilePath: TypeAlias = "str | os.PathLike[str]"

PATIENCE_SECONDS = 60.0
SILENCE_SECONDS = 10.0

_DAY = 24 * 3600
_TOKEN_BYTES = 4096
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True)
class Tls:
    """The absolute paths of PEM files. With no `ca`, gRPC's public authorities are trusted."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None


@dataclass(frozen=True)
class ConnectionSettings:
    """All that it takes to connect again, in any process. A pickle of it holds `token`."""

    address: str | tuple[str, ...]
    token: str | None = field(default=None, repr=False)
    token_file: str | None = None
    tls: Tls | None = None
    allow_plaintext_token: bool = False
    reconnect_timeout: float = PATIENCE_SECONDS
    overload_timeout: float = PATIENCE_SECONDS
    replica_timeout: float = SILENCE_SECONDS

    def __post_init__(self) -> None:
        if not self.addresses:
            raise InvalidArgumentError("the list of addresses is empty")
        for address in self.addresses:
            if not isinstance(address, str) or not address:
                raise InvalidArgumentError(
                    f"expected 'host:port' or 'unix:/path' but got {address!r}"
                )
            if "," in address:  # gRPC would quietly use one part.
                raise InvalidArgumentError(f"{address!r} has a comma: give replicas as a list")
        for name in "reconnect_timeout", "overload_timeout", "replica_timeout":
            seconds = getattr(self, name)
            if not isinstance(seconds, int | float) or not seconds >= 0:
                raise InvalidArgumentError(f"{name} must be seconds but is {seconds!r}")
        if not 0 < self.replica_timeout <= _DAY:
            raise InvalidArgumentError("replica_timeout must be above 0, and at most a day")
        if self.token is not None:
            _check_token(self.token, "the token")
        exposed = [a for a in self.addresses if self.tls is None and not stays_on_this_machine(a)]
        if (self.token or self.token_file) and exposed and not self.allow_plaintext_token:
            raise InvalidArgumentError(
                f"the token would travel to {exposed[0]} unencrypted; turn on TLS, or on a "
                "network that you trust, set allow_plaintext_token "
                "(GRADWIRE_ALLOW_PLAINTEXT_TOKEN=1)"
            )

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.address if isinstance(self.address, tuple) else (self.address,)

    def read_token(self) -> str | None:
        if self.token_file is None:
            return self.token
        try:
            with open(self.token_file, "rb") as file:
                token = file.read(2 * _TOKEN_BYTES).decode("latin-1").strip()
        except OSError as cause:
            # Without its path, which may be a token that was put in the wrong place.
            raise InvalidArgumentError(f"cannot read the token file: {cause.strerror}") from None
        _check_token(token, f"the content of {self.token_file}")
        return token


def stays_on_this_machine(address: str) -> bool:
    """Whether it is a Unix socket or loopback. No other name counts, however it resolves now."""
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    found = re.fullmatch(r"(?:(localhost)|([0-9.]+)|\[([0-9a-fA-F:]+)\]):[0-9]+", address)
    if found is None:
        return False
    try:
        return bool(found[1]) or ipaddress.ip_address(found[2] or found[3]).is_loopback
    except ValueError:
        return False


def token_settings(token: str | None, file: FilePath | None) -> tuple[str | None, str | None]:
    """The token and its file. Either argument overrides both variables, and "" means no token."""
    names = "token and token_file"
    if token is None and file is None:
        token, file = _variable("token"), _variable("token_file")
        names = "GRADWIRE_TOKEN and GRADWIRE_TOKEN_FILE"
    if token is not None and file is not None:
        raise InvalidArgumentError(f"give only one of {names}")
    return None if token == "" else token, _path("token_file", file)


def tls_settings(
    wanted: bool | None, ca: FilePath | None, cert: FilePath | None, key: FilePath | None
) -> Tls | None:
    """Any file turns TLS on. Variables fill what the arguments leave out."""
    if any(path is not None for path in (ca, cert, key)):
        if not switch("tls", True if wanted is None else wanted):
            raise InvalidArgumentError("tls is False, but tls_ca, tls_cert or tls_key is given")
        wanted = True
    wanted = switch("tls", wanted)
    if wanted is False:
        return None
    if cert is None and key is None:
        cert, key = _variable("tls_cert"), _variable("tls_key")
    if (cert is None) != (key is None):
        raise InvalidArgumentError("a certificate needs its key: give both tls_cert and tls_key")
    ca = _variable("tls_ca") if ca is None else ca
    tls = Tls(_path("tls_ca", ca), _path("tls_cert", cert), _path("tls_key", key))
    return tls if wanted or tls != Tls() else None


def switch(name: str, given: bool | None) -> bool | None:
    """The argument, or else its variable, or else None."""
    if given is not None:
        if not isinstance(given, bool):
            raise InvalidArgumentError(f"{name} must be True or False")
        return given
    text = _variable(name)
    if text is not None and text.lower() not in _TRUTH:
        raise InvalidArgumentError(f"GRADWIRE_{name.upper()} must be 1 or 0")
    return None if text is None else _TRUTH[text.lower()]


def _variable(name: str) -> str | None:
    return os.environ.get(f"GRADWIRE_{name.upper()}") or None


def _path(name: str, given: FilePath | None) -> str | None:
    if given is None:
        return None
    path = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(path, str) or not path or "\0" in path:
        raise InvalidArgumentError(f"{name} must be the path of a file")
    return os.path.abspath(os.path.expanduser(path))


def _check_token(token: object, place: str) -> None:
    # gRPC would refuse other characters too, in an error that shows the token.
    if not isinstance(token, str) or not re.fullmatch(f"[!-~]{{1,{_TOKEN_BYTES}}}", token):
        raise InvalidArgumentError(
            f"{place} must be one word of 1 to {_TOKEN_BYTES} printable ASCII characters"
        )
