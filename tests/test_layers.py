"""Imports run one way, in the order of docs/code.md."""

import ast
from pathlib import Path

import tracerfield

SOURCE = Path(tracerfield.__file__).parent
LAYERS = [
    "__init__ errors parameters machine threads simd splits bootstrap textfiles pace new_study",
    "cosmology fields storage",
    "gravity tracers learning suites",
    "emulator survey inference",
    "velocity settings",
    "design report preflight overview",
    "stages",
    "models",
    "api",
    "cli",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "tracerfield":
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names if alias.name in LEVELS]


def test_a_package_imports_only_from_lower_layers():
    pairs = {
        (path.relative_to(SOURCE).parts[0].removesuffix(".py"), other)
        for path in SOURCE.rglob("*.py")
        for other in imports(path)
    }
    assert len(pairs) > 50
    assert [(own, other) for own, other in pairs if own != other and LEVELS[other] >= max(1, LEVELS[own])] == []
