"""Agents for `isolate = true`. Each call imports this file in a new process, so it does not import pytest."""

import asyncio
import ctypes
import os
import re
import resource
from pathlib import Path

from blackboard import Assertion, Citation, Critique, Draft, Finding, Objection


def write(work):
    work.charge(3, model="m")
    os.chdir(work.checkout())
    before = "".join(each.files["a.txt"].decode() for each in work.history)
    Path("a.txt").write_text(before + work.inputs["in.txt"].decode())
    return Draft({"a.txt": Path("a.txt")})


async def measure(work):
    return Finding("pass", f"the file says {work.files['a.txt'].decode()}", attachments=work.files)


def review(work):
    cited = Citation(work.evidence["check"].id, "the file says x")
    rulings = [work.check_citation(each) for each in (cited, Citation(cited.evidence, "something invented"))]
    return Critique([Objection(" ".join(rulings), work.round == 1, [cited])])


def misbehave(work):
    work.charge(5)
    (work.settings["notes"] / "checkout").write_text(str(work.checkout()))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return {
        "exit": lambda: os._exit(0),
        "crash": lambda: ctypes.string_at(0),
        "regex": lambda: re.match(r"(a+)+$", "a" * 60 + "b"),
        "raise": lambda: 1 / 0,
        "unsendable": lambda: lambda: None,
    }[work.goal]()


async def write_async(work):
    first, second = await asyncio.gather(work.ask("docs", "revenue"), work.ask("docs", "profit"))
    assert (first.attachments["asked.txt"], second.request) == (b"revenue", "profit")
    quote = "39 million euros" if work.round == 1 else "41 million euros (restated)"
    assert work.check_citation(Citation(first.id, quote)) == (
        "quote-not-found" if work.round == 1 else "cited"
    )
    assert work.round == 1 or "quote-not-found): Revenue fell.\nQuote" in work.feedback
    return Draft(assertions=[Assertion("Revenue fell.", [Citation(first.id, quote)])])


def write_sync(work):
    found = work.ask_sync("docs", "revenue")
    quote = "39 million euros" if work.round == 1 else "41 million euros (restated)"
    return Draft(assertions=[Assertion("Revenue fell.", [Citation(found.id, quote)])])


def sandbox(work):
    return Finding("fail", f"it crashed on {work.files['a'].decode()}")
