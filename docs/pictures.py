"""Take the walk-through's pictures: ``python docs/pictures.py LINKS [NAME...]``.

LINKS is a file with what a running ``duelbench ui`` has printed.
"""

import sys
from pathlib import Path

DOCS = Path(__file__).parent
sys.path.append(str(DOCS.parent / "tests/support"))

from browsing import chromium, fresh_page, links_in  # noqa: E402

#: By a link's title: its picture's width and height, and what shows that it has been drawn.
PICTURES = {
    "Report": (1230, 1190, "figure"),
    "Runs": (1440, 830, ".ag-cell"),
    "Chart": (1440, 830, ".scatterlayer .point"),
    "Re-runs": (1440, 540, ".ag-cell"),
    "Decision": (1230, 800, "#decision figure"),  # the report's link, after a tune
    "Capacity": (1230, 800, "#decision figure"),  # the same after one for capacity; only its chart
}
OF_A_TUNE = ("Decision", "Capacity")


def main() -> None:
    links = links_in(Path(sys.argv[1]).read_text().splitlines())
    with chromium() as browser:
        for title in sys.argv[2:] or [title for title in PICTURES if title not in OF_A_TUNE]:
            width, height, selector = PICTURES[title]
            with fresh_page(browser) as page:
                page.set_viewport_size({"width": width, "height": height})
                page.goto(links["Report" if title in OF_A_TUNE else title])
                page.wait_for_selector(selector)
                page.wait_for_timeout(2000)
                shown = page.locator(selector).first if title == "Capacity" else page
                shown.screenshot(path=DOCS / f"{title.lower()}.png")


if __name__ == "__main__":
    main()
