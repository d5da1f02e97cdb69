"""The model and the examples that training and search are measured on."""

from red_jax import config_flags, settings
from red_jax.examples import Examples
from red_jax.stages import corpus, fitting, labelling, plans

SOURCE = "empathetic_dialogues"


def epimeed(size: str = "cpu") -> tuple[plans.Plan, Examples]:
    """Returns EPIMEED and its training examples. Every level is 0, which costs the same."""
    config = config_flags.load(*config_flags.locate(f"configs/epimeed.py:{size}"), [])
    assert isinstance(config, settings.GeneratorRun)
    prepared = corpus.prepare(settings.Source(source=SOURCE))
    plan = plans.generator(config, prepared)
    dialogues = labelling.Dialogues(prepared.fingerprint, prepared.dialogues)
    return plan, fitting.tokenise(plan.part, dialogues)[0]


def ids(examples: Examples, index: int) -> tuple[list[int], list[int]]:
    """Returns an example's context and response."""
    entry = examples.entries[index]
    split = entry["context_length"]
    both = examples.tokens["id"][entry["start"] :][: split + entry["response_length"]].tolist()
    return both[:split], both[split:]
