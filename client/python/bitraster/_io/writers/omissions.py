"""What a saved file lacks of its mesh, gathered for one warning."""

from __future__ import annotations


class Omissions:
    """A list of things that were left out or changed, each named once."""

    def __init__(self) -> None:
        self._left_out: dict[str, dict[str, None]] = {}
        self._changed: dict[str, None] = {}

    def leave_out(self, what: str, name: str | None = None) -> None:
        """Notes a noun phrase, such as "the skin", and the name of one such thing."""
        self._left_out.setdefault(what, {}).update({} if name is None else {name: None})

    def change(self, how: str) -> None:
        """Notes a clause, such as "colours are clamped"."""
        self._changed[how] = None

    def describe(self) -> str:
        """One line that names everything, or an empty string."""
        things = [
            f"{what} ({', '.join(names)})" if names else what
            for what, names in self._left_out.items()
        ]
        left_out = [f"saved without {', '.join(things)}"] if things else []
        return "; ".join([*left_out, *self._changed])
