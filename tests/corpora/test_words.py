import random
import string

from red_jax.corpora import words
from red_jax.safety import learned


def test_ascii_text_has_the_same_words_as_it_has_beside_other_text():
    chance = random.Random(0)
    for _ in range(2000):
        text = "".join(chance.choices(string.printable + "'" * 20, k=12))
        assert [*words.split(text), "é"] == words.split(f"{text} é")


def test_written_sentences_keep_every_character():
    sentences = ['Say "Not yet." ', "It was 3.5 hours!? ", "Oh\n", "ok.fine… yes"]
    assert words.written_sentences("".join(sentences)) == sentences


def test_the_reply_screen_reads_the_sentences_that_its_head_was_fitted_to():
    reply = "Oh no…  I\u2019m sorry.\n(Really!) Is it\n3.5 days?"
    assert learned.sentences(reply) == ["oh no… i'm sorry.", "(really!)", "is it 3.5 days?"]
    assert learned.sentences(" ") == [""]
