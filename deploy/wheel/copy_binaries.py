"""Copies a server and its libraries out of a conda environment, in a form that can leave it.

auditwheel then bundles the copies. It cannot do these two things by itself:

- It takes libstdc++ from the user's system, and AlmaLinux 8's is too old for our code and for
  conda-forge's gRPC. So the copies use the compiler's own, linked into a library of another name.
- conda writes the environment's path into some libraries. OpenSSL reads its configuration and
  loads modules from there, and on another machine that folder could be anyone's.
"""

import argparse
import re
import subprocess
from pathlib import Path

import lief

SYSTEM_RUNTIME = "libstdc++.so.6"
OWN_RUNTIME = "libgradwire-c++.so"
# Every manylinux system has these, besides glibc.
LEFT_TO_THE_SYSTEM = {"libgcc_s.so.1", "libz.so.1"}
NOWHERE = b"/nonexistent"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(binary: Path, environment: Path) -> dict[str, Path]:
    """Those to copy, by soname."""
    loaded = re.findall(r"(\S+) => (.+) \(0x", output_of("ldd", binary))
    return {
        name: Path(path)
        for name, path in loaded
        if Path(path).is_relative_to(environment)
        and name not in {SYSTEM_RUNTIME, *LEFT_TO_THE_SYSTEM}
    }


def link_runtime(environment: Path, target: Path) -> None:
    """The static library has only the current form of each symbol, so it needs no versions."""
    gcc = environment / "bin/gcc"
    archive = output_of(gcc, "-print-file-name=libstdc++.a").strip()
    contents = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
    needs = ["-shared-libgcc", "-pthread", "-ldl", "-lm", "-Wl,--no-undefined"]
    output_of(gcc, "-shared", f"-Wl,-soname,{OWN_RUNTIME}", "-o", target, *contents, *needs)


def remove_version_tables(elf: lief.ELF.Binary) -> None:
    """The loader finds them by their tags, and other tools by their sections."""
    tags = lief.ELF.DynamicEntry.TAG
    for tag in tags.VERSYM, tags.VERNEED, tags.VERNEEDNUM:
        elf.remove(tag)
    for name in ".gnu.version", ".gnu.version_r":
        elf.remove_section(name)


def use_own_runtime(path: Path) -> None:
    elf = lief.ELF.parse(path)
    assert elf is not None
    if needed := elf.get_library(SYSTEM_RUNTIME):
        elf.remove_version_requirement(SYSTEM_RUNTIME)
        needed.name = OWN_RUNTIME
        # The loader crashes on a file that gives its symbols versions, but lists none.
        if not elf.symbols_version_requirement and not elf.symbols_version_definition:
            remove_version_tables(elf)
        elf.write(path)


def forget_folder(path: Path, folder: Path) -> None:
    """Slashes pad the new name to the length of the old, so that nothing in the file moves."""
    old = bytes(folder)
    assert len(old) >= len(NOWHERE)
    path.write_bytes(path.read_bytes().replace(old, NOWHERE.ljust(len(old), b"/")))


def copy(source: Path, target: Path, environment: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    output_of(environment / "bin/strip", "-o", target, source)
    output_of(environment / "bin/patchelf", "--remove-rpath", target)
    use_own_runtime(target)
    forget_folder(target, environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("server", type=Path)
    parser.add_argument("server_copy", type=Path)
    parser.add_argument("library_folder", type=Path, help="gets each library under its soname")
    given = parser.parse_args()

    copy(given.server, given.server_copy, given.environment)
    for name, path in libraries_of(given.server, given.environment).items():
        copy(path, given.library_folder / name, given.environment)
    runtime = given.library_folder / OWN_RUNTIME
    link_runtime(given.environment, runtime)
    copy(runtime, runtime, given.environment)


if __name__ == "__main__":
    main()
