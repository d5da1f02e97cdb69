import gzip

import charset_normalizer
import pyarrow
import pytest

from red_jax import errors
from red_jax.system import text_files

PACKERS = [gzip.compress, lambda content: pyarrow.compress(content, "zstd", asbytes=True)]


@pytest.mark.parametrize("pack", PACKERS)
def test_a_compressed_file_reads_whole_in_any_encoding_or_is_refused(tmp_path, pack):
    (tmp_path / "a").write_bytes(pack("Olé\r\n".encode("cp1252")) + pack(b"b"))
    assert list(text_files.lines(tmp_path / "a")) == [(1, "Olé"), (2, "b")]
    (tmp_path / "cut").write_bytes(pack(b"a\nb\nc" * 9)[:-5])
    with pytest.raises(errors.UserError, match="cut short"):
        text_files.head(tmp_path / "cut", 1)


def test_one_stray_byte_is_refused_where_charset_normalizer_would_garble_the_rest(tmp_path):
    content = ("I am sad about my day.\n" * 500 + "It\u2019s hard.\n").encode() + b"caf\xe9"
    usual = ["utf_8", "utf_16", "utf_32", "cp1252"]
    assert "Itâ€™s" in str(charset_normalizer.from_bytes(content, cp_isolation=usual).best())
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(errors.UserError, match=r"line 502: .*mixes them"):
        text_files.head(tmp_path / "a", 1)


def test_a_line_past_the_limit_is_refused_unless_it_is_a_json_array(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_MIB", 1)
    (tmp_path / "line").write_text("a\n" + "a" * (4 << 20))
    with pytest.raises(errors.UserError, match="more than 1 MiB"):
        text_files.head(tmp_path / "line", 1)
    (tmp_path / "array").write_text("[" + "1," * (2 << 20))
    assert len(text_files.head(tmp_path / "array", 2)) == 1
