"""The `http` verifier, against a web service that the test starts on loopback."""

import json
import re
import socket
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from blackboard import Agent, Board, ConfigError, Finding, Policy
from blackboard.testing import make_work
from blackboard_agents.http import ServiceError, http
from tests.support.docs import blocks
from tests.support.folder import ROOT

PAGE = ROOT / "docs/reference/http.md"
SECRET = "s3cret-token"


@pytest.fixture
def service(monkeypatch):
    """It gives its `answers` in turn, each a status and a body. With none left, it never answers."""
    state, ended = SimpleNamespace(answers=[], requests=[]), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append(SimpleNamespace(headers=self.headers, json=request))
            if not state.answers:
                ended.wait()
                return
            status, body = state.answers.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("LICENCES_TOKEN", SECRET)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/check"
        yield state
        ended.set()
        server.shutdown()


def work_for(service, candidate=None, **settings):
    settings = {"url": service.url, "token_env": "LICENCES_TOKEN"} | settings
    return make_work(files=candidate or {"a.txt": "text"}, settings=settings)


async def test_the_manuals_config_sends_the_manuals_request_and_takes_its_answer(service, folder):
    (_, config), (_, request), (_, answer) = blocks(PAGE, "http")
    config = re.sub(r"https://[^\"]+", service.url, config).replace('"http"', '"blackboard_agents.http:http"')
    folder.write("blackboard.toml", f'board.name = "b"\npolicies.default.require = ["licences"]\n{config}')
    service.answers = [(200, answer.encode())]

    result = await Board.open(folder.path).run(
        "Add left-pad",
        labels={"team": "web"},
        inputs={"allowed.txt": "MIT\n", "old.txt": "", "private.txt": "not sent"},
        candidate={"package.json": "{}", "logo.png": b"\x89PNG", "old.txt": None},
    )

    [sent] = service.requests
    assert sent.json == json.loads(request) | {"case": result.case, "claim": result.claim}
    assert sent.headers["Authorization"] == f"Bearer {SECRET}"
    assert (result.outcome, result.feedback) == (
        "revise",
        "Check licences failed:\nleft-pad: WTFPL is not allowed",
    )


async def test_an_outage_is_retried_with_the_same_request(make_board, service):
    agent = Agent("check", http, role="verifier", tier="static", settings={"url": service.url})
    board = await make_board([agent], require=["check"])
    service.answers = [(503, b"busy"), (200, {"outcome": "pass"})]

    assert (await board.run("a goal", candidate={"a": ""})).outcome == "verified"
    assert "Authorization" not in service.requests[0].headers
    assert service.requests[0].json == service.requests[1].json


async def test_a_service_that_never_answers_runs_into_the_agents_timeout(service):
    agent = Agent(
        "check",
        http,
        role="verifier",
        tier="static",
        settings={"url": service.url},
        timeout="50ms",
        retries=0,
    )

    result = await Board([agent], Policy(require=["check"])).run("a goal", candidate={"a": ""})

    assert (result.outcome, result.reason) == ("escalated", "unavailable")


async def test_every_field_of_an_answer_is_taken_and_the_secret_is_not(service):
    answer = {"outcome": "info", "output": f"you sent {SECRET}", "score": 0.5, "needs_human": True}
    service.answers = [
        (200, answer | {"labels": {"risk": "high", "team": ["a", SECRET]}, "as_of": "2026-03-01T12:00:00Z"})
    ]

    finding = await http(work_for(service, {"a.py": "", "b.txt": ""}, header="X-API-Key", files="*.py"))

    assert finding == Finding(
        "info",
        "you sent [redacted]",
        score=0.5,
        needs_human=True,
        labels={"risk": "high", "team": ["a", "[redacted]"]},
        as_of=datetime(2026, 3, 1, 12, tzinfo=UTC),
    )
    [sent] = service.requests
    assert (sent.headers["X-API-Key"], sent.headers["Authorization"]) == (SECRET, None)
    assert list(sent.json["files"]) == ["a.py"]


@pytest.mark.parametrize(
    ("status", "body", "problem"),
    [
        (500, {"outcome": "pass"}, "status 500, not 200"),
        (202, {"outcome": "pass"}, "status 202, not 200"),
        (307, b"", "Put the address that it leads to in `url`"),
        (401, f"{'x' * 440} {SECRET} is wrong".encode(), "xxx [redacted]"),
        (200, b"", "The answer is not JSON"),
        (200, b"<html>OK</html>", "The answer is not JSON"),
        (200, b'{"outcome": "fail", "outcome": "pass"}', "has the key 'outcome' twice"),
        (200, b"[" * 100_000, "nested too deeply"),
        (200, {}, "missing required field `outcome`"),
        (200, {"outcome": "ok"}, "Invalid enum value 'ok'"),
        (200, {"outcome": "pass", "need_human": True}, "unknown field `need_human`"),
        (200, {"outcome": "pass", "as_of": "2026-03-01T12:00:00"}, "with a timezone"),
        (200, b" " * (16 * 2**20 + 1), "past 16 MiB"),
    ],
    ids=lambda value: str(value)[:20] if not isinstance(value, bytes) else str(value[:20]),
)
async def test_anything_but_a_finding_is_a_failure(service, status, body, problem):
    service.answers = [(status, body)]

    with pytest.raises(ServiceError, match=re.escape(problem)) as failure:
        await http(work_for(service))

    assert SECRET[:4] not in str(failure.value)
    assert len(service.requests) == 1


async def test_a_service_that_is_down_is_named(service):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"

        with pytest.raises(ServiceError, match=f"{host} gave no answer: ConnectError"):
            await http(work_for(service, url=f"http://{host}/"))


@pytest.mark.parametrize(("value", "problem"), [(" ", "is not set"), ("a\nb", "holds characters")])
async def test_nothing_is_sent_without_a_usable_secret(service, monkeypatch, value, problem):
    monkeypatch.setenv("LICENCES_TOKEN", value)

    with pytest.raises(ValueError, match=problem):
        await http(work_for(service))
    assert service.requests == []


async def test_files_past_the_limit_are_not_sent_in_part(service, monkeypatch):
    monkeypatch.setattr("blackboard_agents.http.FILES_BYTES_MAX", 8)
    service.answers = [(200, {"outcome": "pass"})]
    assert (await http(work_for(service, {"a": "1234", "b": "5678"}))).outcome == "pass"

    with pytest.raises(ValueError, match="Narrow `files` or `inputs`"):
        await http(
            make_work(
                files={"a": "12345"}, inputs={"b": "6789"}, settings={"url": service.url, "inputs": "b"}
            )
        )


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"url": "127.0.0.1/check"}, "url is an address such as"),
        ({"url": "http://127.0.0.1:port/"}, "url is an address such as"),
        ({"url": "http://me:pw@127.0.0.1/"}, "url takes no password"),
        ({"token_env": "sk-123"}, "not the secret itself"),
        ({"header": "X-Key"}, "for the secret that token_env names"),
        ({"timeout": "5s"}, "Move it one level up"),
    ],
)
def test_wrong_settings_are_found_before_any_case_opens(service, settings, problem):
    agent = Agent("check", http, role="verifier", tier="static", settings={"url": service.url} | settings)

    with pytest.raises(ConfigError, match=problem):
        Board([agent], Policy(require=["check"])).run_sync("a goal", candidate={"a": ""})
