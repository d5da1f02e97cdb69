import pathlib
import re

import numpy as np

from red_jax import errors, labels
from red_jax.corpora import jsonl, sources
from red_jax.evaluation.analysis import flow, report, statistics

NO_TOPICS = errors.Missing("No encoder.")


def dialogue(*turns, subreddit=None):
    return jsonl.from_json({"subreddit": subreddit, "turns": turns}, str(turns))


def labelled(*names, first="speaker"):
    turns = [{"text": "Hi", "label": name} for name in names]
    return dialogue(turns[0] | {"role": first}, *turns[1:])


def test_table_1_counts_words_and_punctuation_by_subreddit_in_any_case():
    corpus = [
        dialogue("I'm <NUM> today.", "Oh!", subreddit="Sad"),
        dialogue("a", "b", "c", "d e f", subreddit="sad"),
        dialogue("Hello"),
    ]
    found = statistics.gather(corpus, NO_TOPICS)
    assert found["subreddits"]["Sad"] == {
        "dialogues": 2,
        "turns": 6,
        "tokens": 12,
        "turns_per_dialogue": 3,
        "tokens_per_dialogue": 6,
        "tokens_per_turn": 2,
    }
    assert list(found["subreddits"]) == ["Sad", "(none)"]
    assert (found["dialogues"], found["turns"], found["tokens"]) == (3, 7, 13)


def test_an_unlabelled_corpus_has_reasons_in_place_of_figures():
    found = statistics.gather([dialogue("Hi", "Hello")], NO_TOPICS)
    assert list(found["missing"]) == ["labels", "flow", "shift", "empathy", "topics"]
    assert all(found[name] is None for name in found["missing"])
    page = report.render(found | {"source": "x", "model": None})
    assert page.count("Name a model with --model") == 4 and "Topics: No encoder." in page
    assert re.findall("<h2>(.*)</h2>", page)[:2] == ["Size", "What is missing"]


def test_the_flow_starts_at_the_speaker_and_the_shift_compares_the_same_dialogues():
    corpus = [
        labelled("sad", "questioning", "grateful", "wishing", "joyful"),
        labelled("neutral", "sad", "questioning", "sad", first="listener"),
        labelled("proud", None, "proud"),
        labelled("sad", "consoling"),
    ]
    found = statistics.gather(corpus, NO_TOPICS)
    assert (found["labels"]["speaker"]["sad"], found["labels"]["listener"]["questioning"]) == (4, 2)
    assert found["turns_without_a_label"] == 1
    assert [tuple(link.values()) for link in found["flow"]] == [
        (1, "sad", "consoling", 1),
        (1, "sad", "questioning", 2),
        (2, "questioning", "grateful", 1),
        (2, "questioning", "sad", 1),
        (3, "grateful", "wishing", 1),
    ]
    shift = found["shift"]
    assert shift["turn_1"] == {"negative": 2, "positive": 1, "mixed": 0, "intent": 0}
    assert (shift["positive_change"], shift["negative_to_positive"]) == (1, 0.5)
    page = report.render(found | {"source": "x", "model": None})
    assert "positive in 1 of them at turn 1, and in 2 at turn 3 (+100.0%)" in page
    assert "Of the 2 that open with a negative one, 1 turn positive (50.0%)" in page


def test_a_vowel_sign_splits_neither_a_token_nor_a_keyword():
    search = statistics.TopicSearch(lambda texts: np.ones((len(texts), 1)), [0.5], 0)
    found = statistics.gather([dialogue("दिल।"), dialogue("Mum's दिल ❤\ufe0f")], search)
    assert found["tokens"] == 5
    assert found["topics"][0]["topics"][0]["keywords"] == ["दिल", "mum"]


def test_a_threshold_without_topics_has_a_reason_and_a_remedy():
    def page(*texts):
        search = statistics.TopicSearch(lambda texts: np.eye(len(texts)), [0.85], 0)
        found = statistics.gather(map(dialogue, texts), search)
        return report.render(found | {"source": "x", "model": None, "encoder": "e"})

    assert re.search("no two of the 2 prompts .* --thresholds=0.51,0.68", page("Cat", "Exam"))
    assert "a topic needs two prompts" in page("Cat")


def test_every_label_has_one_valence():
    assert sorted(label for own in flow.VALENCES.values() for label in own) == sorted(labels.LABELS)


def test_a_summed_level_counts_only_towards_communication():
    empathy = {"reactions": {"level": 2}, "explorations": {"level": 1}}
    responses = [{"empathy": empathy}, {"communication": 6}, {}]
    found = statistics.gather([dialogue("Hi", {"text": "Oh"} | r) for r in responses], NO_TOPICS)
    assert found["empathy"] == {
        "reactions": [0, 0, 1],
        "interpretations": [1, 0, 0],
        "explorations": [0, 1, 0],
        "communication": [0, 0, 0, 1, 0, 0, 1],
    }
    assert found["responses_without_a_level"] == 1


def test_topics_are_clusters_of_openings_named_by_their_weightiest_words():
    angles = {"My exam, the exam": 0, "The exam didn't go": 0.1, "A dog": 0.7, "It is <NUM>": 2}

    def embed(texts):
        return np.array([[np.cos(angles[text]), np.sin(angles[text])] for text in texts])

    corpus = [dialogue(text, "Sorry") for text in [*angles, "It is  <NUM>"]]
    loose, tight = statistics.gather(corpus, statistics.TopicSearch(embed, [0.7, 0.85], 0))[
        "topics"
    ]
    assert loose["topics"][0] == {"prompts": 3, "keywords": ["exam", "dog"]}
    assert sorted(topic["keywords"] for topic in tight["topics"]) == [[], ["exam"]]
    assert (tight["prompts"], tight["clustered"]) == (5, 4)


def test_one_roles_consecutive_messages_are_one_turn_of_the_flow():
    source = pathlib.Path(__file__).parents[1] / "inputs" / "messages_apart.jsonl"
    found = statistics.gather(sources.read(str(source)), NO_TOPICS)
    assert found["shift"]["moves"]["negative"]["negative"] == found["shift"]["dialogues"] == 10
    assert [tuple(link.values()) for link in found["flow"]] == [
        (1, "afraid", "hopeful", 10),
        (2, "hopeful", "devastated", 10),
        (3, "devastated", "questioning", 10),
    ]


def test_a_topic_comes_from_the_situation_or_else_from_all_that_the_speaker_says_first():
    said = [("listener", "Hi"), ("listener", "Yes?"), ("speaker", "Well."), ("speaker", "Exams.")]
    apart = {"red_jax_format": 2, "turns": [{"role": role, "text": text} for role, text in said]}
    corpus = [jsonl.from_json(apart, "a"), jsonl.from_json(apart | {"situation": "Floods."}, "b")]
    embedded = []
    search = statistics.TopicSearch(lambda texts: embedded.extend(texts) or np.eye(2), [0.5], 0)
    statistics.gather(corpus, search)
    assert sorted(embedded) == ["Floods.", "Well. Exams."]
