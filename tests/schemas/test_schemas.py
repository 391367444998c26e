"""The files in schemas/ are those that the code generates, and describe what a board really writes."""

import json
import re
import subprocess
import sys
import typing

import pytest

from blackboard._bus.messages import Reply, Request
from tests.support.folder import ROOT

from . import reader
from .reader import SCHEMAS


def generated_in(folder):
    paths = (path for path in folder.glob("*/**/*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes().replace(b"\r\n", b"\n") for path in paths}


def test_the_generated_files_have_not_drifted(tmp_path):
    subprocess.run([sys.executable, "-m", "scripts.write_schemas", tmp_path], cwd=ROOT, check=True)

    fresh, stored = generated_in(tmp_path), generated_in(SCHEMAS)
    drifted = sorted(name for name in fresh | stored if fresh.get(name) != stored.get(name))
    assert not drifted, "Run `make schemas`, and bring schemas/README.md up to date."


@pytest.mark.parametrize("path", sorted(SCHEMAS.glob("json/*")), ids=lambda path: path.stem)
def test_a_schema_is_valid_and_the_page_links_it(path):
    reader.Validator.check_schema(json.loads(path.read_bytes()))

    assert f"(json/{path.name})" in (SCHEMAS / "README.md").read_text()


def test_the_page_names_every_request_and_reply():
    words = re.findall(r"`(\w+)`", (SCHEMAS / "README.md").read_text())

    assert {message.__name__.lower() for message in typing.get_args(Request | Reply)} - set(words) == set()


def test_a_real_export_and_receipt_fit_the_schemas_and_the_page(folder, cli):
    cli("init")
    folder.write("notes.txt", "an input")
    case = cli.json("run", "Write slugify(title)", "--input", "notes.txt")["case"]
    cli("export", "log")
    receipt = json.loads(cli("receipt", case).stdout)
    blocks = reader.blocks_in(folder.path / "log")
    board = reader.record_id(blocks[0]["entries"][0]["envelope"])

    ledger = reader.read_ledger(blocks, board)
    verdict = reader.receipt_verdict(receipt, board)
    manifest = reader.strict_json((folder.path / "log/blobs" / verdict["inputs"]).read_bytes(), "manifest")

    assert ledger.checkpoint((folder.path / "log/checkpoint").read_text())[0] == len(ledger.leaves)
    assert (verdict["case"], verdict["outcome"]) == (case, "verified")
    assert [file["path"] for file in manifest["files"]] == ["notes.txt"]
