"""The labels of Vowpal Wabbit's JSON events: each slot's chosen action, distribution and reward."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Floats, Mask
from truedraw_audit.readers.column_reader import ColumnReader
from truedraw_audit.readers.converters import ids, json
from truedraw_audit.readers.converters.arrays import (
    ConvertedColumn,
    Integers,
    build_lists,
    get_lengths,
    get_parent_indices,
    get_valid_mask,
    reduce_any_by_list,
    set_null,
    to_floats,
    to_mask,
)
from truedraw_audit.readers.converters.duckdb_functions import evaluate_expression

# Vowpal Wabbit matches these keys in any letter case. A reader's key is one of these, followed by `/` and the spelling
# if a file has several.
LABEL_KEYS = ("_label_cost", "_label_probability", "_label_action", "_labelindex")
_NESTED_KINDS: dict[str, json.Kind] = dict.fromkeys((*LABEL_KEYS, "_label", "_original_label_cost", "_a", "_p"), "text")
# In `_label`, as an object or as the text `action:cost:probability`.
_LABEL_PROPERTY_PATTERNS = {
    "_label_action": r'(?i)"action"\s*:\s*(?P<member>[^,}\s]+)|^(?:[^{]*\s)?(?P<part>\d+):[^\s:]+:[^\s:]+',
    "_label_cost": r'(?i)"cost"\s*:\s*(?P<member>[^,}\s]+)|^(?:[^{]*\s)?\d+:(?P<part>[^\s:]+):[^\s:]+',
    "_label_probability": r'(?i)"probability"\s*:\s*(?P<member>[^,}\s]+)|^(?:[^{]*\s)?\d+:[^\s:]+:(?P<part>[^\s:]+)',
}


@dataclass(frozen=True, eq=False)
class Slots:
    """The slots of some events. `counts` has one element for each event, and the other fields one for each slot."""

    counts: Integers
    rewards: Floats
    # Actions are indices, from 0, into the event's `_multi`.
    chosen_indices: Floats
    # Lists of the eligible actions, and aligned lists of their probabilities.
    actions: pa.Array
    probabilities: pa.Array
    # The chosen action's probability where the rest of the distribution is not logged, and NaN elsewhere.
    lean_propensities: Floats


class _Distributions(NamedTuple):
    # Aligned lists, which are empty in a rejected row.
    actions: pa.Array
    probabilities: pa.Array
    first_actions: Floats
    # The probability of a list's only action if it is below 1, and NaN otherwise.
    lean_propensities: Floats


class _Labels(NamedTuple):
    # Each has shape (events,), and is NaN where the value is absent.
    costs: Floats
    probabilities: Floats
    indices: Floats


def has_value(rows: ColumnReader, key: str) -> Mask:
    return get_valid_mask(rows.read_raw(key))


def read_json_text(rows: ColumnReader, key: str) -> pa.Array:
    return ids.convert_to_text(rows.read_raw(key)).values


def read_context_text(rows: ColumnReader) -> pa.Array:
    """Return `c`, or for `--json` events an object that holds their top-level `_multi`."""
    actions = read_json_text(rows, "_multi")
    if actions.null_count == len(actions):
        return read_json_text(rows, "c")
    return pc.coalesce(read_json_text(rows, "c"), pc.binary_join_element_wise('{"_multi":', actions, "}", ""))


def read_single_slots(rows: ColumnReader) -> Slots:
    """Read events that have one label."""
    labels = _read_event_labels(rows)
    _validate_costs(rows, labels.costs)
    actions = _read_number_lists(rows, "a")
    probabilities = pc.coalesce(_read_number_lists(rows, "p"), _read_number_lists(rows, "_p"))
    is_label_only = get_lengths(actions) == 0
    only_probabilities = _get_first_elements(probabilities, get_lengths(probabilities) == 1)
    label_propensities = _coalesce(only_probabilities, labels.probabilities)
    rows.reject(is_label_only & np.isnan(label_propensities), "no a and p, and no _label_probability")
    # One of Vowpal Wabbit's converters multiplies `_label_probability` by 1 - pdrop, and others don't.
    has_pdrop = to_floats(rows.read_finite("pdrop")) > 0
    rows.reject(is_label_only & np.isnan(only_probabilities) & has_pdrop, "_label_probability is ambiguous with pdrop")

    distributions = _validate_distributions(rows, actions, set_null(probabilities, is_label_only), "a and p")
    action_counts = get_lengths(distributions.actions)
    action_numbers = to_floats(distributions.actions.flatten())
    # Actions are numbered from 1, but some writers number them from 0.
    is_one_based = ~reduce_any_by_list(action_counts, action_numbers == 0)
    first_indices = distributions.first_actions - is_one_based
    chosen_indices = _coalesce(_read_label_property(rows, "_labelindex"), first_indices, labels.indices)
    rows.reject(
        ~np.isnan(distributions.lean_propensities) & (chosen_indices != first_indices),
        "the chosen action is not among the actions",
    )
    return Slots(
        counts=np.ones(len(rows), np.int64),
        rewards=_negate(labels.costs),
        chosen_indices=chosen_indices,
        actions=build_lists(action_counts, pa.array(action_numbers - np.repeat(is_one_based, action_counts))),
        probabilities=distributions.probabilities,
        lean_propensities=np.where(is_label_only, label_propensities, distributions.lean_propensities),
    )


def read_ranked_slots(rows: ColumnReader) -> Slots:
    """Read events that have a label for each slot, in `_outcomes` or, for `--json`, in `_slots`."""
    texts = pc.coalesce(read_json_text(rows, "_outcomes"), read_json_text(rows, "_slots"))
    slot_counts, slot_rows = _read_nested_objects(
        rows, evaluate_expression("""try(from_json(x, '["VARCHAR"]'))""", texts)
    )
    costs = _read_label_property(slot_rows, "_label_cost")
    rows.abort_if(
        ~np.isnan(_read_label_property(rows, "_label_cost"))
        & ~reduce_any_by_list(slot_counts, has_value(slot_rows, "_label_cost"))
        & (slot_counts > 0),
        "slates with one reward and separate actions for each slot can't be audited; truedraw evaluates rankings "
        "of one list of items",
    )
    _validate_costs(slot_rows, costs)
    actions = _read_number_lists(slot_rows, "_a")
    slot_rows.reject(get_lengths(actions) == 0, "no _a")
    distributions = _validate_distributions(slot_rows, actions, _read_number_lists(slot_rows, "_p"), "_a and _p")
    rows.reject(
        (slot_counts == 0) | reduce_any_by_list(slot_counts, ~slot_rows.valid_mask),
        "a slot lacks its cost, actions or probabilities",
    )
    return Slots(
        counts=slot_counts,
        rewards=_negate(costs),
        chosen_indices=distributions.first_actions,
        actions=distributions.actions,
        probabilities=distributions.probabilities,
        lean_propensities=distributions.lean_propensities,
    )


def _read_event_labels(rows: ColumnReader) -> _Labels:
    """Read each event's top-level label or, if it has none, the label of one action in `_multi`."""
    costs = _read_label_property(rows, "_label_cost").copy()
    probabilities = _read_label_property(rows, "_label_probability").copy()
    indices = _read_label_property(rows, "_label_action") - 1
    if (is_unlabeled := np.isnan(costs)).any():
        contexts = set_null(read_context_text(rows), ~is_unlabeled)
        action_lists = evaluate_expression("""try(from_json(x, '{"_multi": ["VARCHAR"]}'))._multi""", contexts)
        action_counts, action_rows = _read_nested_objects(rows, action_lists)
        action_costs = _read_label_property(action_rows, "_label_cost")
        labeled_indices = np.flatnonzero(~np.isnan(action_costs))
        event_indices = get_parent_indices(action_counts)[labeled_indices]
        rows.reject(np.bincount(event_indices, minlength=len(rows)) > 1, "several actions have a label")
        costs[event_indices] = action_costs[labeled_indices]
        probabilities[event_indices] = _read_label_property(action_rows, "_label_probability")[labeled_indices]
        indices[event_indices] = labeled_indices - (action_counts.cumsum() - action_counts)[event_indices]
    return _Labels(costs, probabilities, indices)


def _read_nested_objects(rows: ColumnReader, lists: pa.Array) -> tuple[Integers, ColumnReader]:
    """Return the length of each list of JSON objects, and a reader of the labels of all the objects."""
    counts = get_lengths(lists)
    columns = json.parse_objects(pc.ascii_lower(lists.flatten()), _NESTED_KINDS).fields
    return counts, ColumnReader(columns, np.repeat(rows.locations, counts), rows.value_format)


def _read_label_property(rows: ColumnReader, key: str) -> Floats:
    """Return the value of `key`, one of `LABEL_KEYS`, from any of its spellings or from `_label`."""
    alternatives = [np.full(len(rows), np.nan)]
    alternatives += [to_floats(rows.read_finite(variant)) for variant in rows.list_keys(key)]
    if key in _LABEL_PROPERTY_PATTERNS and has_value(rows, "_label").any():
        member, part = pc.extract_regex(read_json_text(rows, "_label"), _LABEL_PROPERTY_PATTERNS[key]).flatten()
        values = to_floats(evaluate_expression("try_cast(x AS DOUBLE)", pc.binary_join_element_wise(member, part, "")))
        alternatives.append(np.where(np.isfinite(values), values, np.nan))
    return _coalesce(*alternatives)


def _coalesce(first: Floats, *alternatives: Floats) -> Floats:
    """Return the first value that is not NaN at each index."""
    for values in alternatives:
        first = np.where(np.isnan(first), values, first)
    return first


def _negate(costs: Floats) -> Floats:
    # Unlike unary minus, subtraction does not turn a cost of 0 into -0.0.
    return 0.0 - costs


def _validate_costs(rows: ColumnReader, costs: Floats) -> None:
    rows.reject(np.isnan(costs), "no _label_cost")
    original_costs = to_floats(rows.read_finite("_original_label_cost"))
    rows.abort_if(
        np.abs(costs - original_costs) > 1e-6 * np.abs(costs),
        "this log is from apprentice mode, where the logged action is not the one served, so no estimate is valid; "
        "use a log from online mode",
    )


def _read_number_lists(rows: ColumnReader, key: str) -> pa.Array:
    """Read lists of numbers. Vowpal Wabbit reads a scalar as a list of one."""
    return rows.read_converted(key, _convert_number_lists, "a list of numbers", pa.list_(pa.float64()))


def _convert_number_lists(column: pa.Array) -> ConvertedColumn:
    texts = ids.convert_to_text(column).values
    if not (is_json_list := to_mask(pc.starts_with(texts, "["))).all():
        texts = pc.if_else(is_json_list, texts, pc.binary_join_element_wise("[", texts, "]", ""))
    return json.parse_lists(texts, "numbers")


def _get_first_elements(lists: pa.Array, mask: Mask) -> Floats:
    """Return the first element of each list in `mask`, and NaN for the other lists."""
    lengths = get_lengths(lists)
    return to_floats(lists.flatten().take(pa.array(lengths.cumsum() - lengths, mask=~mask)))


def _validate_distributions(
    rows: ColumnReader, actions: pa.Array, probabilities: pa.Array, keys: str
) -> _Distributions:
    rows.reject(get_lengths(actions) != get_lengths(probabilities), f"{keys} differ in length")
    lengths = get_lengths(actions) * rows.valid_mask
    actions = build_lists(lengths, actions.filter(rows.valid_mask).flatten())
    probabilities = build_lists(lengths, probabilities.filter(rows.valid_mask).flatten())
    only_probabilities = _get_first_elements(probabilities, lengths == 1)
    return _Distributions(
        actions=actions,
        probabilities=probabilities,
        first_actions=_get_first_elements(actions, lengths > 0),
        lean_propensities=np.where(only_probabilities < 1 - 1e-5, only_probabilities, np.nan),
    )
