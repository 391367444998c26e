"""Setting a board up: `init`, `key` and `apply`."""

from __future__ import annotations

import re
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blackboard._records.errors import ConfigError, UsageError, suggest

from .common import Options, json_option, print_json
from .terminal import say
from .toml_text import toml_key, toml_value

if TYPE_CHECKING:
    from blackboard._board.session import Session
    from blackboard._config.config import ConfiguredAgent
    from blackboard._records.envelope import SigningKey


TEMPLATES = Path(__file__).parent / "templates"
_FIRST_GOALS = {"migration": "Record confirmations"}
_FIRST_TICKETS = ("03-export-timeout.txt", "07-cross-tenant-leak.txt")


@click.command()
@click.option(
    "--template",
    default="default",
    metavar="NAME",
    help="What to start from. `code` and `migration` gate the repository that you are in; `triage` answers tickets.",
)
@click.option(
    "--no-trial", is_flag=True, help="With `code`, don't try the checks, so run none of the project."
)
@json_option
@click.pass_obj
def init(options: Options, template: str, no_trial: bool, as_json: bool) -> None:
    """Write a working blackboard.toml, and the agents that it uses."""
    names = [path.name for path in TEMPLATES.iterdir()]
    if template not in names:
        raise UsageError(f"There is no template {template!r}. {suggest(template, names)}")
    files = {
        options.folder / path.relative_to(TEMPLATES / template): path
        for path in sorted((TEMPLATES / template).rglob("*"))
        if path.is_file() and path.parent.name != "__pycache__"
    }
    migrations = None
    if template == "migration":
        from .migration_template import MigrationTemplate

        if migrations := MigrationTemplate.around(options.folder):  # then the samples are of no use
            files = {path: source for path, source in files.items() if path.name == "blackboard.toml"}
    tops = list(dict.fromkeys(options.folder / path.relative_to(options.folder).parts[0] for path in files))
    if taken := [str(path) for path in tops if path.exists() or path.is_symlink()]:
        raise UsageError(f"{taken[0]} exists already, so nothing was written. Use another folder with -C.")
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", options.folder.resolve().name)[:64].strip("-") or "board"
    texts = {
        path: source.read_text(encoding="utf-8").replace("BOARD_NAME", name) for path, source in files.items()
    }
    *others, last = (str(path) if path in files else f"{path}/" for path in tops)
    wrote = f"Wrote {', '.join(others)}{' and ' if others else ''}{last}."
    found: dict[str, object] = {}
    goal = _FIRST_GOALS.get(template, "Write slugify(title)")
    lines = [f"{wrote} Try:", f'  {options.program} run "{goal}"']
    if template == "triage":
        tickets = (shlex.quote(str(options.folder / "tickets" / ticket)) for ticket in _FIRST_TICKETS)
        lines = [wrote, "The tickets are synthetic. Try a routine one, then one that needs a person:"]
        lines += [f'  {options.program} run "Answer the ticket" --input {ticket}' for ticket in tickets]
    if migrations:
        texts = dict.fromkeys(texts, migrations.config.replace("BOARD_NAME", name))
        lines, found = [wrote, *migrations.advice(options.program)], migrations.found
    if template == "code":
        lines, found = _init_code(options, *texts.popitem(), wrote, no_trial=no_trial, quiet=as_json)
    else:
        _write_all(texts, tops)
    if as_json:
        print_json({"name": name, "files": [str(path) for path in files], **found})
    else:
        say(*lines)


def _init_code(
    options: Options, path: Path, text: str, wrote: str, *, no_trial: bool, quiet: bool
) -> tuple[list[str], dict[str, object]]:
    """The config is written before the trial, which may take long, fail or be interrupted."""
    from .base_trial import Trial, try_base
    from .code_template import CodeTemplate

    code = CodeTemplate(options.folder)
    _write_all({path: code.fill(text, {})}, [path])
    tries = code.checks and not no_trial
    if not quiet:
        say(wrote, *code.findings(), *(["Trying the checks on the last commit."] if tries else []))
    trial = try_base(options, code) if tries else Trial([])
    if trial.failing:
        _write_all({path: code.fill(text, trial.failing)}, [path])
    found = {**code.found, "trial": trial.outcomes, "failing": trial.failing}
    return [*trial.lines, *code.next_steps(options.program)], found


def _write_all(texts: dict[Path, str], tops: list[Path]) -> None:
    """All or none: a part would block the next `init`. None of `tops` existed before."""
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    except BaseException as error:
        for top in tops:
            with suppress(OSError):
                shutil.rmtree(top) if top.is_dir() else top.unlink()
        if isinstance(error, OSError):
            raise UsageError(
                f"Can't write {path}: {error.strerror}. Nothing was kept. Mend that, then run `init` again."
            ) from None
        raise


role_option = click.option(
    "--role",
    type=click.Choice(["verifier", "generator", "critic", "submitter", "operator"]),
    help="For the stanza. [default: as in the config, or verifier]",
)
tier_option = click.option(
    "--tier",
    type=click.Choice(["test", "static", "data", "opinion"]),
    help="For a verifier's stanza. [default: as in the config; or, for a new key, test]",
)


@click.group()
def key() -> None:
    """Make and show members' keys. Private keys stay in .blackboard/keys."""


@key.command("new")
@click.argument("name")
@role_option
@tier_option
@click.option("--rotate", is_flag=True, help="Replace NAME's key. The next `apply` retires the old one.")
@json_option
@click.pass_obj
def new_key(
    options: Options, name: str, role: str | None, tier: str | None, rotate: bool, as_json: bool
) -> None:
    """Make a key, and print its stanza for the board's blackboard.toml."""
    from blackboard._board.folder import keyring_for

    keyring = keyring_for(options.folder, name)
    if keyring.path_of(name).exists() and not rotate:
        raise UsageError(
            f"{name!r} has a key already. "
            f"See it with `blackboard key show {shlex.quote(name)}`, or replace it with --rotate."
        )
    _check_tier(role, tier)
    _print_stanza(options, name, keyring.rotate(name), role, tier, as_json, default_tier="test")
    if keyring.get("root") and (rotate or name == "root"):
        advice = f"Run `{options.program} apply`, then restart what signs with it."
    else:
        advice = "The board's owner needs only the stanza."
    say(f"The private key is {keyring.path_of(name)}. {advice}", stream=sys.stderr)


@key.command("show")
@click.argument("name")
@role_option
@tier_option
@json_option
@click.pass_obj
def show_key(options: Options, name: str, role: str | None, tier: str | None, as_json: bool) -> None:
    """Print the stanza of a key that this folder holds."""
    from blackboard._board.folder import keyring_for

    found = keyring_for(options.folder, name).get(name)
    if found is None:
        raise UsageError(
            f"This folder has no key for {name!r}. Make one with `blackboard key new {shlex.quote(name)}`."
        )
    _check_tier(role, tier)
    _print_stanza(options, name, found, role, tier, as_json)


@click.command()
@click.option("--dry-run", is_flag=True, help="Show the changes, and sign nothing.")
@click.option(
    "--prune", is_flag=True, help="Retire the members and policies that the config no longer names."
)
@json_option
@click.pass_obj
def apply(options: Options, dry_run: bool, prune: bool, as_json: bool) -> None:
    """Sign the config's members and policies into the ledger."""

    async def work(session: Session) -> tuple[str | None, list[str]]:
        session.check_settings()
        return await session.apply(dry_run=dry_run, prune=prune)

    board, changes = options.in_session(work, needs_config=True)
    if as_json:
        print_json({"board": board, "changes": changes, "applied": bool(changes) and not dry_run})
        return
    end = "The charter is up to date." if not changes else "Nothing was signed." if dry_run else "Applied."
    say(*(f"  {change}" for change in changes), end)


def _check_tier(role: str | None, tier: str | None) -> None:
    if tier and role not in (None, "verifier"):
        raise click.UsageError("Only a verifier has a tier. Drop --tier, or change --role.")


def _print_stanza(
    options: Options,
    name: str,
    found: SigningKey,
    role: str | None,
    tier: str | None,
    as_json: bool,
    default_tier: str | None = None,
) -> None:
    from blackboard._config.config_file import load_config
    from blackboard._fleet.nats_config import listed

    public_key = " nats:".join([found.public, *listed(name, found).logins])
    if name in ("root", "referee"):
        stanza = f"# Under [board]:\n{name}_keys = [{toml_value(public_key)}]"
    else:
        configured: ConfiguredAgent | None = None
        with suppress(ConfigError):  # a new member's folder need not have a config yet
            configured = load_config(options.folder, connect=False).agents.get(name)
        role = role or (
            configured.agent.role if configured else name if name in ("submitter", "operator") else "verifier"
        )
        lines = [f"[agents.{toml_key(name)}]", f"role = {toml_value(role)}"]
        if role == "verifier":
            # A key file holds no tier, and a guess for one that was made earlier could promote an opinion.
            tier = tier or (configured and configured.agent.tier) or default_tier
            lines.append(
                f"tier = {toml_value(tier)}" if tier else "# Add its tier: test, static, data or opinion."
            )
        if configured and (wanted := configured.terms.subscribe) is not None:
            lines.append(f"subscribe = {toml_value(wanted or True)}")
        stanza = "\n".join([*lines, f"public_key = {toml_value(public_key)}"])
    if as_json:
        print_json({"name": name, "public_key": public_key, "stanza": f"{stanza}\n"})
    else:
        say("", *stanza.split("\n"))


COMMANDS = (init, key, apply)
