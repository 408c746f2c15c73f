"""Saves and loads model files. model.proto defines them."""

import hashlib
import json
import os
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from gradwire._base.atomic import write_whole
from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.from_laddu import read_graph
from gradwire._formats.model_sources import as_path, parse_json, within
from gradwire._formats.model_steps import read_steps, write_steps
from gradwire._model.expression import Expression
from gradwire.v1.model_pb2 import ModelFile

_FORMAT = "gradwire model"
_PLAIN_VERSION, _VERSION = 1, 2  # The second is only for models that have observables.
_BINARY_START = ModelFile(format=_FORMAT).SerializeToString()


def save(model: Expression, path: str | os.PathLike[str]) -> None:
    target = as_path(path)
    with within(f"cannot save {target}"):
        file = ModelFile(format=_FORMAT)
        write_steps(model, file)
        file.version = _VERSION if file.observables else _PLAIN_VERSION
    if target.suffix.lower() == ".json":
        write_whole(target, _to_json(file).encode())
    else:
        body = file.SerializeToString()
        write_whole(target, body + _checksum_field(body))


def load(path: str | os.PathLike[str]) -> Expression:
    """Reads the model at `path`, which `model.save` or laddu wrote, whatever the file's name.

    Examples:
        >>> model = gw.load("model.json")
    """
    source = as_path(path)
    with within(f"cannot load {source}"):
        contents = source.read_bytes()
        if contents.startswith(_BINARY_START):
            return read_steps(_from_binary(contents))
        fields = parse_json(contents)
        if "nodes" in fields and "format" not in fields:
            return read_graph(fields)
        return read_steps(_from_json(fields))


def _checksum_field(body: bytes) -> bytes:
    return ModelFile(sha256=hashlib.sha256(body).digest()).SerializeToString()


def _to_json(file: ModelFile) -> str:
    """One line for each column, parameter and step, which suits both editors and diffs."""

    def lines(value: object) -> str:
        if not isinstance(value, list):
            return json.dumps(value)
        entries = ",\n".join(f"    {json.dumps(entry, ensure_ascii=False)}" for entry in value)
        return f"[\n{entries}\n  ]"

    fields = json_format.MessageToDict(file, preserving_proto_field_name=True)
    body = ",\n".join(f'  "{name}": {lines(value)}' for name, value in fields.items())
    return f"{{\n{body}\n}}\n"


def _check_version(version: object) -> None:
    if version not in (_PLAIN_VERSION, _VERSION, str(_PLAIN_VERSION), str(_VERSION)):
        newer = isinstance(version, int) and version > _VERSION
        raise InvalidArgumentError(
            f"its format version is {version!r:.40}, but this gradwire reads only up to version "
            f"{_VERSION}{'; upgrade gradwire' if newer else ''}"
        )


def _from_binary(contents: bytes) -> ModelFile:
    if not contents.endswith(_checksum_field(contents[: -len(_checksum_field(b""))])):
        raise InvalidArgumentError("it is damaged or cut short: its checksum does not match")
    try:
        file = ModelFile.FromString(contents)
    except DecodeError as error:
        raise InvalidArgumentError(f"it is damaged: {error}") from None
    _check_version(file.version)
    size = file.ByteSize()
    file.DiscardUnknownFields()
    if file.ByteSize() != size:
        raise InvalidArgumentError(f"it has a field that version {file.version} does not have")
    return file


def _from_json(fields: dict[str, Any]) -> ModelFile:
    if fields.get("format") != _FORMAT:
        raise InvalidArgumentError("it is JSON, but neither a gradwire model nor a laddu model")
    _check_version(fields.get("version"))
    try:
        return json_format.ParseDict(fields, ModelFile())
    except SystemError:  # How protobuf reports a lone surrogate in a name.
        raise InvalidArgumentError("it has text that is not valid Unicode") from None
    except (json_format.ParseError, OverflowError) as error:
        raise InvalidArgumentError(f"{' '.join(str(error).split()):.500}") from None
