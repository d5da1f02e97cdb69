import collections

import pytest

from red_jax.corpora import sources


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """Keeps the user's cache out of reach, and stops a named corpus from being downloaded."""
    monkeypatch.setenv("RED_JAX_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setenv("RED_JAX_DOWNLOADS", str(tmp_path / ".downloads"))


@pytest.fixture
def counts():
    return collections.Counter()


@pytest.fixture
def read(tmp_path, counts):
    """Saves text or bytes as a file, and reads it as a source."""

    def save_and_read(content, name="corpus.csv", **columns):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(sources.read(str(path), columns, counts))

    return save_and_read
