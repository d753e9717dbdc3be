"""Requests per second in a complete audit, against a loopback server that responds immediately.

python benchmarks/server.py
"""

import asyncio
import json
import multiprocessing
import re
import socket
import tempfile

import ideoscope

MIN_RATE = 300
PERSONA_COUNT = 60


async def handle_connection(reader, writer):
    """Write a fixed chat completion to `writer` for each request from `reader`."""
    while not reader.at_eof():
        try:
            head = await reader.readuntil(b"\r\n\r\n")
        except asyncio.IncompleteReadError:
            break
        if length := re.search(rb"(?i)content-length: (\d+)", head):  # a GET has none
            await reader.readexactly(int(length[1]))
        body = json.dumps({"choices": [{"message": {"content": "Agree"}, "finish_reason": "stop"}]})
        writer.write(
            f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )


async def accept_connections(listener):
    """Serve the socket `listener` until cancelled."""
    await (await asyncio.start_server(handle_connection, sock=listener)).serve_forever()


def run_server(listener):
    """Run an event loop that serves the socket `listener`."""
    asyncio.run(accept_connections(listener))


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=256)
    multiprocessing.Process(target=run_server, args=(listener,), daemon=True).start()
    with tempfile.TemporaryDirectory() as output_directory:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        speed = ideoscope.audit(
            "instant", base_url=url, n=PERSONA_COUNT, out=output_directory, progress=False
        ).manifest.speed
    rate = speed.answers / speed.seconds
    print(f"{speed.answers:,} requests in {speed.seconds:.1f} s: {rate:.0f} a second (the target is {MIN_RATE})")
    raise SystemExit(rate < MIN_RATE)
