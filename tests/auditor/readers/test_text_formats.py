"""Every dialect of a text format gives the same rows, or an error that names the option that resolves it."""

from datetime import UTC, datetime

import pytest

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.source_protocol import Dialect

CSV = "item_id,propensity,reward\ncafé,0.25,1\nb,0.5,0\n"
JSON = '{"item_id":"café","propensity":0.25,"reward":1}\n{"item_id":"b","propensity":0.5,"reward":0}\n'
ARRAY = "[" + JSON.replace("}\n{", "},\n{") + "]"
EXPECTED = [
    {"items": ["café"], "propensities": [0.25], "rewards": [1.0]},
    {"items": ["b"], "propensities": [0.5], "rewards": [0.0]},
]
EXPECTED_TIME = datetime(2026, 3, 14, 12, 30, tzinfo=UTC)


@pytest.mark.parametrize("size", [7, 2**20])
@pytest.mark.parametrize(
    ("content", "lines"),
    [
        *((CSV.replace(",", mark), [2, 3]) for mark in ("\t", "|", ", ")),
        *((CSV.replace("\n", end), [2, 3]) for end in ("\r\n", "\r", ",\n")),
        *((CSV.encode(encoding), [2, 3]) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        *((text.encode(encoding), [1, 2]) for encoding in ("utf-8-sig", "utf-16") for text in (JSON, ARRAY)),
        *((JSON.replace("\n", end), [1, 2]) for end in ("\r\n", "\r")),
        (CSV.rstrip(), [2, 3]),
        (JSON.rstrip(), [1, 2]),
        ("\n" + JSON.replace("\n", "\n \n"), [2, 4]),
        (JSON.replace('{"', '{\n  "'), [1, 2]),
        ("sep=;\nExport, March;;\n;;\nItem ID;Propensity;Reward\ncafé;0,25;WAHR\n;;\nb;50%;falsch\n", [5, 7]),
        ('"item_id", "propensity", "reward"\n"café", "0,25", "1"\n"b", "0,5", "0"\n', [2, 3]),
        ("item_id,propensity,reward\ncafé,0.25,1,\nb,0.5,0,\n", [2, 3]),
        ("item_id,propensity,reward\ncafé,0.25,1\n\ufeffitem_id,propensity,reward\nb,0.5,0\n", [2, 4]),
        ('item_id,note,propensity,reward\ncafé,"one,\n""two""\nthree",0.25,1\nb,5" disk,0.5,0\n', [2, 5]),
    ],
)
def test_dialect_variants_give_the_same_rows(read, write, content, lines, size):
    result = read(write(content), size=size)
    assert (result["decisions"], result.get_line_numbers(), result["rejected"]) == (EXPECTED, lines, [])


def test_json_that_is_not_unicode_requires_the_encoding_option(read, write):
    path = write(JSON.encode("cp1252"))
    assert "--encoding" in read(path)["rejected"][0]["reason"]
    assert read(path, dialect=Dialect(encoding="cp1252"))["decisions"] == EXPECTED


@pytest.mark.parametrize("size", [7, 2**20])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (r'"{\"a\":\"b\",\"c\":1}"', '{"a":"b","c":1}'),
        (r'"5\" disk"', '5" disk'),
        (r'"5\""', '5"'),
        (r'"a\",b"', 'a",b'),
        (r'"\"a\\b\\"', '"a\\b\\'),
        ('"a\\"b\\"\nc"', 'a"b" c'),
        # These are valid standard CSV, in which a backslash is literal.
        ('"C:\\"', "C:\\"),
        (r'"a\""b"', 'a\\"b'),
    ],
)
def test_quotes_may_be_escaped_with_backslashes(read, write, cell, expected, size):
    result = read(write(["propensity,item_id,reward", "0.5,a,0", *[f"0.5,{cell},1"] * 3, '0.5,"b""",0']), size=size)
    assert result.get_column("items") == [["a"], *[[expected]] * 3, ['b"']]


@pytest.mark.parametrize("prefix", [b"", b"\n"])
def test_truncated_character_does_not_change_the_encoding_of_json(read, write, prefix):
    truncated_line = JSON.encode().partition(b"\xa9")[0] + b"\n"
    result = read(write(prefix + truncated_line + JSON.encode()))
    assert (result["decisions"], result.get_line_numbers("rejected")) == (EXPECTED, [1 + len(prefix)])


def test_utf8_after_a_long_ascii_head_is_decoded(read, write):
    path = write("item_id,propensity,reward\n" + "b,0.5,0\n" * 9_000 + "café,0.25,1\n")
    assert read(path)["decisions"][-1] == EXPECTED[0]


def write_rewards_file(write, cells, column="value"):
    if column == "value":
        return write(["request_id\tvalue", *(f"r\t{cell}" for cell in cells)])
    return write([f"request_id\t{column}\tvalue", *(f"r\t{cell}\t1" for cell in cells)])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,250.5", "1,250", "1.250", "$3", "(2.5)", "−1", "1e-3"], [1250.5, 1250, 1.25, 3, -2.5, -1, 0.001]),
        (["1.250,5", "1,250", "1.250", "1 250,5 €", "2,5E-1"], [1250.5, 1.25, 1250, 1250.5, 0.25]),
        (["1'250", "1,234,567", "12,34,567", "2.5-"], [1250, 1234567, 1234567, -2.5]),
    ],
)
def test_decimal_mark_is_inferred_from_other_numbers(read, write, cells, values):
    assert read(write_rewards_file(write, cells), "rewards", size=10).get_column("value", "rewards") == values


def test_ambiguous_number_requires_the_decimal_option(read, write):
    path = write_rewards_file(write, ["3", "1,250"])
    with pytest.raises(AuditError, match=r"log:3: value .*--decimal"):
        read(path, "rewards")
    for mark, value in ((".", 1250), (",", 1.25)):
        assert read(path, "rewards", dialect=Dialect(decimal=mark)).get_column("value", "rewards") == [3, value]


def test_decimal_option_does_not_apply_to_json_numbers(read, write):
    path = write([{"request_id": 1, "value": 1.125}])
    assert read(path, "rewards", dialect=Dialect(decimal=",")).get_column("value", "rewards") == [1.125]


@pytest.mark.parametrize("invalid_cells", [[], ["?"]], ids=["all valid", "one invalid"])
@pytest.mark.parametrize(
    "cell",
    [
        *("2026-03-14T12:30:00Z", "2026-03-14 12:30", "2026-03-14T14:30+02:00", "2026-03-14 07:30:00 -0500"),
        *("2026-03-14 12:30:00 UTC", "2026-03-14T12:30:00.0000000", "2026/03/14 12:30", "14.03.2026 12:30"),
        *("14/03/26 12:30", "3/14/2026 12:30:00 PM", "14-Mar-2026 12:30", "March 14, 2026 12:30 PM"),
        *("Sat, 14 Mar 2026 12:30:00 GMT", "1773491400", "1773491400.0", "1773491400000", "1773491400000000000"),
        "20260314123000",
    ],
)
def test_timestamps_are_converted_to_utc(read, write, cell, invalid_cells):
    result = read(write_rewards_file(write, [cell] * 12 + invalid_cells, "timestamp"), "rewards")
    assert result.get_column("timestamp", "rewards") == [EXPECTED_TIME] * 12
    assert len(result["rejected"]) == len(invalid_cells)


def test_date_order_is_inferred_from_other_dates(read, write):
    result = read(write_rewards_file(write, ["01/02/2026", "13/02/2026"], "timestamp"), "rewards", size=10)
    assert [time.month for time in result.get_column("timestamp", "rewards")] == [2, 2]


@pytest.mark.parametrize(
    ("cell", "time_format", "expected"),
    [
        ("01/02/2026", "%m/%d/%Y", datetime(2026, 1, 2, tzinfo=UTC)),
        ("01/02/26", "%d/%m/%y", datetime(2026, 2, 1, tzinfo=UTC)),
        ("46095.5208333333", "excel", EXPECTED_TIME),
        ("45000", "%s", datetime(1970, 1, 1, 12, 30, tzinfo=UTC)),
    ],
)
def test_ambiguous_timestamp_requires_the_time_format_option(read, write, cell, time_format, expected):
    path = write_rewards_file(write, [cell], "timestamp")
    with pytest.raises(AuditError, match=r"log:2: timestamp .*--time-format"):
        read(path, "rewards")
    assert read(path, "rewards", dialect=Dialect(time_format=time_format)).get_column("timestamp", "rewards") == [
        expected
    ]


@pytest.mark.parametrize("cell", ["2026-13-01", "1.77E+12", "infinity", "-5", "12:30", "2026-03-14 12:30:00 Mars"])
def test_invalid_timestamp_is_rejected_and_not_read_as_null(read, write, cell):
    assert read(write_rewards_file(write, ["2026-03-14", cell, ""], "timestamp"), "rewards").get_line_numbers(
        "rejected"
    ) == [3]


def test_invalid_time_format_is_rejected(read, write):
    with pytest.raises(AuditError, match="not a strptime format"):
        read(write_rewards_file(write, ["1"], "timestamp"), "rewards", dialect=Dialect(time_format="%Q'"))
