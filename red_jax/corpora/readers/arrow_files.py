"""Reads Parquet, and the Arrow files that Hugging Face `datasets` saves, as tables."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from red_jax import errors
from red_jax.corpora.readers import source_file, tables
from red_jax.system import table_limits

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"


def is_arrow(file: source_file.SourceFile) -> bool:
    return file.starts_with((_PARQUET, _ARROW_FILE, _ARROW_STREAM))


def table(file: source_file.SourceFile) -> tables.Table:
    """Returns the file's rows, which are streamed."""
    import pyarrow.ipc
    import pyarrow.parquet

    with _as_user_error(file):
        mapped = pyarrow.memory_map(str(file.path))
        if file.starts_with(_PARQUET):
            reader = pyarrow.parquet.ParquetFile(mapped)
            schema = reader.schema_arrow
        else:
            is_stream = file.starts_with(_ARROW_STREAM)
            reader = (pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file)(mapped)
            schema = reader.schema
        headings = [name for name, _ in _columns(schema.empty_table())]
    classes = _class_names(schema)

    def rows() -> Iterator[tables.Row]:
        number = 0
        with _as_user_error(file):
            for batch in table_limits.arrow_batches(file.path, reader):
                columns = [_values(column) for _, column in _columns(pyarrow.table(batch))]
                for index, names in classes.items():
                    columns[index] = [names.get(value) for value in columns[index]]
                for cells in zip(*columns, strict=True):
                    yield tables.Row(f"row {(number := number + 1)}", cells)

    return tables.Table(tables.Row("the header", headings), rows())


def _columns(table: Any) -> list[tuple[str, Any]]:
    """Adds the fields of nested objects under dotted names, as `mapping.flat` does for JSON."""
    columns = list(zip(table.column_names, table.columns, strict=True))
    for _ in range(2):
        known, table = table.column_names, table.flatten()
        inner = zip(table.column_names, table.columns, strict=True)
        columns += [(name, column) for name, column in inner if name not in known]
    return columns


def _values(column: Any) -> Any:
    """Some writers, such as Impala, store text as bytes."""
    import pyarrow

    if column.type in (pyarrow.binary(), pyarrow.large_binary()):
        with contextlib.suppress(pyarrow.ArrowInvalid):
            column = column.cast(pyarrow.large_string())
    return column.to_pylist()


def _class_names(schema: Any) -> dict[int, dict[int, str]]:
    """`datasets` stores a class as a number, and the names of a column's classes in the schema."""
    with contextlib.suppress(LookupError, ValueError, TypeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            index: dict(enumerate(features[name]["names"]))
            for index, name in enumerate(schema.names)
            if isinstance(features.get(name), dict) and features[name].get("_type") == "ClassLabel"
        }
    return {}


@contextlib.contextmanager
def _as_user_error(file: source_file.SourceFile) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except MemoryError:  # Arrow's own is an `ArrowException` too.
        raise
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise errors.UserError(f"{file.path} is damaged or cut short. Copy it again.") from None
