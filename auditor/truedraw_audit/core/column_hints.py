"""Column names that suggest a role without establishing it, and the limits shared by the tests of such columns."""

import re

# Fewer distinct values describe a segment of the traffic, not a unit of randomization.
MIN_CLUSTER_COUNT = 30
# More distinct values describe a measurement, not a sampling rate or an event type.
MAX_LEVEL_COUNT = 64
MAX_POSITION = 100

# `rank` may be the model's rank of the item, and `subject` the subject of an email.
POSITION_NAMES = re.compile(r"(display|item|list|shown|result)?(rank|slot|pos|position)(index|idx|number|num|id)?")
UNIT_NAMES = re.compile(
    r"(subject|user|visitor|customer|member|account|anonymous|distinct|client|device|cookie|userpseudo)(id|key)?|uid"
)
ITEM_ATTRIBUTE_NAMES = re.compile(r"(item|action|arm|product|creative|ad|article|sku).*|.*(price|score|stock|title).*")
POLICY_SETTING_NAMES = re.compile(r"eps|tau|.*(epsilon|temp|explor).*")
SAMPLING_NAMES = re.compile(r".*(sampl|keep|inclusion).*(rate|weight|wt|prob|frac|factor|ratio|pct|percent).*")
COUNT_NAMES = re.compile(
    r"(row|event|impression)?(count|cnt)s?|(n|num|total)?(impression|imp|row|event|trial)s|n|freq(uency)?"
)
WEIGHT_NAMES = re.compile(r"(row|example|instance|record|obs|case)?(weights?|wt)|w")


def match_name(pattern: re.Pattern[str], name: str) -> bool:
    """Return whether `pattern` matches all of `name`, ignoring case and separators."""
    return pattern.fullmatch(re.sub(r"[\W_]", "", name).casefold()) is not None


def is_hinted_name(name: str) -> bool:
    return any(
        match_name(pattern, name) for pattern in (POSITION_NAMES, UNIT_NAMES, SAMPLING_NAMES, WEIGHT_NAMES, COUNT_NAMES)
    )
