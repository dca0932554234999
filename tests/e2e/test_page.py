"""report.html in a real browser: on a desktop, on a phone, in the dark and on paper."""

import re

import pytest
from browsing import needs_chromium
from playwright.sync_api import expect
from synthetic import FOUR_SETUPS, STUDY, results_for

from duelbench.report.render.page import page_of

pytestmark = [needs_chromium, pytest.mark.charts]
LONG_ID = "some-organisation/a-model-with-a-very-long-name-finetuned-on-something-english"
#: Twelve setups with long labels, 48 cells, and some that fail.
WIDE = (
    f"model=gpt2 model.name={LONG_ID} {FOUR_SETUPS} env.A_VARIABLE_WITH_A_LONG_NAME=0,1,2 "
    "batch=1,64 seq_len=8,128"
)
BEYOND = """width => [...document.querySelectorAll('td, th, figure, svg text, .tile, p, h2, h3, a')]
    .filter(one => one.getBoundingClientRect().right > width + 1).map(one => one.textContent)"""
#: The height of a chart's smallest letters on the screen.
SMALLEST = """() => Math.min(...[...document.querySelectorAll('svg text')].map(text =>
    parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getCTM().a, text.getCTM().b)
))"""


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(page_of(results_for(WIDE)).html)
    return path.as_uri()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "cells"), [("", 1), (f"{FOUR_SETUPS} batch=1,2", 8), (STUDY, 960)]
)
def test_the_report_is_whole_and_self_contained(page, tmp_path, command, cells):
    (path := tmp_path / "report.html").write_text(page_of(results_for(command)).html)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 900, "height": 600})
    page.goto(path.as_uri())
    expect(page.locator("#answer")).to_be_in_viewport()
    assert page.locator(".cells tbody tr").count() == cells
    assert page.locator("figure svg").count() >= 1 and len(fetched) == 1
    assert page.evaluate(BEYOND, 900) == []
    if cells == 960:
        failures = set(page.locator(".tile .failed").all_inner_texts())
        assert {"too_long", "torch-eager, torch-torchscript: oom"} <= failures
        for reason in ("made-up oom", "made-up too_long"):
            expect(page.locator(".tile").get_by_text(reason).first).to_be_visible()


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 900])
def test_on_a_small_screen_nothing_is_cut_off_and_charts_can_be_read(page, wide, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(wide)
    page.get_by_text("Every cell").click()
    assert page.evaluate(BEYOND, width) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(SMALLEST) >= 11
    expect(page.locator(".cells").get_by_text("oom: made-up oom").first).to_be_visible()


@pytest.mark.slow
def test_a_long_model_id_breaks_only_between_its_words(page, wide):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(wide)
    before_breaks = page.locator("#model-1").evaluate("""heading => {
        const letters = [...heading.childNodes].filter(node => node.data).flatMap(node =>
            [...node.data].map((letter, at) => {
                const range = new Range();
                range.setStart(node, at), range.setEnd(node, at + 1);
                return [letter, [...range.getClientRects()].pop().top];
            }));
        return letters.filter((one, at) => letters[at + 1]?.[1] > one[1]).map(one => one[0]);
    }""")
    assert before_breaks and set(before_breaks) <= {"-", "/"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("media", "scheme", "is_dark"),
    [("screen", "light", False), ("screen", "dark", True), ("print", "dark", False)],
)
def test_text_and_charts_stand_out_from_the_background(page, wide, media, scheme, is_dark):
    def brightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"one => getComputedStyle(one).{style}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    page.emulate_media(media=media, color_scheme=scheme)
    page.goto(wide)
    paper = brightness("body", "backgroundColor")
    assert (paper < 128) == is_dark
    for selector, style in (("#answer", "color"), (".aside", "color"), ("svg text", "fill")):
        assert abs(brightness(selector, style) - paper) > 140


@pytest.mark.slow
def test_on_paper_every_cell_and_column_is_there(page, wide):
    page.goto(wide)
    expect(page.locator(".cells")).to_be_hidden()
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    assert page.locator(".cells tbody tr:visible").count() == 48
    assert page.locator(".cells th:visible").count() == 9
    assert page.evaluate(BEYOND, 700) == [] and page.evaluate(SMALLEST) >= 11
    page.evaluate("dispatchEvent(new Event('beforeprint'))")  # for browsers without that CSS
    assert page.locator("details:not([open])").count() == 0
