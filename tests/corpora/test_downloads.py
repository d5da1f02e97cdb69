import hashlib
import http.server
import threading
import types

import pytest

from red_jax import errors
from red_jax.corpora import downloads, sources

CONTENT = b"prompt,response\nI burnt the toast.,Oh no.\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the named corpus `toy` on the loopback interface."""
    state = types.SimpleNamespace(status=200, content=CONTENT, requests=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.content)

        def log_message(self, *args):
            pass

    (tmp_path / "sums").write_text(f"{hashlib.sha256(CONTENT).hexdigest()}  toy/pairs.csv\n")
    monkeypatch.setattr(downloads, "_CHECKSUMS", tmp_path / "sums")
    monkeypatch.delenv("RED_JAX_DOWNLOADS")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        corpus = downloads.Corpus("toy", f"http://127.0.0.1:{httpd.server_port}/data/", "Invented.")
        monkeypatch.setattr(downloads, "CORPORA", {"toy": corpus})
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield state
        httpd.shutdown()


def test_a_corpus_is_downloaded_once_into_the_cache(server, tmp_path):
    assert list(sources.read("toy")) == list(sources.read("toy"))
    assert server.requests == ["/data/pairs.csv"]
    assert (tmp_path / ".cache/downloads/toy/pairs.csv").read_bytes() == CONTENT


def test_a_damaged_download_is_fetched_again(server, tmp_path):
    expected = list(sources.read("toy"))
    (tmp_path / ".cache/downloads/toy/pairs.csv").write_bytes(CONTENT[:-5])
    assert list(sources.read("toy")) == expected


@pytest.mark.parametrize(("status", "content"), [(404, b""), (200, CONTENT + b"a,b\n")])
def test_a_failed_download_keeps_nothing_and_says_what_to_do(server, tmp_path, status, content):
    server.status, server.content = status, content
    with pytest.raises(errors.UserError, match=r"pairs\.csv.*RED_JAX_DOWNLOADS"):
        list(sources.read("toy"))
    assert not list((tmp_path / ".cache/downloads/toy").iterdir())


def test_with_a_folder_of_downloads_nothing_is_fetched(server, tmp_path, monkeypatch, caplog):
    pinned = sources.fingerprint("toy")
    monkeypatch.setenv("RED_JAX_DOWNLOADS", str(tmp_path))
    with pytest.raises(errors.UserError, match=r"pairs\.csv is missing"):
        list(sources.read("toy"))

    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/pairs.csv").write_bytes(CONTENT)
    assert len(list(sources.read("toy"))) == 1
    assert sources.fingerprint("toy") == pinned

    (tmp_path / "toy/pairs.csv").write_bytes(CONTENT + b"a,b\n")
    assert len(list(sources.read("toy"))) == 2
    assert "not the published file" in caplog.text
    assert sources.fingerprint("toy") != pinned
    assert not server.requests


def test_every_named_corpus_has_its_checksums(monkeypatch):
    monkeypatch.delenv("RED_JAX_DOWNLOADS")
    sizes = {name: len(downloads.checksums(corpus)) for name, corpus in downloads.CORPORA.items()}
    assert sizes == {
        "empathetic_dialogues": 32,
        "empathetic_dialogues_official": 32,
        "esconv": 3,
        "empathetic_intents": 3,
        "epitome": 3,
        "lend_an_ear": 1,
    }
