"""The result of a draw."""

from dataclasses import dataclass

from truedraw.ids import Id


@dataclass(slots=True)
class Decision[Item: Id]:
    """The items to show. Modifying it does not change the log: record a changed list with `served`."""

    request_id: Id
    items: list[Item]
    """The caller's own values, in slot order."""
    propensities: list[float]
    """The probability of each item, given the slots before it."""
    logged: bool
    """Whether the sink accepted the record."""

    @property
    def item(self) -> Item | None:
        """The first slot's item, or None if nothing was eligible."""
        return self.items[0] if self.items else None

    @property
    def propensity(self) -> float | None:
        """The first slot's propensity, or None if nothing was eligible."""
        return self.propensities[0] if self.propensities else None
