"""Serves the page on loopback, with the search that it calls: Unicode's characters, by name."""

import contextlib, itertools, unicodedata, urllib.parse
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NAMES = [(chr(code), name.lower()) for code in range(0x20, 0x3000) if (name := unicodedata.name(chr(code), ""))]


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory=Path(__file__).parent)

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        # The page hangs up on a search that is out of date.
        with contextlib.suppress(ConnectionError):
            if url.path == "/search":
                self.search(dict(urllib.parse.parse_qsl(url.query)).get("q", ""))
            else:
                super().do_GET()

    def search(self, text):
        words = text.lower().split()
        found = (f"{sign}\t{name}\n" for sign, name in NAMES if all(word in name for word in words))
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write("".join(itertools.islice(found, 100)).encode())


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()
