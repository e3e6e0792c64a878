"""The messages and enums of tessera/v1/tessera.proto, such as `ModelInfo` and `TASK_VIDEO`."""

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from ._descriptors import POOL, message_class

DESCRIPTOR = POOL.FindFileByName("tessera/v1/tessera.proto")

for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = message_class(_message.full_name)
    globals()[_name].__module__ = __name__  # Where pickle looks for it.
for _name, _enum in DESCRIPTOR.enum_types_by_name.items():
    globals()[_name] = EnumTypeWrapper(_enum)
    globals().update({value.name: value.number for value in _enum.values})
