"""Dataset ids, as docs/internals/protocol.md specifies them."""

import hashlib
import struct
from collections.abc import Sequence

from gradwire.v1 import data_pb2, service_pb2


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def _text(value: str) -> bytes:
    encoded = value.encode()
    return _words(len(encoded)) + encoded


def _reals(values: Sequence[float]) -> bytes:
    return _words(len(values)) + struct.pack(f"<{len(values)}d", *values)


def upload_id(
    row_count: int, schemas: Sequence[data_pb2.ColumnSchema], digests: Sequence[str], weights: str
) -> str:
    """`digests` are the SHA-256 of each column's bytes, and `weights` that of theirs, or empty."""
    whole = hashlib.sha256(_text("gradwire.dataset.v1") + _words(row_count, len(schemas)))
    columns = zip(schemas, digests, strict=True)
    for schema, digest in sorted(columns, key=lambda pair: pair[0].name.encode()):
        layout = _words(schema.kind.base, schema.kind.rows, schema.kind.columns, schema.encoding)
        whole.update(_text(schema.name) + layout + _text(digest))
    whole.update(_text(weights))
    return whole.hexdigest()


def generated_id(recipe: service_pb2.Generate) -> str:
    encoded = recipe.SerializeToString(deterministic=True)
    return hashlib.sha256(
        _text("gradwire.generate.v1") + _words(len(encoded)) + encoded
    ).hexdigest()


def derived_id(
    kind: str, source_id: str, kernel_id: str, points: service_pb2.Points, first_row: int = 0
) -> str:
    """`kind` is the name of its field in a DeriveRequest."""
    source_id += f"@{first_row}" if first_row else ""
    names = _text(f"gradwire.{kind}.v1") + _text(source_id) + _text(kernel_id)
    values = _reals(points.free_values) + _reals(points.fixed_values)
    return hashlib.sha256(names + values).hexdigest()
