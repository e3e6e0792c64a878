"""Remakes docs/images/page.webp: the page on a desktop, and on a phone as a mask is painted."""

import io

from browser import ROOT, Tab, chromium, expect, serve
from PIL import Image

PROMPTS = [
    "green hills at dawn",
    "golden dunes at noon, sun on the right",
    "blue sea at night, moon in the middle",
    "white mountains at noon",
    "red dunes at sunset",
    "(purple:1.2) mountains at sunset, sun on the left",
]
STROKE = [(0.14, 0.2), (0.4, 0.13), (0.15, 0.3), (0.46, 0.22), (0.3, 0.34), (0.5, 0.31)]
HEIGHT, GAP = 864, 24


def open_tab(browser, server, width, **options):
    tab = Tab(browser, viewport={"width": width, "height": HEIGHT}, **options)
    tab.page.goto(f"http://{server.http}/")
    return tab


def main():
    with serve("--device cpu --parallel cfg=2,patch=2") as server, chromium() as browser:
        desktop = open_tab(browser, server, 1520)
        desktop.press("Wide")
        for seed, prompt in enumerate(PROMPTS, start=38):
            desktop.generate(prompt=prompt, seed=seed)
        expect(desktop["#prompt-tokens"]).to_contain_text("tokens")
        desktop["aside"].hover()
        shots = [desktop.page.screenshot(animations="disabled")]

        phone = open_tab(browser, server, 390, is_mobile=True, has_touch=True, color_scheme="dark")
        phone["#settings summary"].click()
        phone.generate(prompt=PROMPTS[1], seed=1)
        phone.press("Use as input")
        phone.press("Paint a mask")
        expect(phone["#mask-canvas"]).to_be_visible()
        box, mouse = phone["#mask-canvas"].bounding_box(), phone.page.mouse
        for index, (x, y) in enumerate(STROKE):
            mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if index == 0:
                mouse.down()
        shots.append(phone.page.screenshot(animations="disabled"))

    left, right = (Image.open(io.BytesIO(shot)) for shot in shots)
    sheet = Image.new("RGBA", (left.width + GAP + right.width, HEIGHT))
    sheet.paste(left)
    sheet.paste(right, (left.width + GAP, 0))
    sheet.save(ROOT / "docs" / "images" / "page.webp", quality=88, method=6)


if __name__ == "__main__":
    main()
