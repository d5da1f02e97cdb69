import numpy as np
import pytest

from red_jax.features import examples, packing
from tests import toys


@pytest.mark.parametrize("packer", [packing.place, packing.place_tightly])
@pytest.mark.parametrize("seed", range(5))
def test_every_example_is_packed_whole_and_exactly_once(seed, packer):
    stacked = toys.random_examples(60, seed)
    layout = packing.Layout(rows=1 + seed, context=16 + 8 * seed, response=16, slots=2 + seed)
    seen = []
    for batch in packing.microbatches(stacked, np.arange(60), layout, packer):
        assert batch.context.id.shape == (layout.rows, layout.context)
        for row, slot in np.argwhere(batch.slots.filled):
            seen.append(batch.slots.example[row, slot])
            entry = stacked.entries[seen[-1]]
            assert batch.slots.label[row, slot] == entry["label"]
            packed = []
            for side in (batch.context, batch.response):
                own = side.slot[row] == slot + 1
                assert list(side.position[row, own]) == list(range(own.sum()))
                packed += list(side.id[row, own])
            length = entry["context_length"] + entry["response_length"]
            assert packed == list(stacked.tokens["id"][entry["start"] :][:length])
    assert sorted(seen) == list(range(60))


def test_balanced_rows_are_mostly_full():
    stacked = toys.random_examples(500)
    layout = packing.row_for(stacked.entries, 16, with_response=True)
    batch = toys.batch(stacked, *layout[1:4])
    assert max((batch.context.slot > 0).mean(), (batch.response.slot > 0).mean()) > 0.9


def test_looking_ahead_takes_fewer_rows():
    entries, layout = toys.random_examples(200).entries, packing.Layout(1, 32, 24, 8)
    assert packing.place_tightly(entries, layout).rows < packing.place(entries, layout).rows


@pytest.mark.parametrize(("count", "rows"), [(9, [8, 1]), (13, [8, 8]), (81, [8] * 11)])
def test_a_last_microbatch_is_replaced_only_where_its_padding_matters(count, rows):
    layout = packing.Layout(8, 16, 16, slots=1)
    stacked, chosen = toys.random_examples(count), np.arange(count)
    batches = list(packing.microbatches(stacked, chosen, layout, remainder=layout._replace(rows=1)))
    assert [len(batch.context.id) for batch in batches] == rows
    assert sorted(n for b in batches for n in b.slots.example[b.slots.filled]) == list(chosen)


def test_stored_examples_come_back_the_same(tmp_path):
    listed = [examples.Example(toys.tokens([1, 2, n]), toys.tokens([n]), n) for n in range(5)]
    with examples.writer(tmp_path / "train") as write:
        for chunk in (listed[:2], [], listed[2:]):
            write(chunk)
    for stored, expected in zip(
        examples.read(tmp_path / "train"), examples.stack(listed), strict=True
    ):
        assert stored.tobytes() == expected.tobytes()
