"""The tokens that BLEU, ROUGE-L, distinct-n and length count: our words, or the ESConv papers'."""

from collections.abc import Callable
from typing import NamedTuple

from red_jax import errors
from red_jax.corpora import words
from red_jax.system import extras


class Tokenizer(NamedTuple):
    description: str
    split: Callable[[str], list[str]]
    # Whether the formulas are those of `metric/myMetrics.py` in the ESConv authors' `codes_zcj`.
    # Later papers keep its formulas, and some replace its tokens with their model's subwords.
    esconv_formulas: bool

    def facts(self) -> dict[str, str]:
        """Returns the words that the catalogue describes the metrics with."""
        ours = {"bleu": "unsmoothed", "rouge": "F1", "distinct": ""}
        theirs = {
            "bleu": "counted and smoothed as by NLTK's corpus_bleu with method 3",
            "rouge": "F-measure (beta = 1.2)",
            "distinct": ", without each reply's last",
        }
        return {"tokenizer": self.description, **(theirs if self.esconv_formulas else ours)}


WORDS = Tokenizer("words (lower case, without punctuation)", words.split, esconv_formulas=False)


def find(name: str) -> Tokenizer:
    """Returns the tokenizer that a --tokenizer flag names."""
    if name == "words":
        return WORDS
    if name == "esconv":
        about, split = "esconv (NLTK's tokens in lower case, with punctuation)", _nltk()
    else:
        about, split = f"the subwords of {name}", _pretrained(name)
    return Tokenizer(f"{about}, and ESConv's formulas", split, esconv_formulas=True)


def _nltk() -> Callable[[str], list[str]]:
    """Returns `nltk.word_tokenize` without its English sentence model, which is a download."""
    nltk = extras.require("nltk.tokenize", "metrics")
    sentences, tokens = nltk.PunktSentenceTokenizer().tokenize, nltk.NLTKWordTokenizer().tokenize
    return lambda text: [token for one in sentences(text.lower()) for token in tokens(one)]


def _pretrained(name: str) -> Callable[[str], list[str]]:
    import transformers  # It is slow to import.

    from red_jax.checkpoints import hub

    try:
        folder = hub.fetch(name, weights=False)
        loaded = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Transformers raises many kinds for a folder that it cannot read.
        raise errors.UserError(
            f"--tokenizer={name} is not `words`, `esconv` or a tokenizer that Transformers loads: "
            f"{errors.first_line(error.__cause__ or error)}"
        ) from None
    return loaded.tokenize
