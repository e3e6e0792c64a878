"""The client of Tessera, an inference server for diffusion models.

from tessera_diffusion import Client

with Client("127.0.0.1:50051") as client:
    client.generate("green hills at noon", seed=1).images[0].save("hills.png")
"""

from ._clients import AsyncClient, Client
from ._errors import (
    AuthenticationError,
    DeadlineExceededError,
    InvalidRequestError,
    OverloadedError,
    TesseraError,
    TooLargeError,
    UnavailableError,
)
from ._results import Completion, Generation, Picture, Preview
from .proto import Progress

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "Completion",
    "DeadlineExceededError",
    "Generation",
    "InvalidRequestError",
    "OverloadedError",
    "Picture",
    "Preview",
    "Progress",
    "TesseraError",
    "TooLargeError",
    "UnavailableError",
]
