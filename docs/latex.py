"""Turns the formulas in docstrings, which are written to be read in a terminal, into LaTeX."""

import ast
import re

_FUNCTIONS = ("cos", "exp", "log", "max", "min")
# Code with an operator or one of these calls is a formula. Other code is a name or a value.
_FORMULA = re.compile(r"\^| [-+*/] |\b(?:cos|exp|log|max|min|sqrt|floor)\(")


def with_formulas(text: str) -> str:
    r"""`text`, with each formula in backticks as maths that GitHub and the site both draw.

    The backticks stay inside the dollars, or GitHub would take the backslash from each `\_`.
    """
    return re.sub(r"`([^`]+)`", _code_or_maths, text)


def _code_or_maths(code: re.Match[str]) -> str:
    if not _FORMULA.search(code[1]):
        return code[0]
    [statement] = ast.parse(code[1].replace("^", "**").replace("\n", " ")).body
    return f"$`{_latex(statement)}`$"


def _latex(node: ast.AST) -> str:
    match node:
        case ast.Expr(value):
            return _latex(value)
        case ast.Assign([target], value):
            return f"{_latex(target)} = {_latex(value)}"
        case ast.Constant(number):
            return str(number)
        case ast.Name("pi"):
            return r"\pi"
        case ast.Name(name) if len(name) == 1:
            return name
        case ast.Name(name):
            return r"\mathit{" + name.replace("_", r"\_") + "}"
        case ast.UnaryOp(ast.USub(), operand):
            return f"-{_term(operand)}"
        case ast.BinOp(ast.BinOp(factor, ast.Mult(), top), ast.Div(), bottom):
            return rf"{_term(factor)} \cdot \frac{{{_latex(top)}}}{{{_latex(bottom)}}}"
        case ast.BinOp(left, ast.Div(), right):
            return rf"\frac{{{_latex(left)}}}{{{_latex(right)}}}"
        case ast.BinOp(ast.Name() | ast.Constant() as base, ast.Pow(), power):
            return f"{_latex(base)}^{{{_latex(power)}}}"
        case ast.BinOp(base, ast.Pow(), power):
            return f"{_bracketed(_latex(base))}^{{{_latex(power)}}}"
        case ast.BinOp(left, ast.Mult(), right):
            return rf"{_term(left)} \cdot {_term(right)}"
        case ast.BinOp(left, ast.Add(), right):
            return f"{_latex(left)} + {_term(right)}"
        case ast.BinOp(left, ast.Sub(), right):
            return f"{_latex(left)} - {_term(right)}"
        case ast.Call(ast.Name("sqrt"), [argument]):
            return rf"\sqrt{{{_latex(argument)}}}"
        case ast.Call(ast.Name("floor"), [argument]):
            return rf"\left\lfloor {_latex(argument)} \right\rfloor"
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return f"\\{name}" + _bracketed(", ".join(map(_latex, arguments)))
    raise ValueError(f"No rule draws `{ast.unparse(node)}` as maths. Add one to docs/latex.py.")


def _term(node: ast.AST) -> str:
    """`node` as an operand: in brackets, if it is a sum or a difference."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _bracketed(_latex(node))
    return _latex(node)


def _bracketed(latex: str) -> str:
    return rf"\left({latex}\right)"
