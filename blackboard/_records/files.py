"""Trees of files: a case's inputs, and the candidate that overlays them.

A tree must be safe to write to any disk, and some disks take `É` and `é` for one name. Telling that
takes Unicode's tables, which change with each Python, so the checks come in two parts:

- `check_files` and `check_overlay` say what a ledger may hold. They fold ASCII letters only, and leave
  alone what they can't decide that way, so they give the same answer for ever.
- `lint_tree` judges the rest with this interpreter's tables. Call it on each new tree, and before a
  stored one is written to disk. Replay never calls it.
"""

import hashlib
import itertools
import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Literal

import msgspec

from . import limits, strict_json
from .fields import BlobRef, Digest, Shape, Size

Mode = Literal["file", "executable", "link", "deleted"]

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_LINK_HOPS_MAX = 40
_TOO_LONG = f"is longer than {limits.PATH_BYTES_MAX} bytes; shorten it"
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
_GIT_FOLDER = re.compile(r"(^|/)\.git[. ]*(/|$)", re.IGNORECASE | re.ASCII)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:(/|$)")
# Most paths are like this, and one look at each is much of what a large tree costs.
_PLAIN_PART = r"(?:\.(?![gG]))?[\w@+-][\w@+. -]*+"
_PLAIN_PATH = re.compile(rf"{_PLAIN_PART}(?>(?:/{_PLAIN_PART})*)", re.ASCII)


class File(Shape, frozen=True):
    """One path. A link's content is its `target`, which is inline so that the rules can read it."""

    path: str
    mode: Mode = "file"
    sha256: Digest | None = None
    size: Size = 0
    target: str | None = None

    @property
    def blob(self) -> BlobRef | None:
        return None if self.sha256 is None or self.mode == "link" else BlobRef(self.sha256, self.size)


class Manifest(Shape, frozen=True):
    files: Annotated[tuple[File, ...], msgspec.Meta(max_length=limits.INPUT_FILES_MAX)]


_MANIFEST = msgspec.json.Decoder(Manifest)


def link(path: str, target: str) -> File:
    content = target.encode(errors="replace")
    return File(path, "link", hashlib.sha256(content).hexdigest(), len(content), target)


def blobs_of(files: Iterable[File]) -> list[BlobRef]:
    return [blob for file in files if (blob := file.blob)]


def tree_digest(files: Iterable[File]) -> str:
    """SHA-256 over `MODE SP SHA256 SP PATH NUL` for each file, in the order of the paths' UTF-8 bytes."""
    lines = (f"{file.mode} {file.sha256 or ''} {file.path}\0" for file in sorted(files, key=_path))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def encode_manifest(files: Iterable[File]) -> bytes:
    return strict_json.encode(Manifest(tuple(sorted(files, key=_path))))


def decode_manifest(data: bytes) -> tuple[File, ...]:
    """The inputs that a manifest blob lists. Raises ValueError unless they make a safe tree."""
    files = strict_json.decode(data, _MANIFEST).files
    if any(file.mode == "deleted" for file in files):
        raise ValueError("inputs can't hold a deleted path")
    check_files(files)
    return files


def overlay(inputs: Iterable[File], candidate: Iterable[File]) -> list[File]:
    """The tree that results when a candidate is laid over the inputs."""
    tree = {file.path: file for file in (*inputs, *candidate)}
    return [file for file in tree.values() if file.mode != "deleted"]


def check_overlay(inputs: Sequence[File], candidate: Sequence[File]) -> None:
    """Raise ValueError if two trees that are each safe are not safe together."""
    tree = overlay(inputs, candidate)
    _check_tree(tree)
    if deleted := {file.path for file in candidate if file.mode == "deleted"}:
        written = {file.path for file in candidate}
        for file in tree:
            if file.path not in written and (folders := deleted.intersection(_folders(file.path))):
                raise ValueError(f"{min(folders)!r} is a folder; to delete it, list each of its files")


def check_files(files: Sequence[File]) -> None:
    """Raise ValueError unless these files make a tree that stays inside its folder."""
    seen = set()
    for file in files:
        check_path(file.path)
        _check_content(file)
        if file.path in seen:
            raise ValueError(f"{file.path!r} is listed twice")
        seen.add(file.path)
    _check_tree([file for file in files if file.mode != "deleted"])


def check_path(path: str) -> None:
    if len(path) <= limits.PATH_PART_BYTES_MAX and _PLAIN_PATH.fullmatch(path):
        return
    parts = path[: limits.PATH_BYTES_MAX].split("/")
    if len(path) > limits.PATH_BYTES_MAX:
        problem = _TOO_LONG
    elif _UNSAFE_CHARACTER.search(path):
        problem = "holds a backslash, a control character or bytes that are not UTF-8; rename it"
    elif _ABSOLUTE.match(path):
        problem = "is absolute; give it relative to the top of the tree"
    elif "" in parts or "." in parts or ".." in parts:
        problem = "has an empty, '.' or '..' part; spell it out from the top of the tree"
    elif _GIT_FOLDER.search(path):
        problem = "is inside .git, which a tree may not hold"
    elif len(path.encode()) > limits.PATH_BYTES_MAX:
        problem = _TOO_LONG
    elif max(map(len, path.encode().split(b"/"))) > limits.PATH_PART_BYTES_MAX:
        problem = f"has a part longer than {limits.PATH_PART_BYTES_MAX} bytes; shorten it"
    else:
        return
    raise ValueError(f"the path {path[:200]!r} {problem}")


def _check_content(file: File) -> None:
    if file.mode == "deleted":
        sound = file == File(file.path, "deleted")
    elif file.mode == "link":
        target = file.target or ""
        if file.size > limits.PATH_BYTES_MAX:
            raise ValueError(f"the target of the link {file.path!r} {_TOO_LONG}")
        sound = file.size > 0 and not _UNSAFE_CHARACTER.search(target) and file == link(file.path, target)
    else:
        sound = file.sha256 is not None and file.target is None
    if not sound:
        raise ValueError(f"the digest, size or target of {file.path!r} does not fit its mode, {file.mode}")


def lint_tree(files: Sequence[File]) -> None:
    """Raise ValueError if a valid tree is unsafe on a disk that ignores case or accent form."""
    if not all(map(_is_ascii, files)):
        present = [file for file in files if file.mode != "deleted"]
        _check_names(present, _fold_unicode)
        _check_links([file for file in present if file.target], _fold_unicode)


def fold_ascii(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_LOWER)


def _fold_unicode(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFD", text).casefold()


def _is_ascii(file: File) -> bool:
    return file.path.isascii() and (file.target or "").isascii()


def _check_tree(files: Sequence[File]) -> None:
    if len(files) > 1:
        _check_names(files, fold_ascii)
    links = [file for file in files if file.target]
    # A link may stay inside only because it passes through another that it spells differently.
    if links and all(map(_is_ascii, links)):
        _check_links(links, fold_ascii)


def _check_names(files: Sequence[File], fold: Callable[[str], str]) -> None:
    if _are_plainly_distinct(files, fold):
        return
    # In this order, the paths that share a folder are neighbours, however they spell it.
    ordered = sorted((file.path for file in files), key=lambda path: fold(path).replace("/", "\0"))
    for first, second in itertools.pairwise(path.split("/") for path in ordered):
        for depth, (one, other) in enumerate(zip(first, second, strict=False), 1):
            if one != other:
                if fold(one) != fold(other):
                    break
                one, other = sorted("/".join(parts[:depth]) for parts in (first, second))
                raise ValueError(f"{one!r} and {other!r} differ only by case or accent form; rename one")
        else:
            raise ValueError(f"{'/'.join(first)!r} is both a file and a folder")


def _are_plainly_distinct(files: Sequence[File], fold: Callable[[str], str]) -> bool:
    """Quick, but the names of a very deep tree's folders would not fit in memory."""
    parents = {file.path.rpartition("/")[0] + "/" for file in files}
    if sum((len(parent) + 100) * parent.count("/") for parent in parents) > 32 * limits.MIB:
        return False
    names = [*(file.path for file in files), *{each for parent in parents for each in _folders(parent)}]
    return len(set(map(fold, names))) == len(names)


def _check_links(links: Sequence[File], fold: Callable[[str], str]) -> None:
    targets = {fold(file.path): file.target for file in links}
    for file in links:
        if not _stays_inside(file.path, lambda path: targets.get(fold(path))):
            raise ValueError(
                f"the link {file.path!r} -> {file.target!r} leaves the tree, or loops; remove it"
            )


def _stays_inside(path: str, target_of: Callable[[str], str | None]) -> bool:
    # Resolved part by part as a kernel would: `a -> .` makes `a/..` leave the tree.
    here: list[str] = []
    ahead = path.split("/")[::-1]
    hops = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not here:
                return False
            here.pop()
        elif part not in ("", "."):
            target = target_of("/".join([*here, part]))
            if target is None:
                here.append(part)
                continue
            hops += 1
            if hops > _LINK_HOPS_MAX or _ABSOLUTE.match(target):
                return False
            ahead += target.split("/")[::-1]
    return True


def _folders(path: str) -> Iterable[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _path(file: File) -> str:
    return file.path  # code point order is UTF-8 byte order
