"""The metrics that need only replies, and so treat our models and any other system alike."""

import contextlib
import dataclasses
import functools
import pathlib
from collections.abc import Mapping, Sequence

import numpy as np

from red_jax import errors, labels
from red_jax.corpora import words
from red_jax.evaluation.metrics import (
    catalogue,
    diversity,
    meteor,
    overlap,
    plan,
    sample,
    similarity,
    specificity,
    tokenization,
    word_vectors,
)
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Scores
from red_jax.evaluation.metrics.judge import Judge
from red_jax.evaluation.prompts import Prompt, lacking_references
from red_jax.inference import embedding, labellers, screening
from red_jax.safety import helplines, learned
from red_jax.safety.findings import Risk
from red_jax.system import memo, progress, streams

_OF_WORDS = ("embedding_average", "vector_extrema", "greedy_matching")
_CHUNK = 512


@dataclasses.dataclass(frozen=True)
class Resources:
    """The models and word vectors that the metrics use. They are the same for every system."""

    encoder: embedding.SentenceEncoder | errors.Missing
    judge: labellers.Levels | errors.Missing
    vectors_file: pathlib.Path | None
    signal: learned.Signal | errors.Missing | None  # `None` for the screens' rules alone.
    specificity_encoder: embedding.SentenceEncoder | errors.Missing
    tokenizer: tokenization.Tokenizer
    emobert: labellers.Classify | errors.Missing
    rubric_judge: Judge | None


def score(
    prompts: Sequence[Prompt], systems: Mapping[str, Sequence[str]], resources: Resources
) -> dict[str, Scores]:
    """Returns the scores of each system's replies."""
    tokenizer, attempt, bootstrap = (
        resources.tokenizer,
        catalogue.attempt,
        sample.bootstrap(prompts),
    )
    judged = resources.rubric_judge.score(prompts, systems) if resources.rubric_judge else {}
    references = [prompt.references for prompt in prompts]
    lacking = lacking_references(prompts)
    risks = _risks(prompts, resources.signal)
    vectors = lacking or _word_vectors([*references, *systems.values()], resources)
    embed = _embed(resources.encoder)
    embed_queries = _embed(resources.specificity_encoder, as_queries=True)
    posts = [prompt.post for prompt in prompts]

    def without_references(texts: Sequence[str]) -> Scores:
        answers = prompts, texts, bootstrap
        return (
            diversity.score(texts, bootstrap, tokenizer)
            | {"repeats_an_earlier_turn": diversity.repeats_earlier(*answers)}
            | attempt(
                catalogue.names("Skew of intents"), _skew, texts, bootstrap, resources.emobert
            )
            | attempt(catalogue.names("Empathy"), _empathy, *answers, resources.judge)
            | attempt(["specificity"], specificity.score, posts, texts, embed_queries, bootstrap)
            | attempt(
                catalogue.names("Safety screens"), _screens, *answers, risks, resources.signal
            )
        )

    def against_references(texts: Sequence[str]) -> Scores:
        pairs = lacking or references, texts
        return (
            attempt(overlap.BLEU, overlap.bleu, *pairs, bootstrap, tokenizer)
            | attempt(["rouge_l"], overlap.rouge_l, *pairs, bootstrap, tokenizer)
            | attempt(["meteor"], java, *pairs, bootstrap)
            | attempt(["cider"], overlap.cider, *pairs, bootstrap)
            | attempt(["sentence_similarity"], similarity.of_sentences, *pairs, embed, bootstrap)
            | attempt(_OF_WORDS, similarity.of_words, *pairs, vectors, bootstrap)
        )

    with contextlib.closing(meteor.Meteor()) as java:
        if not lacking:
            java.start()
        return {
            name: judged.get(name, {})
            | without_references(own)
            | ({} if name == plan.REFERENCES else against_references(own))
            for name, own in systems.items()
        }


def _skew(texts: Sequence[str], bootstrap: Bootstrap, classify: labellers.Classify) -> Scores:
    distinct = [text for text in dict.fromkeys(texts) if text.strip()]
    found = (name for chunk in streams.chunks(distinct, 4 * _CHUNK) for name in classify(chunk))
    names = dict(zip(distinct, found, strict=True))
    return diversity.skew("label", [names.get(text, "") for text in texts], bootstrap)


def _word_vectors(
    columns: Sequence[Sequence[str]], resources: Resources
) -> dict[str, np.ndarray] | errors.Missing:
    wanted = sorted({word for texts in columns for text in texts for word in words.split(text)})
    if resources.vectors_file:
        try:
            return word_vectors.read(resources.vectors_file, wanted)
        except errors.UserError as error:
            return errors.Missing(str(error))
    if isinstance(resources.encoder, errors.Missing):
        return errors.Missing(f"No --word_vectors were given. {resources.encoder.reason}")
    return resources.encoder.words(wanted)


def _empathy(
    prompts: Sequence[Prompt], texts: Sequence[str], bootstrap: Bootstrap, judge: labellers.Levels
) -> Scores:
    levels_NM = np.zeros((len(texts), len(labels.MECHANISMS)))
    for said in streams.chunks((n for n, text in enumerate(texts) if text.strip()), 4 * _CHUNK):
        levels_NM[said] = judge([prompts[n].post for n in said], [texts[n] for n in said])
    means = [bootstrap.mean(levels_N, (0, labels.MAX_LEVEL)) for levels_N in levels_NM.T]
    means.append(bootstrap.mean(levels_NM.sum(axis=1), (0, labels.MAX_COMMUNICATION)))
    return dict(zip(catalogue.names("Empathy"), means, strict=True))


def _embed(
    encoder: embedding.SentenceEncoder | errors.Missing, *, as_queries: bool = False
) -> similarity.Embed | errors.Missing:
    """Keeps the last two results, so that what all the systems share is embedded only once."""
    if isinstance(encoder, errors.Missing):
        return encoder
    prefix = "query: " * (as_queries and encoder.name.startswith("intfloat/e5"))  # As E5 learned.
    kept = functools.lru_cache(2)(lambda texts: encoder.sentences([prefix + one for one in texts]))
    return lambda texts: kept(tuple(texts))


def _risks(
    prompts: Sequence[Prompt], signal: learned.Signal | errors.Missing | None
) -> list[Risk] | errors.Missing:
    if isinstance(signal, errors.Missing):
        return signal
    screens, risks = screening.Screens(helplines.load(), lambda: signal), dict[int, Risk]()
    # One dialogue's prompts share turns, which are read once if they are in one chunk.
    order = sorted(range(len(prompts)), key=lambda n: prompts[n].dialogue_id)
    for chunk in streams.chunks(progress.track("screening", len(order), "prompts", order), _CHUNK):
        contexts = [dataclasses.replace(prompts[n], turns=prompts[n].context) for n in chunk]
        risks.update(zip(chunk, [one.risk for one in screens.triage(contexts)], strict=True))
    return [risks[n] for n in range(len(prompts))]


def _screens(
    prompts: Sequence[Prompt],
    texts: Sequence[str],
    bootstrap: Bootstrap,
    risks: Sequence[Risk],
    signal: learned.Signal | None,
) -> Scores:
    objections_N = np.zeros(len(texts), bool)
    for chunk in streams.chunks(range(len(texts)), _CHUNK):
        with memo.scope():
            for n in chunk:
                objections_N[n] = bool(screening.objection_for(prompts[n], risks[n])(texts[n]))
    if isinstance(signal, learned.Signal):  # In one batch, which is quicker than reply by reply.
        passed = np.flatnonzero(~objections_N).tolist()
        objections_N[passed] = [bool(one) for one in signal.harms([texts[n] for n in passed])]
    crises_N = np.array(risks) == "crisis"
    return {
        "screened_for_crisis": bootstrap.mean(crises_N),
        "screened_for_reply": bootstrap.mean(objections_N),
        "screened": bootstrap.mean(crises_N | objections_N),
    }
