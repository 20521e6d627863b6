"""Reading a user's Python function: its source without comments, and what it refers to."""

import ast
import inspect
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from types import CodeType, FunctionType, ModuleType

STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_users_file(module: str, file: str, own_package: str) -> bool:
    """Return whether a module is the user's. Their own package counts even if it is installed."""
    package, own = module.partition(".")[0], own_package.partition(".")[0]
    if package == "lakehouse":
        return module.startswith("lakehouse.examples.")
    is_installed = "site-packages" in file or "dist-packages" in file
    is_library = is_installed or file.startswith((STANDARD_LIBRARY, "<frozen"))
    return not is_library or (package == own and package not in ("pandera", "polars"))


def imported_inside(function: FunctionType) -> Iterator[ModuleType]:
    """Yield the modules that a function's body imports."""
    for node in ast.walk(syntax_tree(function) or ast.Pass()):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):  # what it takes from a package may be a module
            package = "." * node.level + (node.module or "")
            prefix = f"{package}." if node.module else package
            names = [package, *(prefix + alias.name for alias in node.names)]
        for name in names:
            with suppress(ImportError):  # running the function will say so
                yield import_module(name, function.__globals__.get("__package__"))


def names_used(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that some code, or any nested in it, refers to."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_used(constant)


def syntax_tree(function: FunctionType) -> ast.AST | None:
    """Parse a function, without its docstring and annotations.

    Returns None if its source is gone, or it is a lambda that shares a line with another.
    """
    try:
        module = ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))
    except (OSError, SyntaxError):
        return None
    if function.__name__ == "<lambda>":
        lambdas = [node for node in ast.walk(module) if isinstance(node, ast.Lambda)]
        return lambdas[0] if len(lambdas) == 1 else None
    for node in ast.walk(module):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
            if ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
    return module
