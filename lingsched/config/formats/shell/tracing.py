"""Follows a script down all of its branches, and lists the commands that it may run."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from lingsched.config.formats.shell import arithmetic, grammar, values
from lingsched.config.formats.shell.assigning import DECLARERS, Assigner, Scope, assignment
from lingsched.config.formats.shell.grammar import Array, Block, Choice, Command, Function, Loop
from lingsched.config.formats.shell.lexer import Token
from lingsched.config.formats.shell.values import UNKNOWN, Budget, Code, Value
from lingsched.config.formats.shell.variables import ARGUMENTS, Variables

_ASSIGN_THEIR_ARGUMENTS = {"read", "readarray", "mapfile", "getopts", "let"}
_RUN_CODE = {"eval", "source", "."}
_RUN_NOTHING = {"echo", "printf", ":", "[", "test", "(("}
_ALL_EXPORT = re.compile(r"[-+][b-zA-Z]*a[b-zA-Z]*|allexport")
# What comes before an argument that is itself shell code.
_TAKES_CODE = re.compile(r"(^|[ /])((ba|da|z|k)?sh( -\S+)* -[a-z]*c|--wrap)$")


class Trace:
    """What a script may do.

    Attributes:
        commands: The words of each command that it may run.
        unfollowed: The commands that may assign to any variable, such as `source`, as written.
        doubts: What was assumed for the names of the functions that it calls.
        variables: Its variables, as they are at its end.
    """

    def __init__(self, code: Code, given: Mapping[str, str], budget: Budget) -> None:
        self.commands: list[list[Value]] = []
        self.unfollowed: list[str] = []
        self.doubts: list[str] = []
        self.variables = Variables(given, budget)
        self._budget = budget
        self._functions: dict[str, list[Block]] = {}
        self._assigner = Assigner(self.variables, budget)
        self._eval: Sequence[Token] = ()
        self._run(grammar.parse(code, budget), 1)

    def _run(self, block: Block, line: int) -> bool:
        """Follows the statements, and says whether the script may go on after them."""
        with self._budget.deeper(line):
            for statement in block:
                self._budget.spend(statement.line)
                if isinstance(statement, Command):
                    if not self._command(statement):
                        return False
                elif isinstance(statement, Choice):
                    place = f"the `{statement.keyword}` at line {statement.line}"
                    if not self._one_of(statement.options, place, statement.line):
                        return False
                elif isinstance(statement, Loop):
                    self._loop(statement)
                elif isinstance(statement, Function):
                    # Each definition is kept, since a later one may lie in a branch.
                    self._functions.setdefault(statement.name, []).append(statement.body)
                else:
                    with self.variables.aside():
                        self._run(statement.body, statement.line)
        return True

    def _one_of(self, options: Sequence[Block], place: str, line: int) -> bool:
        outcomes = []
        for option in options:
            self._budget.spend(line)
            with self.variables.aside() as changes:
                if self._run(option, line):
                    outcomes.append(changes)
        self.variables.merge(outcomes, place, line)
        return bool(outcomes)

    def _loop(self, loop: Loop) -> None:
        place = f"the loop at line {loop.line}"
        commands_before = len(self.commands)
        changed: set[str] = set()
        # A round may use what the last one assigned, so go on until no further variable changes.
        while True:
            del self.commands[commands_before:]
            with self.variables.aside() as changes:
                if loop.variable:
                    self.variables.forget([loop.variable], "is set by the loop", loop.line)
                self._run(loop.body, loop.line)
            names = {name for name, value in changes.items() if value != self.variables.get(name)}
            self.variables.merge([changes, {}], place, loop.line)
            if names <= changed:
                return
            changed |= names

    def _command(self, command: Command) -> bool:
        line = command.line
        assignments = list(takewhile(assignment, command.words))
        rest = command.words[len(assignments) :]
        if not rest:
            for each in assignments:
                self._assigner.assign(each)
            return True
        tokens = [word for word in rest if isinstance(word, Token)]
        name = tokens[0].text
        if name in DECLARERS:
            if not self._assigner.declare(name, rest[1:], line):
                self._cannot_follow(tokens)
            return True
        words = self._words(tokens)
        program = words[0] if words else ()
        text = values.text_of(program)
        if values.cause_of(program):
            self._call_unknown(tokens, assignments, words, line)
        elif text in self._functions:
            if doubt := values.doubts_of(program):
                self.doubts.append(doubt)
            return self._call(text, self._functions[text], assignments, words[1:], line)
        elif text != name and (text in DECLARERS or text in _RUN_CODE):
            self._cannot_follow(tokens)
        if name.startswith("--") and self.commands:
            cause = f"line {line} begins with a flag, so the `\\` before it is missing or broken"
            self.commands[-1] += [values.uncertain(word, cause) for word in words]
        elif not self._builtin(tokens, words[1:], line):
            self._launch(assignments, words, line)
        return name != "exit"

    def _cannot_follow(self, tokens: Sequence[Token]) -> None:
        written = " ".join(token.text for token in tokens).split()
        if written[0] == ".":
            written[0] = "source"
        self.unfollowed.append(" ".join(written)[:80])

    def _call_unknown(
        self,
        tokens: Sequence[Token],
        assignments: Sequence[Token | Array],
        words: list[Value],
        line: int,
    ) -> None:
        """For a command such as `size_$1`, which may be a function, or in `eval` an assignment."""
        start = values.text_of(tuple(takewhile(lambda piece: not piece.cause, words[0])))
        self._budget.spend(line, len(self._functions))
        names = [name for name in self._functions if name.startswith(start)]
        if start and names:
            bodies = [body for name in names for body in self._functions[name]]
            self._call(tokens[0].text[:80], [*bodies, []], assignments, words[1:], line)
        elif self._eval:
            self._cannot_follow(self._eval)
        elif names:
            self._cannot_follow(tokens[:1])

    def _words(self, tokens: Sequence[Token]) -> list[Value]:
        return [word for each in tokens for word in self.variables.words(each.parts, each.line)]

    def _builtin(self, tokens: list[Token], arguments: list[Value], line: int) -> bool:
        """Follows a command if it is one of the shell's own, and says whether it is."""
        name = tokens[0].text
        texts = [values.text_of(argument) for argument in arguments]
        if name in _ASSIGN_THEIR_ARGUMENTS or (name == "printf" and texts[:1] == ["-v"]):
            assigned = " ".join(texts[1:2] if name == "printf" else texts)
            self.variables.forget(arithmetic.NAME.findall(assigned), f"is set by `{name}`", line)
            if UNKNOWN in assigned:
                self._cannot_follow(tokens)
        elif name == "unset":
            for text in texts:
                variable, is_item, _ = text.partition("[")
                kept = values.uncertain(self.variables.get(variable), f"line {line} unsets {text}")
                self.variables.set(variable, self._budget.take(kept, line) if is_item else ())
                if UNKNOWN in variable:
                    self._cannot_follow(tokens)
                elif not is_item:
                    self.variables.export(variable, on=False)
        elif name == "shift":
            self.variables.forget([ARGUMENTS], "is shifted", line)
        elif name == "set" and texts[:1] == ["--"]:
            self.variables.set(ARGUMENTS, values.joined(arguments[1:]))
        elif name == "set":
            for text in texts:
                if _ALL_EXPORT.fullmatch(text):
                    self.variables.export_all(on="+o" not in texts and text[0] != "+")
        elif name in ("source", ".") and texts:
            self._cannot_follow(tokens[:2])
        elif name == "return" and self._assigner.scope:
            self._assigner.scope.may_return = True
        elif name == "eval":
            outer, self._eval = self._eval, self._eval or tokens
            self._run_code(values.joined(arguments), line)
            self._eval = outer
        else:
            return name in _RUN_NOTHING
        return True

    def _launch(self, assignments: Sequence[Token | Array], words: list[Value], line: int) -> None:
        texts = [values.text_of(word)[-40:] for word in words]
        for index in range(1, len(words)):
            before = " ".join(texts[max(index - 4, 0) : index])
            if " " in values.text_of(words[index]) and _TAKES_CODE.search(before):
                with self.variables.aside():
                    self._start_shell(assignments, words[:index], line)
                    self.variables.set(ARGUMENTS, values.joined(words[index + 2 :]))
                    self._run_code(words[index], line)
                return
        self.commands.append(words)

    def _start_shell(
        self, assignments: Sequence[Token | Array], launcher: list[Value], line: int
    ) -> None:
        for each in assignments:
            self.variables.export(self._assigner.assign(each))
        # As in `env LR=1e-4 bash -c`.
        for word in launcher:
            if match := grammar.ASSIGNMENT.match(values.text_of(word)):
                self.variables.set(match["name"], values.after_equals(word))
                self.variables.export(match["name"])
        self.variables.keep_only_exported(line)

    def _run_code(self, code: Value, line: int) -> None:
        self._run(grammar.parse(Code(code), self._budget), line)

    def _call(
        self,
        name: str,
        bodies: list[Block],
        assignments: Sequence[Token | Array],
        arguments: list[Value],
        line: int,
    ) -> bool:
        callers = self._assigner.scope
        place = f"the function {name}"
        with self.variables.aside() as changes:
            # `_one_of` opens one more block.
            scope = Scope(self.variables.depth + 1, hidden={ARGUMENTS: None})
            for each in assignments:
                variable = self._assigner.assign(each)
                self.variables.export(variable)
            # What is assigned before the function's name holds only for the call.
            scope.hidden |= dict.fromkeys(changes)
            self.variables.set(ARGUMENTS, values.joined(arguments))
            self._assigner.scope = scope
            goes_on = self._one_of(list(bodies), place, line) or scope.may_return
        lasting = scope.lasting(changes, place)
        self.variables.merge([lasting, {}] if scope.may_return else [lasting], place, line)
        self._assigner.scope = callers
        return goes_on
