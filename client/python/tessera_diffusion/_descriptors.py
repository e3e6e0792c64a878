"""The .proto files as hatch_build.py compiled them."""

import importlib.resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Not the default pool, where a program's own compilation of tessera.proto would clash with this.
POOL = descriptor_pool.DescriptorPool()

_compiled = importlib.resources.files(__package__).joinpath("proto.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_compiled).file:
    POOL.AddSerializedFile(_file.SerializeToString())


def message_class(full_name: str) -> Any:  # noqa: ANN401
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))
