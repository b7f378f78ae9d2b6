"""Measure a streamed reply through the gateway beside the same reply taken directly.

A stand-in for a model sends 1,000 chunks at 100 a second. The agent is a few lines of Perl that
time the reply, run by `niceeval exp` as any CLI is. With BENCH_IMAGE, which names an image that has
Perl, there is also a row for containers with no network.
A missed target is shown and does not fail it.
"""

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

CHUNKS, CHUNK_SECONDS, TARGET = 1000, 0.01, 1.2
COLUMNS = "{:<8} {:>7} {:>8} {:>9} {:>9} {:>6}  {}"
CLIENT = r"""
use IO::Socket::INET;
my ($port) = $ENV{URL} =~ /:(\d+)/;
my $server = IO::Socket::INET->new("127.0.0.1:$port") or die $!;
print $server "POST /v1/chat/completions HTTP/1.1\r\nHost: model\r\nAuthorization: Bearer $ENV{KEY}"
  . "\r\nContent-Length: 2\r\n\r\n{}";
my $count = 0;
while (<$server>) { $count++ if /"delta"/; last if /\[DONE\]/ }
print "$count\n";
"""
EXPERIMENT = """
import time
import niceeval_core as ne
from niceeval_core.extend import CliAgent
from niceeval_gateway import Gateway

class Reader(CliAgent):
    name, title, program, key_variable, url_variable = "reader", "Reader", "perl", "KEY", "URL"

    def environment(self, home, ctx):
        return dict(KEY=self.settings.api_key, URL=self.settings.base_url)

    async def start(self, home, ctx):
        async def send(prompt, ctx):
            lines, began = [], time.perf_counter()
            await home.run([home.executable], prompt, lines.append)
            ctx.metric("reply_seconds", time.perf_counter() - began)
            return b"".join(lines).decode()

        return send

experiment = ne.Experiment(
    agent=Reader(api_key="dummy-key", base_url="http://127.0.0.1:{port}/v1"),
    sandbox={sandbox},
    plugins={plugins},
    attempts={count},
    max_concurrency={count},
)
"""
EVAL = f"""
import niceeval_core as ne

@ne.evaluation
async def reads(t):
    assert (await t.send({CLIENT!r})).message == "{CHUNKS}"
"""


async def answer(reader, writer):
    def send(data):
        event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        writer.write(b"%x\r\n%s\r\n" % (len(event), event))

    await reader.readuntil(b"{}")
    writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n")
    loop = asyncio.get_running_loop()
    began = loop.time()
    for number in range(1, CHUNKS + 1):
        await asyncio.sleep(began + number * CHUNK_SECONDS - loop.time())
        send({"id": "chatcmpl-1", "choices": [{"index": 0, "delta": {"content": " word"}}]})
    send({"usage": {"prompt_tokens": 1, "completion_tokens": CHUNKS}})
    send("[DONE]")
    writer.write(b"0\r\n\r\n")
    with contextlib.suppress(ConnectionError):
        await writer.drain()
    writer.close()


def start_model():
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]


def reply_seconds(port, sandbox, count, *, is_gated):
    """Of each attempt. All must pass, and through the gateway each must have its exact tokens."""
    import niceeval_core as ne

    with tempfile.TemporaryDirectory() as folder:
        plugins = "[Gateway()]" if is_gated else "[]"
        experiment = EXPERIMENT.format(port=port, sandbox=sandbox, count=count, plugins=plugins)
        for path, text in {"experiments/e.py": experiment, "evals/eval.py": EVAL}.items():
            Path(folder, path).parent.mkdir()
            Path(folder, path).write_text(text)
        niceeval = Path(sys.executable).with_name("niceeval")
        done = subprocess.run([niceeval, "exp"], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
        with ne.open_record(Path(folder, ".niceeval")) as record:
            attempts = record.latest().attempts
    tokens = {each.usage.total_tokens for each in attempts}
    if len(attempts) != count or tokens != {CHUNKS + 1 if is_gated else None}:
        raise SystemExit(f"{len(attempts)} of {count} attempts, with the tokens {tokens}")
    return [each.metrics["reply_seconds"] for each in attempts]


def main():
    port = start_model()
    rows = [("local", '"local"', 1), ("local", '"local"', 100)]
    if image := os.environ.get("BENCH_IMAGE"):
        offline = f'ne.get_sandbox("docker", image={image!r}, network=False)'
        rows += [("docker", offline, 1), ("docker", offline, 100)]
    direct = {n: reply_seconds(port, '"local"', n, is_gated=False) for n in (1, 100)}
    print(COLUMNS.format("sandbox", "at once", "direct", "gateway", "slowest", "ratio", "target"))
    for name, sandbox, count in rows:
        gated = reply_seconds(port, sandbox, count, is_gated=True)
        times = statistics.median(direct[count]), statistics.median(gated), max(gated)
        ratio = times[1] / times[0]
        target = f"{TARGET}" if ratio <= TARGET else f"{TARGET}, missed"
        print(COLUMNS.format(name, count, *(f"{t:.2f} s" for t in times), f"{ratio:.2f}", target))


if __name__ == "__main__":
    main()
