"""Copies the licence of each conda package that has code in the server's wheel."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

# Their code is inside other files: LLVM's and Eigen's in the server, and xxHash's in gRPC.
COMPILED_IN = {"eigen", "llvmdev", "xxhash"}
CPP_RUNTIME = "libstdcxx-devel_linux-64"

Package = dict[str, Any]  # conda's record of what it installed.


def licences_of(package: Package) -> list[Path]:
    folder = Path(package["extracted_package_dir"], "info/licenses")
    found = [path for path in folder.rglob("*") if path.is_file()]
    if not found:
        sys.exit(
            f"{folder} has no licence for {package['name']}. "
            "If conda's cache has been cleaned, remove build-wheels/ and start again."
        )
    return found


def licences_of_runtime(environment: Path, packages: dict[str, Package]) -> list[Path]:
    """GCC's packages have the exception to the GPL, but not the GPL, so that is the linker's."""
    (gpl,) = (path for path in licences_of(packages["ld_impl_linux-64"]) if path.name == "COPYING3")
    return [gpl, environment / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("library_folder", type=Path, help="has the libraries that are bundled")
    parser.add_argument("target", type=Path, help="gets a folder for each package")
    given = parser.parse_args()

    records = (json.loads(path.read_text()) for path in given.environment.glob("conda-meta/*.json"))
    packages = {record["name"]: record for record in records}
    bundled = {f"lib/{path.name}" for path in given.library_folder.iterdir()}
    owners = {name for name, package in packages.items() if bundled.intersection(package["files"])}

    licences = {name: licences_of(packages[name]) for name in owners | COMPILED_IN}
    licences[CPP_RUNTIME] = licences_of_runtime(given.environment, packages)
    for name, paths in licences.items():
        folder = given.target / f"{name}-{packages[name]['version']}"
        folder.mkdir(parents=True)
        for path in paths:
            shutil.copy(path, folder)


if __name__ == "__main__":
    main()
