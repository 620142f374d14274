import html
import json
import os
import re
import shutil
import subprocess

import pytest

# Loads the report in an iframe of each width, and writes the layout measurements to #result as JSON.
MEASUREMENT_PAGE = """<!doctype html><meta charset="utf-8"><body>{frames}<pre id="result"></pre><script>
onload = () => result.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {{
  const page = frame.contentDocument, selectAll = selector => [...page.querySelectorAll(selector)];
  const isClipped = text => {{
    const box = text.getBoundingClientRect(), plot = text.closest("svg").getBoundingClientRect();
    return box.left < plot.left - 2 || box.right > plot.right + 2;
  }};
  const visiblePlotCount = selectAll("figure").filter(figure => figure.checkVisibility()).length;
  selectAll("details").forEach(details => details.open = true);
  return {{
    visiblePlotCount,
    estimatorPlotCount: selectAll(".plot-estimators").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    injectedElementCount: selectAll("img, script, a, link, image, #pwned").length,
    requestCount: frame.contentWindow.performance.getEntriesByType("resource").length,
    plots: selectAll("figure svg").length,
    captions: selectAll("figcaption").length,
    clippedTexts: selectAll("svg text").filter(isClipped).map(text => text.textContent),
    minFontSize: Math.min(...selectAll("svg text").map(text => parseFloat(getComputedStyle(text).fontSize)
      * text.closest("svg").getScreenCTM().a)),
    headings: selectAll("h1, h2").map(heading => heading.innerText),
    text: page.body.innerText,
  }};
}}));
</script>"""
VIEWPORT_WIDTHS = [1200, 700, 360]


@pytest.fixture(scope="module")
def layouts(build_report, build_metrics_report, injection_string, tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    directory = tmp_path_factory.mktemp("browser")
    report = build_report(injection_string)
    metrics_report = build_metrics_report(["cheap"], injection_string)
    targets = [*report.targets[1:], *metrics_report.targets]
    update = {"title": metrics_report.title, "targets": targets}
    page = html.escape(report.model_copy(update=update).to_html())
    frames = "".join(f'<iframe width="{width}" srcdoc="{page}"></iframe>' for width in VIEWPORT_WIDTHS)
    (directory / "probe.html").write_text(MEASUREMENT_PAGE.format(frames=frames), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={directory / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [chromium, *flags, "--dump-dom", (directory / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r'<pre id="result">([^<]+)</pre>', dom)[1]))


def test_page_fits_each_viewport_with_legible_plots(layouts):
    assert len(layouts) == len(VIEWPORT_WIDTHS)
    for layout in layouts:
        assert layout["overflow"] == 0
        assert layout["clippedTexts"] == []
        assert layout["minFontSize"] >= 9
        assert layout["plots"] == layout["captions"] == 16


def test_log_text_is_escaped_and_no_resource_is_requested(layouts):
    for layout in layouts:
        assert (layout["injectedElementCount"], layout["requestCount"]) == (0, 0)
        assert '</svg><img src=x id="pwned">$\\frac{$' in layout["text"]
        assert "\u202e" not in layout["text"]


def test_recommendation_and_scorecard_come_first_and_diagnostics_are_collapsed(layouts):
    headings = layouts[0]["headings"]
    assert headings[0].startswith("TEST new ")
    assert headings[1:3] == ["Scorecard", "Findings"]
    assert headings[-1] == "Diagnostics"
    assert layouts[0]["visiblePlotCount"] == 5
    assert layouts[0]["estimatorPlotCount"] == 1


def test_notebook_fragment_has_only_scoped_styles(build_report):
    fragment = build_report().model_copy(update={"targets": [], "evidence": None})._repr_html_()
    assert "<html" not in fragment
    styles = re.sub(r"/\*.*?\*/", "", re.search(r"<style>(.*?)</style>", fragment, re.DOTALL)[1])
    selectors = [part.strip() for rule in re.findall(r"([^{}]+)\{", styles) for part in rule.split(",")]
    assert selectors
    assert all(selector.startswith((".truedraw", "@media")) for selector in selectors)
