"""The playground in headless Chromium, against `neap serve` and the toy. CHROMIUM names a browser off the PATH."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from harness import BINARY, ROOT, STORY, program, serve
from playwright.sync_api import Browser, Locator, expect, sync_playwright

BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def run(*args: str) -> Any:
    """What the command answers, to compare the page with."""
    return json.loads(subprocess.run([BINARY, "run", "--device", "cpu", "--json", *args], capture_output=True).stdout)


class Playground(unittest.TestCase):
    browser: ClassVar[Browser]
    url: ClassVar[str]

    @classmethod
    def setUpClass(cls) -> None:
        chromium = os.environ.get("CHROMIUM") or program("chromium")
        cls.url = cls.enterClassContext(serve()).url
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        cls.addClassCleanup(cls.browser.close)
        expect.set_options(timeout=30_000)

    def setUp(self) -> None:
        self.page = self.enterContext(self.browser.new_page(reduced_motion="reduce"))
        self.faults: list[str] = []
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        # The content security policy reports here what it blocks. An expected 400 or 401 is logged too.
        self.page.on("console", lambda line: None if "status of 40" in line.text else self.faults.append(line.text))

    def tearDown(self) -> None:
        self.assertEqual(self.faults, [])

    def at(self, selector: str) -> Locator:
        return self.page.locator(selector)

    def open(self, url: str | None = None) -> None:
        self.page.goto(url or self.url)
        self.at("#pace").fill("0")

    def send(self, message: str) -> None:
        self.at("#prompt").fill(message)
        self.at("#prompt").press("Enter")

    def answer(self) -> str | None:
        """The last answer, once it has been played to its end."""
        expect(self.at(".summary").last).to_contain_text("Replay")
        expect(self.at("#play")).to_have_text("Play")
        return self.at(".answer").last.text_content()

    def steps(self) -> Iterator[int]:
        """Shows each step in turn."""
        for step in range(1, int(self.at("#scrubber").get_attribute("max") or 0) + 1):
            self.at("#scrubber").fill(str(step))
            yield step

    def picture(self, canvas: str) -> Any:
        return self.at(canvas).evaluate("canvas => canvas.toDataURL()")

    def test_masks_become_the_answer_step_by_step(self) -> None:
        requests: list[str] = []
        self.page.on("request", lambda request: requests.append(request.url))
        self.open()
        self.send(STORY)
        expected = run(STORY)
        self.assertEqual(self.answer(), expected["text"])
        self.assertEqual([url for url in requests if not url.startswith((self.url, "data:"))], [])

        masks, colours, maps = [], set(), set()
        for _ in self.steps():
            masks.append(self.at("#block .mask").count())
            cells = self.at("#block .filled").evaluate_all(
                "cells => cells.map(c => [c.className, c.lastChild.innerText])"
            )
            for classes, confidence in cells:
                level = sum(int(confidence.rstrip("%")) >= limit for limit in (50, 70, 90, 99))
                self.assertIn(f"c{level}", classes)
                colours.add(level)
            maps.add(self.picture("#experts"))
        self.assertEqual(len(masks), expected["steps"])
        self.assertGreater(max(masks), 0)
        self.assertGreater(len(colours), 1)
        self.assertGreater(len(maps), 1)
        expect(self.at("#tier-r")).to_have_text(re.compile(r"^[1-9]\d* of 96 in use"))

    def test_the_decoder_and_sliders_are_sent_and_edits_show(self) -> None:
        self.open()
        expect(self.at("#editing_threshold")).to_be_disabled()
        self.page.get_by_label("also edits").check()
        self.at("#threshold").fill("0.3")
        self.at("#editing_threshold").fill("0")
        self.send(STORY)
        expected = run(STORY, "--decoder", "2.1", "--threshold", "0.3", "--editing-threshold", "0")
        self.assertEqual(self.answer(), expected["text"])
        edits = [self.at("#block .edited del").count() for _ in self.steps()]
        self.assertEqual(len(edits), expected["steps"])
        self.assertGreater(sum(edits), 0)
        expect(self.at(".summary")).to_contain_text(f"{sum(edits)} edit")

    def test_a_conversation_can_be_held_and_replayed_by_keyboard(self) -> None:
        self.open()
        self.page.get_by_role("button", name="Say hello").press("Enter")
        greeting = self.answer()
        self.assertEqual(greeting, run("Say hello in Chinese.")["text"])
        with self.page.expect_request("**/completions") as sent:
            self.send("Count from 5 to 9.")
        messages = [message["content"] for message in json.loads(sent.value.post_data or "")["messages"]]
        self.assertEqual(messages, ["Say hello in Chinese.", greeting, "Count from 5 to 9."])
        self.assertEqual(self.answer(), "5 6 7 8 9")

        self.at("#scrubber").press("Home")
        expect(self.at("#position")).to_contain_text("Step 0 of")
        expect(self.at("#block .filled")).to_have_count(0)
        self.at("#play").press("Space")
        self.assertEqual(self.answer(), "5 6 7 8 9")
        self.page.get_by_role("button", name="Count").press("Enter")
        expect(self.at(".question")).to_have_text(["Count from 5 to 20."])
        self.answer()
        self.at("#clear").press("Enter")
        expect(self.at("#welcome")).to_be_visible()

    def test_a_paced_answer_shows_every_step_in_order(self) -> None:
        self.open()
        self.at("#pace").fill("50")
        self.at("#position").evaluate(
            """label => {
                window.shown = new Set();
                new MutationObserver(() => shown.add(Number(label.textContent.split(" ")[1] ?? 0)))
                    .observe(label, {childList: true});
            }"""
        )
        self.send(STORY)
        self.answer()
        shown = self.page.evaluate("[...shown].filter(step => step > 0)")
        self.assertEqual(shown, list(range(1, run(STORY)["steps"] + 1)))

    def test_each_expert_is_drawn_in_its_tier(self) -> None:
        info = self.page.request.get(f"{self.url}/info").json()
        info["experts"]["layers"][0]["tiers"] = "g" * 8 + "r" * 20 + "d" * 4
        self.page.route("**/info", lambda route: route.fulfill(json=info))
        self.open()
        for tier, experts in [("g", 8), ("r", 84), ("d", 4)]:
            expect(self.at(f"#tier-{tier}")).to_have_text(f"0 of {experts} in use")
        self.at("#experts").hover(position={"x": self.at("#experts").evaluate("map => map.clientWidth") - 5, "y": 5})
        expect(self.at("#pointed")).to_have_text("Layer 1, expert 31, on disk: 0 tokens")

    def test_stop_gives_the_message_back(self) -> None:
        self.open()
        self.page.route("**/completions", lambda route: None)
        self.send(STORY)
        self.page.get_by_role("button", name="Stop").click()
        expect(self.at("#prompt")).to_have_value(STORY)
        expect(self.at("#send")).to_have_text("Send")
        expect(self.at("#error")).to_be_hidden()

    def test_it_fits_a_phone_in_both_themes(self) -> None:
        self.page.set_viewport_size({"width": 340, "height": 700})
        self.open()
        self.send("Sort 42 7 19." + "." * 60)
        self.answer()
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 340)
        light = self.picture("#experts")
        self.page.emulate_media(color_scheme="dark")
        expect(self.at("html")).to_have_css("background-color", "rgb(13, 16, 23)")
        expect(self.at("#theme")).to_have_attribute("aria-pressed", "true")
        self.assertNotEqual(self.picture("#experts"), light)
        self.at("#theme").click()
        self.assertEqual(self.picture("#experts"), light)

    def test_a_key_is_asked_for_and_limits_are_reported(self) -> None:
        self.page.goto(self.enterContext(serve("--api-key", "sesame", "--context", "40")).url)
        for key, shown in [("wrong", "#error"), ("sesame", "main")]:
            self.at("#key").fill(key)
            self.at("#key").press("Enter")
            expect(self.at(shown)).to_be_visible()
        self.at("#pace").fill("0")
        self.send(STORY)
        self.assertEqual(self.answer(), run(STORY, "--context", "40")["text"])
        expect(self.at(".summary")).to_contain_text("length limit")
        self.send("More.")
        expect(self.at("#error")).to_contain_text("40")
        expect(self.at("#prompt")).to_have_value("More.")

    def test_markup_from_the_model_or_the_user_stays_text(self) -> None:
        markup = "<img src=x onerror=alert(1)>"
        model = Path(self.enterContext(tempfile.TemporaryDirectory())) / "toy"
        shutil.copytree(ROOT / "crates/neap-cli/toy", model)
        tokenizer = json.loads((model / "tokenizer.json").read_bytes())
        tokenizer["added_tokens"].append({"id": tokenizer["model"]["vocab"]["Ġ7"], "content": markup})
        (model / "tokenizer.json").write_text(json.dumps(tokenizer))
        self.open(self.enterContext(serve("--model", str(model), "--name", markup, "--context", "128")).url)
        self.send("Count from 5 to 8.")
        self.assertEqual(self.answer(), f"5 6{markup} 8")
        expect(self.at("#block")).to_contain_text(markup)
        self.send(markup)
        self.answer()
        expect(self.at(".question").last).to_have_text(markup)
        expect(self.at("img")).to_have_count(0)
