"""A real browser, and reading the report's page in it."""

import contextlib
import shutil

QUIET = """
    --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync
"""


@contextlib.contextmanager
def chromium_browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET.split())
        yield launched
        launched.close()


def drawn(page):
    page.wait_for_selector("body[data-charts=drawn]")
    return page


def shown(page, heading="Trial"):
    number = page.locator("#board th").all_text_contents().index(heading) + 1
    return page.locator(f"#board tbody tr:not([hidden]) td:nth-child({number})").all_text_contents()


def scrolled_to(page, chart):
    page.evaluate(
        """(id) => new Promise((resolve) => {
            document.getElementById(id).scrollIntoView({block: "center"});
            requestAnimationFrame(() => requestAnimationFrame(resolve));
        })""",
        chart,
    )
    return drawn(page).locator(f"#{chart}")


def drag(page, box, start, end):
    """`start` and `end` are shares of the box's width and height."""
    for (x, y), press in [(start, page.mouse.down), (end, page.mouse.up)]:
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=4)
        press()


def double_click(area):
    """Plotly counts the presses within 0.5 s of a first one, which may be that of the last drag.

    So the page's clock is put a second ahead, and stands still for both clicks.
    """
    clock, later = area.page.clock, area.page.evaluate("Date.now()") / 1000 + 1
    clock.set_fixed_time(later)
    area.dblclick(force=True)
    clock.set_system_time(later + 1)
