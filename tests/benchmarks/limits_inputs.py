"""For the trials in limits.py: a stand-in for a model's provider, and repositories to mine."""

import contextlib
import http.server
import subprocess
import threading
import time

COUNTS = b'"usage": {"prompt_tokens": 1, "completion_tokens": 1}'
ENDING = b"data: {%s}\n\ndata: [DONE]\n\n" % COUNTS
OPENING, CLOSING = b'data: {"choices": [{"delta": {"content": "', b'"}}]}'
EVENT_BYTES = 256


def padded(opening, closing, size):
    return opening.ljust(size - len(closing), b"x") + closing


def whole_reply(size):
    return [padded(b'{%s, "choices": [{"message": {"content": "' % COUNTS, CLOSING, size)]


def one_event(size):
    return [padded(OPENING, CLOSING, size), b"\n\n", ENDING]


def many_events(size):
    """Each is about as long as a real one, and has a token's worth of text."""
    event = padded(OPENING + b'word"}, "id": "', b'"}]}\n\n', EVENT_BYTES)
    count, spare = divmod(size - len(ENDING), EVENT_BYTES)
    return [event * count, b"\n" * spare, ENDING]


def short_reply(_size):
    return many_events(10 * EVENT_BYTES)


def start_provider(pieces, go=None):
    """Answer every request with these bytes, once the file `go` exists. Gives the base URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(200)
            self.end_headers()
            while go and go.parent.exists() and not go.exists():
                time.sleep(0.5)
            with contextlib.suppress(ConnectionError):
                self.wfile.writelines(pieces)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


BUG, FIX = b"TOTAL = 2\n", b"TOTAL = 3\n"
OLD_TEST = b"import unittest\nclass T(unittest.TestCase):\n    def test_old(self): pass\n"
NEW_TEST = b"import unittest, shop\nclass T(unittest.TestCase):\n"
NEW_TEST += b"    def test_total(self): assert shop.TOTAL == 3\n"
START = {"shop.py": BUG, "test_old.py": OLD_TEST}
A_FIX = {"shop.py": FIX, "test_new.py": NEW_TEST}
# A runner that writes a JUnit report of exactly the size, with 1 KB for each test.
RUNNER = b"""import sys, shop
size, failure = int(sys.argv[2]), "" if shop.TOTAL == 3 else "<failure/>"
case = '<testcase classname="com.shop.Cart%06d" name="adds"><system-out>%s</system-out></testcase>'
cases = "".join(case % (n, "x" * 900) for n in range(size // 1024))
report = f'<testsuite><testcase name="total">{failure}</testcase>{cases}</testsuite>'
open(sys.argv[1], "w").write(report.ljust(size))
"""


def many_commits(size):
    """None has a test, so each is looked at and none is tried."""
    return [START, *({"shop.py": b"TOTAL = %d\n" % n} for n in range(1, size))]


def large_commit(size):
    """The fix adds a table, in lines of 40 bytes."""
    room = size - len(BUG + FIX + NEW_TEST)
    table = b"".join(b"%39d\n" % n for n in range(room // 40)).ljust(room)
    return [START, A_FIX | {"table.csv": table}]


def write_repository(folder, commits):
    """Each commit is the files that it writes."""
    script = bytearray()
    for files in commits:
        script += b"commit refs/heads/main\ncommitter Test <test@example.com> 1700000000 +0000\n"
        script += b"data 23\nThe total is not right\n"
        for name, content in files.items():
            script += b"M 644 inline %s\ndata %d\n%s\n" % (name.encode(), len(content), content)
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=script, check=True)
