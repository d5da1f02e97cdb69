"""Runs a plan: each model in turn, and then every system's replies together."""

import collections
import dataclasses
import functools
import logging
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

from red_jax import errors, labels
from red_jax.checkpoints import parts, saved_model
from red_jax.evaluation import ratings as ratings_lib
from red_jax.evaluation.metrics import (
    agreement,
    bootstrap,
    catalogue,
    endpoints,
    networks,
    results,
    seeds,
    specificity,
    systems,
    texts,
    tokenization,
)
from red_jax.evaluation.metrics import plan as plan_lib
from red_jax.evaluation.metrics.bootstrap import Scores
from red_jax.evaluation.metrics.judge import Judge
from red_jax.evaluation.prompts import Prompt, lacking_references
from red_jax.evaluation.reports.replies import Replies
from red_jax.inference import embedding, labellers
from red_jax.inference.network import Network
from red_jax.runtime import hardware
from red_jax.safety import learned
from red_jax.system import provenance, storage

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Options:
    exact: int = 200
    decoding: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    encoder: str | None = None
    judge: str | None = None
    word_vectors: pathlib.Path | None = None
    generate: bool = True
    tokenizer: str = "words"
    learned_screen: bool = True
    rubric_judge: Judge | None = None
    ratings: Sequence[str] = ()
    system_prompt: str | None = None  # Of the untuned models.


def run(plan: plan_lib.Plan, options: Options) -> results.Results:
    for saved in plan.models.values():  # Fails on a damaged model before any slow work.
        for folder in map(saved.part, saved.parts):
            parts.read(folder)
            parts.best_step(folder)
    prompts, judge = plan.outside.prompts, options.rubric_judge
    ratings = ratings_lib.read(options.ratings, plan.outside)
    rated = [pair for own in ratings.replies.values() for pair in own]
    writers = sum(options.generate and "generator" in m.parts for m in plan.models.values())
    writers += len(plan.outside.systems) + len(plan.endpoints) + len(plan.untuned)
    if judge:
        judge.announce(len(prompts), writers and writers + len(plan.controls()), len(rated))
    idle = Options(encoder="", judge="")
    resources, facts = _resources(plan, options if writers or rated else idle)
    outputs = {name: system(prompts) for name, system in _systems(plan, options).items()}
    found = {name: outputs[name] for name in plan.models} | outputs  # The models are shown first.

    replies = Replies(prompts, {name: one.replies for name, one in found.items() if one.replies})
    scores = {name: result.scores for name, result in found.items()}
    if writers:
        _LOG.info("Scoring the replies.")
        compared = {**replies.systems, **plan.controls()}
        for name, more in texts.score(prompts, compared, resources).items():
            scores[name] = scores.get(name, {}) | more
    of_rated: Scores = {}
    if rated:
        _LOG.info("Scoring the rated replies.")
        asked, written = zip(*rated, strict=True)
        are_references = all(prompt.reference == reply for prompt, reply in rated)
        name = plan_lib.REFERENCES if are_references else "rated"
        of_rated = texts.score(asked, {name: written}, resources)[name]
    groups = catalogue.describe(facts | {"true_intents": _true_intents(found)})
    return results.Results(
        scores,
        {name: result.confusions for name, result in found.items() if result.confusions},
        [judge.group(), *groups] if judge else groups,
        _describe_sample(plan),
        {name: result.about for name, result in found.items()},
        replies,
        _provenance(plan, options, facts),
        agreement.measure(ratings, of_rated),
        seeds.groups(plan.models),
    )


def _systems(plan: plan_lib.Plan, options: Options) -> dict[str, systems.System]:
    """Returns them in the order to run them in. Endpoints fail sooner than the models finish."""
    return {
        **{n: functools.partial(endpoints.answer, n, one) for n, one in plan.endpoints.items()},
        **{n: systems.from_file(given) for n, given in plan.outside.systems.items()},
        **{
            name: functools.partial(networks.untuned, address, options.system_prompt)
            for name, address in plan.untuned.items()
        },
        **{n: functools.partial(_run_model, n, plan, options) for n in plan.models},
    }


def _resources(plan: plan_lib.Plan, options: Options) -> tuple[texts.Resources, dict[str, str]]:
    """Loads the models that the metrics use, and describes them for the report."""
    tokenizer, machine = tokenization.find(options.tokenizer), hardware.detect()
    encoder = embedding.find(options.encoder, machine)
    judge = _judge(plan, options.judge)
    emobert, epitome = (_labeller(judge, kind, machine) for kind in labels.LABELLERS)
    table, signal = "none", _signal(options, machine)
    if not isinstance(encoder, errors.Missing):
        table = f"the input table of {encoder.name}, which is neither GloVe nor word2vec"
    other = encoder  # An encoder that the user names serves every metric.
    if len(plan.outside.prompts) < specificity.POOL:
        other = specificity.TOO_FEW
    elif options.encoder is None:
        other = embedding.find(None, machine, default=specificity.ENCODER)
    facts = tokenizer.facts() | {
        "specificity_encoder": "none" if isinstance(other, errors.Missing) else other.name,
        "constant": plan_lib.CONSTANT_REPLY,
        "encoder": "none" if isinstance(encoder, errors.Missing) else encoder.name,
        "vectors": options.word_vectors.name if options.word_vectors else table,
        "judge": "none" if judge is None else f"the labellers of {judge.folder}",
        "notice": (judge and judge.labeller_notice()) or "",
        "screen": "its rules alone" if signal is None else "its rules and its encoders",
    }
    return texts.Resources(
        encoder,
        epitome if isinstance(epitome, errors.Missing) else labellers.Epitome(epitome).levels,
        options.word_vectors,
        signal,
        other,
        tokenizer,
        emobert if isinstance(emobert, errors.Missing) else labellers.EmoBert(emobert),
        options.rubric_judge,
    ), facts


def _judge(plan: plan_lib.Plan, name: str | None) -> saved_model.SavedModel | None:
    """A `tiny` model is judged by its own labellers, since that size needs no download."""
    if name is None:
        tiny = (m for m in plan.models.values() if m.config["size"] == "tiny")
        own = next((model for model in tiny if "epitome" in model.parts), None)
        return own or saved_model.find(saved_model.INCLUDED)
    if not name:
        return None
    (named := saved_model.find(name)).part("epitome")
    return named


def _labeller(
    judge: saved_model.SavedModel | None, kind: str, machine: hardware.Hardware
) -> Network | errors.Missing:
    if judge is None:
        return errors.Missing("--judge is empty.")
    try:
        return Network.load(judge.part(kind), machine)
    except errors.UserError as error:
        _LOG.warning("%s", error)
        return errors.Missing(f"{error} Name other labellers with --judge.")


def _signal(options: Options, machine: hardware.Hardware) -> learned.Signal | errors.Missing | None:
    """Without the encoder the screens' figures are missing, since the rules' would be others."""
    if not options.learned_screen or options.encoder == "":
        return None
    try:
        return learned.load(functools.partial(embedding.load, machine))
    except errors.UserError as error:
        _LOG.warning("%s", error)
        return errors.Missing(str(error))


def _run_model(
    name: str, plan: plan_lib.Plan, options: Options, prompts: Sequence[Prompt]
) -> systems.Output:
    saved = plan.models[name]
    evaluator = networks.ModelEvaluator(saved, prompts)
    found = systems.Output([], {"model": str(saved.folder)}, scores={})
    if "generator" in saved.parts and options.generate:
        _LOG.info("%s: answering %s prompts.", name, f"{len(prompts):,}")
        found.about["decoding"] = saved.config["decoding"] | dict(options.decoding)
        found.replies = evaluator.replies(dict(options.decoding))
    if lacking := lacking_references(prompts):
        found.scores |= dict.fromkeys(catalogue.names("Perplexity")[:3], lacking)
    elif "generator" in saved.parts:
        _LOG.info("%s: measuring perplexity.", name)
        found.scores |= evaluator.score_generator(options.exact)
    if "predictor" in saved.parts and not lacking:
        found.scores |= evaluator.score_predictor()
        source = plan.source.source if plan.source else None
        found.about["true_intents"] = evaluator.true_intents(source)
    for kind, title in labels.LABELLERS.items():
        arguments = evaluator, kind, plan, found.about
        if kind == saved.config["task"]:
            found.scores |= _score_labeller(*arguments)
        elif kind in saved.parts:  # An inner labeller's missing test data is not an error.
            found.scores |= catalogue.attempt(catalogue.names(title), _score_labeller, *arguments)
    for key, choices in evaluator.choices.items():
        found.confusions[key] = {"classes": choices.names, "counts": choices.confusion().tolist()}
    return found


def _score_labeller(
    evaluator: networks.ModelEvaluator, kind: str, plan: plan_lib.Plan, about: dict[str, Any]
) -> Scores:
    data, sampler = plan.labeller_test(evaluator.saved, kind)
    about[kind] = {"source": data.source, "split": sampler.split}
    _LOG.info("Testing %s on %s.", labels.LABELLERS[kind], data.source)
    score = evaluator.score_emobert if kind == "emobert" else evaluator.score_epitome
    return score(sampler.draw(data, kind))


def _true_intents(found: Mapping[str, systems.Output]) -> str:
    by_origin = collections.defaultdict(list)
    for name, result in found.items():
        if origin := result.about.get("true_intents"):
            by_origin[origin].append(name)
    if len(by_origin) == 1:
        return f"Intents are measured against {next(iter(by_origin))}."
    return " ".join(
        f"For {', '.join(names)}, intents are measured against {origin}."
        for origin, names in by_origin.items()
    )


def _describe_sample(plan: plan_lib.Plan) -> dict[str, Any]:
    prompts = plan.outside.prompts
    texts = [
        (" ".join([one.situation or "", *(turn.text for turn in one.context)]), *one.references)
        for one in prompts
    ]
    content = sorted([" ".join(text.split()) for text in own] for own in texts)
    return {
        "source": plan.source and plan.source.source,
        "split": plan.source and plan.sampler.split,
        "n": len(prompts),
        "dialogues": len({prompt.dialogue_id for prompt in prompts}),
        "fingerprint": storage.fingerprint(content),
        "files": [str(path) for path in plan.files],
        "unpaired": plan.outside.unpaired,
        "trained_on": len(plan.sampler.left_out),
        "unchecked": list(plan.unchecked),
    }


def _provenance(plan: plan_lib.Plan, options: Options, facts: Mapping[str, str]) -> dict[str, Any]:
    """The corpus is that of the prompts or, for labellers alone, the first that was tested on."""
    drawn = plan.sampler.corpora
    if plan.source:
        corpus = drawn[plan.source]
    elif plan.files or not drawn:
        names, digest = ", ".join(map(str, plan.files)), storage.fingerprint_files(*plan.files)
        corpus = provenance.describe_corpus(names, digest, {"all": plan.paired})
    else:
        corpus = next(iter(drawn.values()))
    judge = options.rubric_judge
    config = {
        "split": plan.sampler.split,
        "size": plan.sampler.size,
        "columns": plan.source and plan.source.columns.model_dump(),
        "exact": options.exact,
        "generate": options.generate,
        "decoding": options.decoding,
        "tokenizer": options.tokenizer,
        **{key: facts[key] for key in ("encoder", "specificity_encoder", "vectors", "judge")},
        "endpoints": {name: endpoint.request() for name, endpoint in plan.endpoints.items()},
        "rubric_judge": judge and judge.endpoint.request() | judge.rubric.model_dump(),
        "ratings": list(options.ratings),
        "models": {
            name: {
                "fingerprints": {kind: parts.fingerprint(saved.part(kind)) for kind in saved.parts},
                "config": saved.config,
            }
            for name, saved in plan.models.items()
        },
    }
    record = provenance.record(bootstrap.SEED, corpus, config)
    record["libraries"] |= catalogue.versions()
    others = [one for one in drawn.values() if one != corpus]
    return record | {"other_corpora": provenance.without_credentials(others)}
