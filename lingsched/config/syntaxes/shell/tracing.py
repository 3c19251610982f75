"""Follows a script down all of its branches, and lists the commands that it may run."""

import re
from collections.abc import Mapping, Sequence

from lingsched.config.syntaxes.shell import arithmetic, grammar, values
from lingsched.config.syntaxes.shell.grammar import Array, Block, Choice, Command, Function, Loop
from lingsched.config.syntaxes.shell.lexer import Token
from lingsched.config.syntaxes.shell.values import Budget, Code, Value
from lingsched.config.syntaxes.shell.variables import ARGUMENTS, Variables

_DECLARERS = {"export", "declare", "typeset", "local", "readonly"}
_ASSIGN_THEIR_ARGUMENTS = {"read", "readarray", "mapfile", "getopts", "let"}
_RUN_NOTHING = {"echo", "printf", ":", "[", "test", "(("}
# What comes before an argument that is itself shell code.
_TAKES_CODE = re.compile(r"(^|[ /])((ba|da|z|k)?sh( -\S+)* -[a-z]*c|--wrap)$")


class Trace:
    """What a script may do.

    Attributes:
        commands: The words of each command that it may run.
        sourced: The line of each `source`, and the file as it is written.
        variables: Its variables, as they are at its end.
    """

    def __init__(self, code: Code, given: Mapping[str, str], budget: Budget) -> None:
        self.commands: list[list[Value]] = []
        self.sourced: dict[int, str] = {}
        self.variables = Variables(given, budget)
        self._budget = budget
        self._functions: dict[str, list[Block]] = {}
        self._locals: set[str] = set()
        self._may_return = False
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
        count = 0
        while count < len(command.words) and _assignment(command.words[count]):
            count += 1
        assignments, rest = command.words[:count], command.words[count:]
        if not rest:
            for assignment in assignments:
                self._assign(assignment)
            return True
        tokens = [word for word in rest if isinstance(word, Token)]
        name = tokens[0].text
        if name in _DECLARERS:
            self._declare(name, rest[1:], line)
            return True
        words = self._words(tokens)
        if name in self._functions:
            return self._call(name, assignments, words[1:], line)
        if name.startswith("--") and self.commands:
            cause = f"line {line} begins with a flag, so the `\\` before it is missing or broken"
            self.commands[-1] += [values.uncertain(word, cause) for word in words]
        elif not self._builtin(tokens, words[1:], line):
            self._launch(assignments, words, line)
        return name != "exit"

    def _words(self, tokens: Sequence[Token]) -> list[Value]:
        return [word for each in tokens for word in self.variables.words(each.parts, each.line)]

    def _builtin(self, tokens: list[Token], arguments: list[Value], line: int) -> bool:
        """Follows a command if it is one of the shell's own, and says whether it is."""
        name = tokens[0].text
        texts = [values.text_of(argument) for argument in arguments]
        if name in _ASSIGN_THEIR_ARGUMENTS or (name == "printf" and texts[:1] == ["-v"]):
            assigned = " ".join(texts[1:2] if name == "printf" else texts)
            self.variables.forget(arithmetic.NAME.findall(assigned), f"is set by `{name}`", line)
        elif name == "unset":
            for text in texts:
                variable, is_item, _ = text.partition("[")
                kept = values.uncertain(self.variables.get(variable), f"line {line} unsets {text}")
                self.variables.set(variable, self._budget.take(kept, line) if is_item else ())
        elif name == "shift":
            self.variables.forget([ARGUMENTS], "is shifted", line)
        elif name == "set" and texts[:1] == ["--"]:
            self.variables.set(ARGUMENTS, values.joined(arguments[1:]))
        elif name in ("source", ".") and texts:
            self.sourced[line] = tokens[1].text
        elif name == "return":
            self._may_return = True
        elif name == "eval":
            self._run_code(values.joined(arguments), line)
        else:
            return name in _RUN_NOTHING
        return True

    def _launch(self, assignments: Sequence[Token | Array], words: list[Value], line: int) -> None:
        texts = [values.text_of(word)[-40:] for word in words]
        for index in range(1, len(words)):
            before = " ".join(texts[max(index - 4, 0) : index])
            if " " in values.text_of(words[index]) and _TAKES_CODE.search(before):
                with self.variables.aside():
                    for assignment in assignments:
                        self._assign(assignment)
                    self.variables.set(ARGUMENTS, values.joined(words[index + 2 :]))
                    self._run_code(words[index], line)
                return
        self.commands.append(words)

    def _run_code(self, code: Value, line: int) -> None:
        self._run(grammar.parse(Code(code), self._budget), line)

    def _call(
        self, name: str, assignments: Sequence[Token | Array], arguments: list[Value], line: int
    ) -> bool:
        callers = self._locals, self._may_return
        self._locals, self._may_return = {ARGUMENTS}, False
        place = f"the function {name}"
        with self.variables.aside() as changes:
            self._locals.update(self._assign(assignment) for assignment in assignments)
            self.variables.set(ARGUMENTS, values.joined(arguments))
            goes_on = self._one_of(list(self._functions[name]), place, line) or self._may_return
        lasting = {key: value for key, value in changes.items() if key not in self._locals}
        self.variables.merge([lasting, {}] if self._may_return else [lasting], place, line)
        self._locals, self._may_return = callers
        return goes_on

    def _declare(self, declarer: str, words: Sequence[Token | Array], line: int) -> None:
        options = [word.text for word in words if isinstance(word, Token) and word.text[0] == "-"]
        is_local = declarer in ("local", "declare", "typeset") and "-g" not in options
        # These make a reference, a number or a mapping, or change the letter case.
        is_plain = not any(set(option) & set("niAlu") for option in options)
        for word in words:
            if _assignment(word):
                name = self._assign(word)
            elif isinstance(word, Token) and word.text.isidentifier():
                name = word.text
            else:
                self._declare_expanded(word, line)
                continue
            if is_local:
                self._locals.add(name)
            if not is_plain:
                self.variables.forget([name], "is declared with an option", line)

    def _declare_expanded(self, word: Token | Array, line: int) -> None:
        """For such as `export "LR=1e-4"`."""
        for expanded in self._words([word] if isinstance(word, Token) else []):
            if match := grammar.ASSIGNMENT.match(values.text_of(expanded)):
                self.variables.forget([match["name"]], "is set in quotes", line)

    def _assign(self, word: Token | Array) -> str:
        """Makes an assignment, and gives the variable's name."""
        match = _assignment(word)
        assert match is not None
        name = match["name"]
        line = word.head.line if isinstance(word, Array) else word.line
        before = self.variables.get(name) if match["adds"] or match["index"] else ()
        self._budget.spend(line, len(before))
        if isinstance(word, Array):
            value = values.joined(filter(None, [before, *self._words(word.items)]))
        else:
            value = before + values.after_equals(self.variables.whole(word.parts, line))
        if match["index"]:
            items = values.joined([before, value[len(before) :]])
            value = values.uncertain(items, f"line {line} sets an item of ${name}")
        self.variables.set(name, value)
        return name


def _assignment(word: Token | Array) -> re.Match[str] | None:
    return grammar.ASSIGNMENT.match(word.head.text if isinstance(word, Array) else word.text)
