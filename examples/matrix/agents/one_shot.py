"""A command agent that reads the prompt from stdin, and rewrites index.html with one model call."""

import sys
from pathlib import Path

from chat import call_model

page = Path("index.html")
question = f"{sys.stdin.read()}\n\nindex.html is now:\n\n{page.read_text()}"
page.write_text(call_model("Reply with the whole new index.html and nothing else.", question))
