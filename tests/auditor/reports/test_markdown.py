import html
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from truedraw_audit.reports import escape_control_characters
from truedraw_audit.reports.escaping import escape_markdown

render_html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render


@settings(derandomize=True, max_examples=400, database=None, deadline=None)
@given(st.text("\\`*_[]()<>&#!|~$:/@=+-.;1a \n", min_size=1, max_size=8).filter(str.strip))
def test_escaped_text_renders_as_itself(text):
    paragraph = re.fullmatch(r"<p>([^<>]*)</p>\n", render_html(escape_markdown(text)))
    assert html.unescape(paragraph[1]).replace("\u200b", "") == escape_control_characters(text).strip()


def test_log_text_adds_no_element_link_or_mention(build_report, build_metrics_report, injection_string):
    def render_markdown(log_text):
        reports = build_report(log_text), build_metrics_report(log_text=log_text)
        return "\n\n".join(report.to_markdown(verbose=True) for report in reports)

    def list_tags(log_text):
        return re.findall(r"</?\w+", render_html(render_markdown(log_text)))

    assert list_tags(injection_string) == list_tags("DE")
    assert not re.search(r"@team|http://", render_markdown(injection_string))


def test_scorecard_and_findings_are_expanded_and_details_are_collapsed(build_report):
    expanded, collapsed = render_html(build_report().to_markdown()).split("<summary>Details</summary>")
    assert "<td>+30.8% better<br>" in expanded
    assert "FAIL coverage" in expanded
    assert "Effective sample" in collapsed
