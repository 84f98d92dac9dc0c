"""The report on a phone, with a finger's real gestures."""

import pytest

from tests.report.reader import PHONE, centred, is_in_sight, opened, panel, rows, settle, swipe

pytestmark = pytest.mark.processes
RANGES = "(chart) => [chart.layout.xaxis.range, chart.layout.yaxis.range]"


@pytest.fixture(scope="module")
def page(browser, large_report):
    with opened(browser, large_report, **PHONE) as phone:
        yield phone


def test_a_swipe_over_any_chart_scrolls_the_page_and_zooms_nothing(page):
    charts = page.locator(".chart").all()
    assert len(charts) == 12
    for chart in charts:
        start = centred(chart)
        ranges, top = chart.evaluate(RANGES), page.evaluate("scrollY")
        swipe(page, start, (20, -90), steps=3)
        assert page.evaluate("scrollY") > top + 40
        assert chart.evaluate(RANGES) == ranges


def test_the_zoom_button_lets_one_swipe_zoom(page):
    loss = panel(page, "loss")
    chart = loss.locator(".chart")
    whole = chart.evaluate(RANGES)
    loss.get_by_role("button", name="Zoom", exact=True).tap()
    swipe(page, centred(chart), (70, -60))
    loss.get_by_role("button", name="Reset zoom").wait_for()
    zoomed, start = chart.evaluate(RANGES), centred(chart)
    assert whole[0][0] < zoomed[0][0] < zoomed[0][1] < whole[0][1]

    top = page.evaluate("scrollY")
    swipe(page, start, (0, -90))
    assert page.evaluate("scrollY") > top + 40 and chart.evaluate(RANGES) == zoomed
    loss.get_by_role("button", name="Reset zoom").tap()
    assert chart.evaluate(RANGES) == whole


def test_a_tap_shows_values_and_opens_a_round(page):
    accuracy = panel(page, "accuracy").locator(".chart")
    page.touchscreen.tap(*centred(accuracy))
    accuracy.locator(".hoverlayer").get_by_text("Training data").wait_for()

    area = panel(page, "Every round").locator(".nsewdrag")
    _, y = centred(area)
    box = area.bounding_box()
    page.touchscreen.tap(box["x"] + box["width"] * 1.5 / 12, y + 4)
    page.locator("#timeline output").get_by_text("2 of 12", exact=True).wait_for()


@pytest.mark.slow
def test_nothing_covers_a_legend_or_leaves_the_screen(open_page, two_runs):
    page = open_page(two_runs, **PHONE)
    keys = page.locator(".legend-keys button").all()
    assert len(keys) > 10
    for key in keys:
        centred(key)
        assert is_in_sight(key)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


@pytest.mark.parametrize("sought", ["pi-118", "pi-118 ", " PI-118\u00a0", "cpu  118"])
def test_a_search_from_the_screens_edge_shows_its_result(page, sought):
    devices = panel(page, "Every device")
    search = devices.get_by_role("searchbox")
    search.fill("")
    search.evaluate("(box) => box.scrollIntoView({ block: 'end' })")
    search.tap()
    page.keyboard.type(sought)
    settle(page)
    assert [row[0] for row in rows(devices)[1:]] == ["pi-118"]
    assert is_in_sight(search) and is_in_sight(devices.get_by_role("rowheader"))
    assert devices.get_by_role("status").text_content() == "1 of 120 rows"


def test_a_search_that_finds_nothing_says_so(page):
    devices = panel(page, "Every device")
    devices.get_by_role("searchbox").fill("nano")
    assert devices.get_by_role("status").text_content() == "No row matches."


def test_a_long_name_stays_in_view_and_leaves_room_for_the_figures(page):
    devices = panel(page, "Every device")
    devices.get_by_role("searchbox").fill("117")
    name = devices.get_by_role("rowheader")
    _, y = centred(name)
    before = name.bounding_box()
    swipe(page, (340, y), (-280, 0))
    assert devices.locator(".scroll").evaluate("(table) => table.scrollLeft") > 200
    assert name.bounding_box() == before and is_in_sight(name)
    assert before["width"] < PHONE["viewport"]["width"] * 0.45


def test_no_open_table_widens_the_page(page):
    for button in page.get_by_role("button", name="Table", exact=True).all():
        button.tap()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    for button in page.get_by_role("button", name="Table", exact=True).all():
        button.dispatch_event("click")
