from tests.support.note_subject import engine_fixture  # noqa: F401
