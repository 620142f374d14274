"""Simulated logs of several days from four hosts, which start on a Monday."""

from collections import Counter, defaultdict
from datetime import date, timedelta
from functools import cache

import numpy as np
import orjson

from truedraw import PlackettLuce
from truedraw_audit.simulation import World

TARGET = "new=plackett-luce:temperature=0.5"


def serve_days(day_count, rows_per_day=500, slots=1, **world_options):
    world_options = {"candidates": 4, "click_rate": 0.3, "old_noise": 0.5, **world_options}
    return World(n=day_count * rows_per_day, days=day_count, **world_options).serve(PlackettLuce(1.0), slots=slots)


@cache
def get_first_day():
    return date.fromisoformat(str(serve_days(1, 10).times.min().astype("datetime64[D]")))


def get_day(index):
    return get_first_day() + timedelta(days=index)


def get_day_indices(log):
    return (log.times.astype("datetime64[D]") - np.datetime64(get_first_day())).astype(int)


def build_records(log):
    """Return the records in time order, dealt to four producers. There is no close record."""
    records = sorted((record for record in log.records() if record["type"] != "close"), key=lambda r: r["timestamp"])
    counts = Counter()
    for index, record in enumerate(records):
        producer = f"host-{index % 4}/0123"
        record.update(producer=producer, seq=counts[producer, record["type"]])
        counts[producer, record["type"]] += 1
    return records


def get_partition_name(record):
    return f"day={record['timestamp'][:10]}/{record['producer'][:6]}.jsonl"


def write_files(directory, records, get_name=get_partition_name):
    lines_by_name = defaultdict(list)
    for record in records:
        lines_by_name[get_name(record)].append(orjson.dumps(record) + b"\n")
    for name, lines in lines_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"".join(lines))
    return directory


def get_problems(result):
    """Return the codes of each day that has a warning or a failure, by day index and status."""
    return {
        ((day.day - get_first_day()).days, day.verdict): {f.code for f in day.findings if f.status == day.verdict}
        for day in result.days
        if day.verdict != "pass"
    }
