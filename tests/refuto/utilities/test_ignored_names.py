import pytest

from refuto.utilities import ignored_names


@pytest.mark.parametrize(
    ("constant", "expected_names"),
    [
        ("IGNORED_IN_LISTING", "node_modules .git"),
        ("IGNORED_IN_ARCHIVE", "node_modules .git __pycache__"),
        ("IGNORED_IN_UPLOAD", "node_modules .git .venv .refuto"),
        ("IGNORED_IN_SUBMISSION", "node_modules .git .venv .refuto __pycache__ __MACOSX .DS_Store Thumbs.db"),
        ("GENERATED_DIRECTORIES", "dist build out coverage .next .nuxt .output .svelte-kit .vite .cache"),
    ],
)
def test_sets_that_determine_stored_content_are_stable(constant, expected_names):
    assert getattr(ignored_names, constant) == set(expected_names.split())
