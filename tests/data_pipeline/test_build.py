import json
import random
import re
import sys

import filelock
import pytest
import tensorflow_datasets as tfds

from data_pipeline import build as building
from data_pipeline import grouping, local, red
from data_pipeline.rules import Rules
from red_jax import errors
from red_jax.corpora import builder, dataset, sources
from tests.reddit import OPENING, chain, comment, encode, many, post, save, zst_blocks

THREAD = chain(("ben_88", "Oh no."))


def test_neither_the_files_nor_their_order_change_the_result(dump, build):
    records = list(many(40))
    expected = build(save(dump.with_name("whole.ndjson"), records))
    random.Random(0).shuffle(records)
    names = [
        "RS_2020-01.zst",
        "a/RC_2020-02.gz",
        "sad_comments.bz2",
        "r_sad_posts.xz",
        "RC_2020-03",
    ]
    for start, name in enumerate(names):
        save(dump / name, records[start :: len(names)])
    (dump / "README.md").write_text("Notes.")
    assert build(dump) == build(f"{dump}/**/*_*") == expected
    assert len(expected[0]) == 40


def test_zst_blocks_give_what_the_plain_dump_does(dump, build):
    records = list(many(70))
    (dump / "RC_2023-12.zst_blocks").write_bytes(zst_blocks(encode(records).splitlines()))
    assert build(dump) == build(save(dump.with_name("plain.ndjson"), records))


def test_workers_give_what_one_process_does(dump, build, monkeypatch):
    expected = build(save(dump / "all.zst", many(30)))
    monkeypatch.setattr(local, "RECORDS_PER_WORKER", 100)
    monkeypatch.setattr("data_pipeline.curation.THREADS_PER_BATCH", 4)
    assert build(dump) == expected


def test_grouping_takes_more_than_its_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(grouping, "MEMORY_LIMIT", "20MB")
    rows = ((b"%d" % (n % 1000), b"%d " % (n % 1000) + bytes(1000)) for n in range(40_000))
    groups = [(len(group), len(set(group))) for group in grouping.by_key(rows, tmp_path)]
    assert groups == [(40, 1)] * 1000
    assert not list(tmp_path.iterdir())


def test_tfds_opens_the_result_and_no_name_or_id_is_in_it(dump, tmp_path):
    save(dump / "all.zst", many(300))
    rules = Rules(excluded={"u/dee_55"})
    report = building.build(str(dump), tmp_path / "red", rules)
    opened = tfds.builder_from_directory(tmp_path / "red")
    assert (opened.info.full_name, "Welivita" in opened.info.citation) == ("red/dyadic/1.1.0", True)
    assert opened.as_data_source("test")[0]["turns"]["text"][0].decode().startswith(OPENING)

    sizes = {name: split.num_examples for name, split in opened.info.splits.items()}
    assert sizes == report["dialogues"]
    assert sizes == pytest.approx({"train": 240, "validation": 30, "test": 30}, abs=15)
    stored = repr(list(dataset.read(tmp_path / "red"))) + json.dumps(report)
    assert not re.search(r"ana_77|ben_88|cy_99|dee_55|p\d+x", stored)


def test_the_builder_works_as_any_of_tfds_does(dump, tmp_path):
    save(dump / "all.zst", chain(("ben_88", "Oh no."), ("cy_99", "Me too.")))
    assert list(red.Red.builder_configs) == ["dyadic", "multi_party", "dyadic_100"]
    built = red.Red(config="multi_party", data_dir=tmp_path / "tfds")
    built.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=dump))
    ((example,),) = built.as_data_source().values()
    assert list(example["turns"]["role"]) == [0, 1, 1]
    (dialogue,) = dataset.read(built.data_dir)
    assert [turn.text for turn in dialogue.turns] == [OPENING, "Oh no. Me too."]


def test_version_1_0_is_built_again_and_still_opens_with_a_warning(dump, tmp_path, caplog):
    class First(red.Red, skip_registration=True):
        name, VERSION, SUPPORTED_VERSIONS = "red", tfds.core.Version("1.0.0"), []

    marked = post("p2", selftext="I wish that I had not written this.")
    marked["_meta"] = {"was_deleted_later": True}
    save(dump / "all.zst", [*THREAD, marked, comment("d", None, "cy_99", "Hi.", "p2")])
    options = {"source": str(dump), "data_dir": tmp_path / "tfds"}
    First(rules=Rules(keep_deleted_later=True), **options).download_and_prepare()

    new = red.Red(**options)
    new.download_and_prepare()
    assert [one.turns[0].text for one in dataset.read(new.data_dir)] == [OPENING]
    old = red.Red(version="1.0.0", **options)
    assert sum(map(len, old.as_data_source().values())) == 2
    assert "later deleted" not in caplog.text
    sources.fingerprint(old.data_dir)  # All that a run with a cached corpus does with its source.
    assert "later deleted" in caplog.text
    assert len(list(sources.read(old.data_dir))) == 2
    assert caplog.text.count("later deleted") == 1


def test_broken_lines_are_counted_up_to_a_share(dump, build):
    broken = [
        b'{"id": "x", "bo',
        b"[1]",
        b'{"id": "y"}',
        b'{"id": "\xff", "body": ""}',
        b"[" * 9999,
    ]
    save(dump / "RC_2020-01.zst", [*broken, b"", *many(24)])
    assert build(dump)[1]["dropped"]["broken"] == 5
    with pytest.raises(errors.UserError, match=r"01\.zst: 5 of its 101 .* more than 2%"):
        build(dump, max_broken_share=0.02)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (THREAD[1:], "comments but no posts"),
        (THREAD[:1], "posts but no comments"),
        ([post("p2"), THREAD[1]], "None of the comments belongs"),
        ([one | {"subreddit": "cats"} for one in THREAD], "--subreddits=all"),
        (
            chain(("[deleted]", "[deleted]")),
            "No dialogue is left of 2 records. Dropped: deleted: 1",
        ),
        ([b"<html>Not found</html>"], r"all\.ndjson does not hold Reddit records"),
        ([], "dump does not hold Reddit records"),
    ],
)
def test_an_input_with_no_dialogues_says_why_and_leaves_nothing(dump, build, records, message):
    save(dump / "all.ndjson", records)
    with pytest.raises(errors.UserError, match=message):
        build(dump)
    assert list(dump.parent.iterdir()) == [dump]


@pytest.mark.parametrize("name", ["RC_2020-01.zst", "RC_2020-01"])
def test_a_cut_file_among_good_ones_stops_the_build(dump, build, name):
    save(dump / "RS_2020-01.zst", THREAD)
    path = save(dump / name, many(100))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(errors.UserError, match=f"{name} is cut off"):
        build(dump)


def test_an_interrupted_build_leaves_nothing_and_a_killed_one_is_cleared(dump, monkeypatch):
    save(dump / "all.zst", THREAD)
    output = dump.with_name("red")

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(builder, "serialize", interrupt)
        building.build(str(dump), output, Rules())
    assert not output.exists()

    save(output / ".building/work/red/dyadic/1.1.0/dataset_info.json", [b"Stale."])
    assert dataset.find(output) is None
    with filelock.FileLock(output / ".building/lock"):  # noqa: SIM117
        with pytest.raises(errors.UserError, match="Another build"):
            building.build(str(dump), output, Rules())
    building.build(str(dump), output, Rules())
    assert len(list(dataset.read(output))) == 1
    assert not list(output.glob(".*"))


def test_nothing_is_overwritten(dump, tmp_path):
    source = save(dump / "all.zst", THREAD)
    building.build(str(dump), tmp_path / "red", Rules())
    for output, listing, message in [
        (tmp_path / "red", None, "already holds a dataset"),
        (dump, None, "not an empty folder"),
        (tmp_path / "new", source, "exists"),
    ]:
        with pytest.raises(errors.UserError, match=message):
            building.build(str(dump), output, Rules(), list_profanity=listing)


def test_an_input_in_the_scratch_folder_is_not_deleted(tmp_path):
    source = save(tmp_path / "red/.building/all.zst", THREAD)
    with pytest.raises(errors.UserError, match="a folder that would be emptied"):
        building.build(str(source), tmp_path / "red", Rules())
    assert source.exists()


def test_the_progress_bar_shows_the_escape_codes_of_a_files_name(dump, build, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    build(save(dump / "\x1b]0;title.ndjson", THREAD))
    shown = capsys.readouterr().err
    assert "\\x1b]0;title" in shown
    assert "\x1b]0;title" not in shown


def test_what_the_profanity_filter_removed_can_be_listed(dump, tmp_path):
    kind = comment("d", None, "cy_99", "That sucks, I am sorry u/ana_77", "p2")
    save(dump / "all.zst", [*THREAD, post("p2"), kind])
    building.build(str(dump), tmp_path / "red", Rules(), list_profanity=tmp_path / "removed.jsonl")
    assert json.loads((tmp_path / "removed.jsonl").read_text()) == {
        "profanity": pytest.approx(1, abs=0.05),
        "text": "That sucks, I am sorry",
    }
