"""Decide whether a template mutant changes any prompt, with plain Jinja and many random conversations."""

import json
import re
from functools import lru_cache
from random import Random
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

CONVERSATION_COUNT = 4000
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

_WORDS = (
    "apple",
    "Why not?",
    " left",
    "right ",
    "\ntop",
    "bottom\n\n",
    "naïve 雪",
    'say "x" & <y>',
    "[1]",
    "",
)
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_SCALARS = ("red", "añejo", "two\nlines", 7, -2.25, 10**21, True, False, None)
_FIXED_NAMES = {"messages", "tools", "add_generation_prompt", *SPECIAL_TOKENS}


def _raise_exception(message: str) -> None:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
_ENVIRONMENT.filters["tojson"] = _to_json
_ENVIRONMENT.globals.update(raise_exception=_raise_exception, strftime_now=lambda date_format: date_format)


@lru_cache(maxsize=4)
def _compile_template(source: str) -> jinja2.Template:
    return _ENVIRONMENT.from_string(source)


def _render_prompt(source: str, variables: dict[str, Any]) -> str | None:
    try:
        return _compile_template(source).render(variables)
    except Exception:  # noqa: BLE001 (a template can raise an error of any type)
        return None


class Oracle:
    """Compares mutants with the template `source` on `CONVERSATION_COUNT` conversations."""

    def __init__(self, source: str, seed: int) -> None:
        self._source = source
        self._random = Random(seed)
        self._cases: list[tuple[dict[str, Any], str | None]] = []
        literals = {node.value for node in _ENVIRONMENT.parse(source).find_all(jinja2.nodes.Const)}
        texts = sorted(literal for literal in literals if isinstance(literal, str) and 1 < len(literal) < 30)
        self._names = [text for text in texts if text.isidentifier()] or ["name"]
        self._markup = [text for text in texts if re.fullmatch(r"[<\[/]\S+", text)] or ["<tag>"]
        # A name that the template assigns is an input only if the template first tests whether it is one.
        self._variables = sorted(
            name
            for name in meta.find_undeclared_variables(_ENVIRONMENT.parse(source)) - _FIXED_NAMES
            if not re.search(rf"\bset\s+{name}$", re.split(rf"(?<=\b{name})\b", _strip_comments(source))[0])
        )

    @staticmethod
    def is_valid(source: str) -> bool:
        """Return whether `source` compiles."""
        try:
            _compile_template(source)
        except jinja2.TemplateSyntaxError:
            return False
        return True

    def changes_prompt(self, mutant: str) -> bool:
        """Return whether `mutant` gives another prompt for a conversation, or only one side rejects one."""
        for index in range(CONVERSATION_COUNT):
            if index == len(self._cases):
                variables = self._generate_conversation()
                self._cases.append((variables, _render_prompt(self._source, variables)))
            variables, expected = self._cases[index]
            if _render_prompt(mutant, variables) != expected:
                return True
        return False

    def _draw(self, probability: float) -> bool:
        return self._random.random() < probability

    def _generate_conversation(self) -> dict[str, Any]:
        random = self._random
        roles = [random.choice(("system", "system", "developer"))] if self._draw(0.45) else []
        for _ in range(random.randint(1, 3)):
            roles.append("user")
            while self._draw(0.3):
                roles += ["call", *["tool"] * random.randint(1, 3)]
            roles.append("assistant")
        roles = roles[: -random.randint(0, 2) or None] or ["user"]
        while self._draw(0.15):
            other_roles = ("system", "user", "assistant", "tool", random.choice(self._names))
            roles[random.randrange(len(roles))] = random.choice(other_roles)
        variables = {
            "messages": list(map(self._generate_message, roles)),
            "tools": [self._generate_tool() for _ in range(random.randint(0, 3))]
            if self._draw(0.5)
            else None,
            "add_generation_prompt": self._draw(0.6),
            "documents": None,
            **SPECIAL_TOKENS,
        }
        for name in filter(lambda _: self._draw(0.2), self._variables):
            names = random.sample(self._names, min(len(self._names), 3))
            values = (True, False, True, False, 0, 600, "low", names[0], names)
            documents = [{"title": word, "text": word * 2} for word in _WORDS[: random.randint(1, 3)]]
            variables[name] = documents if name == "documents" else random.choice(values)
        return variables

    def _generate_text(self) -> str:
        random = self._random
        pieces = [random.choice(_WORDS) for _ in range(random.randint(1, 2))]
        while self._draw(0.2):
            pieces.insert(random.randint(0, len(pieces)), random.choice(self._markup))
        if self._draw(0.08):
            pieces = ["<think>", *pieces, "</think>", random.choice(_WORDS)]
        return "".join(pieces) * (500 if self._draw(0.005) else 1)

    def _generate_message(self, role: str) -> dict[str, Any]:
        random = self._random
        message: dict[str, Any] = {
            "role": role.replace("call", "assistant"),
            "content": self._generate_text(),
        }
        if self._draw(0.08):
            types = random.choices(("text", "image", "video", "audio"), (9, 1, 1, 1), k=random.randint(1, 3))
            text = self._generate_text()
            message["content"] = [
                {"type": name, **({"text": text} if name == "text" else {})} for name in types
            ]
        if self._draw(0.3 if role == "call" else 0.01):
            del message["content"]  # as transformers passes null content
        if message["role"] == "assistant" and self._draw(0.35):
            message["thinking"] = message["reasoning_content"] = self._generate_text()
        if role == "call":
            message["tool_calls"] = list(map(self._generate_call, range(random.choice((1, 1, 2, 3)))))
        if role == "tool":
            message |= {"tool_call_id": f"abcdefgh{random.randrange(3)}", "name": "lookup"}
        return message

    def _generate_call(self, index: int) -> dict[str, Any]:
        arguments = {
            key: self._generate_json() for key in self._random.sample("pqrs", self._random.randint(0, 3))
        }
        function = {
            "name": self._random.choice(("lookup", "convert", self._random.choice(self._names))),
            "arguments": json.dumps(arguments) if self._draw(0.1) else arguments,
        }
        return (
            function
            if self._draw(0.04)
            else {"id": f"abcdefgh{index}", "type": "function", "function": function}
        )

    def _generate_json(self) -> Any:
        if self._draw(0.75):
            return self._random.choice(_SCALARS)
        items = [self._generate_json() for _ in range(self._random.randint(0, 3))]
        return items if self._draw(0.5) else dict(zip("wvu", items, strict=False))

    def _generate_tool(self) -> dict[str, Any]:
        function = {
            "name": self._random.choice(("lookup", "convert", "send")),
            "description": self._random.choice(_WORDS),
            "parameters": self._generate_schema("object", 0),
        }
        if self._draw(0.05):
            del function[self._random.choice(("description", "parameters"))]
        return function if self._draw(0.04) else {"type": "function", "function": function}

    def _generate_schema(self, type_name: str, depth: int) -> dict[str, Any]:
        random = self._random

        def generate_child() -> dict[str, Any]:
            return self._generate_schema(random.choice(_TYPES if depth < 2 else _TYPES[:4]), depth + 1)

        schema: dict[str, Any] = {"type": type_name}
        if type_name == "object" and self._draw(0.9):
            schema["properties"] = {
                key: generate_child() for key in random.sample("pqrs", random.randint(0, 3))
            }
            if self._draw(0.8):
                schema["required"] = [key for key in schema["properties"] if self._draw(0.6)]
        if type_name == "array" and self._draw(0.85):
            schema["items"] = generate_child()
        if depth == 0:
            return schema
        optional_fields = (
            (0.7, "description", random.choice(_WORDS)),
            (0.15, "enum", ["on", "off", "auto"][: random.randint(1, 3)]),
            (0.15, "default", random.choice(_SCALARS)),
            (0.1, "nullable", True),
            (0.05, "minimum", 0),
            (0.05, "type", [type_name, "null"]),
        )
        schema |= {key: value for probability, key, value in optional_fields if self._draw(probability)}
        if self._draw(0.07):
            return {random.choice(("oneOf", "anyOf")): [schema, generate_child()]}
        return schema


def _strip_comments(source: str) -> str:
    return re.sub(r"\{#.*?#\}", "", source, flags=re.DOTALL)
