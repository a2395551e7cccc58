"""Exports a witness execution as a standalone Playwright test that does not depend on Refuto."""

import mimetypes
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

from jinja2 import StrictUndefined, Template

from refuto.evidence.browser.runtime.execution_types import InputShortcut, ReplaySpec
from refuto.evidence.browser.steps.element_locator import build_locator_calls, create_exact_target
from refuto.schema.witness import InputValues
from refuto.schema.witness_steps import (
    EXPECTATION_STEP_KINDS,
    INPUT_STEP_KINDS,
    DialogAnswer,
    ExpectStep,
    PointTarget,
    ReadTarget,
    Step,
    Target,
    UploadStep,
    Viewport,
)
from refuto.utilities.template_sandbox import find_template_variables

_EXPECT_CONDITION_NAMES = (
    "contains",
    "value",
    "count",
    "near",
    "tolerance",
    "checked",
    "disabled",
    "invalid",
    "equals",
    "differs",
)


def export_playwright_test(
    replay_spec: ReplaySpec,
    setup: Sequence[Step],
    viewport: Viewport,
    task_directory: Path,
    header_lines: Sequence[str] = (),
) -> str:
    """Return the source of a test that fails until the app is fixed. `header_lines` become its opening comment."""
    source = (files(__package__) / "scripts" / "test.py.jinja").read_text(encoding="utf-8")
    statements = list(generate_statements(replay_spec, setup, task_directory))
    template: Template = Template(source, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    return template.render(
        header_lines=["".join(char if char.isprintable() else " " for char in line) for line in header_lines],
        statements=statements,
        viewport=viewport.model_dump(),
        uses_remember=any(step.remember for step in (*setup, *replay_spec.witness.steps)),
        manual_input=replay_spec.by_hand,
        uses_clock=any(step.clock for step in (*setup, *replay_spec.witness.steps)),
    )


def generate_statements(replay_spec: ReplaySpec, setup: Sequence[Step], task_directory: Path) -> Iterator[str]:
    """Yield the statements of the test's body. All text from the task or the app is emitted as literals."""
    for steps, values in [(setup, {}), *((replay_spec.witness.steps, values) for values in replay_spec.rounds)]:
        generator = _StatementGenerator(values, task_directory, replay_spec.by_hand)
        if any(step.remember for step in steps):
            yield f"values = {dict(values)!r}"
        for step in steps:
            yield from generator.generate_step(step)


class _StatementGenerator:
    """Resolves templates over input values at export time, and defers those over remembered values to test time."""

    def __init__(self, values: InputValues, task_directory: Path, manual_input: InputShortcut | None) -> None:
        self._values = dict(values)
        self._manual_input = manual_input
        self._task_directory = task_directory
        self._defer_templates = False

    def generate_step(self, step: Step) -> Iterator[str]:
        self._defer_templates = not all(
            find_template_variables(text) <= self._values.keys() for text in step.list_strings()
        )
        step = step if self._defer_templates else step.resolve_templates(self._values)
        is_action = step.kind not in (*EXPECTATION_STEP_KINDS, "remember", "wait")
        if is_action and (dialog := getattr(step.body, "dialog", "accept")) != "accept":
            answer = self._format_literal(dialog.answer) if isinstance(dialog, DialogAnswer) else "False"
            yield f"app.answers.append({answer})"
        yield from self._format_statements(step.kind, step.body)
        if step.remember:
            self._values.pop(step.remember.variable, None)

    def _format_statements(self, kind: str, body: Any) -> list[str]:
        literal = self._format_literal
        target = self._format_locator(body) if isinstance(body, Target) and body.is_set else None
        precondition = []
        if target and kind in INPUT_STEP_KINDS:
            resolution = f"target = {self._format_resolution(kind, body)}"
            target, precondition = "target", [resolution, "await app.assert_usable(target)"]
        match kind:
            case "click" | "dblclick" | "hover" | "check" | "uncheck":
                return [*precondition, f"await {target}.{kind}({self._format_position('position', body)})"]
            case "fill":
                method = "type" if self._manual_input == "typing" else "fill"
                return [*precondition, f"await app.{method}({target}, {literal(body.value)})"]
            case "select":
                return [*precondition, f"await app.select({target}, {literal(body.value)})"]
            case "press":
                return [*precondition, f"await {target or 'page.keyboard'}.press({literal(body.key)})"]
            case "drag":
                positions = [
                    self._format_position("source_position", body.source),
                    self._format_position("target_position", body.to),
                ]
                arguments = ", ".join(filter(None, [self._format_resolution(kind, body.to), *positions, "steps=5"]))
                return [f"source = {self._format_resolution(kind, body.source)}", f"await source.drag_to({arguments})"]
            case "upload":
                opener_check = [f"await app.assert_file_chooser_opens({target})"] * (self._manual_input == "choosing")
                return [
                    precondition[0],
                    *opener_check,
                    f"await app.upload({target}, {self._format_file_payload(body)})",
                ]
            case "remember":
                return [f"values[{body.variable!r}] = await read_value({target}, {self._format_reading(body)})"]
            case "expect":
                return [f"await app.expect_visible({', '.join([str(target), *self._format_conditions(body)])})"]
            case "expect_absent":
                return [f"await app.expect_visible({target}, count=0)"]
            case "expect_url" | "expect_download":
                return [f"await app.{kind}({literal(body.contains)})"]
            case "look":
                return [f"print('Check manually:', {literal(body.claim)})"]
        return [self._format_page_statement(kind, body)]

    def _format_page_statement(self, kind: str, body: Any) -> str:
        if kind == "clock" and body.set:
            return f"await page.clock.set_system_time({self._format_literal(body.set)})"
        if kind == "clock":
            return f"await page.clock.run_for(int({self._format_literal(body.advance)}))"
        return {
            "reload": "await page.reload()",
            "back": "await page.go_back()",
            "goto": f"await page.goto(urljoin(page.url, {self._format_literal(body)}))",
            "wait": f"await page.wait_for_timeout(int({self._format_literal(body)}))",
        }.get(kind) or f"await page.set_viewport_size({body.model_dump()})"

    def _format_literal(self, value: object, cast: str = "") -> str:
        if self._defer_templates and isinstance(value, str) and find_template_variables(value):
            expression = f"render_template({value!r}, values)"
            return f"{cast}({expression})" if cast else expression
        return repr(value)

    def _format_locator(self, target: Target) -> str:
        source = "page"
        for method, arguments, options in build_locator_calls(target):
            argument_sources = [self._format_literal(argument, "int" * (method == "nth")) for argument in arguments]
            argument_sources += [f"{name}={self._format_literal(value)}" for name, value in options.items()]
            source += f".{method}({', '.join(argument_sources)})"
        return source

    def _format_resolution(self, kind: str, target: Target) -> str:
        locators = map(self._format_locator, filter(None, [target, create_exact_target(target)]))
        return f"await app.resolve_target({kind!r}, {', '.join(locators)})"

    def _format_position(self, name: str, point: PointTarget) -> str:
        if (position := point.position) is None:
            return ""
        x, y = self._format_literal(position.x, "float"), self._format_literal(position.y, "float")
        return f"{name}={{'x': {x}, 'y': {y}}}"

    def _format_file_payload(self, upload: UploadStep) -> str:
        name = upload.name or PurePosixPath(upload.path or "").name
        content = f"{self._format_literal(upload.content)}.encode()"
        content = repr((self._task_directory / upload.path).read_bytes()) if upload.path else content
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return f"{{'name': {self._format_literal(name)}, 'mimeType': {media_type!r}, 'buffer': {content}}}"

    def _format_reading(self, reading: ReadTarget) -> str:
        return repr(f"style:{reading.style}" if reading.style else reading.read or "text")

    def _format_conditions(self, expect: ExpectStep) -> Iterator[str]:
        if text := expect.contains or expect.text or expect.has_text:
            yield f"text={self._format_literal(text)}"
        if expect.read or expect.style:
            yield f"reading={self._format_reading(expect)}"
        for name in _EXPECT_CONDITION_NAMES:
            if (expected := getattr(expect, name)) is not None:
                yield f"{name}={self._format_literal(expected)}"
