"""Parsing source files, and selecting the statements that one definition depends on."""

import ast
import copy
from collections.abc import Iterator, Set

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


def parse_source(text: str) -> ast.Module:
    """The syntax tree of `text` without docstrings. Invalid syntax becomes one string literal."""
    try:
        return _DocstringRemover().visit(ast.parse(text))
    except SyntaxError:
        return ast.parse(repr(text))


class _DocstringRemover(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


def select_definition(tree: ast.Module, name: str) -> list[ast.stmt]:
    """The definition of `name`, and the top-level statements that bind the names it uses.

    If `tree` has no such definition, all of its statements.
    """
    selected: list[ast.stmt] = [
        node for node in ast.walk(tree) if isinstance(node, _DEFINITIONS) and node.name == name
    ]
    if not selected:
        return tree.body
    imported = {bound for node in ast.walk(tree) for bound in _list_imported_names(node)}
    candidates = [(node, _get_bound_names(node, imported)) for node in tree.body]
    used = {"*"}
    for node in selected:  # The list grows during iteration.
        used |= _get_used_names(node)
        selected += [top for top, bound in candidates if bound & used and top not in selected]
    return [_prune_import(node, used) for node in selected]


def select_side_effect_imports(tree: ast.Module) -> list[ast.stmt]:
    """The top-level imports whose names `tree` never uses."""
    used = _get_used_names(tree)
    return [
        node
        for node in tree.body
        if isinstance(node, _IMPORTS) and used.isdisjoint(_list_imported_names(node))
    ]


def _get_used_names(root: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(root) if isinstance(node, ast.Name)}


def _get_bound_names(statement: ast.stmt, imported: Set[str]) -> set[str]:
    """The names that `statement` defines, imports, assigns to or, as in `x.append(1)`, mutates."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute() as method)):
            # A call such as `gym.register(...)` does not change what the module's name means.
            return {_get_root_name(method)} - imported
    names: set[str] = set()
    local_nodes: set[ast.AST] = set()
    for node in ast.walk(statement):  # Parents come before their children.
        names.update(_list_imported_names(node))
        if isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.comprehension):
            local_nodes.update(ast.walk(node.target))
        elif isinstance(getattr(node, "ctx", None), ast.Store) and node not in local_nodes:
            names.add(_get_root_name(node))
    return names


def _get_root_name(node: ast.AST) -> str:
    """`x` for `x`, `x[0]` and `x.y`."""
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return getattr(node, "id", "")


def get_alias_name(alias: ast.alias) -> str:
    """The name that an import binds."""
    return (alias.asname or alias.name).partition(".")[0]


def _list_imported_names(node: ast.AST) -> Iterator[str]:
    return map(get_alias_name, node.names if isinstance(node, _IMPORTS) else ())


def _prune_import(node: ast.stmt, used: Set[str]) -> ast.stmt:
    if not isinstance(node, _IMPORTS):
        return node
    pruned = copy.copy(node)
    pruned.names = [alias for alias in node.names if get_alias_name(alias) in used]
    return pruned
