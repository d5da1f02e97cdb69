"""Turns a tree of replies, as in OASST or ChatGPT's export, into a dialogue for each branch."""

import collections
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from red_jax import errors

MAX_MESSAGES = 100_000  # In all of one tree's branches, each of which repeats its opening.


def branches(ids: Sequence[Any], parents: Sequence[Any]) -> Iterator[list[int]]:
    """Yields the positions of the messages from a root to each leaf, in the leaves' order."""
    position = {id: index for index, id in enumerate(ids) if id != ""}
    above = [position.get(parent) for parent in parents]
    inner, seen = set(above), set()
    sizes: collections.Counter[int] = collections.Counter()  # By root.
    for leaf in range(len(ids)):
        if leaf not in inner:
            branch = [leaf]
            while (index := above[branch[-1]]) is not None and len(branch) <= len(ids):
                branch.append(index)
            if index is not None:
                break
            sizes[branch[-1]] += len(branch)
            if sizes[branch[-1]] > MAX_MESSAGES:
                raise errors.UserError(
                    f"The branches of a tree come to more than {MAX_MESSAGES:,} messages, which is "
                    "the limit. Keep fewer of its replies."
                )
            seen.update(branch)
            yield branch[::-1]
    if len(seen) < len(ids):
        raise errors.UserError("Some messages answer each other in a circle. Check their parents.")


def is_nested(value: Any) -> bool:
    """Tells whether a value is a message with its `replies`, or a map of linked nodes."""
    if not isinstance(value, dict):
        return False
    first = next(iter(value.values()), None)
    is_linked = isinstance(first, dict) and {"parent", "message"} <= first.keys()
    return is_linked or isinstance(value.get("replies"), list)


def nested_branches(tree: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Yields the messages of each branch of a value for which `is_nested` holds."""
    nodes: list[tuple[Any, Any, Any]]  # Each one's id, parent and message.
    if "replies" in tree:
        nodes = [(0, None, dict(tree))]
        for id, _, node in nodes:  # The list grows as it is walked.
            # A message does not keep its replies, or `label` would write them in every branch.
            replies = node.pop("replies", None) if isinstance(node, dict) else None
            for reply in replies if isinstance(replies, list) else ():
                nodes.append((len(nodes), id, copy.copy(reply)))
    else:
        linked = ((id, node) for id, node in tree.items() if isinstance(node, dict))
        nodes = [(id, str(node.get("parent")), node.get("message")) for id, node in linked]
    ids, parents, messages = zip(*nodes, strict=True)
    for branch in branches(ids, parents):
        yield [messages[index] for index in branch if messages[index] is not None]
