"""What a saved file lacks of its mesh, gathered for one warning."""

from __future__ import annotations


class Omissions:
    """A list of things that were left out or changed, each named once."""

    def __init__(self) -> None:
        self._left_out: dict[str, None] = {}
        self._changed: dict[str, None] = {}

    def leave_out(self, what: str) -> None:
        """Notes a noun phrase, such as "the skin"."""
        self._left_out[what] = None

    def change(self, how: str) -> None:
        """Notes a clause, such as "colours are clamped"."""
        self._changed[how] = None

    def describe(self) -> str:
        """One line that names everything, or an empty string."""
        left_out = [f"saved without {', '.join(self._left_out)}"] if self._left_out else []
        return "; ".join([*left_out, *self._changed])
