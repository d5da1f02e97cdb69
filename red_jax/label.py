"""Writes a source's dialogues, or a table's own rows, with labels, levels and rationales.

python -m red_jax.label --input=dialogues.csv
"""

import functools
import logging
import pathlib
from collections.abc import Sequence

from absl import flags

import red_jax
from red_jax import cli, errors
from red_jax.cli import host_flags, input_source, labelling
from red_jax.system import overwrites, storage

_MODEL = flags.DEFINE_string("model", "included", "A saved model, or a work folder.")
_INPUT = flags.DEFINE_string("input", None, "A corpus's name, a file or a folder.")
_COLUMNS = flags.DEFINE_list("columns", [], input_source.COLUMNS_HELP)
_OUTPUT = flags.DEFINE_string("output", None, input_source.OUTPUT_HELP)
_RELABEL = flags.DEFINE_bool("relabel", False, "Also replace the labels that the source has.")
flags.adopt_module_key_flags(host_flags)
_CHUNK = 1024


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    if not _INPUT.value:
        raise errors.UserError("Give --input.")
    in_place = _OUTPUT.value and overwrites.is_same(_INPUT.value, _OUTPUT.value)
    check = storage.unchanged(pathlib.Path(_INPUT.value).expanduser()) if in_place else None
    job = labelling.validate(_INPUT.value, _COLUMNS.value, _OUTPUT.value)
    may_replace = job.keeps_all and not _RELABEL.value
    inputs = [None if may_replace else _INPUT.value, *input_source.model_files(_MODEL.value)]
    cli.check_output(_OUTPUT.value, inputs)

    with host_flags.joined():
        # JAX takes seconds to import, so the flags are checked first.
        from red_jax.cli import answering
        from red_jax.runtime import hardware

        hardware.prepare_process()
        model = red_jax.load(_MODEL.value)
        if model.labeller_notice:
            logging.getLogger("red_jax").warning("%s Leave out --model.", model.labeller_notice)
        label = functools.partial(model.label, relabel=_RELABEL.value, probabilities=True)
        labelled = answering.answers(label, job.source.chunks("label", _CHUNK))
        answering.write(job.records(labelled), _OUTPUT.value, check)


if __name__ == "__main__":
    cli.run(main)
