"""Lets EPITOME encode a post once for several windows: a long response's, or many candidates'.

Windows with the same post are packed as one example. In the packed rows they are separated again.
"""

from collections.abc import Sequence

import numpy as np

from red_jax.features import examples
from red_jax.features.examples import Example
from red_jax.models.inputs import Batch


class SharedPosts:
    def __init__(self, windows: Sequence[Example], room: int) -> None:
        """Joins neighbouring windows that have one post, up to `room` tokens of response."""
        groups: list[list[Example]] = []
        for window in windows:
            last = groups[-1] if groups else []
            fits = sum(len(one.response) for one in (*last, window)) <= room
            if last and fits and last[0].context.tobytes() == window.context.tobytes():
                last.append(window)
            else:
                groups.append([window])
        self.examples = [
            Example(group[0].context, examples.join([one.response for one in group]))
            for group in groups
        ]
        # Where each example and each window starts, if all the responses' tokens are in one line.
        self._example_starts = np.cumsum([0, *(len(one.response) for one in self.examples)])
        self._window_starts = np.cumsum([0, *(len(one.response) for one in windows)])

    def separate(self, batch: Batch) -> Batch:
        """Gives each window its own slot and positions. A slot's example is the window's number."""
        response, real_BT = batch.response, batch.response.slot > 0
        place_BT = self._example_starts[response.example] + response.position
        window_BT = np.searchsorted(self._window_starts, place_BT, side="right") - 1
        position_BT = (place_BT - self._window_starts[window_BT]).astype(response.position.dtype)
        first_BT = real_BT & (position_BT == 0)
        slot_BT = np.cumsum(first_BT, axis=1, dtype=response.slot.dtype) * real_BT

        filled_BE, window_BE = np.zeros_like(batch.slots.filled), np.zeros_like(batch.slots.example)
        slots = np.nonzero(first_BT)[0], slot_BT[first_BT] - 1
        filled_BE[slots], window_BE[slots] = True, window_BT[first_BT]
        return batch._replace(
            response=response._replace(slot=slot_BT, position=position_BT),
            slots=batch.slots._replace(filled=filled_BE, example=window_BE),
        )
