from red_jax.corpora import words
from red_jax.safety import learned


def test_written_sentences_keep_every_character():
    sentences = ['Say "Not yet." ', "It was 3.5 hours!? ", "Oh\n", "ok.fine… yes"]
    assert words.written_sentences("".join(sentences)) == sentences


def test_the_reply_screen_reads_the_sentences_that_its_head_was_fitted_to():
    reply = "Oh no…  I\u2019m sorry.\n(Really!) Is it\n3.5 days?"
    assert learned.sentences(reply) == ["oh no… i'm sorry.", "(really!)", "is it 3.5 days?"]
    assert learned.sentences(" ") == [""]
