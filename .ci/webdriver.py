"""Drives headless Chromium, which `.ci/chromium` installs. It can reach only loopback."""

import base64, contextlib, json, os, re, shutil, subprocess, time, urllib.request
from pathlib import Path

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

    def __init__(self, port, shots):
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        flags += " disable-sync no-proxy-server window-size=1280,900" + (" no-sandbox" if os.geteuid() == 0 else "")
        options = {"binary": shutil.which("chromium"), "args": [f"--{flag}" for flag in flags.split()]}
        options["args"].append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}}
        self.shots = shots
        self.url = f"http://127.0.0.1:{port}/session"
        self.url += "/" + self.call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        return json.load(direct.open(urllib.request.Request(self.url + path, data, method=method)))["value"]

    def get(self, expression):
        return self.call("/execute/sync", {"script": f"const $ = it => document.querySelector(it); return {expression}", "args": []})

    def until(self, expression, patience=60):
        deadline = time.monotonic() + patience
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

    def shoot(self, name):
        for folder in self.shots:
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(self.call("/screenshot")))

    def assert_no_errors(self):
        errors = self.call("/se/log", {"type": "browser"})
        assert not errors, errors


@contextlib.contextmanager
def chromium(shots):
    """Screenshots go to each folder in `shots`."""
    with running("chromedriver", "--port=0") as driver:
        port = next(found[1] for line in driver.stdout if (found := re.search(r"successfully on port (\d+)", line)))
        browser = Browser(port, shots)
        try:
            yield browser
        finally:
            browser.call("", method="DELETE")
