"""`--dry_run`: what a run would train, and how. It downloads no weights and trains nothing."""

import collections
from collections.abc import Mapping

import tabulate

from red_jax import memory
from red_jax.config import recipes, settings
from red_jax.pipeline import fitting
from red_jax.pipeline.origins import Trained
from red_jax.pipeline.plans import Plan
from red_jax.runtime.hardware import Hardware
from red_jax.runtime.sharding import DATA, FSDP


def describe(planned: Mapping[str, Plan | Trained], hardware: Hardware, mesh: settings.Mesh) -> str:
    """Returns a table with a column for each network that would be trained."""
    columns = {k: _facts(p, hardware, mesh) for k, p in planned.items() if isinstance(p, Plan)}
    rows = [[name, *(own[name] for own in columns.values())] for name in [*columns.values()][-1]]
    table = tabulate.tabulate(rows, ["", *columns], disable_numparse=True)
    return (
        f"{table}\n\nEach device has {hardware.memory / 1e9:.1f} GB. The counts for a corpus of "
        "over 2,000 dialogues come from a sample."
    )


def _facts(plan: Plan, hardware: Hardware, mesh: settings.Mesh) -> dict[str, object]:
    dialogues, counts = list(plan.corpus.sample()), collections.Counter[str]()
    unlabelled = plan.part.featuriser(lambda texts: [[]] * len(texts))
    found = list(fitting.examples_of(plan, unlabelled, dialogues, counts))
    examples = round(len(found) * plan.corpus.counts["train dialogues"] / max(len(dialogues), 1))
    schedule = recipes.complete(plan.train, plan.recipe, max(examples, 1))
    longest = max((len(one.context) + len(one.response) for one in found), default=1)
    fit, limits = plan.fit(schedule, hardware, mesh, longest), plan.part.spec.features
    total = max(counts["responses"] or len(found), 1)
    dropped = counts["responses dropped for their length"]

    def cut(*names: str, more: int = 0) -> str:
        number = sum(counts[f"{name} cut to the length limit"] for name in names)
        return f"{(number + more) / (total + more):.0%}"

    return {
        "starts from": plan.start.name if plan.start else "scratch",
        "parameters": f"{memory.parameter_count(plan.part.module()) / 1e6:,.1f}M",
        "training examples": f"{examples:,}",
        "batch size": schedule.batch_size,
        "updates": f"{schedule.max_steps:,}",
        "epochs": f"{schedule.max_steps * schedule.batch_size / max(examples, 1):.2f}",
        "peak learning rate": f"{schedule.learning_rate:.2g}",
        "context length": limits.context_length,
        "contexts cut": cut("contexts", "turns"),
        "response length": limits.response_length,
        "responses cut or dropped": cut("responses", more=dropped),
        "mesh.data, mesh.fsdp": f"{fit.hardware.mesh.shape[DATA]}, {fit.hardware.mesh.shape[FSDP]}",
        "remat": fit.schedule.remat,
        "memory for each device": f"about {fit.bytes / 1e9:.1f} GB",
    }
