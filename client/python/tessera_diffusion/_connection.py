"""Where a server is and how to talk to it, as for the `tessera` command."""

import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc

from ._errors import InvalidRequestError
from ._keywords import explains_keywords

FilePath = str | os.PathLike[str]


def _read_pem(argument: str, file: FilePath | None, label: str) -> bytes | None:
    if file is None:
        return None
    pem = Path(file).read_text(encoding="utf-8-sig", errors="replace")
    if f"{label}-----" not in pem:
        raise InvalidRequestError(f"{argument}: {file} holds no {label} in PEM form, as UTF-8 text")
    return pem.encode()


class Connection:
    """The settings that the blocking client and the asyncio one share."""

    _reads_names = False
    """Whether the server is known to read a request's `model`, since it was last lost."""

    @explains_keywords
    def __init__(
        self,
        address: str | None = None,
        *,
        api_key: str | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
        tls_client_cert: FilePath | None = None,
        tls_client_key: FilePath | None = None,
        timeout: float | None = None,
        retry_for: float = 15,
    ) -> None:
        """Connects at the first call.

        Args:
            address: HOST:PORT of the gRPC port. Default: $TESSERA_SERVER, or 127.0.0.1:50051.
            api_key: Default: $TESSERA_API_KEY.
            tls: Connect over TLS. The next three imply it.
            tls_ca: A PEM file of the authorities to trust, in place of gRPC's public ones.
            tls_client_cert: A PEM file, for mutual TLS.
            tls_client_key: A PEM file with that certificate's key.
            timeout: Seconds for each call, waiting and retries included. Default: no limit.
            retry_for: Seconds for which to try a server that is away or overloaded, from when it
                was last heard. 0 makes one try.
        """
        if address is None:
            address = os.environ.get("TESSERA_SERVER", "").strip() or "127.0.0.1:50051"
        self.address = address.strip()
        if not re.fullmatch(r"[^/\s]+:\d{1,5}", self.address):
            raise InvalidRequestError(
                f"address {self.address!r}: must be HOST:PORT of the server's gRPC port, as in "
                "127.0.0.1:50051"
            )
        self.timeout = timeout
        self.retry_for = retry_for

        key = os.environ.get("TESSERA_API_KEY", "") if api_key is None else api_key
        key = key.removeprefix("\ufeff").strip()
        if not re.fullmatch("[!-~]*", key):
            raise InvalidRequestError("the API key must be ASCII, with no spaces")
        self._api_key = key

        if (tls_client_cert is None) != (tls_client_key is None):
            raise InvalidRequestError("tls_client_cert and tls_client_key need each other")
        self._credentials = None
        if tls or tls_ca is not None or tls_client_cert is not None:
            self._credentials = grpc.ssl_channel_credentials(
                _read_pem("tls_ca", tls_ca, "CERTIFICATE"),
                _read_pem("tls_client_key", tls_client_key, "PRIVATE KEY"),
                _read_pem("tls_client_cert", tls_client_cert, "CERTIFICATE"),
            )

    def _open_channel(self, library: ModuleType) -> Any:  # noqa: ANN401
        """`library` is grpc or grpc.aio. A call ends within about a minute of being cut off."""
        is_loopback = self.address.startswith(("127.", "localhost:", "[::1]:", "0.0.0.0:"))
        options = [
            # gRPC would send even loopback through $http_proxy, which cannot reach it.
            ("grpc.enable_http_proxy", int(not is_loopback)),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.keepalive_time_ms", 40_000),
            ("grpc.http2.max_pings_without_data", 0),
        ]
        if self._credentials is None:
            return library.insecure_channel(self.address, options)
        return library.secure_channel(self.address, self._credentials, options)
