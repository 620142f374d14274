"""Times each reader on one core, from bytes to canonical tables.

python benchmarks/readers.py [--rows 1000000] [NAME ...]
"""

import argparse
import gzip
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import deltalake
import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.orc
import pyarrow.parquet

from truedraw_audit.core.locations import Locator
from truedraw_audit.core.source_protocol import Dialect, Projection, Source
from truedraw_audit.readers import open_log, open_scores

CANDIDATE_COUNT = 20
CHUNK_BYTES = 2**24
LOG_TIME = "2027-01-04T17:00:00.123456789Z"


class InputFactory:
    """Each `create_NAME` method writes one input, and returns the source to pass to the reader."""

    def __init__(self, directory: Path, row_count: int) -> None:
        self.directory = directory
        self.row_count = row_count
        self.rng = np.random.default_rng(0)

    def _write_lines(self, name: str, objects: Iterator[dict[str, object]]) -> Path:
        path = self.directory / name
        if not path.exists():
            with path.open("wb") as file:
                file.writelines(orjson.dumps(value) + b"\n" for value in objects)
        return path

    def _iter_requests(self) -> Iterator[dict[str, object]]:
        for row in range(self.row_count):
            first = int(self.rng.integers(1_000))
            candidates = [f"item-{first + offset}" for offset in range(CANDIDATE_COUNT)]
            yield {
                "request_id": f"r{row}",
                "candidates": candidates,
                "scores": self.rng.random(CANDIDATE_COUNT).tolist(),
            }

    def _convert_to_parquet(self, lines: Path) -> Path:
        path = lines.with_suffix(".parquet")
        pyarrow.parquet.write_table(pyarrow.json.read_json(lines), path, row_group_size=20_000)
        return path

    def create_records(self) -> Path:
        shared = {"v": 1, "type": "decision", "surface": "home", "model_version": "m1", "producer": "5c1e0b7a"}
        shared |= {
            "policy": {"kind": "softmax", "temperature": 0.5},
            "n_eligible": CANDIDATE_COUNT,
            "slots": 1,
            "draw": 1,
        }
        shared |= {"items": ["item-1"], "propensities": [1 / 19], "timestamp": "2027-01-04T17:00:00.123456Z"}
        return self._write_lines(
            "records.jsonl",
            (
                shared
                | request
                | {"user_id": f"u{n % 9_999}", "context": {"tier": n % 5}, "seed": f"{n:016x}", "seq": n}
                for n, request in enumerate(self._iter_requests())
            ),
        )

    def create_records_gzip(self) -> Path:
        path = self.directory / "records.jsonl.gz"
        path.write_bytes(gzip.compress(self.create_records().read_bytes(), 1))
        return path

    def _wrap_records(self, name: str, wrap: Callable[[bytes], bytes]) -> Path:
        path = self.directory / name
        with self.create_records().open("rb") as records, path.open("wb") as file:
            file.writelines(map(wrap, records))
        return path

    def create_records_docker(self) -> Path:
        return self._wrap_records(
            "docker.log",
            lambda line: orjson.dumps({"log": line.decode(), "stream": "stdout", "time": LOG_TIME}) + b"\n",
        )

    def create_records_cri(self) -> Path:
        return self._wrap_records("cri.log", lambda line: f"{LOG_TIME} stdout F ".encode() + line)

    def create_records_prefixed(self) -> Path:
        return self._wrap_records("prefixed.log", lambda line: f"{LOG_TIME} ".encode() + line)

    def create_records_nested(self) -> Path:
        prefix = f'{{"severity":"INFO","timestamp":"{LOG_TIME}","jsonPayload":'.encode()
        return self._wrap_records("nested.jsonl", lambda line: prefix + line[:-1] + b"}\n")

    def create_records_quoted(self) -> Path:
        envelope = {"topic": "decisions", "partition": 0, "offset": 1}
        return self._wrap_records(
            "kcat.jsonl", lambda line: orjson.dumps(envelope | {"payload": line[:-1].decode()}) + b"\n"
        )

    def create_records_undelimited(self) -> Path:
        return self._wrap_records("firehose", lambda line: line[:-1])

    def create_records_with_other_output(self) -> Path:
        return self._wrap_records("stdout.log", lambda line: b'INFO: "GET /recommend HTTP/1.1" 200 OK\n' + line)

    def create_records_parquet(self) -> Path:
        return self._convert_to_parquet(self.create_records())

    def create_records_in_5000_files(self) -> Path:
        directory = self.directory / "parts"
        directory.mkdir()
        lines = self.create_records().read_bytes().splitlines(keepends=True)
        for part in range(5_000):
            (directory / f"{part}.jsonl").write_bytes(b"".join(lines[part::5_000]))
        return directory

    def create_scores(self) -> Path:
        return self._write_lines("scores.jsonl", self._iter_requests())

    def create_scores_parquet(self) -> Path:
        return self._convert_to_parquet(self.create_scores())

    def create_dsjson(self) -> Path:
        actions = [{"_tag": f"item-{index}", "i": {"id": index}} for index in range(CANDIDATE_COUNT)]
        event = {
            "_label_cost": -1,
            "_labelIndex": 0,
            "a": list(range(1, CANDIDATE_COUNT + 1)),
            "p": [0.05] * CANDIDATE_COUNT,
        }
        return self._write_lines(
            "ds.json",
            (event | {"EventId": f"r{n}", "c": {"User": {"id": n}, "_multi": actions}} for n in range(self.row_count)),
        )

    def create_vw_json(self) -> Path:
        actions = [{"i": {"id": index}} for index in range(CANDIDATE_COUNT)]
        event = {"_labelIndex": 0, "_label_Cost": -1, "_label_Probability": 0.05, "_multi": actions}
        return self._write_lines("vw.json", (event | {"User": {"id": index}} for index in range(self.row_count)))

    def create_vw_cb(self) -> Path:
        path = self.directory / "cb.vw"
        rows = self.create_flat_dataframe().itertuples()
        path.write_text("".join(f"{row.item_id + 1}:{-int(row.reward)}:{row.propensity} | hour:9\n" for row in rows))
        return path

    def create_vw_cb_adf(self) -> Path:
        path = self.directory / "cb_adf.vw"
        action_lines = "".join(f"|Action id={index}\n" for index in range(CANDIDATE_COUNT))
        with path.open("w") as file:
            file.writelines(f"shared |User id={index}\n0:-1:0.05 {action_lines}\n" for index in range(self.row_count))
        return path

    @cache  # noqa: B019
    def create_flat_dataframe(self) -> pd.DataFrame:
        columns = {
            "item_id": self.rng.integers(CANDIDATE_COUNT, size=self.row_count),
            "propensity": self.rng.random(self.row_count),
        }
        return pd.DataFrame(
            {"request_id": np.arange(self.row_count), **columns, "reward": self.rng.random(self.row_count) < 0.1}
        )

    def _write_flat(self, name: str, write: Callable[[pd.DataFrame, Path], object]) -> Path:
        write(self.create_flat_dataframe().astype({"reward": int}), self.directory / name)
        return self.directory / name

    def create_flat_csv(self) -> Path:
        return self._write_flat("flat.csv", lambda frame, path: frame.to_csv(path, index=False))

    def create_flat_csv_decimal_commas(self) -> Path:
        return self._write_flat("commas.csv", lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","))

    def create_flat_json_lines(self) -> Path:
        return self._write_flat("flat.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True))

    def create_flat_json_array(self) -> Path:
        return self._write_flat("flat.json", lambda frame, path: frame.to_json(path, orient="records"))

    def create_flat_parquet(self) -> Path:
        return self._write_flat("flat.parquet", pd.DataFrame.to_parquet)

    def create_flat_csv_backslash_escapes(self) -> Path:
        def write_csv(frame: pd.DataFrame, path: Path) -> None:
            frame = frame.assign(context='{"country":"DE","device":"phone"}')
            frame.to_csv(path, index=False, doublequote=False, escapechar="\\")

        return self._write_flat("spark.csv", write_csv)

    def create_flat_orc(self) -> Path:
        return self._write_flat("flat.orc", lambda frame, path: pyarrow.orc.write_table(pa.table(frame), path))

    def create_flat_delta(self) -> Path:
        return self._write_flat("delta", lambda frame, path: deltalake.write_deltalake(path, pa.table(frame)))

    def create_flat_arrow(self) -> Path:
        return self._write_flat("flat.arrow", pd.DataFrame.to_feather)


def open_input(name: str, source: object) -> Source:
    return open_scores(source, Dialect()) if name.startswith("scores") else open_log(source, Projection(), Dialect())


def measure_cpu_seconds(name: str, source: object, row_count: int) -> tuple[float, float]:
    """Return the total CPU time, and the part of it that runs in the driver and can't be parallelized."""
    start_time = time.process_time()
    worker_seconds = 0.0
    read_count = 0
    for chunk in open_input(name, source).iter_chunks(CHUNK_BYTES, Locator()):
        chunk_start_time = time.process_time()
        tables = chunk.read()
        worker_seconds += time.process_time() - chunk_start_time
        read_count += len(tables.decisions or tables.scores or ())
    if read_count != row_count:
        raise SystemExit(f"{name}: read {read_count} of {row_count} rows")
    total_seconds = time.process_time() - start_time
    return total_seconds, total_seconds - worker_seconds


def main() -> None:
    all_names = [name.removeprefix("create_") for name in vars(InputFactory) if name.startswith("create_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("names", nargs="*", help=", ".join(all_names))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        factory = InputFactory(Path(directory), arguments.rows)
        sources = {name: getattr(factory, f"create_{name}")() for name in arguments.names or all_names}
        timings: dict[str, list[tuple[float, float]]] = {name: [] for name in sources}
        # Interleaved, so that a change in the machine's load affects all readers alike.
        for _ in range(arguments.repeats):
            for name, source in sources.items():
                timings[name].append(measure_cpu_seconds(name, source, arguments.rows))
    print(f"{'minimum CPU seconds':<30}{'total':>8}{'driver':>8}{'µs/row':>10}")
    for name, samples in timings.items():
        total_seconds, driver_seconds = min(samples)
        print(f"{name:<30}{total_seconds:>8.3f}{driver_seconds:>8.3f}{total_seconds / arguments.rows * 1e6:>10.2f}")


if __name__ == "__main__":
    main()
