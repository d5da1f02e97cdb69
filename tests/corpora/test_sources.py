import shutil
import subprocess
import sys

import pytest

from red_jax import errors
from red_jax.corpora import headings, sources


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return str(folder)


def test_the_columns_that_can_be_named():
    expected = ("dialogue", "turn", "role", "text", "label", "prompt", "response", "split")
    assert expected == tuple(headings.USUAL)


def test_the_starter_corpus_reads_with_nothing_skipped(counts):
    dialogues = list(sources.read("starter", counts=counts))
    assert len({dialogue.id for dialogue in dialogues}) == len(dialogues) >= 400
    assert not counts


def test_plain_text_has_a_prompt_on_each_line(read):
    prompts = ["[serious] I am tired, so tired", "Question", '"Why" me?']
    assert [d.turns[0].text for d in read("\n\n".join(prompts), "prompts.txt")] == prompts


def test_a_folder_is_read_in_order_of_name_without_its_paperwork(tmp_path, counts):
    files = {
        "b.csv": "prompt,response\na,b",
        "a/c.jsonl": '{"turns": ["a"]}\n{"id": "own", "turns": ["b"]}',
        "README.txt": "About",
        "notes.txt": "Ask Sam",
        ".hidden.csv": "prompt\na",
    }
    dialogues = sources.read(save(tmp_path, files), counts=counts)
    assert [dialogue.id for dialogue in dialogues] == ["a/c.jsonl:1", "own", "b.csv:1"]
    assert counts.total() == 2


def test_files_named_for_splits_give_those_splits(tmp_path):
    folder = save(tmp_path, {f"{name}.txt": "0 <SEP> a" for name in ("train", "valid", "test")})
    assert [d.split for d in sources.read(folder)] == ["test", "train", "validation"]


def test_a_fingerprint_follows_content_and_columns_but_not_location(tmp_path):
    first = save(tmp_path / "first", {"a.csv": "prompt\na"})
    moved = shutil.copytree(first, str(tmp_path / "moved"))
    changed = save(tmp_path / "changed", {"a.csv": "prompt\nb"})

    assert sources.fingerprint(first) == sources.fingerprint(moved, {"text": ""})
    assert sources.fingerprint(f"{first}/a.csv") == sources.fingerprint(f"{moved}/a.csv")
    assert sources.fingerprint(first) != sources.fingerprint(changed)
    assert sources.fingerprint(first) != sources.fingerprint(first, {"text": "prompt"})


def test_a_licence_is_one_line_that_hides_the_users_folders():
    assert "CC BY-NC" in sources.licence("empathetic_dialogues")
    assert "private" not in sources.licence("/private/chats.csv")
    assert all("\n" not in sources.licence(name) for name in sources.NAMES)


def test_a_mistyped_source_or_column_gets_a_suggestion():
    with pytest.raises(errors.UserError, match="Did you mean 'epitome'"):
        list(sources.read("epitom"))
    with pytest.raises(errors.UserError, match="Did you mean 'text'"):
        list(sources.read("starter", {"txt": "a"}))


def test_an_empty_folder_or_file_is_refused(tmp_path, read):
    with pytest.raises(errors.UserError, match="holds no dialogues"):
        list(sources.read(str(tmp_path)))
    with pytest.raises(errors.UserError, match="holds no dialogues"):
        read("\n \n")


def test_reading_imports_no_slow_library():
    program = (
        "import sys; from red_jax.corpora import sources; list(sources.read('starter'));"
        "assert not {'jax', 'numpy', 'tensorflow_datasets', 'pooch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
