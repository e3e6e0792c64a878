"""Compiles the repository's .proto files into the package, as part of building it.

Run it as a script to use or type-check the package where it lies.

The result is descriptors and type stubs. It is not protoc's Python code, which works only with a
protobuf at least as new as the protoc that happened to build it.
"""

import importlib.resources
import tempfile
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
PROTO = HERE.parent.parent / "proto"


def compile_proto() -> None:
    with tempfile.TemporaryDirectory(dir=HERE, prefix=".proto-") as scratch:
        status = protoc.main(
            [
                "protoc",
                f"--proto_path={PROTO}",
                f"--proto_path={importlib.resources.files('grpc_tools') / '_proto'}",
                f"--descriptor_set_out={scratch}/proto.binpb",
                "--include_imports",
                f"--pyi_out={scratch}",
                "tessera/v1/tessera.proto",
                "tessera/details/v1/details.proto",
            ]
        )
        if status:
            raise RuntimeError(f"protoc could not compile the files in {PROTO}")
        package = HERE / "tessera_diffusion"
        Path(scratch, "proto.binpb").replace(package / "proto.binpb")
        Path(scratch, "tessera/v1/tessera_pb2.pyi").replace(package / "proto.pyi")


class CompileProto(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        is_source_distribution = (HERE / "PKG-INFO").exists()  # Which holds the result already.
        if not is_source_distribution:
            compile_proto()


if __name__ == "__main__":
    compile_proto()
