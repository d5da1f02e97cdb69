"""Classification scores, from a confusion matrix with a row for each true class."""

import jax
import jax.numpy as jnp
import numpy as np


def confusion(true: jax.Array, predicted: jax.Array, mask: jax.Array, classes: int) -> jax.Array:
    """Counts each pair of true and predicted class where the mask is true."""
    return jnp.zeros((classes, classes), jnp.int32).at[true, predicted].add(mask.astype(jnp.int32))


def accuracy(confusion_CC: np.ndarray) -> float:
    return float(np.trace(confusion_CC) / confusion_CC.sum())


def f1(confusion_CC: np.ndarray) -> np.ndarray:
    """Returns each class's F1."""
    return 2 * np.diag(confusion_CC) / np.maximum(confusion_CC.sum(0) + confusion_CC.sum(1), 1)


def macro_f1(confusion_CC: np.ndarray) -> float:
    """Averages over the classes that occur or are predicted, as scikit-learn does."""
    return float(f1(confusion_CC)[confusion_CC.sum(0) + confusion_CC.sum(1) > 0].mean())


def weighted_f1(confusion_CC: np.ndarray) -> float:
    return float(np.average(f1(confusion_CC), weights=confusion_CC.sum(1)))
