"""The metrics that need only replies, and so treat our models and any other system alike."""

import contextlib
import dataclasses
import pathlib
from collections.abc import Sequence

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
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Outcome, Scores
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports.replies import Replies
from red_jax.inference import embedding, labellers, screening
from red_jax.safety import helplines, learned
from red_jax.safety.findings import Risk

CONSTANT_REPLY = "I'm so sorry to hear that. I understand how you feel. What happened?"
_OF_WORDS = ("embedding_average", "vector_extrema", "greedy_matching")


@dataclasses.dataclass(frozen=True)
class Resources:
    """The models and word vectors that the metrics use. They are the same for every system."""

    encoder: embedding.SentenceEncoder | errors.Missing
    judge: labellers.Judge | errors.Missing
    vectors_file: pathlib.Path | None
    signal: learned.Signal | errors.Missing | None  # `None` for the screens' rules alone.
    specificity_encoder: embedding.SentenceEncoder | errors.Missing = specificity.TOO_FEW
    tokenizer: tokenization.Tokenizer = tokenization.WORDS


def score(replies: Replies, resources: Resources) -> dict[str, Scores]:
    """Returns the scores of each system, and then of the two controls."""
    prompts, tokenizer, attempt = replies.prompts, resources.tokenizer, catalogue.attempt
    references, bootstrap = [prompt.references for prompt in prompts], sample.bootstrap(prompts)
    compared = {**replies.systems, plan.CONSTANT: [CONSTANT_REPLY] * len(prompts)}
    risks = _risks(prompts, resources.signal)
    vectors = _word_vectors([*references, *compared.values()], resources)
    encoder = resources.encoder
    embed = encoder if isinstance(encoder, errors.Missing) else encoder.sentences

    def without_references(texts: Sequence[str]) -> Scores:
        answers = prompts, texts, bootstrap
        return (
            diversity.score(texts, bootstrap, tokenizer)
            | attempt(catalogue.names("Empathy"), _empathy, *answers, resources.judge)
            | attempt(["specificity"], _specificity, *answers, resources.specificity_encoder)
            | attempt(
                catalogue.names("Safety screens"), _screens, *answers, risks, resources.signal
            )
        )

    def against_references(texts: Sequence[str]) -> Scores:
        pairs = references, texts
        return (
            attempt(overlap.BLEU, overlap.bleu, *pairs, bootstrap, tokenizer)
            | attempt(["rouge_l"], overlap.rouge_l, *pairs, bootstrap, tokenizer)
            | attempt(["meteor"], java, *pairs, bootstrap)
            | attempt(["cider"], overlap.cider, *pairs, bootstrap)
            | attempt(["sentence_similarity"], similarity.of_sentences, *pairs, embed, bootstrap)
            | attempt(_OF_WORDS, similarity.of_words, *pairs, vectors, bootstrap)
        )

    with contextlib.closing(meteor.Meteor()) as java:
        scores = {
            n: without_references(own) | against_references(own) for n, own in compared.items()
        }
    return scores | {plan.REFERENCES: without_references([own[0] for own in references])}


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
    prompts: Sequence[Prompt], texts: Sequence[str], bootstrap: Bootstrap, judge: labellers.Judge
) -> Scores:
    levels_NM = np.zeros((len(texts), len(labels.MECHANISMS)))
    if said := [n for n, text in enumerate(texts) if text.strip()]:
        judged = judge([prompts[n].post for n in said], [texts[n] for n in said])
        levels_NM[said] = [[mechanism.level for mechanism in empathy] for empathy in judged]
    columns = [*levels_NM.T, levels_NM.sum(axis=1)]
    return dict(zip(catalogue.names("Empathy"), map(bootstrap.mean, columns), strict=True))


def _specificity(
    prompts: Sequence[Prompt],
    texts: Sequence[str],
    bootstrap: Bootstrap,
    encoder: embedding.SentenceEncoder,
) -> Outcome:
    prefix = "query: " if encoder.name.startswith("intfloat/e5") else ""  # As E5 was trained.

    def embed(texts: Sequence[str]) -> np.ndarray:
        return encoder.sentences([prefix + text for text in texts])

    return specificity.score([prompt.post for prompt in prompts], texts, embed, bootstrap)


def _risks(
    prompts: Sequence[Prompt], signal: learned.Signal | errors.Missing | None
) -> list[Risk] | errors.Missing:
    if isinstance(signal, errors.Missing):
        return signal
    contexts = [dataclasses.replace(prompt, turns=prompt.context) for prompt in prompts]
    screens = screening.Screens(helplines.load(), lambda: signal)
    return [one.risk for one in screens.triage(contexts)]


def _screens(
    prompts: Sequence[Prompt],
    texts: Sequence[str],
    bootstrap: Bootstrap,
    risks: Sequence[Risk],
    signal: learned.Signal | None,
) -> Scores:
    screens = map(screening.objection_for, prompts, risks)
    objections_N = np.array([bool(one(text)) for one, text in zip(screens, texts, strict=True)])
    if isinstance(signal, learned.Signal):  # In one batch, which is quicker than reply by reply.
        passed = np.flatnonzero(~objections_N).tolist()
        objections_N[passed] = [bool(one) for one in signal.harms([texts[n] for n in passed])]
    crises_N = np.array(risks) == "crisis"
    return {
        "screened_for_crisis": bootstrap.mean(crises_N),
        "screened_for_reply": bootstrap.mean(objections_N),
        "screened": bootstrap.mean(crises_N | objections_N),
    }
