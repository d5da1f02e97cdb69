"""Starts the token embeddings of a new vocabulary from those of a pretrained encoder."""

import numpy as np

from red_jax.checkpoints import parts, pretrained
from red_jax.models.inputs import Params

_SCALE = 0.05  # Above the usual 0.02, so that the first updates do not wash the vectors out.
_IDENTITY = 0.7


def warm_start(source: pretrained.Checkpoint, part: parts.Part, params: Params) -> None:
    """Changes fresh parameters, in place, so that a context's words matter from the first update.

    Cross-attention starts by passing on the vectors that it attends to (Trockman and Kolter 2023).
    With a tied output layer, that favours words like those of the context.
    """
    token = params["encoder"]["embeddings"]["token"]
    token["embedding"] = transfer(source, part, token["embedding"])
    sizes = part.sizes
    for number in range(sizes.decoder_layers):
        for name in ("value", "out"):
            dense = params[f"decoder_{number}"]["cross_attention"][name]
            dense["kernel"] += _IDENTITY * np.eye(sizes.width, dtype=np.float32)


def transfer(source: pretrained.Checkpoint, part: parts.Part, random_VD: np.ndarray) -> np.ndarray:
    """Gives each token the mean vector of its pieces in `source`, reduced to our width by PCA.

    The random vectors are added, which keeps "cat" and " Cat" apart where `source` is uncased.
    """
    table = np.asarray(source.read_params()["encoder"]["embeddings"]["token"]["embedding"])
    texts = [part.tokenizer.decode([token]) for token in range(part.tokenizer.size)]
    pieces = [encoding.ids for encoding in source.tokenizer.encode(texts)]
    means_VF = np.stack([table[ids].sum(axis=0) / max(len(ids), 1) for ids in pieces])
    means_VF -= means_VF.mean(axis=0)
    _, _, axes_FF = np.linalg.svd(means_VF, full_matrices=False)
    reduced_VD = means_VF @ axes_FF[: random_VD.shape[1]].T
    reduced_VD *= _SCALE / reduced_VD.std()
    return random_VD + np.pad(reduced_VD, ((0, 0), (0, random_VD.shape[1] - reduced_VD.shape[1])))
