"""Opens a report in Chromium, light and dark, uses it, and prints what it saw.

Usage: page.py FILE [USE...], where each USE is a key of USES.
"""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PHONE = {"width": 360, "height": 740}
CHARTS = "#charts > canvas"

COLOURS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return new Set(new Uint32Array(data.buffer)).size;
}"""

NOTE_DRAWN_TEXT = """window.drawn = new Set();
const { fillText } = CanvasRenderingContext2D.prototype;
CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
  drawn.add(text);
  fillText.call(this, text, ...rest);
};"""

OVERFLOWING = """all => all
  .filter(one => one.scrollWidth > one.clientWidth + 1)
  .map(one => one.textContent.trim().slice(0, 80))"""

# In each column of pixels, the tips of the first coloured pixel and of the first blank one.
TIPS = """canvas => {
  const { width, height } = canvas, box = canvas.getBoundingClientRect();
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  const isGrey = at => data[at + 2] - data[at] < 20;
  const tips = { coloured: [], blank: [] };
  for (let x = 0; x < width; x++) {
    const rows = [...Array(height).keys()].filter(y => data[4 * (y * width + x) + 3] === 255);
    if (rows.length < height) continue;
    for (const [kind, found] of Object.entries(tips)) {
      const y = rows.find(y => isGrey(4 * (y * width + x)) === (kind === "blank"));
      if (y === undefined) continue;
      const place = { clientX: box.x + x + 0.4, clientY: box.y + y + 0.4 };
      canvas.dispatchEvent(new PointerEvent("pointermove", place));
      found.push(document.getElementById("tip").textContent.split("\\n")[1]);
    }
  }
  return tips;
}"""


def seconds_shown(page):
    return float(page.locator("#range").text_content().split("for ")[1].rstrip("s"))


def box_in_view(locator):
    locator.scroll_into_view_if_needed()
    return locator.bounding_box()


def use_charts(page):
    canvas = page.locator(CHARTS).first
    lengths, before = [seconds_shown(page)], canvas.screenshot()
    box = box_in_view(canvas)
    page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + 10)
    page.mouse.up()
    assert page.locator("#tip").is_visible()
    assert canvas.screenshot() != before
    lengths.append(seconds_shown(page))
    for button in [
        "#reset",
        *["#stalls button"] * min(1, page.locator("#stalls button").count()),
    ]:
        page.locator(button).first.click()
        lengths.append(seconds_shown(page))
    return lengths


def hover(page):
    return page.locator(CHARTS).first.evaluate(TIPS)


def stall(page):
    """The tips of each chart's coloured pixels, after zooming into the last stall."""
    page.locator("#stalls button").last.click()
    return {
        canvas.get_attribute("aria-label"): canvas.evaluate(TIPS)["coloured"]
        for canvas in page.locator(CHARTS).all()
    }


def touch(page):
    """The seconds in view after each gesture, and the tip that a tap leaves."""
    page.set_viewport_size(PHONE)
    session = page.context.new_cdp_session(page)

    def gesture(*moments):
        box = box_in_view(page.locator(CHARTS).first)
        kinds = ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"]
        for kind, fingers in zip(kinds, [*moments, []]):
            points = [
                {"id": finger, "x": box["x"] + x, "y": box["y"] + 10}
                for finger, x in enumerate(fingers)
            ]
            event = {"type": kind, "touchPoints": points}
            session.send("Input.dispatchTouchEvent", event)
            page.evaluate("new Promise(requestAnimationFrame)")
        return seconds_shown(page)

    return {
        "all": seconds_shown(page),
        "tapped": gesture([200]),
        "tip": page.locator("#tip").is_visible() and page.inner_text("#tip"),
        "dragged": gesture([100], [170], [240]),
        "spread": gesture([160, 220], [145, 235], [130, 250]),
        "pinched": gesture([130, 250], [145, 235], [160, 220]),
    }


def flame(page):
    """What pointing at a box says, and its share of the width before and after taps."""
    graph, box = page.locator(".flame"), page.locator(".flame button", has_text="recv")
    box.hover()
    seen = {"details": page.inner_text("#code .details"), "widths": []}
    seen["fills"] = page.eval_on_selector_all(
        "#code i", "all => all.map(e => getComputedStyle(e).backgroundColor)"
    )
    seen["fill"] = box.evaluate("e => getComputedStyle(e).backgroundImage")
    page.set_viewport_size(PHONE)
    for _ in range(3):
        seen["widths"].append(
            box.bounding_box()["width"] / graph.bounding_box()["width"]
        )
        box.tap()
    return seen


USES = {"hover": hover, "stall": stall, "touch": touch, "flame": flame}


def look(page):
    canvases = page.locator(CHARTS).all()
    seen = {
        "background": page.evaluate("getComputedStyle(document.body).backgroundColor"),
        "text": page.inner_text("body"),
        "sections": page.eval_on_selector_all(
            "main > [id]:not(script)", "all => all.map(e => e.id)"
        ),
        "injected": page.locator("main img").count(),
        "colours": [canvas.evaluate(COLOURS) for canvas in canvases],
        "drawn": page.evaluate("[...drawn]"),
        "lengths": use_charts(page) if canvases else [],
    }
    page.set_viewport_size(PHONE)
    page.evaluate("new Promise(requestAnimationFrame)")
    overflowing = page.eval_on_selector_all("html, .scrolls, dt, p", OVERFLOWING)
    assert not overflowing, overflowing
    return seen


def visit(browser, path, use, scheme="light"):
    page, trouble = browser.new_page(color_scheme=scheme, has_touch=True), []
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request",
        lambda request: request.url == path.as_uri() or trouble.append(request.url),
    )
    page.add_init_script(NOTE_DRAWN_TEXT)
    page.goto(path.as_uri())
    seen = use(page)
    # The warning is about this script's own reading of pixels.
    trouble = [text for text in trouble if "willReadFrequently" not in text]
    assert not trouble, trouble
    page.close()
    return seen


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    report = Path(sys.argv[1]).resolve()
    found = {name: visit(chromium, report, look, name) for name in ["light", "dark"]}
    found |= {name: visit(chromium, report, USES[name]) for name in sys.argv[2:]}
    print(json.dumps(found))
