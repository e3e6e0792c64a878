"""Remakes docs/images/page.webp: the page on a desktop, and on a phone as an image forms."""

import io
import re

from browser import ROOT, Tab, chromium, expect, serve
from PIL import Image

PROMPTS = [
    "green hills at dawn",
    "golden dunes at noon, sun on the right",
    "blue sea at night, moon in the middle",
    "white mountains at noon",
    "red dunes at sunset",
    "purple mountains at sunset, sun on the left",
]
HEIGHT, GAP = 840, 24


def open_tab(browser, server, width, **options):
    tab = Tab(browser, viewport={"width": width, "height": HEIGHT}, **options)
    tab.page.goto(f"http://{server.http}/")
    return tab


def main():
    with serve("--device cpu --parallel cfg=2,patch=2") as server, chromium() as browser:
        desktop = open_tab(browser, server, 1360)
        desktop.press("Wide")
        for seed, prompt in enumerate(PROMPTS, start=38):
            desktop.generate(prompt=prompt, seed=seed)
        desktop["aside"].hover()
        shots = [desktop.page.screenshot(animations="disabled")]

        phone = open_tab(browser, server, 390, is_mobile=True, has_touch=True, color_scheme="dark")
        phone["summary"].click()
        phone.fill(steps=40, seed=1)
        phone["summary"].click()
        phone.start(prompt=PROMPTS[1])
        expect(phone["#activity"]).to_contain_text(re.compile(r"Step [23]\d"))
        shots.append(phone.page.screenshot(animations="disabled"))

    left, right = (Image.open(io.BytesIO(shot)) for shot in shots)
    sheet = Image.new("RGBA", (left.width + GAP + right.width, HEIGHT))
    sheet.paste(left)
    sheet.paste(right, (left.width + GAP, 0))
    sheet.save(ROOT / "docs" / "images" / "page.webp", quality=88, method=6)


if __name__ == "__main__":
    main()
