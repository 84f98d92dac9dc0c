"""The report with a keyboard alone, and links into it."""

import re

import pytest

from tests.report.reader import LAPTOP, PHONE, is_in_sight, panel, rows

pytestmark = pytest.mark.processes
FOCUS = """() => {
  const focused = document.activeElement, { outlineStyle, outlineWidth, outlineColor } = getComputedStyle(focused);
  const { x, y, width, height } = focused.getBoundingClientRect();
  return focused === document.body ? null : {
    text: focused.outerHTML.slice(0, 200), ring: outlineColor,
    width: outlineStyle === "none" ? 0 : parseFloat(outlineWidth),
    behind: getComputedStyle(focused.closest("figure") ?? document.body).backgroundColor,
    isSeen: focused.contains(document.elementFromPoint(x + width / 2, y + height / 2)),
  };
}"""


def contrast(*colours):
    """The ratio that WCAG 2 defines."""
    lights = []
    for colour in colours:
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
        red, green, blue = (part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts)
        lights.append(0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05)
    return max(lights) / min(lights)


def tab_to(page, target):
    for _ in range(100):
        page.keyboard.press("Tab")
        if target.evaluate("(target) => target === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {target}")


@pytest.mark.parametrize(
    ("theme", "key"), [pytest.param("dark", "Tab", marks=pytest.mark.slow), ("light", "Shift+Tab")]
)
def test_every_stop_has_a_clear_ring_and_is_not_covered(open_page, two_runs, theme, key):
    page = open_page(two_runs, color_scheme=theme, **LAPTOP)
    stops = page.locator(":is(a, button, select, input):visible").count()
    assert stops > 60
    for _ in range(stops):
        page.keyboard.press(key)
        focus = page.evaluate(FOCUS)
        assert focus["width"] >= 2 and contrast(focus["ring"], focus["behind"]) >= 3 and focus["isSeen"], focus


def test_keys_show_a_hidden_curve_and_read_its_values(open_page, two_runs):
    page = open_page(two_runs, color_scheme="dark", **LAPTOP)
    loss = panel(page, "loss")
    hidden = loss.get_by_role("button", name="a-long-name-with-2-in-the-middle-of-it: train", pressed=False)
    curves = loss.locator(".scatterlayer .trace")
    assert curves.count() == 2
    tab_to(page, hidden)
    page.keyboard.press("Space")
    assert curves.count() == 3 and page.evaluate("document.activeElement.ariaPressed") == "true"

    tab_to(page, loss.get_by_role("button", name="Table"))
    page.keyboard.press("Enter")
    headings, *figures = rows(loss)
    drawn = loss.locator(".chart").evaluate("(chart) => chart.data.at(-1).y")
    assert headings[-1] == "a-long-name-with-2-in-the-middle-of-it: train"
    assert [float(row[-1]) for row in figures] == pytest.approx(drawn, rel=5e-3)

    page.evaluate("setTheme(false)")
    assert curves.count() == 3


def test_show_more_leaves_the_focus_on_the_first_new_row(open_page, large_report):
    page = open_page(f"{large_report}#devices", **LAPTOP)
    assert is_in_sight(page.get_by_role("heading", name="Devices"))
    tab_to(page, panel(page, "Every device").get_by_role("button", name="Show more"))
    page.keyboard.press("Enter")
    focus = page.evaluate(FOCUS)
    assert ">pi-21<" in focus["text"] and focus["isSeen"]


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.slow
def test_a_link_opens_at_its_section_and_run(open_page, two_runs, screen):
    page = open_page(f"{two_runs}#classes-2", **screen)
    heading = page.get_by_role("heading", name="Classes")
    assert is_in_sight(heading) and heading.bounding_box()["y"] < 100
    assert page.get_by_label("The rest is about").input_value() == "a-long-name-with-2-in-the-middle-of-it"
    assert page.get_by_role("link", name="Classes").get_attribute("href") == "#classes-2"

    page.goto(f"{two_runs}#cost")
    page.locator("body[data-ready] #cost").wait_for()
    assert is_in_sight(page.get_by_role("heading", name="Cost"))
    assert page.get_by_role("rowheader", name="c0").count() and not page.get_by_role("rowheader", name="c1").count()
