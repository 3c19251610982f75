"""An abstract interpreter: follows every branch of a script, and lists the commands it may run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from lingsched.config.formats.shell import parser, values
from lingsched.config.formats.shell.parser import (
    Array,
    Block,
    Branch,
    Command,
    Function,
    Loop,
    Token,
)
from lingsched.config.formats.shell.values import UNKNOWN, Code, Value
from lingsched.config.formats.shell.variables import ARGUMENTS, IDENTIFIER, Variables, export_flag
from lingsched.limits import Budget

_DECLARATION_BUILTINS = {"export", "declare", "typeset", "local", "readonly"}
_ASSIGNING_BUILTINS = {"read", "readarray", "mapfile", "getopts", "let"}
_EVAL_BUILTINS = {"eval", "source", "."}
_INERT_BUILTINS = {"echo", "printf", ":", "[", "test", "(("}
_ALL_EXPORT = re.compile(r"[-+][b-zA-Z]*a[b-zA-Z]*|allexport")
# What comes before an argument that is itself shell code.
_SHELL_COMMAND_PREFIX = re.compile(r"(^|[ /])((ba|da|z|k)?sh( -\S+)* -[a-z]*c|--wrap)$")


@dataclass
class _CallFrame:
    """One call of a function.

    Attributes:
        depth: The scope depth of its body, outside any branch or loop.
        shadowed: For each local variable, the outer value, or None if the call does not change it.
        conditionally_local: The variables that are local only if some branch is taken.
        may_return: Whether a `return` may already have run.
    """

    depth: int
    shadowed: dict[str, Value | None] = field(default_factory=dict)
    conditionally_local: set[str] = field(default_factory=set)
    may_return: bool = False

    def visible_changes(self, changes: dict[str, Value], location: str) -> dict[str, Value]:
        """Returns the call's assignments as the caller sees them, without its local variables."""
        visible = {}
        for name, value in changes.items():
            outer = self.shadowed.get(name, value)
            if name in self.conditionally_local:
                cause = f"${name} may be local to {location}"
                visible[name] = values.merge_alternatives([outer or (), value], cause)
            elif outer is not None:
                visible[name] = outer
        return visible


class _Assigner:
    """Applies assignments and declarations to the variables.

    Attributes:
        frame: The current function call, if any.
    """

    def __init__(self, variables: Variables, budget: Budget) -> None:
        self.frame: _CallFrame | None = None
        self._variables = variables
        self._budget = budget

    def assign(self, word: Token | Array) -> str:
        """Applies an assignment, and returns the variable's name."""
        variables = self._variables
        match = _match_assignment(word)
        assert match is not None
        name = match["name"]
        line = word.head.line if isinstance(word, Array) else word.line
        before = variables.get(name) if match["append"] or match["index"] else ()
        self._budget.spend(line, len(before))
        if isinstance(word, Array):
            items = [
                each
                for item in word.items
                for each in variables.expand_words(item.parts, item.line)
            ]
            value = values.join_words(filter(None, [before, *items]))
        else:
            value = before + values.after_equals(variables.expand_unsplit(word.parts, line))
        if match["index"]:
            both = values.join_words([before, value[len(before) :]])
            value = values.mark_uncertain(both, f"line {line} sets an item of ${name}")
        variables.assign(name, value)
        return name

    def declare(self, builtin: str, words: Sequence[Token | Array], line: int) -> bool:
        """Applies `export`, `local` or the like. Returns False if it may change any variable."""
        options = [word for word in words if isinstance(word, Token) and word.text[0] in "-+"]
        on = {letter for word in options if word.text[0] == "-" for letter in word.text}
        off = {letter for word in options if word.text[0] == "+" for letter in word.text}
        if on & set("pfF"):  # These only print, or are about functions.
            return True
        if builtin == "export":
            (off if "n" in on else on).add("x")
            on.discard("n")
        is_local = builtin in ("local", "declare", "typeset") and "g" not in on
        # An assignment to a reference changes another variable.
        is_understood = "n" not in on
        for word in words:
            names = [] if word in options else self._names(word)
            for name in names:
                if UNKNOWN in name or ("g" in on and self.frame and name in self.frame.shadowed):
                    is_understood = False
                elif is_local:
                    self._make_local(name, is_emptied=not _match_assignment(word))
            if _match_assignment(word):
                self.assign(word)
            elif isinstance(word, Token):
                self._invalidate_quoted_assignment(word, line)
            # These make a reference, a number or a mapping, or change the letter case.
            if on & set("niAlu"):
                self._variables.invalidate(names, "is declared with an option", line)
            if "x" in on | off:
                for name in names:
                    self._variables.export(name, on="x" in on)
        return is_understood

    def _names(self, word: Token | Array) -> list[str]:
        if match := _match_assignment(word):
            return [match["name"]]
        assert isinstance(word, Token)
        return [text.partition("=")[0] for text in self._texts(word)]

    def _texts(self, word: Token) -> list[str]:
        return [
            values.to_text(each) for each in self._variables.expand_words(word.parts, word.line)
        ]

    def _invalidate_quoted_assignment(self, word: Token, line: int) -> None:
        """Handles a word such as the one in `export "LR=1e-4"`."""
        for text in self._texts(word):
            if match := parser.ASSIGNMENT.match(text):
                self._variables.invalidate([match["name"]], "is set in quotes", line)

    def _make_local(self, name: str, *, is_emptied: bool) -> None:
        frame, variables = self.frame, self._variables
        if frame is None or (name in frame.shadowed and name not in frame.conditionally_local):
            return
        if name not in frame.shadowed:
            for key in (name, export_flag(name)):
                frame.shadowed[key] = variables.get(key) if variables.is_assigned(key) else None
                if variables.depth > frame.depth:
                    frame.conditionally_local.add(key)
        if is_emptied:
            variables.set(name, ())


def _match_assignment(word: Token | Array) -> re.Match[str] | None:
    """Matches the `name[index]+=` prefix of a word, if the word is an assignment."""
    return parser.ASSIGNMENT.match(word.head.text if isinstance(word, Array) else word.text)


class Interpreter:
    """Interprets a script when it is constructed, and keeps the results.

    Attributes:
        commands: The words of each command that it may run.
        environments: For each of those, the variables in `environment` that it inherits.
        opaque_commands: The commands that may assign to any variable, such as `source`, as written.
        assumptions: What was assumed for the names of the functions that it calls.
        variables: Its variables, as they are at its end.
    """

    def __init__(
        self,
        code: Code,
        overrides: Mapping[str, str],
        budget: Budget,
        environment: Sequence[str] = (),
    ) -> None:
        self.commands: list[list[Value]] = []
        self.environments: list[dict[str, Value]] = []
        self._wanted_environment = environment
        self.opaque_commands: list[str] = []
        self.assumptions: list[str] = []
        self.variables = Variables(overrides, budget)
        self._budget = budget
        self._functions: dict[str, list[Block]] = {}
        self._assigner = _Assigner(self.variables, budget)
        self._eval_tokens: Sequence[Token] = ()
        self._run(parser.parse(code, budget), 1)

    def _run(self, block: Block, line: int) -> bool:
        """Interprets the statements, and returns whether the script may continue after them."""
        with self._budget.nested(line):
            for statement in block:
                self._budget.spend(statement.line)
                if isinstance(statement, Command):
                    if not self._run_command(statement):
                        return False
                elif isinstance(statement, Branch):
                    location = f"the `{statement.keyword}` at line {statement.line}"
                    if not self._run_branches(statement.options, location, statement.line):
                        return False
                elif isinstance(statement, Loop):
                    self._run_loop(statement)
                elif isinstance(statement, Function):
                    # Each definition is kept, since a later one may be in a branch.
                    self._functions.setdefault(statement.name, []).append(statement.body)
                else:
                    with self.variables.child_scope():
                        self._run(statement.body, statement.line)
        return True

    def _run_branches(self, options: Sequence[Block], location: str, line: int) -> bool:
        outcomes = []
        for option in options:
            self._budget.spend(line)
            with self.variables.child_scope() as changes:
                if self._run(option, line):
                    outcomes.append(changes)
        self.variables.merge(outcomes, location, line)
        return bool(outcomes)

    def _run_loop(self, loop: Loop) -> None:
        location = f"the loop at line {loop.line}"
        commands_before = len(self.commands)
        changed: set[str] = set()
        # An iteration may use what the previous one assigned, so iterate to a fixed point.
        while True:
            del self.commands[commands_before:]
            with self.variables.child_scope() as changes:
                if loop.variable:
                    self.variables.invalidate([loop.variable], "is set by the loop", loop.line)
                self._run(loop.body, loop.line)
            names = {name for name, value in changes.items() if value != self.variables.get(name)}
            self.variables.merge([changes, {}], location, loop.line)
            if names <= changed:
                return
            changed |= names

    def _run_command(self, command: Command) -> bool:
        line = command.line
        assignments = list(takewhile(_match_assignment, command.words))
        rest = command.words[len(assignments) :]
        if not rest:
            for each in assignments:
                self._assigner.assign(each)
            return True
        tokens = [word for word in rest if isinstance(word, Token)]
        name = tokens[0].text
        if name in _DECLARATION_BUILTINS:
            if not self._assigner.declare(name, rest[1:], line):
                self._record_opaque(tokens)
            return True
        words = self._expand_words(tokens)
        program = words[0] if words else ()
        text = values.to_text(program)
        if values.first_cause(program):
            self._call_unknown(tokens, assignments, words, line)
        elif text in self._functions:
            if assumption := values.join_assumptions(program):
                self.assumptions.append(assumption)
            return self._call(text, self._functions[text], assignments, words[1:], line)
        elif text != name and (text in _DECLARATION_BUILTINS or text in _EVAL_BUILTINS):
            self._record_opaque(tokens)
        if name.startswith("--") and self.commands:
            cause = f"line {line} begins with a flag, so the `\\` before it is missing or broken"
            self.commands[-1] += [values.mark_uncertain(word, cause) for word in words]
        elif not self._run_builtin(tokens, words[1:], line):
            self._launch(assignments, words, line)
        return name != "exit"

    def _record_opaque(self, tokens: Sequence[Token]) -> None:
        written = " ".join(token.text for token in tokens).split()
        if written[0] == ".":
            written[0] = "source"
        self.opaque_commands.append(" ".join(written)[:80])

    def _call_unknown(
        self,
        tokens: Sequence[Token],
        assignments: Sequence[Token | Array],
        words: list[Value],
        line: int,
    ) -> None:
        """Handles a command such as `size_$1`: a function perhaps, or in `eval` an assignment."""
        start = values.to_text(tuple(takewhile(lambda piece: not piece.cause, words[0])))
        self._budget.spend(line, len(self._functions))
        names = [name for name in self._functions if name.startswith(start)]
        if start and names:
            bodies = [body for name in names for body in self._functions[name]]
            self._call(tokens[0].text[:80], [*bodies, []], assignments, words[1:], line)
        elif self._eval_tokens:
            self._record_opaque(self._eval_tokens)
        elif names:
            self._record_opaque(tokens[:1])

    def _expand_words(self, tokens: Sequence[Token]) -> list[Value]:
        return [
            word for each in tokens for word in self.variables.expand_words(each.parts, each.line)
        ]

    def _run_builtin(self, tokens: list[Token], arguments: list[Value], line: int) -> bool:
        """Interprets the command if it is a shell builtin, and returns whether it is one."""
        name = tokens[0].text
        texts = [values.to_text(argument) for argument in arguments]
        if name in _ASSIGNING_BUILTINS or (name == "printf" and texts[:1] == ["-v"]):
            assigned = " ".join(texts[1:2] if name == "printf" else texts)
            self.variables.invalidate(IDENTIFIER.findall(assigned), f"is set by `{name}`", line)
            if UNKNOWN in assigned:
                self._record_opaque(tokens)
        elif name == "unset":
            for text in texts:
                variable, is_item, _ = text.partition("[")
                kept = values.mark_uncertain(
                    self.variables.get(variable), f"line {line} unsets {text}"
                )
                self.variables.set(
                    variable, values.collect(self._budget, kept, line) if is_item else ()
                )
                if UNKNOWN in variable:
                    self._record_opaque(tokens)
                elif not is_item:
                    self.variables.export(variable, on=False)
        elif name == "shift":
            self.variables.invalidate([ARGUMENTS], "is shifted", line)
        elif name == "set" and texts[:1] == ["--"]:
            self.variables.set(ARGUMENTS, values.join_words(arguments[1:]))
        elif name == "set":
            for text in texts:
                if _ALL_EXPORT.fullmatch(text):
                    self.variables.export_all(on="+o" not in texts and text[0] != "+")
        elif name in ("source", ".") and texts:
            self._record_opaque(tokens[:2])
        elif name == "return" and self._assigner.frame:
            self._assigner.frame.may_return = True
        elif name == "eval":
            outer, self._eval_tokens = self._eval_tokens, self._eval_tokens or tokens
            self._run_code(values.join_words(arguments), line)
            self._eval_tokens = outer
        else:
            return name in _INERT_BUILTINS
        return True

    def _launch(self, assignments: Sequence[Token | Array], words: list[Value], line: int) -> None:
        texts = [values.to_text(word)[-40:] for word in words]
        for index in range(1, len(words)):
            before = " ".join(texts[max(index - 4, 0) : index])
            if " " in values.to_text(words[index]) and _SHELL_COMMAND_PREFIX.search(before):
                with self.variables.child_scope():
                    self._export_for_command(assignments, words[:index])
                    self.variables.keep_only_exported(line)
                    self.variables.set(ARGUMENTS, values.join_words(words[index + 2 :]))
                    self._run_code(words[index], line)
                return
        self.commands.append(words)
        with self.variables.child_scope():
            self._export_for_command(assignments, words)
            self.environments.append(self.variables.exported(self._wanted_environment))

    def _export_for_command(
        self, assignments: Sequence[Token | Array], launcher: list[Value]
    ) -> None:
        for each in assignments:
            self.variables.export(self._assigner.assign(each))
        # As in `env LR=1e-4 bash -c`.
        for word in launcher:
            if match := parser.ASSIGNMENT.match(values.to_text(word)):
                self.variables.set(match["name"], values.after_equals(word))
                self.variables.export(match["name"])

    def _run_code(self, code: Value, line: int) -> None:
        self._run(parser.parse(Code(code), self._budget), line)

    def _call(
        self,
        name: str,
        bodies: list[Block],
        assignments: Sequence[Token | Array],
        arguments: list[Value],
        line: int,
    ) -> bool:
        caller_frame = self._assigner.frame
        location = f"the function {name}"
        with self.variables.child_scope() as changes:
            # `_run_branches` opens one more scope.
            frame = _CallFrame(self.variables.depth + 1, shadowed={ARGUMENTS: None})
            for each in assignments:
                variable = self._assigner.assign(each)
                self.variables.export(variable)
            # Assignments before the function's name last only for the call.
            frame.shadowed |= dict.fromkeys(changes)
            self.variables.set(ARGUMENTS, values.join_words(arguments))
            self._assigner.frame = frame
            may_continue = self._run_branches(list(bodies), location, line) or frame.may_return
        visible = frame.visible_changes(changes, location)
        self.variables.merge([visible, {}] if frame.may_return else [visible], location, line)
        self._assigner.frame = caller_frame
        return may_continue
