"""Each metric of text, against a case worked by hand."""

import contextlib
import json
import math
import shutil
import tracemalloc

import numpy as np
import pytest
import sacrebleu
from nltk.translate import bleu_score
from pycocoevalcap.rouge import rouge
from pytest import approx
from rouge_score import rouge_scorer

from red_jax import errors
from red_jax.corpora import words
from red_jax.evaluation.metrics import diversity, meteor, ngrams, overlap, similarity, tokenization
from red_jax.evaluation.metrics.bootstrap import Bootstrap


def bootstrap(size):
    return Bootstrap([str(number) for number in range(size)])


def each(*references):
    """Gives each reply one reference."""
    return [[text] for text in references]


def values(scores):
    return {name: estimate.value for name, estimate in scores.items()}


def test_words_ignore_case_and_punctuation_and_keep_contractions():
    assert words.split("I’m SO sorry...\n<b>café</b> 😢") == [
        "i'm",
        "so",
        "sorry",
        "b",
        "café",
        "b",
    ]
    assert words.sentences("It was 3.5 hours! Oh?\noh") == ["it was 3 5 hours", "oh", "oh"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("मुझे दुख है।", ["मुझे", "दुख", "है"]),
        ("DE\u0301SOLE\u0301", ["désolé"]),
        ("_so sorry_", ["so", "sorry"]),
        ("می\u200cفهمم", ["می\u200cفهمم"]),
        ("我很难过 ok", ["我", "很", "难", "过", "ok"]),
        ("❤\ufe0f 👩\u200d👧", []),
    ],
)
def test_words_follow_unicode_and_their_spans_agree(text, expected):
    assert words.split(text) == expected
    assert [words.joined(text[start:end]) for start, end in words.spans(text)] == expected


def test_sentences_end_at_the_full_stops_of_other_scripts():
    assert words.sentences("दिल। दाल。Oh") == ["दिल", "दाल", "oh"]


def test_diversity_is_over_the_corpus_and_counts_empty_replies():
    replies = ["I know. I know!", "I see", "i see.", ""]
    assert values(diversity.score(replies, bootstrap(4))) == approx({
        "distinct_1": 3 / 8,  # i, know, see.
        "distinct_2": 3 / 5,  # i know, know i, i see. No pair crosses two replies.
        "length": 8 / 4,
        "distinct_replies": 3 / 4,
        "repeats_a_sentence": 1 / 4,
        "empty_replies": 1 / 4,
    })  # fmt: skip


def test_the_interval_of_a_distinct_share_is_as_wide_as_its_spread_over_fresh_samples():
    rng, resampler = np.random.default_rng(0), bootstrap(200)
    samples = rng.zipf(1.5, (200, 200, 8))
    shares = [len(np.unique(sample)) / sample.size for sample in samples]
    found = diversity.distinct(samples[0].tolist(), resampler)
    assert found.value == shares[0]
    assert found.resampled_R.mean() == approx(found.value, abs=0.002)
    assert found.resampled_R.std() == approx(np.std(shares), rel=0.3)


def test_bleu_clips_counts_and_an_empty_reply_adds_to_the_brevity_penalty():
    scores = overlap.bleu(each("the cat sat down", "a dog"), ["The the cat ran.", ""], bootstrap(2))
    penalty = math.exp(1 - 6 / 4)
    assert values(scores) == approx(
        {
            "bleu_1": penalty * 2 / 4,
            "bleu_2": penalty * math.sqrt(2 / 4 * 1 / 3),
            "bleu_3": 0,
            "bleu_4": 0,
        }
    )


def test_bleu_is_sacrebleus_and_no_score_depends_on_the_chunks(monkeypatch):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice([*"abcd"], rng.integers(9))) for _ in range(160)]
    replies, references = texts[:40], [texts[40 + n :: 40] for n in range(40)]
    references[0], replies[:7] = ["", "", ""], [""] * 7
    columns = list(zip(*references, strict=True))
    wanted = sacrebleu.corpus_bleu(replies, columns, smooth_method="none", tokenize="none").score
    whole = overlap.cider(references, replies, bootstrap(40)).each_N
    monkeypatch.setattr(ngrams, "_CHUNK", 7)
    assert 100 * overlap.bleu(references, replies, bootstrap(40))["bleu_4"].value == approx(wanted)
    assert wanted > 0 and overlap.cider(references, replies, bootstrap(40)).each_N == approx(whole)


def test_bleu_3_and_4_are_geometric_means_over_the_orders():
    scores = values(overlap.bleu(each("a b c d e"), ["a b c d x"], bootstrap(1)))
    assert scores["bleu_3"] == approx((4 / 5 * 3 / 4 * 2 / 3) ** (1 / 3))
    assert scores["bleu_4"] == approx((4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** (1 / 4))


def test_esconv_tokens_are_lower_case_and_split_off_punctuation_and_clitics():
    split = tokenization.find("esconv").split
    assert split("I'm sorry. Don't go, OK?") == [
        "i",
        "'m",
        "sorry",
        ".",
        "do",
        "n't",
        "go",
        ",",
        "ok",
        "?",
    ]


@pytest.mark.parametrize("vocabulary", [3, 12])  # With 12, no 4-gram matches, which is smoothed.
def test_esconv_formulas_agree_with_the_functions_that_its_authors_use(vocabulary):
    rng, esconv = np.random.default_rng(0), tokenization.find("esconv")

    def text(least):
        return [f"w{n}" for n in rng.integers(vocabulary, size=rng.integers(least, 8))]

    wanted, written = [[text(1), text(1)] for _ in range(30)], [text(0) for _ in range(30)]
    references, replies = [[*map(" ".join, own)] for own in wanted], [*map(" ".join, written)]
    smooth = bleu_score.SmoothingFunction().method3
    assert values(overlap.bleu(references, replies, bootstrap(30), esconv)) == approx({
        name: bleu_score.corpus_bleu(wanted, written, [1 / n] * n + [0] * (4 - n), smooth)
        for name, n in overlap.BLEU.items()
    })  # fmt: skip
    scores = [
        rouge.Rouge().calc_score([r], own) for r, own in zip(replies, references, strict=True)
    ]
    assert overlap.rouge_l(references, replies, bootstrap(30), esconv).value == approx(
        np.mean(scores)
    )


def test_esconv_distinct_leaves_out_the_last_n_gram_and_length_counts_punctuation():
    scores = values(diversity.score(["No no no, yes"], bootstrap(1), tokenization.find("esconv")))
    assert (scores["distinct_1"], scores["distinct_2"], scores["length"]) == (2 / 4, 2 / 3, 5)


def test_a_models_subwords_can_be_counted(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"__unk__": 0, "so": 1}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\ns o</w>\na d</w>\n")
    (tmp_path / "config.json").write_text('{"model_type": "blenderbot-small"}')
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "BlenderbotSmallTokenizer"}'
    )
    assert tokenization.find(str(tmp_path)).split("So sad!") == ["so", "s@@", "ad", "!"]
    with pytest.raises(errors.UserError, match="not `words`, `esconv` or a tokenizer"):
        tokenization.find("escnov")


def test_rouge_l_is_the_mean_f1_of_the_longest_common_subsequence():
    found = overlap.rouge_l(each("a b c d e", "café", "x"), ["a c x e", "Café!", ""], bootstrap(3))
    assert found.value == approx((2 * 3 / (5 + 4) + 1 + 0) / 3)


def test_cider_is_pycocoevalcaps_for_each_reply():
    from pycocoevalcap.cider.cider import Cider

    rng = np.random.default_rng(0)

    def text():
        return " ".join(rng.choice(list("abcde"), rng.integers(0, 14)))

    for count in (2, 3, 60):
        references = [[text() or "z" for _ in range(rng.integers(1, 4))] for _ in range(count)]
        replies = [text() for _ in references]
        _, wanted = Cider().compute_score(
            dict(enumerate(references)), {n: [reply] for n, reply in enumerate(replies)}
        )
        found = overlap.cider(references, replies, bootstrap(count))
        np.testing.assert_allclose(found.each_N, wanted, atol=1e-12)


def test_cider_averages_four_orders_of_cosine_and_multiplies_by_ten():
    references = each("a b c d", "e f g h", "i j")
    found = overlap.cider(references, ["a b c d", "e f x y", ""], bootstrap(3))
    assert found.value == approx((10 + 10 * (2 / 4 + 1 / 3) / 4 + 0) / 3)
    with pytest.raises(errors.UserError, match="different references"):
        overlap.cider(each("a b"), ["a b"], bootstrap(1))


@pytest.mark.parametrize(("reply", "score"), [("So sorry to hear.", 1), ("", 0), ("😢\n|||", 0)])
def test_overlap_reaches_both_ends_of_its_scale(reply, score):
    pairs = each("so sorry to hear") * 2, [reply] * 2, bootstrap(2)
    assert [*values(overlap.bleu(*pairs)).values(), overlap.rouge_l(*pairs).value] == [score] * 5


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java.")
def test_meteor_follows_its_formula_over_the_whole_corpus():
    references = [["violin", "cat dog"], ["river mountain forest"], ["piano violin"]]
    with contextlib.closing(meteor.Meteor()) as score:
        found = score(references, ["Cat\n||| dog 😢", "forest river", ""], bootstrap(3))
    # Four content words match exactly. A perfect match has no chunks, and the second has two.
    precision, recall = 4 / 4, 4 / 7
    mean = precision * recall / (0.85 * precision + 0.15 * recall)
    assert found.value == approx(mean * (1 - 0.6 * (2 / 4) ** 0.2))
    assert found.interval == approx((0, 1))


def test_meteor_reads_a_thousand_words_and_one_word_two_hundred_times():
    assert meteor._segment("a " * 999 + "b c").split() == ["a"] * 200 + ["b"]


@pytest.mark.parametrize(("script", "why"), [(None, "no `java`"), ("exit 1", "METEOR stopped")])
def test_meteor_says_why_it_cannot_run(tmp_path, monkeypatch, script, why):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    with contextlib.closing(meteor.Meteor()) as score:
        for _ in range(2):
            with pytest.raises(errors.UserError, match=why):
                score(each("a"), ["a"], bootstrap(1))


def test_word_similarities_pass_over_unknown_words_and_give_an_empty_reply_zero():
    vectors = {"a": np.array([3.0, 0]), "b": np.array([-4.0, 3]), "c": np.array([0, 1.0])}
    scores = similarity.of_words(
        [["a b", "unknown"], ["a"]], ["c unknown", ""], vectors, bootstrap(2)
    )
    assert values(scores) == approx({
        "embedding_average": 3 / math.sqrt(10) / 2,  # (-1, 3) against (0, 1).
        "vector_extrema": 3 / 5 / 2,  # (-4, 3) against (0, 1).
        "greedy_matching": ((0 + 0.6) / 2 + 0.6) / 2 / 2,
    })  # fmt: skip


def test_sentence_similarity_gives_an_empty_reply_zero_and_takes_the_nearest_reference():
    vectors = {"a": [1, 0], "b": [0.6, 0.8], "c": [-1, 0], "": [1, 0]}
    found = similarity.of_sentences(
        [["c", "a"], ["a"]],
        ["b", ""],
        lambda texts: np.array([vectors[t] for t in texts]),
        bootstrap(2),
    )
    assert found.value == approx(0.3)


def test_rouge_l_equals_rouge_scores():
    rng, scorer = np.random.default_rng(0), rouge_scorer.RougeScorer(["rougeL"])
    for _ in range(50):
        wanted, reply = (" ".join(rng.choice(list("abcde"), rng.integers(60))) for _ in range(2))
        found = overlap.rouge_l([[wanted]], [reply], bootstrap(1)).value
        assert found == approx(scorer.score(wanted, reply)["rougeL"].fmeasure)


def test_the_longest_reply_and_reference_are_compared_in_little_memory():
    said = [f"w{number}" for number in range(14_000)]
    vectors = dict(zip(said, np.random.default_rng(0).normal(size=(len(said), 4)), strict=True))
    pair = [[" ".join(said)]], [" ".join(said[7000:] + said[:7000])], bootstrap(1)
    tracemalloc.start()
    try:
        found = overlap.rouge_l(*pair), similarity.of_words(*pair[:2], vectors, pair[2])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (found[0].value, found[1]["greedy_matching"].value) == approx((0.5, 1))
    assert peak < 100e6  # A table of all pairs of words takes 1.6 GB.


def test_greedy_matching_counts_a_word_each_time_that_it_occurs():
    x_SD, y_TD = np.array([[1.0, 0], [1, 0], [0, 1]]), np.array([[2.0, 0]])
    assert similarity.greedy_matching(x_SD, y_TD) == approx((2 / 3 + 1) / 2)


def test_skew_is_the_commonest_share_and_the_entropy_in_bits():
    found = diversity.skew("label", ["asks", "asks", "consoles", "agrees"], bootstrap(4))
    assert (found["label_commonest_share"].value, found["label_entropy"].value) == approx(
        (0.5, 1.5)
    )
