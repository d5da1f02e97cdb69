"""Writes a source's dialogues as JSON lines, with labels, levels and rationales.

python -m red_jax.label --model=runs/epimeed_plus/model --input=dialogues.csv
"""

from collections.abc import Sequence

from absl import flags

import red_jax
from red_jax import cli, errors, streams
from red_jax.corpora import jsonl

_MODEL = flags.DEFINE_string("model", None, "A saved model, or a work folder.")
_INPUT = flags.DEFINE_string("input", None, "A corpus's name, a file or a folder.")
_COLUMNS = flags.DEFINE_list("columns", [], streams.COLUMNS_HELP)
_OUTPUT = flags.DEFINE_string("output", None, "A file to write instead of standard output.")
_RELABEL = flags.DEFINE_bool("relabel", False, "Also replace the labels that the source has.")
_CHUNK = 1024


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    if not (_MODEL.value and _INPUT.value):
        raise errors.UserError("Give --model and --input.")
    source = streams.check(_INPUT.value, _COLUMNS.value)

    from red_jax import hardware  # Importing JAX takes seconds, which a mistake need not wait for.

    hardware.prepare_process()
    model = red_jax.load(_MODEL.value)
    with cli.output(_OUTPUT.value) as output:
        for dialogues in source.chunks("label", _CHUNK):
            for labelled in model.label(dialogues, relabel=_RELABEL.value):
                print(jsonl.one_line(labelled), file=output)


if __name__ == "__main__":
    cli.run(main)
