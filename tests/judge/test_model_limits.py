"""Judges files and web apps over HTTP with models that have a small context window, or accept few images or none."""

import json
import re

import pytest
from PIL import Image

from refuto.judge.engine import Engine
from refuto.schema.run import Job, JudgingOptions
from tests.support.file_trees import write_tree
from tests.support.limited_model import LimitedModel
from tests.support.model_server import PROVIDERS, ModelServer, ScriptedReply
from tests.support.scripted_replies import ParsedRequest, make_ruling

pytestmark = pytest.mark.slow

GUIDE_LINES = [f"Step {index}: tighten the bolt, then check the belt and the guard." for index in range(900)]
DEFECT = "TO BE WRITTEN"
APP = {"index.html": "<title>Sign</title><h1>Welcome</h1>"}


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def judge_files(settings, tmp_path):
    async def run_job(task, files, *models, **options):
        write_tree(tmp_path, {"task.yaml": json.dumps({"id": "t", "request": "Deliver it.", **task})})
        write_tree(tmp_path / "submission", files)
        job = Job(
            task=await engine.add_task(tmp_path),
            submission=await engine.add_submission(tmp_path / "submission"),
            options=JudgingOptions(**{"models": models, "samples": 1, "offline": True, **options}),
        )
        return await engine.run_job(job)

    async with Engine(settings) as engine:
        yield run_job


def make_file_task(*paths, criterion_count=1):
    criteria = [{"id": f"c{index}", "text": "It is complete."} for index in range(criterion_count)]
    return {"artifacts": [{"path": path, "criteria": criteria} for path in paths]}


def grade_guide(request):
    """Give 1 if the prompt, which includes the model's own earlier notes, mentions `DEFECT`, and otherwise 4."""
    parsed = ParsedRequest(request)
    if parsed.role == "refuter":
        return parsed.reply_without_findings()
    grade, rationale = ("1", DEFECT) if DEFECT in request.text else ("4", "Complete.")
    cited_ids = parsed.find_evidence_ids("contents", "guide")[:1]
    return parsed.make_reply(*(make_ruling(key, grade, *cited_ids, rationale=rationale) for key in parsed.criteria))


def make_guide():
    return {"guide.md": "\n".join([*GUIDE_LINES[:400], DEFECT, *GUIDE_LINES[400:]])}


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("context_window", [12_000, None], ids=["configured", "unknown"])
async def test_long_file_is_shown_whole_in_pages(judge_files, server, provider, context_window):
    server.script = model = LimitedModel(grade_guide, window=12_000)
    spec = server.get_model_spec(provider, context_window=context_window)
    run = await judge_files(make_file_task("guide.md"), make_guide(), spec)
    assert (run.error, run.criteria[0].score) == (None, 1)
    judge_requests = [request for request in model.accepted_requests if ParsedRequest(request).role == "judge"]
    assert set(GUIDE_LINES) <= {line for request in judge_requests for line in request.text.split("\n")}
    assert DEFECT not in "".join(ParsedRequest(judge_requests[-1]).evidence_texts.values())
    assert (model.rejected_count == 0) == bool(context_window)


async def test_prompt_shrinks_if_server_counts_more_tokens_than_estimated(judge_files, server):
    server.script = model = LimitedModel(grade_guide, window=32_000, characters_per_token=1.2)
    run = await judge_files(make_file_task("guide.md"), make_guide(), server.get_model_spec(context_window=32_000))
    assert (run.criteria[0].score, model.rejected_count > 0) == (1, True)


@pytest.mark.parametrize("context_window", [2048, None], ids=["configured", "unknown"])
async def test_window_too_small_for_instructions_is_error_with_remedy(judge_files, server, context_window):
    server.script = model = LimitedModel(grade_guide, window=2048)
    task = make_file_task("guide.md", criterion_count=4)
    run = await judge_files(task, make_guide(), server.get_model_spec(context_window=context_window))
    assert (run.scores, model.accepted_requests) == (None, [])
    assert [(result.score, result.error_code) for result in run.criteria] == [(None, "context_window_exceeded")] * 4
    assert "2,048 tokens" in run.error and "larger window" in run.error


async def test_provisional_decision_is_not_a_ruling(judge_files, server):
    def decide_before_last_page(request):
        return (
            grade_guide(request)
            if "More evidence" in request.last_message_text
            else ParsedRequest(request).make_reply()
        )

    server.script = decide_before_last_page
    run = await judge_files(make_file_task("guide.md"), make_guide(), server.get_model_spec(context_window=12_000))
    assert (run.scores, run.error_code) == (None, "model_failed")


@pytest.mark.parametrize("context_window", [8_000, None], ids=["configured", "unknown"])
async def test_criteria_that_overflow_window_are_split(judge_files, server, context_window):
    server.script = model = LimitedModel(grade_guide, window=8_000)
    criteria = [{"id": f"c{index}", "text": "It is complete and correct. " * 100} for index in range(13)]
    task = {"artifacts": [{"path": "guide.md", "criteria": criteria}]}
    run = await judge_files(
        task, {"guide.md": "Done."}, server.get_model_spec(context_window=context_window), samples=2
    )
    assert [(result.id, result.score, len(result.rulings)) for result in run.criteria] == [
        (criterion["id"], 4, 2) for criterion in criteria
    ]
    assert all(result.argument for result in run.criteria)
    assert 1 < max(len(ParsedRequest(request).criteria) for request in model.accepted_requests) < 13


async def test_criteria_whose_reply_is_too_long_are_split(judge_files, server):
    server.script = lambda request: ScriptedReply(
        grade_guide(request), truncated=len(ParsedRequest(request).criteria) > 2
    )
    run = await judge_files(
        make_file_task("guide.md", criterion_count=4), {"guide.md": "Done."}, server.get_model_spec()
    )
    assert [result.score for result in run.criteria] == [4] * 4


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_references_are_cacheable_prefix_of_each_artifact(judge_files, server, tmp_path, provider):
    server.script = lambda request: ParsedRequest(request).grade_all(
        "0", *ParsedRequest(request).find_evidence_ids("text")
    )
    write_tree(tmp_path, {"source.txt": "The budget is 2,500.\n" * 200})
    artifacts = [{"path": f"{name}.md", "criteria": [{"id": name, "text": "It is right."}]} for name in ("a", "b")]
    task = {"references": ["source.txt"], "artifacts": artifacts}
    await judge_files(task, {"a.md": "First.", "b.md": "Second."}, server.get_model_spec(provider, "gpt-6-luna"))
    prefixes = {
        request.system + request.text.partition("end of the task's own files")[0] for request in server.requests
    }
    assert (len(server.requests), len(prefixes)) == (2, 1)
    assert "The budget is 2,500." in prefixes.pop()
    if marker := {"anthropic": "cache_control", "openai": "prompt_cache_breakpoint"}.get(provider):
        for request in server.requests:
            assert re.search(rf'own files\.", "{marker}"', json.dumps(request.body))
        assert len({request.body.get("prompt_cache_key") for request in server.requests}) == 1


def make_image_script(grade):
    def grade_image(request):
        parsed = ParsedRequest(request)
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        return parsed.grade_all(grade, *parsed.find_evidence_ids("contents"))

    return grade_image


@pytest.fixture
def poster(tmp_path):
    """A submission that is one image, tall enough for several tiles."""
    (tmp_path / "submission").mkdir()
    Image.linear_gradient("L").resize((600, 7000)).save(tmp_path / "submission/poster.png")
    return make_file_task("poster.png")


@pytest.mark.sandbox
@pytest.mark.parametrize("max_images", [2, None], ids=["configured", "unknown"])
async def test_images_above_limit_are_shown_in_pages(judge_files, server, poster, max_images):
    server.script = model = LimitedModel(make_image_script("4"), max_images=2)
    run = await judge_files(poster, {}, server.get_model_spec(max_images=max_images))
    tile_count = sum(item.is_image for item in run.evidence)
    assert run.criteria[0].score == 4
    assert len({image for request in model.accepted_requests for image in request.images}) == tile_count > 2


@pytest.mark.sandbox
@pytest.mark.parametrize(("provider", "grade"), list(zip(PROVIDERS, ["0", "4", "cannot_assess", "2"], strict=True)))
async def test_text_only_grade_of_image_file_is_discarded(judge_files, server, poster, provider, grade):
    server.script = LimitedModel(make_image_script(grade), max_images=0)
    run = await judge_files(poster, {}, server.get_model_spec(provider))
    assert (run.scores, run.criteria[0].score, run.error_code) == (None, None, "image_limit_exceeded")


@pytest.mark.sandbox
async def test_panel_judge_with_images_decides_for_text_only_judge_and_refuter(judge_files, server, poster):
    server.script = lambda request: make_image_script("3" if request.images else "needs_image")(request)
    text_spec = server.get_model_spec(name="text", max_images=0)
    run = await judge_files(poster, {}, text_spec, server.get_model_spec())
    (result,) = run.criteria
    assert (result.score, [ruling.author for ruling in result.rulings]) == (3, ["compatible:scripted"])
    assert result.argument and not any(request.images for request in server.requests if request.model == "text")


@pytest.mark.browser
async def test_text_only_judge_scores_text_and_leaves_image_criteria_unscored(judge_files, server):
    def respond(request):
        parsed = ParsedRequest(request)
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        if parsed.turn_index == 0:
            witness = "steps: [{look: {claim: It is centered}}]"
            return parsed.make_reply(requests=[{"action": "witness", "criterion": "own-look", "body": witness}])
        page_id, trace_id = parsed.find_evidence_ids("page")[0], parsed.find_evidence_ids("trace", "centered")[0]
        rulings = {
            "text": ("PASS", page_id),
            "declared": ("needs_image",),
            "cited": ("FAIL", parsed.find_evidence_ids("screenshot")[0]),
            "author-look": ("PASS", page_id),
            "own-look": ("PASS", trace_id),
        }
        return parsed.make_reply(*(make_ruling(key, *rulings[key], claim="visual") for key in parsed.criteria))

    server.script = model = LimitedModel(respond, max_images=0)
    criteria = [{"id": key, "text": "The sign is right."} for key in ("text", "declared", "cited", "own-look")]
    criteria.append({"id": "author-look", "text": "It is tidy.", "steps": [{"look": {"claim": "It is tidy"}}]})
    run = await judge_files({"criteria": criteria}, APP, server.get_model_spec())
    assert [(result.verdict, result.error_code) for result in run.criteria] == [
        ("PASS", None),
        *[(None, "image_limit_exceeded")] * 4,
    ]
    assert model.rejected_count == 2  # The judge's first request, and the refuter's.


@pytest.mark.browser
async def test_web_judge_requests_source_that_window_omitted(judge_files, server):
    def respond(request):
        parsed = ParsedRequest(request)
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        if source_ids := parsed.find_evidence_ids("source", "let step_e"):
            return parsed.grade_all("PASS", source_ids[0])
        (omitted_id,) = re.findall(r"^(source-\w+): e\.js$", request.text, re.M)
        return parsed.make_reply(requests=[{"action": "read", "criterion": "c1", "body": omitted_id}])

    server.script = model = LimitedModel(respond, window=24_000)
    scripts = {f"{name}.js": "".join(f"let step_{name}{index} = true;\n" for index in range(900)) for name in "abcde"}
    app = {"index.html": APP["index.html"] + "".join(f'<script src="{name}"></script>' for name in scripts), **scripts}
    run = await judge_files({"criteria": ["It has the last step."]}, app, server.get_model_spec(context_window=24_000))
    assert (run.criteria[0].verdict, run.usage["judge"].calls, model.rejected_count) == ("PASS", 2, 0)
