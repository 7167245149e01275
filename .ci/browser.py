"""The checks of `.ci/browser`. Arguments: the folder of the built examples, and one for screenshots."""

import json, re, subprocess, sys, tempfile, time
from pathlib import Path

from webdriver import chromium, direct, running

EXAMPLES, SHOTS = Path(sys.argv[1]), sys.argv[2:]


def await_refresh(browser):
    browser.get("$('main').firstChild.dataset.old = 'yes'")
    browser.until("!$('main').firstChild.dataset.old")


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
        await_refresh(browser)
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
        await_refresh(browser)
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


with chromium(SHOTS) as browser:
    for check in finds_both_faults, keeps_its_place_among_100_000, reads_a_saved_dump:
        check(browser)
        print(f"the page {check.__name__.replace('_', ' ')}")
