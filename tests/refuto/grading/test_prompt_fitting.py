import io
import random
from types import SimpleNamespace

import pytest
from PIL import Image

from refuto.errors import ContextWindowError, ImageLimitError
from refuto.grading.conversation_history import ConversationHistory
from refuto.grading.prompt_budget import PromptBudget
from refuto.grading.prompt_fitting import fit_prompt
from refuto.models.model_limits import ModelLimits, estimate_window_tokens
from refuto.schema.evidence import EvidenceStore
from refuto.schema.model_messages import Media


def make_image_bytes():
    buffer = io.BytesIO()
    Image.new("RGB", (300, 200)).save(buffer, "PNG")
    return buffer.getvalue()


def create_history(is_requestable=True):
    store = EvidenceStore()
    return store, ConversationHistory(
        SimpleNamespace(evidence_store=store, can_request=lambda _: is_requestable), False
    )


def send_pages(history, budget):
    """Yield the parts of each prompt of one round."""
    while True:
        prompt = fit_prompt(history.entries, budget, 0, "model")
        yield [part for message in prompt.build_messages("") for part in message.parts]
        history.record_reply(prompt, "", "Noted.")
        if not prompt.deferred_entries:
            return


def join_text(parts):
    return "\n".join(part for part in parts if isinstance(part, str))


@pytest.mark.parametrize("seed", range(12))
def test_prompts_fit_and_show_every_required_line_and_name_all_other_evidence(seed):
    generator, (store, history) = random.Random(seed), create_history()
    budget = PromptBudget(ModelLimits(generator.randint(8_000, 16_000), generator.randint(1, 3)))
    for round_index in range(3):
        history.append_text("Decide.")
        required_lines = []
        for item_index in range(generator.randint(1, 5)):
            title, is_required = f"item {round_index}.{item_index}", generator.random() < 0.6
            lines = [f"<{title} line {index}>" for index in range(generator.choice([0, 3, 100, 700]))]
            content = (
                {"content": "\n".join(lines)} if lines else {"content": make_image_bytes(), "media_type": "image/png"}
            )
            history.append_evidence([store.add_evidence("item", title, **content)], is_required=is_required)
            required_lines += lines if is_required else []
        pages = list(send_pages(history, budget))
        for parts in pages:
            assert sum(map(estimate_window_tokens, parts)) <= budget.max_tokens
            assert sum(isinstance(part, Media) for part in parts) <= budget.max_images
        assert set(required_lines) <= {line for parts in pages for line in join_text(parts).split("\n")}
        assert all(item.id in join_text(pages[-1]) for item in store)


def test_omitted_evidence_is_citable_only_after_it_is_requested():
    (store, history), budget = create_history(), PromptBudget(ModelLimits(4_000, None))
    first, second = (store.add_evidence("source", name, f"{name} " * 1200) for name in ("first", "other"))
    history.append_evidence([first, second], is_required=False)
    list(send_pages(history, budget))
    assert (history.sent_evidence_ids, history.list_visible_ids([first, second])) == ({first.id}, [first.id])
    history.append_evidence([second])
    (parts,) = send_pages(history, budget)
    assert "other other" in join_text(parts) and "first first" not in join_text(parts)
    assert history.sent_evidence_ids == {first.id, second.id}


def test_optional_evidence_of_each_kind_gets_room():
    store, history = create_history()
    items = [store.add_evidence(kind, str(index), "word " * 700) for kind in ("page", "source") for index in range(5)]
    history.append_evidence(items, is_required=False)
    list(send_pages(history, PromptBudget(ModelLimits(6_500, None))))
    assert history.sent_evidence_ids == {items[index].id for index in (0, 1, 5, 6)}


@pytest.mark.parametrize(("limits", "error_class"), [((1024, None), ContextWindowError), ((None, 9), ImageLimitError)])
def test_evidence_that_cannot_be_requested_is_never_omitted(limits, error_class):
    store, history = create_history(is_requestable=False)
    image = make_image_bytes()
    history.append_evidence(
        store.add_evidence("frame", str(index), image, media_type="image/png") for index in range(10)
    )
    with pytest.raises(error_class):
        list(send_pages(history, PromptBudget(ModelLimits(*limits))))
