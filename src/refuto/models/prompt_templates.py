"""Prompts are template files, versioned by their hash. Untrusted text enters them only inside a fence."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from jinja2 import StrictUndefined, Template

from refuto.schema.base_models import compute_sha256


def wrap_untrusted_text(text: str) -> str:
    """Wrap text as data. The tag holds the text's own hash, so the text cannot contain its closing tag."""
    tag = f"data-{compute_sha256(text)[:16]}"
    return f"<{tag}>\n{text}\n</{tag}>"


@dataclass(frozen=True)
class Prompt:
    """A rendered template."""

    name: str
    version: str
    text: str

    def append_prompt(self, other: "Prompt") -> "Prompt":
        return Prompt(f"{self.name}+{other.name}", f"{self.version}+{other.version}", f"{self.text}\n\n{other.text}")


def render_prompt(package: str, name: str, /, **values: object) -> Prompt:
    """Render `prompts/<name>.md` of `package`. Templates can call `fence(text)`.

    Args:
        package: A subpackage such as `judge.web`, or `refuto.models`. It is stored in the keys of `Run.prompts`, so
            its spelling must not change.
        name: The template's file name without the suffix.
        values: The template's variables.
    """
    template, version = _load_template(package, name)
    return Prompt(f"{package}/{name}", version, template.render(fence=wrap_untrusted_text, **values).strip())


@cache
def _load_template(package: str, name: str) -> tuple[Template, str]:
    directory = files(f"refuto.{package.removeprefix('refuto.')}") / "prompts"
    source = (directory / f"{name}.md").read_text(encoding="utf-8")
    template = Template(source, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return template, compute_sha256(source)[:12]
