"""Applies seeded random operations over HTTP, and checks the invariants of submissions after each."""

import json
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from refuto.api import PruneRequest, Rejudging
from refuto.client import ServiceError
from refuto.errors import NotFoundError
from refuto.service.review.label_import_export import export_labels
from tests.support.open_ended_task import make_output_files

pytestmark = pytest.mark.service

MIN_STEP_COUNT, MAX_STEP_COUNT = 50, 300
OWNERS = ("ann", "bob")
REVIEWERS = ("first", "second", "third")
OFFLINE_REVIEWERS = ("fourth", "fifth")
POINTS_BY_GRADE = {"FAIL": 0, "PASS": 1}
OPERATION_WEIGHTS = {"submit": 3, "rejudge": 3, "appeal": 2, "decide": 6, "import_label": 2, "delete": 1, "prune": 2}
REQUIRED_EFFECTS = {*OPERATION_WEIGHTS, "deleted blobs", "open items", "settled items"}


@dataclass
class SubmissionModel:
    """What the service has acknowledged about one submission, which has one criterion."""

    owner: str
    criterion: str
    run_ids: list[str] = field(default_factory=list)
    labels: list[tuple[str, str, str]] = field(default_factory=list)
    """The reviewer, grade and unique note of each label."""
    is_appealed: bool = False
    decision: float | None = None

    @property
    def is_blind(self):
        return len({reviewer for reviewer, _, _ in self.labels}) < 2


class ServiceStateMachine:
    def __init__(self, service, seed, directory):
        self.service, self.random, self.directory = service, random.Random(seed), directory
        self.admin = service.create_client("admin")
        self.clients = {name: service.create_client("submitter", name) for name in OWNERS}
        self.clients |= {name: service.create_client("reviewer", name) for name in REVIEWERS}
        self.http_clients = {name: service.create_http_client("reviewer", name) for name in REVIEWERS}
        self.http_clients["admin"] = service.create_http_client("admin")
        self.submissions = {}
        self.effect_counts = Counter()

    def run_step(self):
        (operation,) = self.random.choices(*zip(*OPERATION_WEIGHTS.items(), strict=True))
        submission = self.random.choice(list(self.submissions.values())) if self.submissions else None
        with suppress(RejectedOperationError):
            getattr(self, operation if submission else "submit")(submission)
            self.effect_counts[operation] += 1
        self.check_decisions()
        self.check_labels()

    def submit(self, _, before_waiting=lambda: None, texts=("DOUBT a", "DOUBT b", "fine")):
        # Few distinct files, so that submissions share blobs, and deleted ones are uploaded again.
        owner, text = self.random.choice(OWNERS), self.random.choice(texts)
        run = self.clients[owner].submit(self.random.choice(["open", "asking"]), make_output_files(text))
        before_waiting()
        with suppress(NotFoundError):  # It finished first, and was pruned.
            run = self.admin.wait(run.id)
            assert run.status == "done"
            submission = self.submissions.setdefault(run.submission_id, SubmissionModel(owner, run.criteria[0].id))
            submission.run_ids.append(run.id)

    def rejudge(self, submission):
        client = self.random.choice([self.admin, self.clients[submission.owner]])
        options = Rejudging(models=self.random.choice([[], ["compatible:harsh"]]))
        run = client.wait(client.rejudge(self.random.choice(submission.run_ids), options).id)
        assert run.status == "done"
        submission.run_ids.append(run.id)

    def appeal(self, submission):
        run_id = self.random.choice(submission.run_ids)
        call_or_reject(self.clients[submission.owner].appeal, run_id, f"Appeal {self.random.random()}")
        submission.is_appealed = True

    def decide(self, submission):
        reviewer, grade, note = self.create_label(REVIEWERS)
        if not (item := self.find_item(submission)):
            raise RejectedOperationError
        lease_path = f"/v1/review/items/{item.id}/lease"
        self.http_clients[reviewer].put(lease_path).raise_for_status()
        try:
            call_or_reject(self.clients[reviewer].decide, item.id, grade, note)
        finally:
            self.http_clients[reviewer].delete(lease_path)
        self.record_label(submission, reviewer, grade, note)

    def import_label(self, submission):
        reviewer, grade, note = self.create_label(OFFLINE_REVIEWERS)
        row = {"run": self.random.choice(submission.run_ids), "criterion": submission.criterion, "label": grade}
        (path := self.directory / "labels.jsonl").write_text(json.dumps({**row, "reviewer": reviewer, "note": note}))
        summary = self.admin.import_labels(path)
        # A row without `created_at` edits its reviewer's earlier label.
        earlier_labels = [label for label in submission.labels if label[0] == reviewer]
        assert (summary.added, summary.edited) == ((0, 1) if earlier_labels else (1, 0))
        submission.labels = [label for label in submission.labels if label not in earlier_labels]
        self.record_label(submission, reviewer, grade, note)
        # Importing an export changes nothing.
        path.write_bytes(export_labels(self.service.archive, "jsonl"))
        summary = self.admin.import_labels(path)
        assert (summary.added, summary.edited, summary.changes) == (0, 0, [])

    def delete(self, submission):
        if self.random.random() < 0.5:  # The shared submissions soon all have a label or an appeal.
            self.submit(None, texts=[f"DOUBT {self.random.random()}"])
            submission = list(self.submissions.values())[-1]
        run_id = self.random.choice(submission.run_ids)
        if submission.labels or submission.is_appealed:
            call_or_reject(self.admin.delete_run, run_id)
        else:
            self.admin.delete_run(run_id)
        self.remove_deleted_runs()

    def prune(self, submission):
        def prune_archive():
            request = PruneRequest(older_than_days=0, owner=self.random.choice(OWNERS))
            self.effect_counts["deleted blobs"] += self.admin.prune_archive(request).blobs
            self.remove_deleted_runs()

        self.submit(submission, prune_archive)
        self.check_blobs()

    def create_label(self, reviewers):
        grade = self.random.choice(["PASS", "PASS", "FAIL"])
        return self.random.choice(reviewers), grade, f"note{self.random.getrandbits(64):x}"

    def find_item(self, submission):
        (item,) = list(self.admin.review_items(run=submission.run_ids[-1])) or [None]
        return item

    def record_label(self, submission, reviewer, grade, note):
        """Record an accepted label. It either leaves the decision, or makes its own grade the decision."""
        submission.labels.append((reviewer, grade, note))
        item = self.find_item(submission)
        assert item.decision in (submission.decision, POINTS_BY_GRADE[grade])
        assert (item.state == "open") == submission.is_blind
        assert (
            (item.decision is None) if submission.is_blind else (item.decision is not None or item.state == "contested")
        )
        submission.decision = item.decision
        self.effect_counts[f"{item.state} items"] += 1

    def remove_deleted_runs(self):
        existing_ids = {run.id for run in self.admin.list_runs()}
        for submission_id, submission in list(self.submissions.items()):
            submission.run_ids = [run_id for run_id in submission.run_ids if run_id in existing_ids]
            if not submission.run_ids:
                assert not (submission.labels or submission.is_appealed)
                del self.submissions[submission_id]

    def check_decisions(self):
        """Every run of a submission has its owner, and the score of its decision."""
        actual = {
            run.id: (run.submission_id, run.owner, run.reviewed_scores and run.reviewed_scores["s_ask"])
            for run in self.admin.list_runs()
        }
        assert actual == {
            run_id: (submission_id, submission.owner, submission.decision)
            for submission_id, submission in self.submissions.items()
            for run_id in submission.run_ids
        }

    def check_labels(self):
        """Every label is stored, and a blind label is shown only to its reviewer."""
        stored_rows = map(json.loads, export_labels(self.service.archive, "jsonl").splitlines())
        assert Counter((row["reviewer"], row["label"], row["note"]) for row in stored_rows) == Counter(
            label for submission in self.submissions.values() for label in submission.labels
        )
        blind_submissions = [pair for pair in self.submissions.items() if pair[1].labels and pair[1].is_blind]
        if not blind_submissions:
            return
        submission_id, submission = self.random.choice(blind_submissions)
        item_id, run_id = self.find_item(submission).id, self.random.choice(submission.run_ids)
        paths = ["/v1/labels", f"/v1/review/items/{item_id}/labels", f"/review/{item_id}", "/review/agreement"]
        paths += [f"/runs/{run_id}", f"/v1/submissions/{submission_id}"]
        reader_name = self.random.choice(sorted(self.http_clients))
        text = "".join(self.http_clients[reader_name].get(path).raise_for_status().text for path in paths)
        for _, other_submission in blind_submissions:
            for reviewer, _, note in other_submission.labels:
                assert (note in text) == (reviewer == reader_name)

    def check_blobs(self):
        """Everything that a run references can be read. Reads verify the hashes."""
        archive = self.service.archive
        for run in archive.iter_runs():
            archive.load_evidence_store(run)
            for sha256 in (run.transcript, run.job.task.spec):
                archive.blobs.get_bytes(sha256)
            for tree in (run.job.task.tree, run.job.submission.tree):
                archive.blobs.restore_tree(tree, self.directory / "restored")


class RejectedOperationError(Exception):
    """The operation is not possible in the current state, and must have had no effect."""


def call_or_reject(method, *args):
    try:
        method(*args)
    except ServiceError as error:
        assert error.status == 409, error
        raise RejectedOperationError from error


def test_no_decision_is_lost_no_blind_label_leaks_and_no_referenced_blob_is_deleted(
    start_service, database_settings, private_temporary_directory, tmp_path
):
    with start_service(**database_settings, reviews=2) as service:
        machine = ServiceStateMachine(service, 2 if database_settings else 1, tmp_path)
        # Pruning races with the worker, so the number of steps until every effect has occurred can vary.
        for step_index in range(MAX_STEP_COUNT):
            machine.run_step()
            if step_index >= MIN_STEP_COUNT and set(+machine.effect_counts) >= REQUIRED_EFFECTS:
                break
        machine.check_blobs()
    assert REQUIRED_EFFECTS - set(+machine.effect_counts) == set()
