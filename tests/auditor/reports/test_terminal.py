import io
import re

import pytest
from rich.cells import cell_len

from truedraw_audit.reports import escape_control_characters
from truedraw_audit.reports.blocks import Page, Section, build_table
from truedraw_audit.reports.models import Finding
from truedraw_audit.reports.terminal import render_text


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def terminal_environment(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def print_to_string(report, file):
    report.print_to(file)
    return file.getvalue()


def test_order_is_recommendation_health_scorecard_findings(build_report):
    text = build_report().to_text()
    assert text.splitlines()[:2] == ["TEST  The log has no support for DE.", "      Next step: Explore DE first."]
    parts = ("Log health: FAIL", "new DE", "uniform", "FAIL  coverage", "WARN  unreadable", "Estimates", "A/B test")
    offsets = [text.index(part) for part in parts]
    assert offsets == sorted(offsets)
    assert "0.0654 (0.0614 to 0.0694)  0.0500    +0.0154 (+0.0114 to +0.0194)" in text
    assert "within 0.030 to 0.150" in " ".join(text.split())


def test_passed_and_skipped_checks_are_summarized_unless_verbose(build_report):
    text = build_report().to_text()
    verbose_text = build_report().to_text(verbose=True)
    assert "Passed (1): duplicates" in text
    assert "lost-records: Log it." in text
    for message in "No decision appears twice.", "There is no seq.":
        assert message in verbose_text
        assert message not in text


@pytest.mark.parametrize("width", [32, 60, 80])
def test_narrow_terminal_keeps_every_number(build_report, width):
    narrow_text = build_report().to_text(width=width)
    assert max(map(cell_len, narrow_text.splitlines())) <= width
    assert set(re.findall(r"[\d.,]*\d", build_report().to_text())) <= set(re.findall(r"[\d.,]*\d", narrow_text))


def test_wide_terminal_widens_tables_but_not_prose(build_report, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    name = "a rather long name " * 5
    lines = print_to_string(build_report(name), FakeTerminal()).splitlines()
    assert any(name.strip() in line and "0.0654 (0.0614 to 0.0694)" in line for line in lines)
    assert max(map(len, build_report(name).to_text(width=400).splitlines()[:3])) <= 110


def test_color_requires_a_terminal_and_no_color_unset(build_report, monkeypatch):
    assert "\x1b[" in print_to_string(build_report(), FakeTerminal())
    assert print_to_string(build_report(), io.StringIO()) == build_report().to_text() + "\n"
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "50")
    assert print_to_string(build_report(), FakeTerminal()) == build_report().to_text(width=50) + "\n"


def test_log_text_is_escaped(build_report, injection_string):
    report = build_report(injection_string)
    for text in report.to_text(verbose=True), print_to_string(report, io.StringIO()), repr(report):
        assert "[red]x[/red]" in text
        assert text.replace("\n", "").isprintable()
    assert "\x1b[2J" not in print_to_string(report, FakeTerminal())


def test_unencodable_id_is_backslash_escaped(build_report):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    build_report("日本").print_to(stream)
    assert rb"\u65e5\u672c" in stream.buffer.getvalue()


def test_only_control_and_invisible_characters_are_escaped():
    assert escape_control_characters("café 日本 [b] C:\\logs") == "café 日本 [b] C:\\logs"
    assert escape_control_characters("a\x1b[0m\n\x9b\u202e\udc80") == r"a\x1b[0m\n\x9b\u202e\udc80"


TABLE_ROW = {"Target": "a long name", "Value": "0.25", "Lift": "+1%"}


@pytest.mark.parametrize(
    ("row", "width", "expected_lines"),
    [
        (TABLE_ROW, 26, ["  Target       Value  Lift", "  a long name  0.25   +1%"]),
        (TABLE_ROW, 25, ["  Target", "    Value  Lift", "  a long name", "    0.25   +1%"]),
        (TABLE_ROW, 14, ["  a long name", "    Value:", "      0.25", "    Lift: +1%"]),
        ({"Target": "a long name"}, 10, ["  a long", "  name"]),
    ],
)
def test_table_uses_the_first_layout_that_fits(row, width, expected_lines):
    page = Page("audit", "pass", summary="", next_step="", sections=[Section("key", "Title", [build_table([row])])])
    assert render_text(page, width).partition("Title\n")[2].splitlines() == expected_lines


def test_a_check_that_is_skipped_in_part_is_not_listed_as_passed(build_report):
    report = build_report()
    skipped = Finding(code="duplicates", status="skipped", message="There is no request id.")
    text = report.with_fields(findings=[*report.findings, skipped]).to_text()
    assert "Passed (" not in text
    assert "duplicates: There is no request id." in text
    assert "0 checks passed; 2 skipped" in " ".join(text.split())


def test_a_finding_names_its_metric_once(build_report):
    finding = Finding(code="drift", status="warn", message="click: The mean fell.", metric="click")
    text = " ".join(build_report().with_fields(findings=[finding]).to_text().split())
    assert "drift (metric click) The mean fell." in text
