"""The technology stacks that a web task can allow."""

from typing import Literal

Stack = Literal[
    "static", "node", "bun", "deno", "python", "php", "ruby", "go", "java", "rust", "dotnet", "elixir", "perl", "c"
]
"""`static` is an app whose files are served unchanged. The others name the runtime that builds or serves an app."""
