import pytest

from red_jax import defaults, errors
from red_jax.config import settings
from red_jax.corpora import dataset, jsonl, seen, sources
from red_jax.pipeline import cache, corpus, migration
from red_jax.system import storage


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("RED_JAX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "a.csv").write_text(f"prompt,response\na,nan\nb,{'c' * 100_001}")
    return settings.Source(source=str(tmp_path / "a.csv"))


def replies(prepared):
    return [turn.text for dialogue in prepared.dialogues() for turn in dialogue.turns[1:]]


def test_a_new_run_rereads_what_an_earlier_reader_cached_and_an_old_run_keeps_it(source):
    def as_the_first_reader_did(folder):
        dataset.write([jsonl.from_json({"turns": ["a", "nan"]}, "1")], folder / "dataset")
        storage.write_json(folder / "report.json", {"census": {"dialogues": 1}, "notes": {}})

    first = sources.fingerprint(**source.reading(), reader=1)
    cache.stage("corpus", {"source": first}, as_the_first_reader_did)
    new, old = corpus.prepare(source), migration.prepare_corpus(source, [first])
    assert (replies(new), new.counts["dialogues"]) == ([], 1) and new.fingerprint != first
    assert (replies(old), old.fingerprint) == (["nan"], first)


def test_an_old_run_whose_cache_is_gone_rereads_under_its_own_fingerprint(source):
    first = sources.fingerprint(**source.reading(), reader=1)
    assert migration.prepare_corpus(source, [first]).fingerprint == first
    assert migration.prepare_corpus(source, ["that of other files"]).fingerprint != first


def test_a_corpus_that_is_edited_while_it_is_read_is_not_cached(source, tmp_path, monkeypatch):
    path, read = tmp_path / "a.csv", sources.read
    original = path.read_text()

    def edited_first(*arguments, **options):
        path.write_text("prompt,response\na,Edited.")
        return read(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(errors.UserError, match="changed while"):
        patch.setattr(sources, "read", edited_first)
        corpus.prepare(source)
    path.write_text(original)
    assert replies(corpus.prepare(source)) == []


def test_a_lone_test_file_is_not_trained_on(source, tmp_path):
    (path := tmp_path / "test.csv").write_text("prompt,response\na,b\nc,d\ne,f")
    with pytest.raises(errors.UserError, match="named for the test split"):
        corpus.prepare(defaults.source(str(path)))


def test_the_hashes_are_those_of_the_training_prompts_whatever_their_replies(source, tmp_path):
    (path := tmp_path / "b.csv").write_text("prompt,response,split\nA  b,c,train\nd,e,test")
    stored = seen.read(corpus.prepare(defaults.source(str(path))).folder)
    same_prompt = jsonl.from_json({"turns": ["a b", "Another."]}, "1")
    assert stored.tolist() == list(seen.prompts(same_prompt.turns))
