"""Alembic's revisions of the schema, and the conversions of data that they run."""
