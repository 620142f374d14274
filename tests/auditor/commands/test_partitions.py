import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from truedraw import Softmax
from truedraw_audit import audit
from truedraw_audit.simulation import World


@pytest.mark.parametrize(("key", "start"), [("dt", 0), ("run", 0), ("day", 8)])
def test_date_partitions_can_be_filtered_and_raise_no_finding(tmp_path, key, start):
    log = World(1, n=4_000, click_rate=0.2).serve(Softmax(1.0))
    records = log.table()
    days = pc.utf8_slice_codeunits(records["timestamp"].cast("string"), start, 10)
    for day in set(days.to_pylist()):
        directory = tmp_path / f"{key}={day}"
        directory.mkdir()
        pq.write_table(records.filter(pc.equal(days, day)), directory / "part.parquet")

    assert audit(tmp_path).verdict == "pass"
    one_day = audit(tmp_path, where={f"context.{key}": "2025-03-04"[start:]})
    assert one_day.log.rows == (log.times.astype("datetime64[D]").astype(str) == "2025-03-04").sum()
