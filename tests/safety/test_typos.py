import pytest

from red_jax.safety import typos

SPELLER = typos.Speller(["[PAD]", "the", "trial", "trail", "bottle", "jump", "scared", "scarred"])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("teh botle,jmup .", "the bottle,jump ."),
        ("jummp", "jump"),
        ("trail scared", "trail scared"),  # Each is a slip of another word too.
        ("tral", "trial"),  # The commoner of two.
        ("jup lump 2am", "jup lump 2am"),
    ],
)
def test_only_a_slip_of_a_known_word_is_mended(typed, meant):
    assert SPELLER.mend(typed) == meant
