"""A request cannot take much of the server's memory, or hold a connection without finishing."""

import json
import socket
import tracemalloc
from urllib.parse import urlsplit

import pytest

from ledgerflow.models.values import payloads
from ledgerflow.web import bodies, connection
from tests.apps import service

JSON = {"Content-Type": "application/json"}
START, BATCH = b'{"workflow": "echo", "input": {"extra": %s}}', b'{"workflow": "echo", "runs": [{"input": %s}]}'


def refusal_and_peak(api, address, body):
    tracemalloc.start()
    try:
        return api.post(address, content=body, headers=JSON).json()["error"], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_small_values_are_refused_before_they_are_parsed(kit, api, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_VALUES", 10_000)
    lists = b"[%s[]]" % (b"[]," * 2**20)
    signal = f"/api/runs/{kit.run(service.echo).id}/signal"
    for address, form in {"/api/runs": START, "/api/runs/batch": BATCH, signal: b'{"payload": %s}'}.items():
        error, peak = refusal_and_peak(api, address, form % lists)
        assert error["code"] == "payload_too_large" and "10000 JSON keys and values" in error["message"]
        assert peak < 5 * len(lists)


@pytest.mark.parametrize(("address", "form"), [("/api/runs", START), ("/api/runs/batch", BATCH)])
def test_wide_text_is_refused_before_it_is_decoded(api, address, form):
    texts = json.dumps(["😀" + "x" * 2**20] * 12, ensure_ascii=False).encode()
    error, peak = refusal_and_peak(api, address, form % texts)
    assert error["code"] == "payload_too_large" and peak < 5 * len(texts)


def test_many_unknown_fields_get_one_error(api):
    body = json.dumps(dict.fromkeys(map(str, range(20_000)), 0)).encode()
    error, peak = refusal_and_peak(api, "/api/runs", body)
    assert "20000 fields, and takes only input, key, workflow" in error["message"] and peak < 30 * len(body)


def test_large_bodies_within_the_limits_are_taken(api):
    punctuation = '[{,"\\' * 2**19
    escaped = "é" * (payloads.MAX_BYTES // 4)
    runs = [{"input": {"extra": extra}} for extra in (punctuation, escaped, "x" * (payloads.MAX_BYTES - 100))]
    started = api.post("/api/runs/batch", content=json.dumps({"workflow": "echo", "runs": runs}), headers=JSON)
    assert len(started.json()["ids"]) == 3


@pytest.fixture
def connect(url, monkeypatch):
    monkeypatch.setattr(connection, "PERIOD_SECONDS", 0.3)
    return lambda: socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=20)


def post_head(authorization, length):
    lines = ["POST /api/runs HTTP/1.1", "Host: test", "Content-Type: application/json", f"Content-Length: {length}"]
    return "\r\n".join([*lines, f"Authorization: {authorization}", "", ""]).encode()


def test_a_half_sent_request_is_closed(api, connect):
    head = post_head(api.headers["Authorization"], 100)
    statuses = {
        b"": [],
        head[:30]: [b"408"],
        head + b"{": [b"408"],
        post_head("Bearer wrong", 100) + b"{": [b"401"],
        b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n" + head[:30]: [b"200", b"408"],
    }
    for sent, expected in statuses.items():
        with connect() as sock, sock.makefile("rb") as replies:
            sock.sendall(sent)
            assert [reply[:3] for reply in replies.read().split(b"HTTP/1.1 ")[1:]] == expected


def test_a_trickle_is_closed_and_a_slow_upload_is_not(api, connect):
    def send_slowly(piece, pieces):
        body = START % b"1"
        with connect() as sock:
            sock.sendall(post_head(api.headers["Authorization"], len(piece) * pieces + len(body)))
            sock.settimeout(0.05)
            for _ in range(pieces):
                try:
                    return sock.recv(12)
                except TimeoutError:
                    sock.sendall(piece)
            sock.settimeout(20)
            sock.sendall(body)
            return sock.recv(12)

    assert send_slowly(b" ", 400) == b"HTTP/1.1 408"
    assert send_slowly(b" " * connection.MIN_BODY_BYTES, 15) == b"HTTP/1.1 200"


def test_a_stream_outlasts_the_time_for_a_request(kit, api, connect):
    run = kit.run(service.review)
    with api.stream("GET", f"/api/runs/{run.id}/stream") as stream:
        with connect() as silent:
            assert silent.recv(1) == b""
        run.cancel()
        assert "event: end" in list(stream.iter_lines())
