"""Opens a report in Chromium, light and dark, uses it, and prints what it saw."""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

COLOURS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return new Set(new Uint32Array(data.buffer)).size;
}"""


def use_charts(page):
    canvas, shown = page.locator("#charts > canvas").first, page.locator("#range")
    ranges, before = [shown.text_content()], canvas.screenshot()
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + 10)
    page.mouse.up()
    assert page.locator("#tip").is_visible() and canvas.screenshot() != before
    ranges.append(shown.text_content())
    for button in [
        "#reset",
        *["#stalls button"] * min(1, page.locator("#stalls button").count()),
    ]:
        page.locator(button).first.click()
        ranges.append(shown.text_content())
    return [float(text.split("for ")[1].rstrip("s")) for text in ranges]


def look(browser, path, scheme):
    page, trouble = browser.new_page(color_scheme=scheme), []
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request",
        lambda request: request.url == path.as_uri() or trouble.append(request.url),
    )
    page.goto(path.as_uri())
    canvases = page.locator("#charts > canvas").all()
    seen = {
        "background": page.evaluate("getComputedStyle(document.body).backgroundColor"),
        "text": page.inner_text("body"),
        "sections": page.eval_on_selector_all(
            "main > [id]:not(script)", "all => all.map(e => e.id)"
        ),
        "injected": page.locator("main img").count(),
        "colours": [canvas.evaluate(COLOURS) for canvas in canvases],
        "lengths": use_charts(page) if canvases else [],
    }
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    assert not trouble, trouble
    return seen


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    report = Path(sys.argv[1]).resolve()
    print(
        json.dumps(
            {scheme: look(chromium, report, scheme) for scheme in ["light", "dark"]}
        )
    )
