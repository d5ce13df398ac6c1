"""Recipes, which describe a graph of nodes in plain constants, with its arrays left out.

Dynamo can hand only constants to code that it does not trace. traced.py writes a recipe, and the
real nodes are made from it here. A recipe's `repr` holds all of its content.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from bitraster._graph.values import Node, Value

Setting: TypeAlias = tuple[str, Any]
"""One of these:

- `("constant", x)`: a scalar, or an input that is a number or nested tuples of numbers.
- `("given", i)`: the operator's tensor at position i.
- `("value", (n, path))`: an output of the recipe's node n.
- `("message", ((name, setting), ...))` or `("list", (setting, ...))`.
"""

Recipe: TypeAlias = tuple[tuple[tuple[str, Setting], ...], Setting]
"""Each node's kind and message, after those that it reads from; and the list of wanted values."""


def build(recipe: Recipe, given: Sequence[Any]) -> list[Value]:
    """Returns the wanted values of a recipe, computed from `given`."""
    nodes: list[Node] = []
    values: dict[object, Value] = {}

    def restore(setting: Setting) -> Any:
        form, content = setting
        if form == "message":
            return {name: restore(item) for name, item in content}
        if form == "list":
            return [restore(item) for item in content]
        if form == "value":
            return values.setdefault(content, Value(nodes[content[0]], content[1]))
        return given[content] if form == "given" else content

    steps, wanted = recipe
    for kind, message in steps:
        nodes.append(Node(kind, **restore(message)))
    return list(restore(wanted))
