"""The model and the examples that training and search are measured on."""

from collections.abc import Callable

import jax

from red_jax import defaults
from red_jax.config import config_flags, recipes, settings
from red_jax.features.examples import Examples
from red_jax.pipeline import corpus, fitting, labelling, lengths, plans
from red_jax.runtime.hardware import Hardware
from red_jax.training import loader, step

SOURCE = "empathetic_dialogues"
PAPER_SHAPE = [
    "--config.model.width=300",
    "--config.model.hidden=1200",
    "--config.model.embeddings_from=",
    "--config.tokenizer.name=FacebookAI/roberta-base",
]


def epimeed(size: str = "cpu", name: str = "epimeed") -> tuple[plans.Plan, Examples]:
    return generator(f"configs/{name}.py:{size}", PAPER_SHAPE)


def decoder() -> tuple[plans.Plan, Examples]:
    return generator("configs/epimeed_plus_smollm.py:cpu", [])


def generator(path: str, overrides: list[str], source: str = SOURCE) -> tuple[plans.Plan, Examples]:
    """Returns a generator and its training examples. Every level is 0, which costs the same."""
    config = config_flags.load(*config_flags.locate(path), overrides)
    prepared = corpus.prepare(defaults.source(source))
    config = lengths.complete(config, prepared)
    assert isinstance(config, settings.GeneratorRun)
    plan = plans.generator(config, prepared)
    dialogues = labelling.Dialogues(prepared.fingerprint, prepared.dialogues)
    return plan, fitting.tokenise(plan, dialogues)[0]


def ids(examples: Examples, index: int) -> tuple[list[int], list[int]]:
    """Returns an example's context and response."""
    entry = examples.entries[index]
    split = entry["context_length"]
    both = examples.tokens["id"][entry["start"] :][: split + entry["response_length"]].tolist()
    return both[:split], both[split:]


def trainer(
    plan: plans.Plan, corpus: Examples, sample: Examples, batch: int, hardware: Hardware
) -> Callable[[], None]:
    """Returns a function that trains on each example of the sample once."""
    schedule = recipes.complete(plan.train.replace(batch_size=batch), plan.recipe, corpus.size)
    longest = (corpus.entries["context_length"] + corpus.entries["response_length"]).max()
    schedule, hardware, _ = plan.fit(schedule, hardware, settings.Mesh(), int(longest))
    task = plan.task(hardware)
    params = task.module.initial_params(0)
    if plan.start and plan.part.is_decoder:
        params |= plan.start.read_params()
    state = step.sharded_initial_state(task, schedule, hardware, params)
    train_step = step.make_step(task, schedule, hardware)
    source = loader.BatchLoader(task, sample, schedule, hardware)
    # The shapes that the whole corpus needs, since the sample lacks its longest examples.
    source.shapes = loader.BatchLoader(task, corpus, schedule, hardware).shapes

    def run() -> None:
        nonlocal state
        start = int(state.step)
        for update in source.updates(range(start, start + sample.size // batch)):
            state, _ = train_step(state, update)
        jax.block_until_ready(state)

    return run
