import json
import stat

import pytest

from blackboard import ConfigError
from blackboard._config.keyring import Keyring

from .boards import GATE, GOOD, replayed, set_up


def revoking(key):
    return GATE.replace("[board]", f'[board]\nrevoked = ["{key}"]')


def test_a_new_keys_stanza_enrols_it(cli, folder):
    set_up(folder)
    cli("apply")

    stanza = cli("-C", "hers", "key", "new", "Zoé B", "--role", "operator").stdout
    folder.append("blackboard.toml", stanza)

    assert stanza.startswith('\n[agents."Zoé B"]\nrole = "operator"\npublic_key = "ed25519:')
    assert cli("-C", "hers", "key", "show", "Zoé B", "--role", "operator").stdout == stanza
    assert [stat.S_IMODE(key.stat().st_mode) for key in folder.path.glob("hers/.blackboard/keys/*")] == [
        0o600
    ]
    assert cli.json("apply")["changes"] == ["add member Zoé B"]
    assert "has a key already" in cli("-C", "hers", "key", "new", "Zoé B", status=2).stderr
    assert "has no key for 'absent'" in cli("key", "show", "absent", status=2).stderr


def test_a_key_from_the_environment_signs_as_its_member(cli, folder, monkeypatch):
    set_up(folder)
    folder.append("blackboard.toml", cli("-C", "hers", "key", "new", "zoe", "--role", "operator").stdout)
    case = cli.json("run", *GOOD, "--label", "priority=sev1", status=3)["case"]

    monkeypatch.setenv("BLACKBOARD_KEY", (folder.path / "hers/.blackboard/keys/zoe.pem").read_text())

    assert cli.json("decide", case, "--approve", "--reason", "Fine.")["decision"]["by"] == "zoe"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("check", "change member check: keys"),
        ("submitter", "change member submitter: keys"),
        ("root", "change board: root_keys"),
        ("referee", "change board: referee_keys"),
    ],
)
def test_a_key_is_rotated_twice_and_history_still_replays(cli, folder, name, change):
    set_up(folder)
    case = cli("run", *GOOD, "--detach").stdout.strip()

    cli("key", "new", name, "--rotate")
    assert cli.json("apply")["changes"] == [change]
    cli("run", "--case", case)
    newest = cli.json("key", "new", name, "--rotate")["public_key"].split()[0]
    cli("run", *GOOD)

    charters = [
        line for line in cli("log", "--json").stdout.splitlines() if json.loads(line)["kind"] == "charter"
    ]
    assert [newest in charter for charter in charters] == [False, False, True]
    assert replayed(cli) == {"verified": 2}


@pytest.mark.parametrize("name", ["check", "submitter", "root", "referee"])
def test_a_run_never_brings_back_a_revoked_key(cli, folder, name):
    set_up(folder)
    cli("run", *GOOD)
    path = folder.path / f".blackboard/keys/{name}.pem"
    old, pem = cli.json("key", "show", name)["public_key"].split()[0], path.read_bytes()
    cli("key", "new", name, "--rotate")
    new_pem = path.read_bytes()
    folder.write("blackboard.toml", revoking(old))
    assert f"revoke {old}" in cli.json("apply")["changes"]

    folder.write("blackboard.toml", GATE)
    path.write_bytes(pem)
    refusal = cli("run", *GOOD, status=2).stderr
    path.write_bytes(new_pem)
    cli("run", *GOOD)

    assert f"blackboard key new {name} --rotate" in refusal
    assert replayed(cli) == {"verified": 2}


def test_a_dry_run_signs_nothing_and_only_prune_retires(cli, folder):
    set_up(folder, config=f"{GATE}[policies.lax]")
    assert cli.json("apply", "--dry-run") == {
        "board": None,
        "applied": False,
        "changes": [
            *("create board gate", "add member submitter", "add member operator", "add member check"),
            *("add policy default", "add policy lax"),
        ],
    }
    assert not (folder.path / ".blackboard").exists()
    cli("apply")
    assert cli("apply").stdout == "The charter is up to date.\n"

    folder.write("blackboard.toml", f'{GATE}deadline = "1h"')
    size = cli.json("status")["size"]

    assert cli("apply", "--dry-run").stdout == "  change policy default: deadline\nNothing was signed.\n"
    assert cli.json("status")["size"] == size
    assert cli.json("apply")["changes"] == ["change policy default: deadline"]
    assert cli.json("apply", "--prune")["changes"] == ["retire policy lax"]


def test_a_lost_key_is_replaced_unless_it_is_the_root(cli, folder):
    set_up(folder)
    cli("run", *GOOD)
    for name in ("check", "referee", "submitter"):
        (folder.path / f".blackboard/keys/{name}.pem").unlink()
    cli("run", *GOOD)
    (folder.path / ".blackboard/keys/root.pem").unlink()
    cli("run", *GOOD)

    folder.append("blackboard.toml", "max_rounds = 5")

    assert "holds no root key" in cli("run", *GOOD, status=2).stderr
    assert replayed(cli) == {"verified": 3}


def test_a_key_that_is_a_link_to_nothing_is_named(tmp_path):
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys" / "check.pem").symlink_to("unmounted")

    with pytest.raises(ConfigError, match=r"check\.pem can neither be read nor made"):
        Keyring(tmp_path).ensure("check")


def test_a_file_in_place_of_the_key_folder_is_named(tmp_path):
    (tmp_path / "keys").touch()

    with pytest.raises(ConfigError, match=r"check\.pem can neither be read nor made"):
        Keyring(tmp_path).ensure("check")


def test_a_damaged_key_is_named(cli, folder):
    set_up(folder)
    folder.write(".blackboard/keys/check.pem", "half a key")

    assert "check.pem does not hold an Ed25519 private key" in cli("run", *GOOD, status=2).stderr
