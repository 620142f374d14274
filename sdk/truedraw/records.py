"""Versions 1 and 2 of the log format, as pydantic models. The loggers don't load this module.

`python -m truedraw.records DIRECTORY` writes the JSON Schemas.
"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter, model_validator
from pydantic.json_schema import GenerateJsonSchema

__all__ = [
    "CloseRecord",
    "DecisionRecord",
    "PolicyRecord",
    "Record",
    "RewardRecord",
    "ServedRecord",
    "parse",
    "schemas",
]

Text = Annotated[str, Field(min_length=1)]
Id = Text | int
Count = Annotated[int, Field(ge=0)]
Limit = Annotated[int, Field(ge=1)]

_VERSION_2_SCHEMA: dict[str, Any] = {
    "if": {"properties": {"v": {"const": 2}}},
    "then": {
        "anyOf": [
            {"required": [name], "properties": {name: {"type": "integer"}}}
            for name in ("max_per_group", "min_group_distance")
        ]
    },
}


class _Model(BaseModel):
    model_config = ConfigDict(
        strict=True, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, protected_namespaces=()
    )


class PolicyRecord(_Model):
    """How the scores became probabilities. A setting that is absent or null has its default."""

    kind: Text
    """epsilon-greedy, softmax, plackett-luce or explicit. With any other, readers skip the checks that need it."""
    epsilon: Annotated[float, Field(ge=0, le=1)] | None = None
    """The probability distributed uniformly over the items that can be drawn."""
    temperature: Annotated[float, Field(gt=0)] | None = None
    """What the scores are divided by before the softmax."""
    transform: Literal["log"] | None = None
    """With log, the softmax is of log(score)."""
    explore_top: Limit | None = None
    """Only this many top remaining items can be drawn. Ties go to the earlier candidate."""
    explore_slots: Limit | None = None
    """Slots from this position on take the top remaining item. Ties go to the earlier candidate."""


class _Record(_Model):
    v: Literal[1]
    """The format's version."""
    surface: Text | None = None
    """Where the items are shown. With the request id, it identifies a decision."""
    timestamp: AwareDatetime | None = None
    """When the event occurred."""
    producer: Text | None = None
    """Identifies one logger in one process. The SDK writes HOST/RANDOM, so that findings name the host."""


class _RequestRecord(_Record):
    request_id: Id
    """Identifies one draw. Ids are opaque: 7 and "7" are one id, and "007" is another."""
    seq: Count | None = None
    """Counts, from 0, the records of this type that the producer tried to write. A gap is a lost record."""


class DecisionRecord(_RequestRecord):
    """One draw. A full record has candidates and scores; a lean one omits them, the features and the groups."""

    model_config = ConfigDict(json_schema_extra=_VERSION_2_SCHEMA)

    v: Literal[1, 2]  # type: ignore[assignment]
    """The format's version: 2 if the draw had a diversity rule, and otherwise 1."""
    type: Literal["decision"]
    items: list[Id]
    """The item in each slot. Empty if nothing was eligible."""
    propensities: list[Annotated[float, Field(gt=0, le=1)]]
    """The probability of each item, given the slots before it."""
    user_id: Id | None = None
    model_version: Id | None = None
    policy: PolicyRecord | None = None
    candidates: list[Id] | None = None
    """The items to draw from, each once, in the order that the draw used."""
    scores: list[float | None] | None = None
    """One for each candidate. Higher is better, and null is ineligible."""
    features: dict[str, list[Any]] | None = None
    """Named lists, each with one value for each candidate."""
    n_eligible: Count | None = None
    """The number of eligible candidates that aren't pinned."""
    slots: Limit | None = None
    """The number of slots requested, pinned ones included."""
    pinned: list[Count] | None = None
    """The positions in items, from 0, that were pinned. Their items take no part in any slot's draw."""
    groups: list[Id | None] | None = None
    """Version 2. The group of each candidate, or null for none. A full record must have it."""
    max_per_group: Limit | None = None
    """Version 2. An item is ineligible once its group fills this many slots, counting all pinned slots."""
    min_group_distance: Limit | None = None
    """Version 2. An item is ineligible if its group is fewer slots back than this, unless that leaves no item."""
    context: dict[str, Any] | None = None
    """What was known about the request before the draw."""
    draw: Limit | None = None
    """The version of the mapping from seed to items."""
    seed: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None
    """The draw's 64-bit seed, in hexadecimal."""
    sample_weight: Annotated[float, Field(gt=0)] | None = None
    """The inverse of the probability that this decision was kept, in a log that was sampled."""

    @model_validator(mode="after")
    def _validate_list_lengths(self) -> Self:
        if len(self.items) != len(self.propensities):
            raise ValueError("items and propensities differ in length")
        if any(position >= len(self.items) for position in self.pinned or ()):
            raise ValueError("pinned names a position beyond the items")
        for name, values in (("scores", self.scores), *(self.features or {}).items()):
            if values is not None and len(values) != len(self.candidates or ()):
                raise ValueError(f"candidates and {name} differ in length")
        return self

    @model_validator(mode="after")
    def _validate_diversity_rule(self) -> Self:
        if self.v == 2 and self.max_per_group is None and self.min_group_distance is None:
            raise ValueError("v is 2, but there is no max_per_group or min_group_distance")
        if self.v == 2 and self.scores is not None and len(self.groups or ()) != len(self.scores):
            raise ValueError("candidates and groups differ in length")
        return self


class ServedRecord(_RequestRecord):
    """The items that were shown, where a downstream stage changed a decision's list."""

    type: Literal["served"]
    items: list[Id]


class RewardRecord(_RequestRecord):
    """An outcome of a decision. With no surface, it goes to the one decision that has its request id."""

    type: Literal["reward"]
    value: float
    name: Text | None = None
    """The kind of outcome, such as purchase. The default is reward."""
    item: Id | None = None
    """The item that the reward is attributed to. With none, it belongs to the whole decision."""
    event_id: Id | None = None
    """Rewards with the same request id, name, item and event id count once."""


class CloseRecord(_Record):
    """Marks a producer's clean shutdown."""

    type: Literal["close"]
    producer: Text
    """Identifies one logger in one process. The SDK writes HOST/RANDOM, so that findings name the host."""
    counts: dict[str, Count]
    """For each type, the number of records that the producer tried to write."""


Record = DecisionRecord | ServedRecord | RewardRecord | CloseRecord

_RECORD_ADAPTER: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])


def parse(line: str | bytes) -> Record:
    """Parse one line of a log.

    Raises:
        pydantic.ValidationError: The line is not a valid record.
    """
    return _RECORD_ADAPTER.validate_json(line)


def schemas() -> dict[str, dict[str, Any]]:
    """Return the JSON Schema of each type of record, by file name."""
    models: dict[str, type[BaseModel]] = {
        "decision": DecisionRecord,
        "served": ServedRecord,
        "reward": RewardRecord,
        "close": CloseRecord,
    }
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return {f"{name}.schema.json": dialect | model.model_json_schema() for name, model in models.items()}


def write_schemas(module: str, files: dict[str, dict[str, Any]]) -> None:
    """Write each schema in `files` to the DIRECTORY of the command line `python -m MODULE DIRECTORY`."""
    if len(sys.argv) != 2:
        sys.exit(f"usage: python -m {module} DIRECTORY")
    for file_name, schema in files.items():
        Path(sys.argv[1], file_name).write_text(json.dumps(schema, indent=2) + "\n")


if __name__ == "__main__":
    write_schemas("truedraw.records", schemas())
