import pytest

from red_jax import errors
from red_jax.apps.rating import design
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies


def ids(batches):
    return [[item.prompt.id for item in batch] for batch in batches]


def test_the_default_is_twenty_batches_of_ten_dialogues_with_three_checks_each(written):
    batches = design.batches(written(500), design.Design())
    assert [len(batch) for batch in batches] == [10] * 20
    assert len({name for batch in ids(batches) for name in batch}) == 200
    for batch in batches:
        checks = [(item, card) for item in batch for card in item.cards if card.is_check]
        assert [card.text for _, card in checks] == [item.prompt.reference for item, _ in checks]
        assert len(checks) == 3


def test_the_seed_chooses_the_dialogues_and_the_order_of_the_file_does_not(written):
    forward = written(500)
    backward = replies.Replies(
        forward.prompts[::-1], {name: texts[::-1] for name, texts in forward.systems.items()}
    )
    first = design.batches(forward, design.Design())
    assert design.batches(backward, design.Design()) == first
    assert ids(design.batches(forward, design.Design(seed=1))) != ids(first)


def test_replies_that_look_the_same_are_one_card_credited_to_each(written):
    same = written(1, alpha=["Caf\u00e9 soon?"], beta=["Cafe\u0301  soon?"], gamma=["real0"])
    [[item]] = design.batches(same, design.Design())
    assert item.cards == [
        design.Card("Caf\u00e9 soon?", ["alpha", "beta"]),
        design.Card("real0", ["gamma"], is_check=True),
    ]


def test_attention_checks_need_references():
    written = replies.Replies([Prompt.of("a", ["Rain."], "")], {"ours": ["Oh."]})
    with pytest.raises(errors.UserError, match="--checks=0"):
        design.batches(written, design.Design())
    assert [item.cards[0].text for (item,) in design.batches(written, design.Design(checks=0))] == [
        "Oh."
    ]
