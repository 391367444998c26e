import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from cryptography import x509

from tests.support.folder import ROOT
from tests.support.nats_server import free_port, program
from tests.support.waiting import until

from .containers import DOCKERFILE, Running, from_compose, from_kubernetes, in_build_context

TARGETS = {"compose": from_compose, "kubernetes": from_kubernetes}
each_target = pytest.mark.parametrize("target", TARGETS)


@pytest.fixture
def deploy(tmp_path):
    """A copy of deploy/, with the example as its board."""
    path = tmp_path / "deploy"
    shutil.copytree(ROOT / "deploy", path, ignore=shutil.ignore_patterns("board", "nats", ".env"))
    shutil.copytree(ROOT / "examples" / "unique_emails", path / "board", ignore=shutil.ignore_patterns(".*"))
    return path


def prepare(deploy, *arguments, status=0):
    command = [sys.executable, deploy / "prepare.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def config_of(deploy):
    return tomllib.loads((deploy / "board" / "blackboard.toml").read_text())


@each_target
def test_the_containers_verify_a_case_with_only_what_they_mount(target, deploy, make_folder):
    version = subprocess.check_output([program(), "--version"], text=True)
    servers = [f"--server=127.0.0.1:{free_port()}:{free_port()}" for _ in range(3)]
    prepare(deploy, target, "--server-version", version, *servers)
    containers = list(TARGETS[target](deploy))
    nodes = [Running(each, deploy, make_folder) for each in containers if each.is_nats]
    until(lambda: all(node.is_healthy() for node in nodes))
    owner = make_folder("deploy/board")
    assert owner.start("serve").says("The referee is at work").stop() == 0

    members = [Running(each, deploy, make_folder) for each in containers if not each.is_nats]
    until(lambda: all(each.is_healthy() for each in nodes + members))
    result = owner.json("run", "Make e-mail addresses unique")

    assert result["outcome"] == "verified"
    assert all(list((node.root / "data").iterdir()) for node in nodes)
    assert {each.container.name: each.private_keys() for each in nodes + members} == {
        "nats-0": ["server-key.pem"],
        "nats-1": ["server-key.pem"],
        "nats-2": ["server-key.pem"],
        "referee-0": ["referee.pem"],
        "referee-1": ["referee.pem"],
        "writer": ["writer.pem"],
        "dry-run": ["dry-run.pem"],
        "rows": ["rows.pem"],
        "reviewer": ["reviewer.pem"],
    }
    assert not any("Nothing pins" in each.process.stderr for each in members)
    assert [each.process.stop() for each in reversed(members)] == [0] * 6


def test_preparing_again_keeps_the_board_and_names_the_servers_as_each_target_does(deploy):
    ids = set()
    for target, containers in TARGETS.items():
        prepare(deploy, target)
        hosts = [each.host for each in containers(deploy) if each.is_nats]
        certificate = x509.load_pem_x509_certificate((deploy / "nats" / "server.pem").read_bytes())
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value

        assert names.get_values_for_type(x509.DNSName) == hosts
        assert config_of(deploy)["board"]["url"] == ",".join(f"tls://{host}:4222" for host in hosts)
        assert "sync_interval: always" in (deploy / "nats" / "nats-0.conf").read_text()
        ids.add(config_of(deploy)["board"]["id"])
    assert len(ids) == 1


def test_every_nats_image_is_of_the_version_that_the_config_is_written_for(deploy):
    images = [
        tag for file in deploy.rglob("*.yaml") for tag in re.findall(r"image: nats:(.*)", file.read_text())
    ]

    assert images == ["2.15-alpine"] * 3
    assert "default: 2.15" in prepare(deploy, "--help").stdout


def test_compose_runs_as_the_owner_of_the_keys_who_is_never_root(deploy):
    prepare(deploy, "compose")
    keys = [deploy / "nats" / "server-key.pem", *(deploy / "board" / ".blackboard" / "keys").iterdir()]
    [(user, group)] = {(key.stat().st_uid, key.stat().st_gid) for key in keys}
    compose = yaml.safe_load((deploy / "compose.yaml").read_text())
    handover = compose["services"].pop("volume-owner")

    assert user != 0
    assert (deploy / ".env").read_text() == f"BOARD_USER={user}:{group}\n"
    assert all(service["user"].startswith("${BOARD_USER") for service in compose["services"].values())
    assert {v["source"] for v in handover["volumes"] if v["target"] in handover["command"]} == {
        *compose["volumes"]
    }


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (None, "Copy a board's folder"),
        ("[board", "not valid TOML"),
        ('[board]\nname = "b"\nurl = "nats://127.0.0.1:1"', "has a url but no id"),
        ('board = { name = "b" }', "Set these in it"),
    ],
)
def test_a_config_that_cannot_be_prepared_is_left_as_it_was(deploy, config, advice):
    path = deploy / "board" / "blackboard.toml"
    path.unlink()
    if config:
        path.write_text(config)

    assert advice in prepare(deploy, "compose", status=1).stderr
    assert (path.read_text() if path.exists() else None) == config


def test_the_build_context_has_what_the_dockerfile_copies_and_no_secret():
    copied = [
        word for line in re.findall(r"^COPY (\w.*) ", DOCKERFILE, re.MULTILINE) for word in line.split()
    ]
    secrets = [
        "deploy/board/.blackboard/keys/root.pem",
        "deploy/board/.blackboard/ledger.db",
        "deploy/board/blackboard.toml",
        "deploy/nats/server-key.pem",
        "examples/unique_emails/.blackboard/keys/root.pem",
    ]

    assert "pyproject.toml" in copied
    assert [name for name in copied if not ((ROOT / name).exists() and in_build_context(Path(name)))] == []
    assert [name for name in secrets if in_build_context(Path(name))] == []
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["10001:10001"]
