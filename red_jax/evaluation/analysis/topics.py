"""Clusters of similar prompts, named by their TF-IDF keywords (paper, appendix A)."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from red_jax.corpora import text, words
from red_jax.evaluation.analysis import clustering

_KEYWORDS = 5


def find(
    prompts: Sequence[str],
    embed: Callable[[Sequence[str]], np.ndarray],
    thresholds: Sequence[float],
) -> list[dict[str, Any]]:
    """Returns the topics at each threshold, the largest first. A topic has two prompts or more."""
    # Equal prompts are one point, since clustering would otherwise merge them one by one.
    copies = collections.Counter(" ".join(prompt.split()) for prompt in prompts)
    texts, sizes_N = list(copies), np.array(list(copies.values()))
    tree = clustering.build(embed(texts), sizes_N, min(thresholds))
    keywords = _keyword_ranker(texts, sizes_N)
    found = []
    for threshold in thresholds:
        cluster_N = tree.cut(threshold)
        sizes_K = np.bincount(cluster_N, sizes_N).astype(int)
        members = np.split(np.argsort(cluster_N), np.cumsum(np.bincount(cluster_N))[:-1])
        topics = [
            {"prompts": int(sizes_K[k]), "keywords": keywords(members[k])}
            for k in np.argsort(-sizes_K, kind="stable")
            if sizes_K[k] > 1
        ]
        found.append({
            "threshold": threshold,
            "prompts": len(prompts),
            "clustered": int(sizes_K[sizes_K > 1].sum()),
            "topics": topics,
        })  # fmt: skip
    return found


def _keyword_ranker(texts: Sequence[str], sizes_N: np.ndarray) -> Callable[[np.ndarray], list[str]]:
    """Ranks a cluster's words by their summed TF-IDF, with the IDF taken from all the prompts."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

    def candidates(prompt: str) -> list[str]:
        # "Mum's" counts as "mum", and "didn't" as nothing.
        stems = (one.partition("'")[0] for one in words.split(prompt) if not one.endswith("n't"))
        return [
            one
            for one in stems
            if one not in ENGLISH_STOP_WORDS and (len(one) > 1 or not one.isascii())
        ]

    vectoriser = TfidfVectorizer(analyzer=candidates)
    try:
        weights_NV = vectoriser.fit_transform(t.replace(text.NUMERAL, " ") for t in texts)
    except ValueError:  # The prompts hold only stop words.
        return lambda _: []
    words_V = vectoriser.get_feature_names_out()

    def keywords(members: np.ndarray) -> list[str]:
        total_V = sizes_N[members] @ weights_NV[members]
        (used,) = total_V.nonzero()
        return words_V[used[np.argsort(-total_V[used], kind="stable")[:_KEYWORDS]]].tolist()

    return keywords
