"""Imports run one way."""

import ast
import graphlib

from helpers import ROOT

LAYERS = ["terms", "request", "kernels", "columns", "scans", "solvers", "problems", "fits", "models", "jobs", "frontends"]  # fmt: skip


def imports():
    """Also those inside functions, but not those for type checking alone."""
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): p for p in (ROOT / "duckreg").rglob("*.py")}  # fmt: skip
    found = {}
    for module, path in paths.items():
        tree, names = ast.parse(path.read_text()), set()
        tree.body = [node for node in tree.body if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")]  # fmt: skip
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                whole = (f"{node.module}.{alias.name}" for alias in node.names)
                names |= {name if name in paths else node.module for name in whole}
        found[module] = names & paths.keys()
    return found


def test_there_is_no_import_circle():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph) > 100


def test_no_folder_imports_a_later_one():
    rank = {f"duckreg.{name}": place for place, name in enumerate(LAYERS)}
    edges = [(a, b) for a, names in imports().items() for b in names]
    folders = {(".".join(a.split(".")[:2]), ".".join(b.split(".")[:2])) for a, b in edges}
    assert {(a, b) for a, b in folders if a in rank and rank.get(b, 0) > rank[a]} == set()
    assert ("duckreg.scans", "duckreg.columns") in folders
