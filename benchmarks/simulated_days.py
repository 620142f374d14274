"""Write independent days of a log and of a target's scores as Parquet, with no Python object for each candidate."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from truedraw import Softmax
from truedraw_audit.simulation import World

ROW_GROUP_SIZE = 100_000
_SAMPLE_ROW_COUNT = 1_000


def to_lists(matrix: np.ndarray, value_type: pa.DataType) -> pa.Array:
    offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, pa.array(matrix.ravel(), value_type))


def build_records(template: pa.Table, record_type: str, columns: dict[str, object], row_count: int) -> pa.Table:
    """Return records of one type, with `columns` and otherwise the values of the first such record in `template`."""
    record = template.filter(pc.field("type") == record_type).slice(0, 1)
    repeated = {name: pa.repeat(record[name][0], row_count) for name in record.column_names if name not in columns}
    return pa.table(repeated | columns).select(template.column_names).cast(template.schema)


def write_day(log_path: Path, scores_path: Path, day_index: int, row_count: int) -> None:
    """Write `row_count` decisions of 20 candidates. Each day has its own seed, request ids and producer."""
    world = World(day_index, n=row_count, candidates=20, catalogue=1_000, users=row_count // 10, days=1)
    log = world.serve(Softmax(1.0))
    template = log.take(slice(_SAMPLE_ROW_COUNT)).table()
    time_offset = np.timedelta64(day_index, "D")
    request_ids = pa.array(log.request_ids)
    candidates = to_lists(log.candidates, pa.string())
    items = log.items
    decisions = {
        "timestamp": log.times + time_offset,
        "request_id": request_ids,
        "user_id": log.user_ids,
        "candidates": candidates,
        "scores": to_lists(log.scores, pa.float64()),
        "items": to_lists(items, pa.string()),
        "propensities": to_lists(log.propensities, pa.float64()),
        "context": pa.StructArray.from_arrays([pa.array(log.countries)], ["country"]),
        "seed": [f"{seed:016x}" for seed in log.seeds.tolist()],
        "seq": np.arange(row_count),
    }
    rewarded_rows = np.flatnonzero(log.rewards)
    rewarded_rows = rewarded_rows[np.argsort(log.reward_times[rewarded_rows, 0])]
    rewards = {
        "timestamp": log.reward_times[rewarded_rows, 0] + time_offset,
        "request_id": request_ids.take(rewarded_rows),
        "item": items[rewarded_rows, 0],
        "seq": np.arange(len(rewarded_rows)),
    }
    close = {
        "timestamp": log.reward_times.max(axis=0) + time_offset,
        "counts": [{"decision": row_count, "served": 0, "reward": len(rewarded_rows)}],
    }
    records = [
        build_records(template, "decision", decisions, row_count),
        build_records(template, "reward", rewards, len(rewarded_rows)),
        build_records(template, "close", close, row_count=1),
    ]
    scores = {"request_id": request_ids, "candidates": candidates, "scores": to_lists(world.new_scores, pa.float64())}
    for path, table in ((log_path, pa.concat_tables(records)), (scores_path, pa.table(scores))):
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, row_group_size=ROW_GROUP_SIZE)
