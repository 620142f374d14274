import pytest

from truedraw_audit.core.errors import AuditError

CB_ADF = """\
shared |User city=Oslo new |Time hour:9
|Action id=a
7:-1:0.25 |Action id=b
|Action id=c

shared |User city=Rome
0:0.5:1e-1 |Action id=a
|Action id=b
"""
CB_ADF_DECISIONS = [
    {"items": ["1"], "propensities": [0.25], "rewards": [1.0], "n_eligible": 3},
    {"items": ["0"], "propensities": [0.1], "rewards": [-0.5], "n_eligible": 2},
]


@pytest.mark.parametrize("size", [10, 2**20])
@pytest.mark.parametrize(
    "line",
    [
        "3:-2:0.25 | a b:2",
        "3:-2.0:.25 |User a=x,y;z |Other b",
        "1 2:0.5 3:-2:0.25 4 | a",
        "3:-2:0.25 'tag:1:1 | a",
        "  3:-2e0:0.25 tag| a\r",
        "3:-2:0.25 |",
    ],
)
def test_cb_label_is_the_one_with_a_probability(read, write, line, size):
    result = read(write([line, "", line, line]), size=size, pickled=True)
    assert result["decisions"] == [{"items": ["3"], "propensities": [0.25], "rewards": [2.0]}] * 3
    assert (result.format, result.get_line_numbers(), result["rejected"]) == ("flat", [1, 3, 4], [])


@pytest.mark.parametrize("line", ["| a", "1:0 | a", "1:0:0.5 2:0:0.5 | a", "1:x:0.5 | a", "1:0:0.", "1:0,5:0,5 | a"])
def test_cb_line_without_exactly_one_label_is_rejected(read, write, line):
    result = read(write(["1:0:0.5 | a", line, "2:0:0.5 | a"]))
    assert (result.get_column("items"), result.get_line_numbers("rejected")) == ([["1"], ["2"]], [2])


@pytest.mark.parametrize("size", [10, 2**20])
@pytest.mark.parametrize(
    "content",
    [
        CB_ADF,
        CB_ADF.rstrip(),
        CB_ADF.replace("\n", "\r\n"),
        "\n" + CB_ADF.replace("\n\n", "\n \n\n") + "\n",
        "".join(line for line in CB_ADF.splitlines(keepends=True) if not line.startswith("shared")),
    ],
    ids=range(5),
)
def test_cb_adf_item_is_the_index_of_the_labeled_line(read, write, content, size):
    result = read(write(content), size=size, pickled=True)
    assert (result["decisions"], result["rejected"]) == (CB_ADF_DECISIONS, [])


def test_cb_adf_events_do_not_continue_in_the_next_file(read, write, tmp_path):
    for name in "ab":
        write(CB_ADF, name)
    result = read(tmp_path)
    assert (result["decisions"], result.locations["decisions"]) == (CB_ADF_DECISIONS * 2, ["a:1", "a:6", "b:1", "b:6"])


@pytest.mark.parametrize(
    ("first_prefix", "second_prefix", "expected"),
    [("x", "0:0:0.5 y", "y"), ("'x ", "0:0:0.5 'y ", "y"), ("", "0:0:0.5 y", "1"), ("y", "0:0:0.5 y", "1")],
)
def test_cb_adf_tags_are_ids_if_all_actions_have_distinct_ones(read, write, first_prefix, second_prefix, expected):
    assert read(write(["shared | u", f"{first_prefix}| a", f"{second_prefix}| b"])).get_column("items") == [[expected]]


@pytest.mark.parametrize(
    "event",
    [
        b"shared | u\n| a\n| b",
        b"0:0:0.5 | a\n0:0:0.5 | b",
        b"0:0:0.5 | a\ntruncated",
        b"0:0:0.5 | a\nshared | u\n| b",
        b"| a\n| \x81\n0:0:0.5 | b",
    ],
)
def test_invalid_cb_adf_event_does_not_affect_the_others(read, write, event):
    result = read(write(CB_ADF.encode().replace(b"\n\n", b"\n\n" + event + b"\n\n")))
    assert result["decisions"] == CB_ADF_DECISIONS
    assert 6 in result.get_line_numbers("rejected")


def test_shared_features_are_columns(read, write):
    assert read(write(CB_ADF), fields=("User.city", "User.new", "Time.hour")).get_column("context") == [
        {"User.city": "Oslo", "User.new": "1", "Time.hour": "9"},
        {"User.city": "Rome"},
    ]
    path = write(["1:0:0.5 | reward=a xreward=b |Other reward=c"])
    assert read(path, fields=("features.reward",)).get_column("context") == [{"features.reward": "a"}]


def test_pipe_delimited_times_are_not_labels(read, write):
    path = write(["time|article|chance|outcome", "12:30:01|a|0.5|1"])
    assert read(path, columns={"item": "article", "propensity": "chance", "reward": "outcome"}).get_column("items") == [
        ["a"]
    ]


@pytest.mark.parametrize("line", ["ccb shared | a", "slates shared 0.8 | a", "ca 1.5:0:0.1 | a"])
def test_other_label_types_are_rejected_by_name(read, write, line):
    with pytest.raises(AuditError, match=f"with {line.split()[0]} labels"):
        read(write([line]))
