"""Break the rules in one small way at a time, and list the changes that the recorded ledgers miss.

    python scripts/mutate_rules.py blackboard/_rules blackboard/_records/files.py
    python scripts/mutate_rules.py blackboard/_rules/rules_1.py:52     # one line

Each survivor needs another ledger in tests/release/rules1 or rules2, unless it changes no verdict, assignment or
refusal code. No file is written to: a mutant lives in a forked process, and meets only those checks of
tests/release/test_rules.py that reach its line.
"""

import ast
import copy
import functools
import gc
import gzip
import importlib
import os
import resource
import signal
import sys
import tempfile
from collections import defaultdict
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType

from nacl import bindings as sodium

ROOT = Path(__file__).resolve().parents[1]
CHECK_SECONDS_MAX = 2  # of processor time; a mutant may loop for ever
MEMORY_BYTES_MAX = 2 << 30

OPERATORS = {
    ast.Lt: (ast.LtE, ast.GtE),
    ast.LtE: (ast.Lt, ast.Gt),
    ast.Gt: (ast.GtE, ast.LtE),
    ast.GtE: (ast.Gt, ast.Lt),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
    ast.Is: (ast.IsNot,),
    ast.IsNot: (ast.Is,),
    ast.In: (ast.NotIn,),
    ast.NotIn: (ast.In,),
    ast.And: (ast.Or,),
    ast.Or: (ast.And,),
    ast.Add: (ast.Sub,),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Add,),
    ast.FloorDiv: (ast.Mult,),
    ast.BitOr: (ast.BitAnd,),
}
FUNCTIONS = {"any": "all", "all": "any", "min": "max", "max": "min", "sorted": "list", "reversed": "list"}
TEXT_METHODS = {"lower", "upper", "casefold", "strip", "rstrip", "removeprefix", "removesuffix", "encode"}
STATEMENTS = (ast.Assign, ast.AugAssign, ast.Expr, ast.Delete, ast.Raise, ast.Return, ast.Continue)


def changed(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def without_each(node, field):
    items = getattr(node, field)
    return [changed(node, **{field: items[:at] + items[at + 1 :]}) for at in range(len(items))]


def variants(node):
    """What could stand in a node's place."""
    for other in OPERATORS.get(type(getattr(node, "op", None)), ()):
        yield changed(node, op=other())
    match node:
        case ast.Compare(ops=ops):
            for at, op in enumerate(ops):
                for other in OPERATORS[type(op)]:
                    yield changed(node, ops=[*ops[:at], other(), *ops[at + 1 :]])
        case ast.BoolOp(values=[left, right]) | ast.BinOp(left=left, right=right):
            yield from (left, right)
        case ast.BoolOp():
            yield from without_each(node, "values")
        case ast.UnaryOp():
            yield node.operand
        case ast.If() | ast.IfExp():
            yield from (changed(node, test=ast.Constant(value)) for value in (True, False))
        case ast.comprehension():
            yield from without_each(node, "ifs")
        case ast.Tuple(ctx=ast.Load()) | ast.List(ctx=ast.Load()) | ast.Set():
            yield from without_each(node, "elts")
        case ast.AugAssign():
            yield ast.Assign([node.target], node.value)
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(value=str(value)):
            yield ast.Constant(value + "X")
        case ast.Call(func=ast.Name(id=name)) if name in FUNCTIONS:
            yield changed(node, func=ast.Name(FUNCTIONS[name], ast.Load()))
        case ast.Call(func=ast.Attribute(attr=name, value=text)) if name in TEXT_METHODS:
            yield text
        case ast.Call():
            yield from without_each(node, "keywords")
    if isinstance(node, STATEMENTS):
        yield ast.Pass()


def is_inert(parent, field, node):
    """Whether a node decides nothing: a type, a docstring, a message's wording, a last `return None`."""
    match parent:
        case ast.Call(func=ast.Name(id="Refusal" | "RefusedError"), args=[_, message]):
            return node is message
        case ast.Raise() | ast.Call(func=ast.Name(id="_out_of_turn")):
            return True
        case ast.FunctionDef(body=[*_, ast.Return(value=ast.Constant(value=None)) as last]) if node is last:
            return True
    if field == "decorator_list" or (
        isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    ):
        return True
    if isinstance(node, ast.keyword) and node.arg in ("frozen", "kw_only"):
        return True
    if field in ("annotation", "returns"):
        return not any(isinstance(each, ast.Call) for each in ast.walk(node))  # Meta(...) is a check
    return isinstance(node, ast.Assert) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def mutate(parent, function=None, line=1):
    """Change the tree in place, one way at a time. Yields the line, the change, and the function around it."""
    for field, value in ast.iter_fields(parent):
        for at, node in enumerate(value if isinstance(value, list) else [value]):
            if not isinstance(node, ast.AST) or is_inert(parent, field, node):
                continue
            in_body = isinstance(parent, ast.FunctionDef) and field == "body"
            around = function or (parent if in_body else None)
            here = node.lineno if isinstance(node, ast.stmt) else line
            for variant in variants(node):
                put = [*value[:at], variant, *value[at + 1 :]] if isinstance(value, list) else variant
                setattr(parent, field, put)
                yield here, f"{brief(node)}  ->  {brief(variant)}", around
                setattr(parent, field, value)
            if at and is_early_return(node) and is_early_return(before := value[at - 1]):
                setattr(parent, field, [*value[: at - 1], node, before, *value[at + 1 :]])
                yield before.lineno, f"{brief(before)}  <->  {brief(node)}", around
                setattr(parent, field, value)
            yield from mutate(node, around, here)


def is_early_return(node):
    """The order of these is a rule too: the first that applies gives the reason."""
    return isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return)


def brief(node):
    return ast.unparse(ast.fix_missing_locations(node)).splitlines()[0].strip()[:150]


def load_checks(scratch):
    """All but the test of 200,000 inputs, which is too slow to repeat."""
    tests = importlib.import_module("tests.release.test_rules")
    singles = (
        tests.test_records_name_the_same_blobs,
        tests.test_only_a_referee_past_or_present_signs_a_checkpoint,
    )
    return [functools.partial(test, scratch) for test in singles] + [
        functools.partial(tests.test_a_ledger_is_judged_as_it_was, ledger, scratch)
        for ledger in tests.LEDGERS
    ]


def trace(checks, files):
    """By file and line, the numbers of the checks that reach it."""
    reached = defaultdict(set)

    def note(frame, event, argument):
        if frame.f_code.co_filename not in files:
            return None
        reached[frame.f_code.co_filename, frame.f_lineno].add(number)
        return note

    caches = [each for each in gc.get_objects() if isinstance(each, functools._lru_cache_wrapper)]
    caches = [each for each in caches if each.__module__.startswith("blackboard")]
    for number in range(len(checks)):
        sys.settrace(note)
        checks[number]()
        sys.settrace(None)
        for cache in caches:
            cache.cache_clear()  # or a later check would seem not to reach the function
    return reached


def codes_in(code):
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from codes_in(inner)


def swap_function(code, functions, name):
    for inner in codes_in(code):
        if inner.co_name == name:
            for function in functions[inner.co_filename, inner.co_qualname]:
                function.__code__ = inner


def import_again(code, scratch):
    """A constant or a class is built at import, and others keep hold of it."""
    get_code = SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda self, name: (
        code if self.path == code.co_filename else get_code(self, name)
    )
    for name in [name for name in sys.modules if name.startswith(("blackboard", "tests."))]:
        del sys.modules[name]
    return load_checks(scratch)


def first_failure(prepare, order):
    """In a fork, run the checks that `prepare` returns. Give the number of the one that failed, if any."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES_MAX, MEMORY_BYTES_MAX))
            checks = prepare()
            for number in order:
                os.write(writer, b"%d " % number)
                signal.setitimer(signal.ITIMER_PROF, CHECK_SECONDS_MAX)
                checks[number]()
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        begun = pipe.read().split()
    return None if os.waitpid(child, 0)[1] == 0 else int(begun[-1] if begun else order[0])


def main(arguments, scratch):
    wanted = defaultdict(set)
    for name, _, line in (argument.partition(":") for argument in arguments):
        path = Path(name).resolve()
        for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            wanted[str(file)].update([int(line)] if line else [])
    for name in ("crypto_sign_open", "crypto_core_ed25519_is_valid_point"):
        setattr(sodium, name, functools.cache(getattr(sodium, name)))
    gzip.decompress = functools.cache(gzip.decompress)  # for import_again
    checks = load_checks(scratch)
    reached = trace(checks, wanted)
    functions = defaultdict(list)
    for each in gc.get_objects():
        if isinstance(each, FunctionType):
            functions[each.__code__.co_filename, each.__code__.co_qualname].append(each)
    gc.freeze()

    def prepare():
        code = compile(tree, file, "exec")
        if function is None:
            return import_again(code, scratch)
        swap_function(code, functions, function.name)
        return checks

    order, mutants, survivors = list(range(len(checks))), 0, 0
    for file, lines in wanted.items():
        tree = ast.parse(Path(file).read_text())
        # A statement's first line need not run itself, as in `if (`.
        ends = {node.lineno: node.end_lineno for node in ast.walk(tree) if isinstance(node, ast.stmt)}
        for line, change, function in mutate(tree):
            if lines and line not in lines:
                continue
            reaching = set().union(*(reached[file, each] for each in range(line, ends[line] + 1)))
            chosen = [number for number in order if function is None or number in reaching]
            failed = first_failure(prepare, chosen) if chosen else None
            mutants += 1
            if failed is None:
                survivors += 1
                print(f"{os.path.relpath(file)}:{line}: {change}{'' if chosen else '  (never reached)'}")
            else:
                order.insert(0, order.pop(order.index(failed)))  # it is likely to catch the next one too
    print(f"{mutants} mutants, {mutants - survivors} killed, {survivors} survived")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.path.insert(0, str(ROOT))
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:], Path(folder))
