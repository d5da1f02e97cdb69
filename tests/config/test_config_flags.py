import pytest
from flax import traverse_util

from red_jax import errors
from red_jax.config import config_flags, recipes, settings
from tests import processes

NAMES = sorted(path.stem for path in (processes.ROOT / "configs").glob("[!_]*.py"))


def load(flag="configs/epimeed_plus.py:paper", *words):
    return config_flags.load(*config_flags.locate(flag), words)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", ["paper", "cpu", "small", "tiny", ""])
def test_every_config_loads_at_every_size_from_any_folder(name, size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load(f"configs/{name}.py:{size}".rstrip(":")).size == (size or "cpu")


def test_the_four_generators_differ_only_as_the_paper_says():
    flat = [
        traverse_util.flatten_dict(load(f"configs/{name}.py:paper").model_dump(), sep=".")
        for name in ("emoprepend", "meed", "epimeed", "epimeed_plus")
    ]
    differences = {key: [one[key] for one in flat] for key in flat[0]}
    assert {key: values for key, values in differences.items() if len(set(values)) > 1} == {
        "model.label_prefix": [1, 0, 0, 0],
        "model.label_embedding": [False, True, True, True],
        "model.communication_embedding": [False, False, True, True],
        "loss.token_weights": ["uniform", "uniform", "uniform", "rationale"],
    }


@pytest.mark.parametrize("size", ["paper", "cpu", "small", "tiny"])
@pytest.mark.parametrize("source", ["starter", "starter_v1", "own.jsonl"])
def test_every_size_has_a_recipe_for_every_task(size, source):
    assert all(recipes.choose(task, size, source).epochs for task in settings.RUNS)


def test_the_small_size_shares_the_labellers_of_the_cpu_size():
    small, cpu = load("configs/meed.py:small"), load("configs/meed.py:cpu")
    assert small.model.width < cpu.model.width
    for kind in ("emobert", "epitome"):
        assert getattr(small, kind) == getattr(cpu, kind)
        assert recipes.choose(kind, "small", "a.csv") == recipes.choose(kind, "cpu", "a.csv")


def test_the_papers_batch_gives_way_on_the_starter_corpus_and_to_a_flag():
    def schedule(source, *words):
        train = load("configs/meed.py:paper", *words).train
        return recipes.complete(train, recipes.choose("generator", "paper", source), 5120)

    assert (schedule("red").batch_size, schedule("red").learning_rate) == (512, 5e-5)
    assert (schedule("starter_v1").batch_size, schedule("starter").batch_size) == (16, 32)
    assert (
        schedule("red", "--config.train.epochs=3", "--config.train.batch_size=10").max_steps == 1536
    )


def test_overrides_take_absls_spellings():
    config = load(
        "configs/epimeed_plus.py:cpu",
        *("--config.loss.floor=1", "--config.train.max_steps", "7", "--config.loss.sum_levels"),
        *(
            "--noconfig.model.tied_output",
            "--config.data.source=a=b.csv",
            "--config.train.epochs=None",
        ),
    )
    assert (config.loss.floor, config.train.max_steps, config.loss.sum_levels) == (1.0, 7, True)
    assert (config.model.tied_output, config.data.source, config.train.epochs) == (
        False,
        "a=b.csv",
        None,
    )


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--config.train.max_step=3", "Did you mean 'train.max_steps'"),
        ("--config.loss=3", "loss.floor"),
        ("--config.train.max_steps=many", "config.train.max_steps cannot be 'many'"),
        ("--config.train.batch_size=0", "greater than 0"),
        ("--config.train.learning_rate=nan", "finite"),
        ("--config.model.dropout=1", "less than 1"),
        ("--config.model.heads=7", "width .180. must be a multiple of heads .7."),
        ("--config.loss.token_weights=rational", "'uniform' or 'rationale'"),
        ("--config.decoding.min_length=0", "greater than 0"),
        ("--config.size=tiny", "FILE:SIZE"),
        ("--workdri=x", "Unexpected argument '--workdri=x'"),
    ],
)
def test_a_bad_flag_names_its_cause(word, message):
    with pytest.raises(errors.UserError, match=message):
        load("configs/epimeed_plus.py:cpu", word)


def test_a_config_that_takes_no_size_loads_at_its_own(tmp_path):
    own = tmp_path / "own.py"
    own.write_text("from red_jax import defaults\nget_config = lambda: defaults.emobert('tiny')\n")
    assert load(f"{own}:tiny") == load(str(own))
    with pytest.raises(errors.UserError, match="gives size tiny"):
        load(f"{own}:cpu")


def test_a_bad_file_or_size_names_its_cause(tmp_path):
    with pytest.raises(errors.UserError, match=r"Did you mean 'configs/meed\.py'"):
        load("configs/mead.py")
    with pytest.raises(errors.UserError, match="Did you mean 'tiny'"):
        load("configs/meed.py:tinny")
    own = tmp_path / "own.py"
    own.write_text(
        "from red_jax import defaults\n"
        "def get_config(size='cpu'):\n"
        "    config = defaults.generator(size)\n"
        "    config.model.widht = 60\n"
    )
    with pytest.raises(errors.UserError, match="widht"):
        load(str(own))


def test_an_integer_may_have_an_exponent_and_none_names_no_model():
    def parsed(*keys):
        words = [f"--config.{key}" for key in keys]
        return config_flags.load(*config_flags.locate("configs/epimeed_plus_bart.py:cpu"), words)

    run = parsed("train.max_steps=1e4", "train.epochs=2.5E1", "model.init_from=None")
    assert (run.train.max_steps, run.train.epochs, run.model.init_from) == (10_000, 25, "")
    assert parsed("data.source=1e4").data.source == "1e4"
    with pytest.raises(errors.UserError, match="max_steps cannot be"):
        parsed("train.max_steps=1.25e1")
