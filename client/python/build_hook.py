"""Generates gradwire/v1 from proto/ whenever the package is built or installed."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProtobufHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        protos, source = Path(self.root, "proto"), Path(self.root, "client", "python")
        package = source / "gradwire" / "v1"
        shutil.rmtree(package, ignore_errors=True)
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={protos}"]
        outputs = [f"--python_out={source}", f"--pyi_out={source}"]
        files = sorted(protos.glob("gradwire/v1/*.proto"))
        subprocess.run([*protoc, *outputs, *map(str, files)], check=True)
        (package / "__init__.py").write_text(
            '"""The wire contract, generated from proto/."""\n\n'
            f'__version__ = "{self.metadata.version}"\n'
        )
        # Git ignores these files, so the build would too.
        build_data["artifacts"] += [f"/client/python/gradwire/v1/*.{end}" for end in ("py", "pyi")]

        if self.target_name == "wheel":
            # Generated code refuses a runtime that is older than its generator.
            generated = (package / "kernel_pb2.py").read_text()
            (oldest,) = re.findall(r"Protobuf Python Version: ([0-9.]+)", generated)
            build_data["dependencies"].append(f"protobuf>={oldest}")
