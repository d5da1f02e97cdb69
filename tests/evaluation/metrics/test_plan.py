import pytest

from red_jax import defaults, errors
from red_jax.checkpoints import saved_model
from red_jax.config import settings
from red_jax.corpora import seen, sources
from red_jax.evaluation.metrics import plan, sample
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies

STARTER = settings.Source(source="starter")


@pytest.fixture(autouse=True)
def _with_local_paths(monkeypatch):
    """These models have no work folder, which would supply the paths of their sources."""
    monkeypatch.setattr(saved_model.provenance, "without_local_paths", lambda value: value)


def manifest(folder, source="starter", make=defaults.generator):
    """A saved model without weights, which is all that a plan reads."""
    config = make("tiny")
    config.data.source = source
    saved_model.SavedModel(folder, config.to_dict(), (config.task,)).write_manifest()
    return str(folder)


def make(models=(), files=(), source=None, size=None):
    return plan.make(models, files, source, "test", size)


def test_the_sample_is_every_test_response_and_a_smaller_one_is_its_start():
    tested = [dialogue for dialogue in sources.read("starter") if dialogue.split == "test"]
    responses = [turn.text for one in tested for turn in one.turns if turn.role == "listener"]
    whole = make(source=STARTER, size=0).outside.prompts
    assert sorted(prompt.reference for prompt in whole) == sorted(responses)
    assert make(source=STARTER, size=5).outside.prompts == whole[:5]


def test_the_sample_is_frozen_across_releases_and_orders_of_the_source(tmp_path):
    for name, order in {"up.csv": range(9), "down.csv": range(8, -1, -1)}.items():
        (tmp_path / name).write_text(
            "id,prompt,response\n" + "".join(f"{n},Hi,Yo\n" for n in order)
        )
        drawn = sample.Sampler("all", 3).draw(settings.Source(source=str(tmp_path / name)))
        assert [item.id for item in drawn] == ["4/2", "8/2", "7/2"]


def test_models_are_named_after_their_runs_and_must_share_a_source(tmp_path):
    folders = [manifest(tmp_path / name) for name in ("meed/model", "a/x", "b/x")]
    assert list(make(folders, size=1).models) == ["meed", *folders[1:]]
    (tmp_path / "own.csv").write_text("prompt,response\nHi,Yo\n")
    folders.append(manifest(tmp_path / "own", str(tmp_path / "own.csv")))
    with pytest.raises(errors.UserError, match=r"different prompts.*--source"):
        make(folders)
    assert len(make(folders, source=STARTER, size=2).outside.prompts) == 2


def test_replies_to_a_sources_prompts_take_its_order_and_labels(tmp_path):
    model, path = manifest(tmp_path / "ours"), tmp_path / "llm.csv"
    frozen = make([model], size=4)
    prompts = frozen.outside.prompts
    replies.write(path, replies.Replies(prompts[:0:-1], {"llm": ["d", "c", "b"]}))
    made = make([model], [path])
    assert made.outside == replies.Replies(prompts[1:], {"llm": ["b", "c", "d"]})
    assert made.source.source == "starter" and all(
        one.turns[0].label for one in made.outside.prompts
    )
    assert make([model], [path], size=1).outside.systems == {"llm": ["b"]}


def test_a_model_answers_a_rivals_own_prompts_unless_a_source_is_named(tmp_path):
    model, path = manifest(tmp_path / "ours"), tmp_path / "rival.csv"
    trained, tested = (sample.Sampler(split, 1).draw(STARTER) for split in ("train", "test"))
    prompts = [Prompt.of("new", ("My kite tore.",), "Oh no."), *trained, *tested]
    replies.write(path, replies.Replies(prompts, {"rival": ["a", "b", "c"]}))
    made = make([model], [path])
    assert made.source is None
    assert [(p.id, p.key) for p in made.outside.prompts] == [(p.id, p.key) for p in prompts[::2]]
    assert made.sampler.left_out == {trained[0].id} and made.outside.systems["rival"] == ["a", "c"]
    assert make([model], [path], STARTER).outside == replies.Replies(
        tested, {"rival": ["c"]}, {"rival": ["new", trained[0].id]}
    )
    replies.write(path, replies.Replies(prompts[:1], {"rival": ["a"]}))
    with pytest.raises(errors.UserError, match=r"none of the prompts.*Leave out --source"):
        make([model], [path], STARTER)


def table(path, numbers, reply="Oh."):
    path.write_text("prompt,response\n" + "".join(f"I lost {n} keys.,{reply}\n" for n in numbers))
    return defaults.source(str(path))


@pytest.mark.parametrize("name", ["test.csv", "dev.csv"])
def test_a_held_out_file_is_scored_whole_but_for_what_a_model_was_trained_on(tmp_path, name):
    model = manifest(tmp_path / "ours", "gone.csv")
    tested = table(tmp_path / name, range(30), reply="Another.")
    made = make([model], source=tested)
    assert len(made.outside.prompts) == 30 and made.unchecked == ["ours"]
    known = [Prompt.of("", [f"i lost {n}  KEYS."], "Oh.").turns for n in range(20)]
    seen.write(tmp_path / "ours", [next(seen.prompts(turns)) for turns in known])
    made = make([model], source=tested)
    assert {one.post for one in made.outside.prompts} == {
        f"I lost {n} keys." for n in range(20, 30)
    }
    assert len(made.sampler.left_out) == 20 and not made.unchecked
    assert len(make([model], source=tested, size=8).outside.prompts) == 8
    with pytest.raises(errors.UserError, match="trained on each of the 20 prompts"):
        make([model], source=table(tmp_path / name, range(20)))


def test_a_stored_model_keeps_its_own_split_and_is_not_tested_on_its_training_data(tmp_path):
    source = table(tmp_path / "chats.csv", range(200))
    config = defaults.generator("tiny").to_dict()
    config["data"] = {"source": source.source}  # As before there was `split_by`.
    saved_model.SavedModel(tmp_path / "old", config, ("generator",)).write_manifest()
    then = {one.turns[0].text: one.split for one in sources.read(source.source, split_by="id")}
    own, named = (make([str(tmp_path / "old")], source=one) for one in (None, source))
    assert {p.post for p in own.outside.prompts} == {t for t in then if then[t] == "test"}
    assert named.sampler.left_out and all(then[p.post] != "train" for p in named.outside.prompts)

    facts = {"corpus": {"fingerprint": sources.fingerprint(source.source, split_by="id", reader=2)}}
    saved_model.SavedModel(tmp_path / "old", config, ("generator",), facts).write_manifest()
    assert make([str(tmp_path / "old")]).outside == own.outside
    table(tmp_path / "chats.csv", range(-1, 200))
    with pytest.raises(errors.UserError, match="has changed since old was trained"):
        make([str(tmp_path / "old")])


def test_a_models_own_benchmark_is_scored_whole_but_for_what_it_learned_elsewhere(tmp_path):
    model = manifest(tmp_path / "ours")
    whole = make([model], size=0).outside.prompts
    assert whole == make(source=STARTER, size=0).outside.prompts
    own = seen.in_training(sources.read("starter"))
    inherited = next(p for p in whole if [*seen.prompts(p.turns)][-1] not in own)
    seen.write(tmp_path / "ours", {*own, [*seen.prompts(inherited.turns)][-1]})
    assert inherited.id in make([model], size=0).sampler.left_out


def test_a_sample_of_a_file_is_the_same_in_any_order_and_a_smaller_one_is_its_start(tmp_path):
    def drawn(order, size):
        rows = "".join(f"Day {n},Oh,{n}\n" for n in order)
        (tmp_path / "llm.csv").write_text(f"context,reference,reply\n{rows}")
        found = make(files=[tmp_path / "llm.csv"], size=size).outside
        assert [p.post for p in found.prompts] == [f"Day {n}" for n in found.systems["llm"]]
        return found.systems["llm"]

    assert drawn(range(9), 5)[:3] == drawn(range(8, -1, -1), 3) != ["0", "1", "2"]


def test_an_endpoint_needs_prompts_and_a_name_of_its_own(tmp_path):
    (path := tmp_path / "llm.toml").write_text('url = "http://127.0.0.1/v1"\nmodel = "m"')
    assert len(plan.make([], [], STARTER, "test", 2, [path]).outside.prompts) == 2
    with pytest.raises(errors.UserError, match="--endpoint needs prompts"):
        plan.make([], [], None, "test", None, [path])
    with pytest.raises(errors.UserError, match="Two systems are named 'llm'"):
        plan.make([manifest(tmp_path / "llm")], [], None, "test", None, [path])


def test_a_borrowed_labeller_is_tested_on_the_data_of_the_run_that_trained_it(tmp_path):
    made = make([manifest(tmp_path / "whole")], size=1)
    model = made.models["whole"]
    model.config["emobert"]["trained"] = str(tmp_path / "origin")
    with pytest.raises(errors.UserError, match="no longer there"):
        made.labeller_test(model, "emobert")
    manifest(tmp_path / "origin", "own.csv", defaults.emobert)
    assert made.labeller_test(model, "emobert")[0].source == "own.csv"


def test_a_labeller_keeps_its_own_held_out_data_unless_it_was_trained_alone(tmp_path):
    folders = [manifest(tmp_path / "whole"), manifest(tmp_path / "alone", make=defaults.emobert)]
    (tmp_path / "own.csv").write_text("prompt,response\nHi,Yo\n")
    own = settings.Source(source=str(tmp_path / "own.csv"))
    made = plan.make(folders, [], own, "all", 7)
    assert [made.labeller_test(model, "emobert") for model in made.models.values()] == [
        (defaults.source("starter_emobert"), sample.Sampler("test", 7)),
        (own, sample.Sampler("all", 7)),
    ]
