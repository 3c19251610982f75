"""Assignments and declarations, and which of them outlast a function."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from lingsched.config.formats.shell import grammar, values
from lingsched.config.formats.shell.grammar import Array
from lingsched.config.formats.shell.lexer import Token
from lingsched.config.formats.shell.values import UNKNOWN, Budget, Value
from lingsched.config.formats.shell.variables import Variables, export_mark

DECLARERS = {"export", "declare", "typeset", "local", "readonly"}


@dataclass
class Scope:
    """One call of a function.

    Attributes:
        depth: That of the variables in its body, outside any branch or loop.
        hidden: For each local variable, the outer value, or None if the call leaves that alone.
        in_branches: The variables that are local only if some branch is taken.
        may_return: Whether it may have ended already.
    """

    depth: int
    hidden: dict[str, Value | None] = field(default_factory=dict)
    in_branches: set[str] = field(default_factory=set)
    may_return: bool = False

    def lasting(self, changes: dict[str, Value], place: str) -> dict[str, Value]:
        """What the caller sees of the call's assignments."""
        lasting = {}
        for name, value in changes.items():
            outer = self.hidden.get(name, value)
            if name in self.in_branches:
                cause = f"${name} may be local to {place}"
                lasting[name] = values.one_of([outer or (), value], cause)
            elif outer is not None:
                lasting[name] = outer
        return lasting


class Assigner:
    """Changes the variables as the words of a script say.

    Attributes:
        scope: That of the function that is running, if one is.
    """

    def __init__(self, variables: Variables, budget: Budget) -> None:
        self.scope: Scope | None = None
        self._variables = variables
        self._budget = budget

    def assign(self, word: Token | Array) -> str:
        """Makes an assignment, and gives the variable's name."""
        variables = self._variables
        match = assignment(word)
        assert match is not None
        name = match["name"]
        line = word.head.line if isinstance(word, Array) else word.line
        before = variables.get(name) if match["adds"] or match["index"] else ()
        self._budget.spend(line, len(before))
        if isinstance(word, Array):
            items = [each for item in word.items for each in variables.words(item.parts, item.line)]
            value = values.joined(filter(None, [before, *items]))
        else:
            value = before + values.after_equals(variables.whole(word.parts, line))
        if match["index"]:
            both = values.joined([before, value[len(before) :]])
            value = values.uncertain(both, f"line {line} sets an item of ${name}")
        variables.assign(name, value)
        return name

    def declare(self, declarer: str, words: Sequence[Token | Array], line: int) -> bool:
        """Follows one of the `DECLARERS`, and says whether it is known what that may change."""
        options = [word for word in words if isinstance(word, Token) and word.text[0] in "-+"]
        on = {letter for word in options if word.text[0] == "-" for letter in word.text}
        off = {letter for word in options if word.text[0] == "+" for letter in word.text}
        if on & set("pfF"):  # These only print, or are about functions.
            return True
        if declarer == "export":
            (off if "n" in on else on).add("x")
            on.discard("n")
        is_local = declarer in ("local", "declare", "typeset") and "g" not in on
        # An assignment to a reference changes another variable.
        is_followed = "n" not in on
        for word in words:
            names = [] if word in options else self._names(word)
            for name in names:
                if UNKNOWN in name or ("g" in on and self.scope and name in self.scope.hidden):
                    is_followed = False
                elif is_local:
                    self._make_local(name, is_emptied=not assignment(word))
            if assignment(word):
                self.assign(word)
            elif isinstance(word, Token):
                self._forget_expanded(word, line)
            # These make a reference, a number or a mapping, or change the letter case.
            if on & set("niAlu"):
                self._variables.forget(names, "is declared with an option", line)
            if "x" in on | off:
                for name in names:
                    self._variables.export(name, on="x" in on)
        return is_followed

    def _names(self, word: Token | Array) -> list[str]:
        if match := assignment(word):
            return [match["name"]]
        assert isinstance(word, Token)
        return [text.partition("=")[0] for text in self._texts(word)]

    def _texts(self, word: Token) -> list[str]:
        return [values.text_of(each) for each in self._variables.words(word.parts, word.line)]

    def _forget_expanded(self, word: Token, line: int) -> None:
        """For such as `export "LR=1e-4"`."""
        for text in self._texts(word):
            if match := grammar.ASSIGNMENT.match(text):
                self._variables.forget([match["name"]], "is set in quotes", line)

    def _make_local(self, name: str, *, is_emptied: bool) -> None:
        scope, variables = self.scope, self._variables
        if scope is None or (name in scope.hidden and name not in scope.in_branches):
            return
        if name not in scope.hidden:
            for key in (name, export_mark(name)):
                scope.hidden[key] = variables.get(key) if variables.is_assigned(key) else None
                if variables.depth > scope.depth:
                    scope.in_branches.add(key)
        if is_emptied:
            variables.set(name, ())


def assignment(word: Token | Array) -> re.Match[str] | None:
    """The parts of a word before its value, if it is an assignment."""
    return grammar.ASSIGNMENT.match(word.head.text if isinstance(word, Array) else word.text)
