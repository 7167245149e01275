"""The checks of `.ci/platform browser`, which has built the modules and runs this in `crates/browser`."""

import argparse, contextlib, gzip, json, re, subprocess, sys, threading, time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import serve
from webdriver import chromium

ROOT = Path(__file__).resolve().parents[2]
# How each test that must panic does.
PANICS = {
    "panics_a_child_and_no_cleanup_runs": "the child gave up",
    "panics_a_test_that_waits_for_a_promise": "has the page's only thread",
}


@contextlib.contextmanager
def serving(handler):
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), quiet) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def what_needs_threads_does_not_compile(_):
    lines = (ROOT / "tests/compile/needs_threads.rs").read_text().splitlines()
    marked = {number for number, line in enumerate(lines, 1) if line.endswith("// absent")}
    command = "cargo build --locked --target wasm32-unknown-unknown --example needs_threads --message-format json"
    output = subprocess.run(command.split(), capture_output=True, text=True).stdout
    messages = [json.loads(line).get("message") or {} for line in output.splitlines()]
    refused = {span["line_start"] for it in messages if it.get("level") == "error" for span in it["spans"] if span["is_primary"]}
    assert marked and refused == marked, [lines[number - 1] for number in refused ^ marked]

    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.rs"))
    declared = re.findall(r"pub fn (\w*blocking)\b", source)
    unlisted = [name for name in declared if sum(bool(re.search(rf"\b{name}\(", it)) for it in lines) < declared.count(name)]
    assert not unlisted, unlisted


def nothing_reads_the_standard_clock(_):
    """That would panic, and the linker keeps the message if any code might get there."""
    assert b"time not implemented" not in Path("pkg/coscope_browser_tests_bg.wasm").read_bytes()


def the_tests_pass(browser):
    def run(url, name, how="run"):
        browser.call("/url", {"url": url})
        browser.until("window.names")
        browser.get(f"void {how}({name!r}).then(result => window.result = result)")
        while name.startswith("busy_") and not browser.get("window.result"):
            browser.search("x")
        return browser.until("window.result", patience=120)

    with serving(SimpleHTTPRequestHandler) as url:
        browser.call("/url", {"url": url})
        names = browser.until("window.names")
        assert len(names) >= 30 and set(PANICS) < set(names), names
        runs = [(name, "run") for name in names] + [("a_timeout_stops_a_loop_that_is_always_ready", "runInWorker")]
        failed = []
        for name, how in (it for it in runs if OPTIONS.only in it[0] or OPTIONS.only == "the_tests_pass"):
            print(f"  {how} {name}:", end=" ", flush=True)
            began, result = time.monotonic(), run(url, name, how)
            has_passed = PANICS[name] in result if name in PANICS else result == "ok"
            print(f"{'ok' if has_passed else result} ({time.monotonic() - began:.1f} s)", flush=True)
            failed += [] if has_passed else [name]
        assert not failed, failed
    browser.call("/se/log", {"type": "browser"})


def the_search_page_searches(browser):
    asked, hung_up = [], threading.Event()

    class Backend(serve.Handler):
        def search(self, text):
            asked.append(text)
            if text == "slow":
                self.rfile.read(1)
                hung_up.set()
            elif text == "down" or (text == "chess" and asked.count(text) < 3):
                self.send_error(503)
            else:
                super().search(text)

    def type_at_once(text):
        """In one task, so that however slow the machine is, the keys have no pause between them."""
        keys = "(_, end) => ($('input').value = text.slice(0, end + 1), $('input').dispatchEvent(new Event('input')))"
        browser.get(f"(async text => {{ for (const [end] of [...text].entries()) await ({keys})(0, end) }})({text!r})")

    def until_asked(text, times):
        deadline = time.monotonic() + 60
        while asked.count(text) < times:
            assert time.monotonic() < deadline, asked
            time.sleep(0.01)

    with serving(Backend) as url:
        browser.call("/url", {"url": url})
        browser.until("$('input').oninput !== null")
        type_at_once("snowman")
        browser.shows("p", "3 found for “snowman”")
        assert asked == ["snowman"] and "☃" in browser.text("ul"), asked
        browser.assert_no_errors()

        type_at_once("slow")
        until_asked("slow", 1)
        assert browser.text("p") == "Searching…"
        browser.search("chess")
        assert hung_up.wait(60), "the request that is out of date was not aborted"
        browser.shows("p", "found for “chess”")
        assert asked.count("slow") == 1 and asked.count("chess") == 3, asked
        browser.shoot("search")

        type_at_once("down")
        browser.shows("p", "The search failed: status 503")
        assert asked.count("down") == 3 and browser.text("ul") == "", asked

        hung_up.clear()
        type_at_once("slow")
        until_asked("slow", 3)
        assert hung_up.wait(60), "the request that timed out was not aborted"
        type_at_once("<b>&é")
        browser.shows("p", "0 found for “<b>&é”")
        browser.search("")
        browser.until("$('p').innerText === ''")
        errors = [it for it in browser.call("/se/log", {"type": "browser"}) if "503" not in it["message"]]
        assert not errors, errors


def the_search_page_is_small(_):
    total = 0
    for name in "search_page_bg.wasm", "search_page.js":
        content = (ROOT / "examples/search-page/pkg" / name).read_bytes()
        total += (compressed := len(gzip.compress(content, 9)))
        print(f"  {name}: {len(content):,} bytes, {compressed:,} with gzip")
    assert total < 200_000, total


parser = argparse.ArgumentParser()
parser.add_argument("--only", default="", help="run the checks and tests whose names contain this")
parser.add_argument("--shots", action="append", default=[], help="a folder for screenshots")
OPTIONS = parser.parse_args()

with chromium(OPTIONS.shots) as browser:
    for check in (
        what_needs_threads_does_not_compile,
        the_search_page_searches,
        the_search_page_is_small,
        the_tests_pass,
        nothing_reads_the_standard_clock,
    ):
        if OPTIONS.only in check.__name__ or check is the_tests_pass:
            print(check.__name__.replace("_", " "), flush=True)
            check(browser)
