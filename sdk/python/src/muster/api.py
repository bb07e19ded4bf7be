"""The messages of `muster.v1`, which proto/muster/v1 documents. api.pyi has their types.

They are built from descriptors, and so are tied to no version of protobuf. They have a pool of
their own, so a program may also load code that it generated from the same files.
"""

import pkgutil

from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    timestamp_pb2,
)
from google.protobuf.message import Message as Message

POOL = descriptor_pool.DescriptorPool()
FILES = []


def _define_messages() -> None:
    for module in (any_pb2, duration_pb2, timestamp_pb2):
        POOL.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    # Protobuf 4.22 brought the first, and 6.30 removed the second.
    class_of = (
        getattr(message_factory, "GetMessageClass", None)
        or message_factory.MessageFactory(POOL).GetPrototype
    )
    descriptors = pkgutil.get_data("muster", "api.binpb")
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        POOL.AddSerializedFile(file.SerializeToString())
        FILES.append(POOL.FindFileByName(file.name))
        for name, descriptor in FILES[-1].message_types_by_name.items():
            globals()[name] = class_of(descriptor)
            globals()[name].__module__ = __name__  # Where pickle looks.


_define_messages()
