"""Small files that unpack to a great deal are streamed, or refused with the limit's name."""

import functools
import io
import json
import tracemalloc
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from red_jax import errors
from red_jax.corpora import json_stream, sources
from red_jax.corpora.origins import Origins
from red_jax.corpora.readers import mapping
from red_jax.system import table_files, table_limits, text_files
from tests.corpora.readers.test_mapping import as_parquet
from tests.corpora.readers.test_tables import workbook

MIB = 1 << 20


def packed(text):
    return pyarrow.compress(text.encode(), "zstd", asbytes=True)


def with_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_array_is_never_held_whole(read):
    content = packed(f'[{{"turns": ["a"]}},{" " * 32 * MIB}{{"turns": ["b"]}}]')
    dialogues, peak = with_peak(lambda: read(content, "a.json.zst"))
    assert len(dialogues) == 2 and peak < 16 * MIB


@pytest.mark.parametrize("block", range(1, 12))
def test_values_and_the_place_of_an_error_are_the_same_wherever_a_block_ends(
    tmp_path, monkeypatch, block
):
    monkeypatch.setattr(json_stream, "_BLOCK", block)
    items = [{"a": ["😀", -1.5e10, None], "b": 'say "hi"'}, [float("-inf"), True], {}]
    (path := tmp_path / "a.json").write_text(text := json.dumps(items, indent=1))
    assert list(json_stream.values(path)) == [
        (f"line {line}", item) for line, item in zip((2, 10, 14), items, strict=True)
    ]
    path.write_text(text := text.replace("true", "true; false"))
    with pytest.raises(json.JSONDecodeError) as whole:
        json.loads(text)
    place = f"line {whole.value.lineno}: Invalid JSON at column {whole.value.colno} "
    with pytest.raises(errors.UserError, match=place):
        list(json_stream.values(path))


def with_huge_cell():
    saved = io.BytesIO()
    small = zipfile.ZipFile(io.BytesIO(workbook([["prompt"], ["XXX"]])))
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as large:
        for name in small.namelist():
            large.writestr(name, small.read(name).replace(b"XXX", b"a" * 3 * MIB))
    return saved.getvalue()


HUGE = {
    "array.json.zst": lambda: packed(json.dumps([{"turns": ["a" * 4 * MIB]}])),
    "lists.jsonl.zst": lambda: packed('["a"]\n' + json.dumps(["a" * 4 * MIB])),
    "cell.csv.zst": lambda: packed('prompt\n"' + f"{'a' * 999}\n" * 2000 + '"'),
    "cells.csv.zst": lambda: packed("prompt,reply\n" + f'"{"a" * 999}\n",' * 2000),
    "cell.parquet": lambda: as_parquet([{"prompt": "a" * 2 * MIB}]),
    "cell.xlsx": with_huge_cell,
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_value_is_refused_by_its_limit(read, monkeypatch, name):
    monkeypatch.setattr(text_files, "MAX_LINE_MIB", 1)
    monkeypatch.setattr(table_limits, "MAX_ROW_MIB", 1)
    with pytest.raises(errors.UserError, match="more than 1 MiB, which is the limit"):
        read(HUGE[name](), name)


def test_one_stored_cell_that_fills_every_row_is_read_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(table_limits, "_BYTES_PER_READ", MIB)
    monkeypatch.setattr(table_limits, "_SAMPLE_CHARACTERS", MIB)
    (path := tmp_path / "a.parquet").write_bytes(
        as_parquet([{"prompt": "a", "notes": "b" * (MIB // 4)}] * 200)
    )
    dialogues, peak = with_peak(lambda: list(sources.read(str(path))))
    assert len(dialogues) == 200 and peak < 16 * MIB


def test_running_out_of_memory_is_not_called_damage(read, monkeypatch):
    def exhausted(*_):
        raise pyarrow.ArrowMemoryError

    monkeypatch.setattr(table_limits, "arrow_batches", exhausted)
    with pytest.raises(errors.UserError, match="needs more memory"):
        read(as_parquet([{"prompt": "a"}]), "a.parquet")


def linked(parents):
    rows = ({"message_id": n + 1, "parent_id": up, "text": "a"} for n, up in enumerate(parents))
    return "\n".join(map(json.dumps, rows))


def test_a_tree_whose_branches_repeat_too_much_is_refused(read):
    with pytest.raises(errors.UserError, match="more than 100,000 messages"):
        read(linked([None, *range(1, 3000), *range(1, 3001)]), "a.jsonl")


def test_a_branch_does_not_carry_the_rest_of_its_tree(tmp_path):
    replies = [{"role": "assistant", "text": "b", "replies": []}] * 3000
    tree = {"role": "prompter", "text": "a", "replies": replies}
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"prompt": tree}))
    assert len(list(sources.read(str(path), origins=(origins := Origins())))) == 3000
    assert origins.take().turns[0][0].values == {"role": "prompter", "text": "a"}


@pytest.mark.parametrize("item", ["{}", "[]"])
def test_an_array_of_empty_records_is_refused_at_its_limit(tmp_path, item):
    (path := tmp_path / "a.json").write_text(f"[{','.join([item] * 100_001)}]")
    with pytest.raises(errors.UserError, match="Over 100,000 records are empty"):
        list(sources.read(str(path)))


@pytest.mark.parametrize("delay", [0, 8, 10_000])
def test_a_table_grouped_by_id_is_not_held_in_memory(tmp_path, monkeypatch, delay):
    monkeypatch.setattr(mapping, "SAMPLE_ROWS", 20)
    roles, text = ["speaker", "listener"], "word " * 2000
    rows = [(6 * n + delay * side, n, side) for n in range(1000) for side in (0, 1)]
    lines = (f"d{n},{roles[side]},{n} {text}" for _, n, side in sorted(rows))
    (path := tmp_path / "chats.csv").write_text("\n".join(["id,role,text", *lines]))
    tracemalloc.start()
    try:
        found = [(one.id, len(one.turns)) for one in sources.read(str(path))]
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()
    assert found == [(f"d{n}", 2) for n in range(1000)]


def test_a_record_that_is_nested_too_deeply_to_wait_on_disk_is_refused(tmp_path):
    nested = functools.reduce(lambda inner, _: [inner], range(100_000), [])
    with pytest.raises(errors.UserError, match="nested too deeply"):
        table_files.write(tmp_path / "rows.csv", [{"x": nested}])
