"""The checks of `.ci/browser`. Arguments: the folder of the built examples, and one for screenshots."""

import base64, contextlib, json, os, re, shutil, subprocess, sys, tempfile, time, urllib.request
from pathlib import Path

EXAMPLES, SHOTS = Path(sys.argv[1]), sys.argv[2:]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


class Browser:
    """As much of WebDriver as the checks need."""

    def __init__(self, port):
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        flags += " disable-sync no-proxy-server window-size=1280,900" + (" no-sandbox" if os.geteuid() == 0 else "")
        options = {"binary": shutil.which("chromium"), "args": [f"--{flag}" for flag in flags.split()]}
        options["args"].append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}}
        self.url = f"http://127.0.0.1:{port}/session"
        self.url += "/" + self.call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        return json.load(direct.open(urllib.request.Request(self.url + path, data, method=method)))["value"]

    def get(self, expression):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})

    def until(self, expression):
        deadline = time.monotonic() + 60
        while not (value := self.get(expression)):
            assert time.monotonic() < deadline, f"never true: {expression}\n{self.get('document.body.innerText')[:3000]}"
            time.sleep(0.05)
        return value

    def text(self, selector):
        return self.get(f"$({selector!r}).innerText")

    def shows(self, selector, text):
        self.until(f"$({selector!r})?.innerText.includes({text!r})")

    def click(self, selector):
        self.get(f"$({selector!r}).click()")

    def search(self, text):
        [box] = self.call("/element", {"using": "css selector", "value": "input"}).values()
        select_all, erase = "\ue009a\ue000", "\ue003"
        self.call(f"/element/{box}/value", {"text": select_all + erase + text})

    def await_refresh(self):
        self.get("$('main').firstChild.dataset.old = 'yes'")
        self.until("!$('main').firstChild.dataset.old")

    def shoot(self, name):
        for folder in SHOTS:
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(self.call("/screenshot")))

    def assert_no_errors(self):
        errors = self.call("/se/log", {"type": "browser"})
        assert not errors, errors


def site_of(name):
    lines = Path("examples/live/shop.rs").read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if f"launch({name}(" in line]
    return f"shop.rs:{number}:"


def finds_both_faults(browser):
    with running(EXAMPLES / "live", "--serve") as service:
        url = service.stdout.readline().strip()
        browser.call("/url", {"url": url})
        browser.shows("#warnings", "in write_invoice")
        browser.shows("#queues", "queued for tokio")
        browser.click("#sort-4")
        browser.shows("tbody tr", site_of("write_invoice"))
        browser.shoot("slow-poll")
        browser.click("#sort-1")
        browser.shows("tbody tr", site_of("track_parcel"))
        browser.click("tbody button")
        browser.shows("#found", "match")
        browser.shows("main", "in track_parcel")
        browser.await_refresh()
        browser.shows("tbody tr", site_of("track_parcel"))
        browser.shoot("leak")

        browser.click("#pause")
        time.sleep(1.5)
        heading = browser.text("h1")
        time.sleep(1.5)
        assert browser.text("h1") == heading, "it refreshed while paused"
        browser.click("#pause")
        browser.until(f"$('h1').innerText !== {heading!r}")

        trace = json.load(direct.open(browser.get("$('#record').href")))
        assert any(event.get("cat") == "poll" and event["dur"] >= 250e3 for event in trace["traceEvents"])
        asked = browser.get("performance.getEntriesByType('resource').map(entry => entry.name)")
        assert asked and all(name.startswith(f"{url}?") for name in asked), asked
        browser.assert_no_errors()
    browser.shows("#trouble", "No answer")
    browser.shows("main", "in track_parcel")
    browser.call("/url", {"url": "about:blank"})
    browser.call("/se/log", {"type": "browser"})


def keeps_its_place_among_100_000(browser):
    with running(EXAMPLES / "live", "--serve", "100000") as service:
        browser.call("/url", {"url": service.stdout.readline().strip()})
        assert int(re.sub(r"\D", "", browser.text("h1"))) > 100_000
        browser.search("<B>")
        browser.shows("#found", "100,000 of")
        browser.shows("main", "<b>guest-1</b>#")
        browser.shows("main", "99,999 more like this")
        browser.click(".fold .toggle")
        browser.shows("main", "<b>guest-150</b>#")
        assert browser.get("$('main b b')") is None, "a name became markup"

        # Something above the tree changes its height, as when a warning comes or goes.
        browser.get("scrollTo(0, 4000), $('#warnings').append(Object.assign(new Image(), { height: 100 }))")
        row = browser.get("[...$('main').children].find(row => row.getBoundingClientRect().top >= 0).id")
        top = f"$('#{row}').getBoundingClientRect().top"
        before = browser.get(top)
        browser.await_refresh()
        assert abs(browser.get(top) - before) <= 1, (before, browser.get(top))
        assert browser.get("document.activeElement.value") == "<B>"
        browser.shoot("many")

        largest = browser.get("Math.max(...performance.getEntriesByType('resource').map(it => it.decodedBodySize))")
        drawing = browser.get("Math.min(...[1, 2, 3].map(() => { const t = performance.now(); draw(); return performance.now() - t; }))")
        print(f"with 100,000 coroutines: at most {largest} bytes a refresh, drawn in {drawing:.0f} ms")
        assert largest < 200_000 and browser.get("$('main').children.length") == 201
        browser.assert_no_errors()


def reads_a_saved_dump(browser):
    with tempfile.NamedTemporaryFile(suffix=".html") as page:
        subprocess.run([EXAMPLES / "dump", "--html"], stdout=page, check=True)
        browser.call("/url", {"url": Path(page.name).as_uri()})
        browser.shows("main", "9,999 more like this")
        browser.shows("tbody tr", "10,000")
        browser.shoot("saved")
        browser.click(".link")
        browser.shows("#found", "1 of 10,003")
        browser.shows("main", "in print_report")
        browser.search("order-123")
        browser.shows("#found", "11 of 10,003")
        browser.assert_no_errors()


with running("chromedriver", "--port=0") as driver:
    port = next(found[1] for line in driver.stdout if (found := re.search(r"successfully on port (\d+)", line)))
    browser = Browser(port)
    try:
        for check in finds_both_faults, keeps_its_place_among_100_000, reads_a_saved_dump:
            check(browser)
            print(f"the page {check.__name__.replace('_', ' ')}")
    finally:
        browser.call("", method="DELETE")
