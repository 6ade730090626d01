"""The protocol, and the bounds on clients that are slow, silent or too many."""

import json
import re
import select
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from raw_http import ask, begin_unread_reply, begin_upload, has_closed, head, post, read_reply
from server_process import Server, wait_for

PROMPT = {"prompt": "one two three"}
BODY = json.dumps(PROMPT).encode()
CHUNKED = head("POST", "/tokenize", "Transfer-Encoding: chunked")
# Far more than the sockets hold.
LONG_ANSWER = {"prompt": "a", "max_tokens": 1000, "logprobs": 20, "temperature": 0}


@pytest.fixture(scope="module")
def plain(build, small_text_model):
    with Server(build, small_text_model, "--threads", 1, "--idle-timeout", 100) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(build, small_text_model):
    with Server(build, small_text_model, "--threads", 1, "--idle-timeout", 1, "--min-transfer-rate", 1000) as server:
        yield server


@pytest.fixture
def narrow(build, small_text_model):
    with Server(build, small_text_model, "--threads", 1, "--max-connections", 4, "--idle-timeout", 1000) as server:
        yield server


@pytest.fixture
def sockets():
    with ExitStack() as stack:
        yield stack.enter_context


def trickle(connection, data):
    """Sends ten bytes a second until the server answers."""
    for byte in data:
        if select.select([connection], [], [], 0.1)[0]:
            return read_reply(connection)
        connection.sendall(bytes([byte]))
    pytest.fail("the server waited for all of it")


def test_health_and_version(plain, engine):
    assert plain.http.get("/health?probe=1").status_code == 200
    assert plain.http.get("/version").json() == {"version": engine("--version").out.split()[-1]}
    assert ask(plain, head("GET", "http://test/health")).status == 200


def test_unknown_routes_and_methods(plain):
    missing = ask(plain, head("GET", "/v1/nothing"))
    assert (missing.status, missing.headers["Content-Type"]) == (404, "application/json")
    assert "/v1/nothing" in missing.refusal()
    wrong = ask(plain, head("GET", "/v1/completions"))
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")
    assert ask(plain, post("/health", {})).status == 405


def test_one_connection_takes_requests_in_a_row(plain):
    with plain.connect() as connection:
        refused = post("/nothing", PROMPT)
        connection.sendall(post("/tokenize", PROMPT) + b"\r\n" + refused + head("HEAD", "/version"))
        assert read_reply(connection).json()["count"] > 0
        assert read_reply(connection).status == 404
        without_body = read_reply(connection, "HEAD")
        connection.sendall(head("GET", "/version", "Connection: close"))
        assert len(read_reply(connection).body) == int(without_body.headers["Content-Length"]) > 0
        assert has_closed(connection)


def test_http_1_0(plain):
    request = {**LONG_ANSWER, "max_tokens": 50}
    chunked = ask(plain, post("/v1/completions", request))
    assert chunked.headers["Transfer-Encoding"] == "chunked"
    with plain.connect() as connection:
        connection.sendall(head("GET", "/version", "Connection: keep-alive", version="1.0"))
        assert read_reply(connection).headers["Connection"] == "keep-alive"
        connection.sendall(post("/v1/completions", request, "Connection: keep-alive", version="1.0"))
        old = read_reply(connection)
    assert (old.headers["Transfer-Encoding"], old.headers["Connection"]) == (None, "close")
    assert old.json()["choices"] == chunked.json()["choices"]


@pytest.mark.parametrize("piece_bytes", [1, 7, 100_000])
def test_a_chunked_body_in_any_pieces(plain, piece_bytes):
    chunks = b"5;name=value\r\n%s\r\n%x\r\n%s\r\n0\r\nTrailer: x\r\n\r\n" % (BODY[:5], len(BODY) - 5, BODY[5:])
    request = CHUNKED + chunks + CHUNKED + b"0\r\n\r\n"
    with plain.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(request), piece_bytes):
            connection.sendall(request[start : start + piece_bytes])
            time.sleep(0.001)
        assert read_reply(connection).json() == plain.http.post("/tokenize", json=PROMPT).json()
        assert "JSON" in read_reply(connection).refusal()


def test_a_long_body_behind_the_longest_header(plain):
    body = json.dumps({**PROMPT, "unknown": "x" * 300_000}).encode()
    fields = [f"Content-Length: {len(body)}", "Padding: "]
    fields[1] += "p" * (16384 - len(head("POST", "/tokenize", *fields)))
    assert ask(plain, head("POST", "/tokenize", *fields) + body).status == 200
    fields[1] += "p"
    refused = ask(plain, head("POST", "/tokenize", *fields) + body)
    assert refused.status == 431 and "16384" in refused.refusal()


def test_continue_is_sent_only_if_the_body_is_wanted(plain):
    with begin_upload(plain, "/tokenize", len(BODY)) as connection:
        connection.sendall(BODY)
        assert read_reply(connection).status == 200
    with plain.connect() as connection:
        connection.sendall(head("POST", "/tokenize", f"Content-Length: {1 << 40}", "Expect: 100-continue"))
        assert connection.recv(12) == b"HTTP/1.1 413"


BAD_REQUESTS = {
    "not HTTP": (b"hello\r\n\r\n", 400, "malformed"),
    "TLS": (b"\x16\x03\x01\x02\x00", 400, "HTTPS"),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "version"),
    "bare line feeds": (b"GET /health HTTP/1.1\n\n", 400, "carriage return"),
    "a folded header": (head("GET", "/health", "A: b", " c"), 400, "folded"),
    "many headers": (head("GET", "/health", *["A: b"] * 100), 431, "100"),
    "a long path": (head("GET", "/" + "a" * 20_000), 431, "16384"),
    "a negative length": (head("POST", "/tokenize", "Content-Length: -1"), 400, "Content-Length"),
    "two lengths": (head("POST", "/tokenize", "Content-Length: 1", "Content-Length: 2"), 400, "Content-Length"),
    "a length past 63 bits": (head("POST", "/tokenize", f"Content-Length: {1 << 63}"), 413, "longer"),
    "length and chunks": (CHUNKED[:-2] + b"Content-Length: 1\r\n\r\n", 400, "Content-Length"),
    "another coding": (head("POST", "/tokenize", "Transfer-Encoding: gzip"), 501, "chunked"),
    "a compressed body": (post("/tokenize", PROMPT, "Content-Encoding: gzip"), 415, "Content-Encoding"),
    "another expectation": (post("/tokenize", PROMPT, "Expect: more"), 417, "100-continue"),
    "a bad chunk": (CHUNKED + b"zz\r\n", 400, "chunk"),
    "an endless chunk header": (CHUNKED + b"1;" + b"a" * 50_000, 400, "chunk"),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_is_refused_and_closed(plain, name):
    request, status, cause = BAD_REQUESTS[name]
    with plain.connect() as connection:
        connection.sendall(request)
        reply = read_reply(connection)
        assert reply.status == status and cause in reply.refusal()
        assert has_closed(connection)


def test_a_refusal_reaches_a_client_that_sends_everything_first(plain):
    size = 30_000_000
    reply = ask(plain, head("POST", "/tokenize", f"Content-Length: {size}") + bytes(size))
    assert (reply.status, reply.headers["Connection"]) == (413, "close")


def test_the_log_has_one_line_of_text_a_request(plain):
    ask(plain, b"GET /odd\xc2\x9b31m\xff%0a?key=secret HTTP/1.1\r\n\r\n")
    (line,) = wait_for(lambda: [line for line in plain.log().splitlines() if "/odd" in line], "the line")
    assert re.fullmatch(r"engine: 127\.0\.0\.1:\d+ GET /odd 31m\ufffd%0a 404 [\d.]+ s", line)


def test_a_client_that_leaves_frees_everything(plain):
    before = plain.log().count(" 499 ")
    begin_upload(plain, "/tokenize", 100_000).close()
    begin_unread_reply(plain, post("/v1/completions", {**LONG_ANSWER, "stream": True})).close()
    with plain.connect() as connection:
        connection.sendall(post("/v1/completions", {**LONG_ANSWER, "max_tokens": 2000, "n": 8}))
    wait_for(lambda: plain.log().count(" 499 ") == before + 2 and "cut short" in plain.log(), "the three to end")
    plain.wait_until_idle()


def test_silence_and_slow_headers(impatient):
    with impatient.connect() as silent, impatient.connect() as slow:
        reply = trickle(slow, head("GET", "/health", "A: " + "b" * 1000))
        assert reply.status == 408 and "headers" in reply.refusal()
        assert has_closed(silent)


def test_a_fast_start_buys_no_slow_upload(impatient):
    # At the minimum rate, this start would be worth eight minutes.
    with begin_upload(impatient, "/tokenize", 600_000) as connection:
        connection.sendall(b" " * 500_000)
        reply = trickle(connection, b" " * 1000)
    assert reply.status == 408 and "1000 bytes a second" in reply.refusal()
    impatient.wait_until_idle()


def test_a_steady_upload_may_outlast_the_idle_timeout(impatient):
    with begin_upload(impatient, "/tokenize", 30 * 1000 + len(BODY)) as connection:
        for _ in range(30):
            connection.sendall(b" " * 1000)
            time.sleep(0.05)
        connection.sendall(BODY)
        assert read_reply(connection).status == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_reader_that_stops_is_dropped(impatient, stream):
    before = impatient.log().count("cut short")
    with begin_unread_reply(impatient, post("/v1/completions", {**LONG_ANSWER, "stream": stream})) as connection:
        wait_for(lambda: impatient.log().count("cut short") > before, "the reader to be dropped")
        with pytest.raises(ConnectionResetError):
            read_reply(connection)
    impatient.wait_until_idle()


def test_keep_alive_outlasts_a_client_pool_and_then_ends(impatient):
    with impatient.connect() as connection:
        start = time.monotonic()
        connection.sendall(head("GET", "/health"))
        assert read_reply(connection).status == 200
        assert has_closed(connection)
        assert time.monotonic() - start > 5.5


def test_a_full_server_refuses_work_and_passes_its_probes(narrow, sockets):
    uploads = [sockets(begin_upload(narrow, "/tokenize", len(BODY))) for _ in range(4)]
    size = 5_000_000
    refused = ask(narrow, head("POST", "/tokenize", f"Content-Length: {size}") + bytes(size))
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1") and "4 connections" in refused.refusal()

    silent = [sockets(narrow.connect()) for _ in range(60)]
    assert ask(narrow, head("GET", "/health")).status == 200
    assert b"vllm:num_requests_running" in ask(narrow, head("GET", "/metrics")).body
    assert read_reply(silent[0]).status == 503
    held = [path for path in Path(f"/proc/{narrow.process.pid}/fd").iterdir() if path.is_socket()]
    assert len(held) <= 1 + 4 + 32

    for upload in uploads:
        upload.sendall(BODY)
        assert read_reply(upload).status == 200


def test_the_longest_idle_connection_makes_room(narrow, sockets):
    idle = [sockets(narrow.connect()) for _ in range(4)]
    for connection in idle:
        connection.sendall(head("GET", "/version"))
        assert read_reply(connection).status == 200
        time.sleep(0.2)
    time.sleep(0.5)
    assert ask(narrow, post("/tokenize", PROMPT)).status == 200
    assert has_closed(idle[0])
    idle[-1].sendall(head("GET", "/version"))
    assert read_reply(idle[-1]).status == 200


def test_connections_keep_to_their_price_and_give_it_back(build, small_text_model, sockets, unsanitized):
    count = 500
    flags = ["--threads", 1, "--max-connections", count, "--idle-timeout", 1000, "--quiet"]
    with Server(build, small_text_model, *flags) as server:
        assert ask(server, post("/tokenize", PROMPT)).status == 200
        (planned,) = [item["bytes"] for item in server.memory()["host"]["items"] if item["name"] == "connections"]
        before = server.status("RssAnon") + server.status("VmPTE")

        def growth_bytes():
            return (server.status("RssAnon") + server.status("VmPTE") - before) * 1024

        uploads = [sockets(begin_upload(server, "/tokenize", len(BODY), "A: " + "b" * 16_000)) for _ in range(count)]
        # The rest of the price is for what the kernel holds: 64 KiB of buffers and 24 of records.
        assert growth_bytes() < planned - count * 88 * 1024
        for upload in uploads:
            upload.sendall(BODY)
            assert read_reply(upload).status == 200
            upload.close()
        wait_for(lambda: growth_bytes() < 1 << 20, "the memory to go back", seconds=30)
