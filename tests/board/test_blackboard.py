"""Rules 2 through the Python API, on both buses: stages, tools, assertions, rebuttals and steering."""

import asyncio
import contextlib
import copy
import dataclasses
import pickle

import pytest

from blackboard import (
    Agent,
    Assertion,
    Board,
    Citation,
    ConfigError,
    Critique,
    Draft,
    Finding,
    Objection,
    Policy,
    Rebuttal,
    RefusedError,
    UsageError,
    replay,
    verify,
)
from blackboard.testing import make_work

from .isolated import sandbox, write_async, write_sync

REPORT = "2025 revenue: 44 million euros\n2025 revenue: 41 million euros (restated)"


def verifier(name, function, **terms):
    return Agent(name, function, role="verifier", **{"tier": "test"} | terms)


def passes(work):
    return Finding("pass", REPORT)


def docs(work):
    return Finding("info", REPORT, attachments={"asked.txt": work.request})


async def replays(board, result, folder):
    await board.export(folder)
    trust = (await anext(board.watch(follow=False))).id
    assert verify(await board.receipt(result.case), trust=trust).outcome == result.outcome
    return (await asyncio.to_thread(replay, folder, trust=trust)).outcomes


async def test_a_check_takes_the_file_of_the_one_that_it_needs(make_board, tmp_path):
    wheel, seen = bytes(range(256)) * 4000, {}

    def e2e(work):
        seen["claim"] = work.claim
        return Finding("pass" if work.evidence["build"].attachments["app.whl"] == wheel else "fail")

    def review(work):
        seen["critic"] = len(copy.deepcopy(work.evidence)["build"].attachments["app.whl"])
        return Critique()

    board = await make_board(
        [
            verifier("build", lambda work: Finding("pass", attachments={"app.whl": wheel})),
            verifier("e2e", e2e, needs=["build"]),
            verifier("dry-run", passes, when={"paths": ["migrations/**"]}),
            Agent("reviewer", review, role="critic"),
        ],
        require=["e2e", "dry-run"],
        critics=["reviewer"],
    )
    result = await board.run("Ship it", candidate={"app.py": "pass"})

    assert (result.outcome, result.checks) == ("verified", {"e2e": "pass", "dry-run": "skipped"})
    assert seen == {"claim": result.claim, "critic": len(wheel)}
    assert pickle.loads(pickle.dumps(result)).evidence[0].attachments == {"app.whl": wheel}
    assert "attachments" not in dataclasses.asdict(result.evidence[0])
    assert await replays(board, result, tmp_path / "export") == {"verified": 1}


@pytest.mark.parametrize(
    ("write", "isolate"), [(write_async, False), (write_sync, False), (write_async, True)]
)
async def test_an_invented_quote_is_sent_back_and_a_true_one_holds(make_board, tmp_path, write, isolate):
    seen = []

    def check(work):
        seen.append([(each.text, each.reason) for each in work.assertions])
        return Finding("pass")

    board = await make_board(
        [
            Agent("writer", write, role="generator", isolate=isolate, retries=0),
            verifier("docs", docs, tier="data"),
            verifier("check", check),
        ],
        generator="writer",
        tools=["docs"],
        require=["check"],
        require_citations=True,
    )
    result = await board.run("What was the revenue?")

    assert (result.outcome, result.rounds) == ("verified", 2)
    assert seen == [[("Revenue fell.", "quote-not-found")], [("Revenue fell.", "cited")]]
    assert [(each.standing, each.citation_rulings) for each in result.assertions] == [("upheld", ["cited"])]
    assert await replays(board, result, tmp_path / "export") == {"verified": 1}


async def test_an_agent_is_told_why_a_tool_gives_no_answer(make_board):
    errors = []

    def down(work):
        raise OSError("the index is down")

    async def write(work):
        for tool in ("down", "doc", "docs", "docs"):
            try:
                await work.ask(tool, str(len(errors) + len(tool) + len(answers)))
                answers.append(tool)
            except (RefusedError, UsageError) as error:
                errors.append(str(error))
        with pytest.raises(UsageError, match=r"await work\.ask"):
            work.ask_sync("docs", "revenue")
        return Draft({"a": "b"})

    answers = []
    agents = [Agent("writer", write, role="generator"), verifier("down", down), verifier("docs", docs)]
    board = await make_board(agents, generator="writer", tools=["down", "docs"], max_asks=2)

    assert (await board.run("goal")).outcome == "unchecked"
    assert answers == ["docs"]
    assert "The tool 'down' could not answer: OSError: the index is down" in errors[0]
    assert "Did you mean 'docs'?" in errors[1]
    assert "(max_asks)" in errors[2]


async def test_the_same_question_in_one_attempt_is_asked_once(make_board):
    async def write(work):
        return Draft({"same": str((await work.ask("docs", "q")).id == (await work.ask("docs", "q")).id)})

    agents = [Agent("writer", write, role="generator"), verifier("docs", docs)]
    board = await make_board(agents, generator="writer", tools=["docs"], max_asks=1)

    assert (await board.run("goal")).files == {"same": b"True"}


@pytest.mark.parametrize(
    ("tool", "isolate", "ruling"),
    [(docs, False, "cited"), (sandbox, False, "other-claim"), (sandbox, True, "other-claim")],
)
async def test_what_a_tool_saw_of_one_candidate_does_not_block_the_next(make_board, tool, isolate, ruling):
    async def review(work):
        found = work.history[0].evidence["tool"] if work.history else await work.ask("tool", "try it")
        citation = Citation(found.id, found.output)
        foreseen.append(work.check_citation(citation))
        return Critique([Objection("No.", True, [citation])])

    foreseen = []
    agents = [verifier("tool", tool, isolate=isolate), Agent("reviewer", review, role="critic")]
    board = await make_board(agents, tools=["tool"], critics=["reviewer"])
    first = await board.run("goal", candidate={"a": "one"})
    second = await board.run(case=first.case, candidate={"a": "two"})

    assert foreseen == [each.reason for each in second.objections] == ["cited", ruling]


def critic(gives_in):
    def review(work):
        if work.rebuttals and gives_in:
            [rebuttal] = work.rebuttals
            assert (rebuttal.reason, rebuttal.against.text) == ("cited", "It was 44.")
            return Critique()
        return Critique(
            [Objection("It was 44.", True, [Citation(work.evidence["check"].id, "44 million euros")])]
        )

    return Agent("reviewer", review, role="critic", retries=0)


def rebuttal_of(objection):
    return Rebuttal(objection.id, "That was restated.", [Citation(objection.cites[0].evidence, "(restated)")])


@pytest.mark.parametrize(("gives_in", "end"), [(True, "checks-passed"), (False, "disputed")])
async def test_a_generator_rebuts(make_board, gives_in, end):
    def write(work):
        if not work.history:
            return Draft({"answer": "41"})
        rebuttal = rebuttal_of(work.history[-1].objections[0])
        assert work.check_citation(rebuttal.cites[0]) == "cited"
        return Draft(files=work.files, rebuts=[rebuttal])

    agents = [Agent("writer", write, role="generator"), verifier("check", passes), critic(gives_in)]
    board = await make_board(agents, generator="writer", require=["check"], critics=["reviewer"])
    result = await board.run("goal")

    assert (result.reason, result.rounds, [each.standing for each in result.rebuttals]) == (
        end,
        2,
        ["upheld"],
    )


@pytest.mark.parametrize("has_files", [True, False])
def test_a_draft_that_only_rebuts_keeps_its_words_and_its_files_modes(tmp_path, has_files):
    (script := tmp_path / "run.sh").touch(0o755)

    def write(work):
        if work.history:
            return Draft(files=work.files, rebuts=[rebuttal_of(work.history[-1].objections[0])])
        return Draft(
            {"run.sh": script} if has_files else {}, statement="41", assertions=[Assertion("It was 41.")]
        )

    agents = [Agent("writer", write, role="generator"), verifier("check", passes), critic(True)]
    board = Board(agents, Policy(generator="writer", require=["check"], critics=["reviewer"]), rules=2)
    result = board.run_sync("goal")

    assert (result.outcome, result.statement, result.assertions[0].text) == ("verified", "41", "It was 41.")


async def test_a_submitter_rebuts_and_may_repeat_each_step(make_board, tmp_path):
    board = await make_board(
        [verifier("check", passes), critic(True)], require=["check"], critics=["reviewer"]
    )
    first = await board.run("goal", statement="It was 41.")
    again = await board.run(case=first.case, statement="It was 41.")
    assert (again.outcome, again.rounds, again.claim) == ("revise", 1, first.claim)

    slip = Rebuttal(first.objections[0].id[:12], "No.", [Citation(first.evidence[0].id[:12], "(restatde)")])
    with pytest.raises(UsageError, match="would fall, because its quote is not in the evidence"):
        await board.run(case=first.case, rebuts=[slip])

    for _ in range(2):
        result = await board.run(case=first.case, rebuts=[rebuttal_of(first.objections[0])])
        assert (result.outcome, result.rounds, result.statement) == ("verified", 2, "It was 41.")
    assert await replays(board, result, tmp_path / "export") == {"verified": 1}


def test_empty_lists_of_words_are_no_candidate():
    agents = [Agent("writer", lambda work: Draft({"a": "b"}), role="generator"), verifier("check", passes)]
    board = Board(agents, Policy(generator="writer", require=["check"]), rules=2)

    assert board.run_sync("goal", assertions=[], rebuts=[]).files == {"a": b"b"}


def test_words_alone_do_not_take_the_place_of_a_cases_files():
    check = verifier("check", lambda work: Finding("fail" if work.files else "pass"))
    board = Board([check], Policy(require=["check"]), rules=2)
    case = board.run_sync("goal", candidate={"a": "b"}).case

    with pytest.raises(UsageError, match="Bring the candidate with them"):
        board.run_sync(case=case, statement="It is right.")


async def test_a_person_sends_work_back_with_feedback(make_board, tmp_path):
    def write(work):
        return Draft({"note": work.feedback} if work.history else {"pyproject.toml": "new"})

    agents = [Agent("writer", write, role="generator"), verifier("check", passes)]
    board = await make_board(agents, generator="writer", require=["check"], review=["pyproject.toml"])
    first = await board.run("goal")
    back = await board.send_back(first.case, reason="No new dependency.")
    result = await board.run(case=first.case)

    assert (first.reason, back.outcome, back.reason) == ("review-path", "revise", "sent-back")
    assert (
        result.files
        == {"note": back.feedback.encode()}
        == {"note": b"Sent back by operator: No new dependency."}
    )
    assert await replays(board, result, tmp_path / "export") == {"verified": 1}


@pytest.mark.parametrize("steer", ["retry", "send_back"])
async def test_a_case_goes_on_after_its_generators_outage(make_board, tmp_path, steer):
    def write(work):
        assert is_up
        return Draft({"rounds before": str(len(work.history))})

    is_up, agents = False, [Agent("writer", write, role="generator", retries=0), verifier("check", passes)]
    board = await make_board(agents, generator="writer", require=["check"])
    case = (await board.run("goal")).case
    is_up = True
    await (board.retry(case) if steer == "retry" else board.send_back(case, reason="Try again."))
    result = await board.run(case=case)

    assert result.files == {"rounds before": b"0" if steer == "retry" else b"1"}
    assert await replays(board, result, tmp_path / "export") == {"verified": 1}


async def test_a_retry_judges_the_same_claim_and_a_critic_can_cite_the_new_answer(make_board):
    outcomes = iter(["flaky", "pass", "pass"])

    def review(work):
        citation = Citation(work.evidence["check"].id, "44 million euros")
        return Critique([Objection(work.check_citation(citation), work.round == 1, [citation])])

    agents = [
        verifier("check", lambda work: Finding(next(outcomes), REPORT)),
        Agent("reviewer", review, role="critic"),
    ]
    board = await make_board(agents, require=["check"], critics=["reviewer"])
    first = await board.run("goal", candidate={"a": "one"})
    second = await board.retry(first.case)

    assert (first.reason, second.reason, second.claim) == ("flaky", "objection-upheld", first.claim)
    assert second.objections[0].text == "cited"
    assert (await board.run(case=first.case, candidate={"a": "two"})).outcome == "verified"


async def test_cancelling_stops_the_work_and_tells_whoever_waits(make_board):
    began, stopped = asyncio.Event(), asyncio.Event()

    async def check(work):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    board = await make_board([verifier("check", check)], require=["check"])
    case = await board.submit("goal", candidate={"a": "b"})
    waiting = asyncio.create_task(board.run(case=case))
    await began.wait()

    assert (await board.cancel(case)).reason == (await waiting).reason == "cancelled"
    await stopped.wait()


async def test_waiting_for_a_case_does_not_cost_it_its_place_in_the_queue():
    order, go = [], asyncio.Event()

    async def check(work):
        await go.wait()
        order.append(work.goal)
        return Finding("pass")

    async with Board([verifier("check", check, concurrency=1)], Policy(require=["check"])) as board:
        cases = [await board.submit(goal, candidate={}) for goal in "abc"]
        await board.submit(case=cases[1])
        go.set()
        await asyncio.gather(*(board.run(case=case) for case in cases))

    assert order == ["a", "b", "c"]


def test_a_context_manager_that_was_made_already_serves_more_than_one_opening():
    @contextlib.contextmanager
    def check():
        yield passes

    board = Board([verifier("check", check())], Policy(require=["check"]))
    assert [board.run_sync("goal", candidate={}).outcome for _ in range(2)] == ["verified"] * 2


async def test_each_feature_says_that_it_needs_rules_2(make_board):
    async def check(work):
        return await work.ask("check", "x") if work.goal == "ask" else Finding("pass", needs_human=True)

    board = await make_board([verifier("check", check, retries=0)], rules=None, require=["check"])
    for goal in ("ask", "person"):
        case = (await board.run(goal, candidate={"a": "b"})).case
        [failure] = [entry async for entry in board.watch(follow=False, case=case, kind="failure")]
        assert "needs rules 2" in failure.payload["error"]
    for call in (
        lambda: board.retry(case),
        lambda: board.cancel(case),
        lambda: board.send_back(case, reason="No."),
        lambda: board.run("goal", assertions=[Assertion("So.")]),
    ):
        with pytest.raises(UsageError, match="needs rules 2"):
            await call()


@pytest.mark.parametrize(
    ("terms", "policy", "rules", "expected"),
    [
        ({}, {}, None, 1),
        ({}, {}, 2, 2),
        ({"citable": ["fail"]}, {}, None, 2),
        ({"required": False}, {}, None, 2),
        ({}, {"max_asks": 16}, None, 2),
        ({}, {"review": []}, None, 2),
    ],
)
def test_a_board_has_rules_2_only_if_it_asks(terms, policy, rules, expected):
    agents = [verifier("check", lambda work: Finding("pass", str(work.rules)), **terms)]
    result = Board(agents, Policy(require=["check"], **policy), rules=rules).run_sync("goal", candidate={})

    assert result.evidence[0].output == str(expected)


@pytest.mark.parametrize(
    ("terms", "rules", "problem"),
    [
        ({"needs": []}, 1, "agents.check.needs: it needs rules 2"),
        ({}, 3, "board.rules: choose 1 or 2"),
        ({"when": {"path": ["a"]}}, 2, "when.path: there is no such key. Did you mean 'paths'"),
        ({"when": {"paths": "a"}}, 2, "when.paths: expected a list"),
        ({"when": {"paths": ["./migrations"]}}, 2, "does not match what it seems to"),
        ({"when": {"paths": ["migrations/*.{sql,py}"]}}, 2, "Write a pattern for each"),
        ({"when": {"paths": ["^migrations/"]}}, 2, "gitignore patterns"),
        ({"when": {"paths": ["!docs/**"]}}, 2, "it matches nothing"),
        ({"citable": ["failed"]}, 2, "agents.check.citable"),
    ],
)
def test_a_mistake_in_a_new_key_is_named(terms, rules, problem):
    with pytest.raises(ConfigError, match=problem):
        Board([verifier("check", passes, **terms)], Policy(require=["check"]), rules=rules)


async def test_one_ledger_replays_and_gives_receipts_for_both_versions(tmp_path):
    def board(rules):
        return Board(
            [verifier("check", passes)], Policy(require=["check"]), path=tmp_path / "board", rules=rules
        )

    old = await board(None).run("old", candidate={})
    new = await board(2).run("new", assertions=[Assertion("So.")])
    later = await board(None).run("rules stay up", assertions=[Assertion("So.")])

    for result in (old, new, later):
        async with board(2) as reader:
            assert await replays(reader, result, tmp_path / "export") == {"verified": 3}
    with pytest.raises(ConfigError, match="rules only go up"):
        await board(1).run("goal", candidate={})


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize(
    ("output", "quote", "signed"),
    [
        ("warning: \u2018total\u2019 is unset", "'total' is unset", "\u2018total\u2019 is unset"),
        ('name "total" is unset', "name \u201ctotal\u201d is", 'name "total" is'),
        ("rows 3\u20139 \u2014 lost", "rows 3-9 -- lost", "rows 3\u20139 \u2014 lost"),
        ("1\u202f000\u00a0rows were\n  lost", "1 000 rows were lost", "1\u202f000\u00a0rows were\n  lost"),
        ("rows: \x1b[32m100\x1b[0m before\x1b[K", "rows: 100 before", "rows: 100 before"),
        ("see \x1b]8;;http://a\x1b\\the log\x1b]8;;\x07 now\x1b(B", "see the log now", "see the log now"),
        ("rows: 100 before", "rows: \x1b[32m100\x1b[0m before", "rows: 100 before"),
        ("\x1b]0;no end\nrows: 100 before", "rows: 100 before", "rows: 100 before"),
        ("balance is 100 euros", "balance is -100 euros", None),
        ("rows: 100 before", "rows: 101 before", None),
        ("rows: 100 before", "ROWS: 100 BEFORE", None),
    ],
)
def test_a_quote_as_a_person_sees_it_holds_and_no_other_does(rules, output, quote, signed):
    def review(work):
        citation = Citation(work.evidence["check"].id, quote)
        return Critique([Objection(work.check_citation(citation), True, [citation])])

    agents = [
        verifier("check", lambda work: Finding("pass", output)),
        Agent("reviewer", review, role="critic"),
    ]
    board = Board(agents, Policy(require=["check"], critics=["reviewer"]), rules=rules)
    [objection] = board.run_sync("goal", candidate={}).objections

    assert objection.text == objection.reason == ("cited" if signed else "quote-not-found")
    assert objection.cites[0].quote == (signed or quote)


async def test_made_up_work_has_tools_attachments_and_rulings():
    work = make_work(role="generator", tools={"docs": docs})
    [fact] = (await write_async(work)).assertions
    assert work.check_citation(fact.cites[0]) == "quote-not-found"

    work = make_work(
        evidence={
            "build": Finding("pass", REPORT, attachments={"app.whl": b"zip"}),
            "lint": Finding("pass", REPORT),
        },
        citable={"lint": ["fail"]},
        assertions=[Assertion("So.", [Citation(name, "41 million euros")]) for name in ("build", "lint")],
    )
    assert (work.rules, work.evidence["build"].attachments["app.whl"]) == (2, b"zip")
    assert [each.reason for each in work.assertions] == ["cited", "not-citable"]
