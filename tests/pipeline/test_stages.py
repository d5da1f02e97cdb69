import dataclasses
import json
import pathlib

import jax
import numpy as np
import pytest

import red_jax
from red_jax.checkpoints import parts, pretrained, saved_model
from red_jax.config import config_flags, recipes
from red_jax.pipeline import stages
from red_jax.pipeline import workdir as workdir_lib
from red_jax.system import folders
from red_jax.training import loop
from tests import toys

PAIR = {"turns": ["I have slept <NUM> hours.", "Only <NUM> hours? That is <NUM> too few."]}
pytestmark = pytest.mark.usefixtures("two_devices")


def config(name, **keys):
    words = [f"--config.{key.replace('__', '.')}={value}" for key, value in keys.items()]
    return config_flags.load(*config_flags.locate(f"configs/{name}.py:tiny"), words)


def run(settings, folder):
    return pathlib.Path(stages.run(settings, folders.at(folder)))


def corpus(folder, *dialogues):
    path = folder / "corpus.jsonl"
    path.write_text("".join(json.dumps({"split": "train"} | one) + "\n" for one in dialogues))
    return path


def test_emoprepend_trains_on_a_users_file_with_named_labellers_and_never_says_a_placeholder(
    workdir, tmp_path
):
    source = corpus(tmp_path, PAIR, PAIR)
    settings = config(
        "emoprepend", data__source=source, emobert__trained=workdir, epitome__trained=workdir,
        model__label_prefix=2, train__batch_size=2, train__epochs=40, train__validate_every=40,
    )  # fmt: skip
    folder = run(settings, tmp_path / "run")
    assert parts.fingerprint(folder / "epitome") == parts.fingerprint(workdir / "model" / "epitome")
    assert not (folder / "predictor").exists()
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert bytes(tmp_path) not in stored and bytes(workdir) not in stored
    assert saved_model.find(folder).config["data"]["source"] == str(source)

    model = red_jax.load(folder, learned_screen=False)
    answer = model.reply("I have slept 4 hours.", beam_size=2, raw=True)
    assert answer == model.reply("I have slept 12 hours.", beam_size=2, raw=True)
    assert answer.text.startswith("Only") and "<" not in answer.text and "NUM" not in answer.text
    assert (answer.intent, answer.empathy_level) == (None, None)
    for control in ({"intent": "sad"}, {"empathy_level": 1}):
        with pytest.raises(red_jax.UserError, match="This model takes no"):
            model.reply("Hello.", **control)

    corpus(tmp_path, PAIR)
    with pytest.raises(red_jax.UserError, match=r"holds another run: generator\.corpus was"):
        run(settings, tmp_path / "run")


def test_a_labeller_trains_alone_from_an_earlier_run_and_labels_only_its_own_field(
    workdir, tmp_path
):
    settings = config(
        "emobert", model__init_from=workdir, train__max_steps=1, train__learning_rate=1e-9
    )
    folder = run(settings, tmp_path)
    earlier = parts.read_report(workdir / "model" / "emobert")["validation"]
    assert parts.read_report(folder / "emobert")["validation"] == pytest.approx(earlier, rel=1e-4)
    model = red_jax.load(folder)
    assert set(model.label([PAIR])[0]["turns"][1]) == {"role", "text", "label"}
    with pytest.raises(red_jax.UserError, match="has no generator"):
        model.reply("Hello.")


def test_validation_replies_with_no_weight_do_not_choose_the_checkpoint(workdir, tmp_path):
    def pair(split, level):
        empathy = {"reactions": {"level": level, "spans": [[0, 10]] * level}}
        return {"split": split, "turns": ["I am low.", {"text": "I'm sorry.", "empathy": empathy}]}

    source = corpus(tmp_path, pair("train", 1), pair("validation", 0))
    keys = {"emobert__trained": workdir, "epitome__trained": workdir, "train__batch_size": 2}
    keys |= {"loss__token_weights": "rationale", "train__epochs": 120}
    folder = run(config("emoprepend", data__source=source, **keys), tmp_path / "run")
    assert parts.read_report(folder / "generator")["step"] == 60


def test_a_run_resumes_with_the_opening_that_its_decoder_began_with(workdir, tmp_path, monkeypatch):
    keys = {"emobert__trained": workdir, "epitome__trained": workdir, "model__init_from": workdir}
    keys |= {"data__source": corpus(tmp_path, PAIR), "train__batch_size": 1}
    run(config("emoprepend", train__max_steps=1, **keys), tmp_path / "old")

    earlier, openings = pretrained.find(str(workdir), "generator"), []
    like_bart = earlier.architecture.replace(end_before_start=True)
    start = dataclasses.replace(earlier, architecture=like_bart)
    monkeypatch.setattr(pretrained, "find", lambda *_: start)
    train = loop.train

    def note_opening(job):
        openings.append(job.task.module.architecture.end_before_start)
        train(job)

    monkeypatch.setattr(loop, "train", note_opening)
    settings = config("emoprepend", train__max_steps=2, **keys)
    old, new = (run(settings, tmp_path / name) / "generator" for name in ("old", "new"))
    assert openings == [False, True]
    assert not parts.read(old).spec.architecture.end_before_start
    assert parts.read(new).spec.architecture.end_before_start


def test_the_predictor_trains_alone(workdir, tmp_path):
    settings = config(
        "intent", emobert__trained=workdir, epitome__trained=workdir, train__max_steps=2
    )
    folder = run(settings, tmp_path)
    assert json.loads((folder / "model.json").read_text())["parts"] == list(toys.KINDS[:3])
    assert "validation_weighted_f1" in toys.json_lines((tmp_path / "metrics.jsonl").read_text())[-1]


@pytest.mark.parametrize(
    ("dialogues", "keys", "message"),
    [
        ([], {}, "is empty"),
        ([{"turns": ["Is anyone there?"]}], {}, "listener turns that answer a speaker"),
        ([PAIR, {"turns": [{"text": "Hi.", "label": "glum"}]}], {}, "line 2.*Unknown label 'glum'"),
        (
            [
                {
                    "turns": [
                        "A.",
                        {"text": "B.", "empathy": {"reactions": {"level": 1, "spans": [[0, 3]]}}},
                    ]
                }
            ],
            {},
            "line 1.*outside its text",
        ),
        ([PAIR], {"model__init_from": "./absent"}, "no folder ./absent"),
        ([PAIR], {"epitome__trained": "absent"}, "no folder absent"),
        ([PAIR], {"tokenizer__name": "nobody/nothing"}, "could not be fetched"),
    ],
)
def test_bad_input_is_refused_before_anything_is_trained_or_written(
    tmp_path, monkeypatch, dialogues, keys, message
):
    monkeypatch.setattr(stages.fitting, "fit", lambda *_, **__: pytest.fail("It trained."))
    with pytest.raises(red_jax.UserError, match=message):
        run(config("meed", data__source=corpus(tmp_path, *dialogues), **keys), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_that_is_busy_or_holds_a_strangers_files_is_refused(tmp_path):
    settings = config("emobert")
    with (
        workdir_lib.hold(folders.at(tmp_path / "busy"), settings, {}),
        pytest.raises(red_jax.UserError, match="Another run is working"),
    ):
        run(settings, tmp_path / "busy")
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(red_jax.UserError, match="already has checkpoints"):
        run(settings, tmp_path)


def test_decoding_beyond_the_chosen_response_length_is_refused_before_training(tmp_path):
    with pytest.raises(red_jax.UserError, match=r"data\.response_length"):
        run(config("epimeed", decoding__max_length=200), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_stage_is_planned_anew_only_when_something_that_it_depends_on_changes(tmp_path):
    def changed(**keys):
        both = config("epimeed"), config("epimeed", **keys)
        before, after = (stages._prepare(own, folders.at(tmp_path))[1] for own in both)
        return [kind for kind in before if before[kind].identity() != after[kind].identity()]

    assert changed(loss__floor=1, train__learning_rate=0.1, model__tied_output=False) == [
        "generator"
    ]
    assert changed(model__width=32) == ["predictor", "generator"]
    assert changed(train__seed=1) == ["predictor", "generator"]
    assert changed(epitome__loss__rationale_weight=1) == ["epitome"]
    assert changed(emobert__train__seed=1) == ["emobert"]
    assert changed(decoding__beam_size=2, emobert__train__checkpoint_every=3) == []


def test_a_run_stores_the_values_that_it_chose_and_keeps_them_when_the_recipes_change(
    workdir, tmp_path, monkeypatch
):
    def train(name, **keys):
        settings = config(
            "meed", emobert__trained=workdir, epitome__trained=workdir,
            predictor__train__max_steps=1, **keys,
        )  # fmt: skip
        folder = run(settings, tmp_path / name)
        return folder, json.loads((folder / "model.json").read_text())["config"]

    whole, stored = train("whole", train__max_steps=4)
    assert (stored["precision"], stored["model"]["dropout"]) == ("float32", 0.1)
    for own in (stored["train"], stored["predictor"]["train"]):
        still_open = [key for key, value in own.items() if value is None]
        assert still_open == ["microbatch_rows", "remat", "scan_layers"]  # They follow the devices.

    train("parts", train__max_steps=2)
    changed = recipes.Recipe(4, 0.5, epochs=9, dropout=0.3)
    monkeypatch.setattr(recipes, "choose", lambda *_: changed)
    resumed, again = train("parts", train__max_steps=4, train__learning_rate=5e-3)
    assert again == stored
    ours, theirs = (red_jax.load(one).network("generator").params for one in (resumed, whole))
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, ours, theirs)))
