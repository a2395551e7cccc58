"""Invented cases in Co-Design Bench's layout."""

import json

from tests.support.greeter_app import HEADING_HTML, write_app


def write_case(dataset, uuid, criteria, queries=({"text": "Add a greeting."},), **rubric):
    directory = dataset / "cases" / uuid
    write_app(directory / "project", HEADING_HTML)
    (directory / "user_queries.json").write_text(json.dumps(queries))
    rubric = {"uuid": uuid, "task_id": "t", "criteria": criteria, "total_points": len(criteria), **rubric}
    (directory / "rubric.json").write_text(json.dumps(rubric))
    return directory
