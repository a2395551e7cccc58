import random
import shutil
import unicodedata
import zipfile

import pytest

from refuto.errors import SubmissionError
from refuto.evidence.intake.submission_importer import SubmissionImporter
from refuto.evidence.secrets.secret_redactor import SecretRedactor
from refuto.evidence.submission_unpacker import skip_wrapper_directories
from refuto.rubrics.tasks.file_task import FileTask
from refuto.rubrics.tasks.web_task import WebTask
from tests.support.file_trees import read_tree, write_tree
from tests.support.git_repositories import commit_files, run_git

BASELINE = {"index.html": b"<h1>Old</h1>\n<p>Text</p>\n", "src/app.js": b"one\ntwo\nthree\n"}
EDITED = {**BASELINE, "index.html": b"<h1>New</h1>\n<p>Text</p>\n", "src/new.js": b"a\nb\n"}
PATCH = (
    "--- a/index.html\n+++ b/index.html\n@@ -1,2 +1,2 @@\n-<h1>Old</h1>\n+<h1>New</h1>\n <p>Text</p>\n"
    "--- /dev/null\n+++ b/src/new.js\n@@ -0,0 +1,2 @@\n+a\n+b\n"
)
WEB_TASK = WebTask(id="t", request="Edit.", baseline="baseline", criteria=["It works."])


@pytest.fixture
def import_files(tmp_path):
    """A function that imports a path, or files by relative path, and returns the resulting files."""
    task_directory = write_tree(tmp_path / "task/baseline", BASELINE).parent

    async def import_files(source, ref=None, task=WEB_TASK):
        path = write_tree(tmp_path / "submission", source) if isinstance(source, dict) else source
        imported = await SubmissionImporter(tmp_path, task, task_directory, SecretRedactor()).import_submission(
            path, ref
        )
        return read_tree(skip_wrapper_directories(imported.directory))

    return import_files


@pytest.fixture
def repository(tmp_path):
    """A repository with `BASELINE` at `main~1`, `EDITED` at `main`, and an uncommitted change."""
    commit_files(tmp_path / "repository", BASELINE)
    return write_tree(commit_files(tmp_path / "repository", EDITED), {"index.html": "uncommitted"})


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.sandbox
@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"work.patch": PATCH}, id="plain"),
        pytest.param({"WORK.DIFF": PATCH.replace("\n", "\r\n").encode("utf-16")}, id="powershell"),
        pytest.param({"work.txt": PATCH.rstrip().encode("utf-8-sig")}, id="bom-without-final-newline"),
        pytest.param({"work.patch": PATCH.replace(" a/", " ").replace(" b/", " ")}, id="no-prefix"),
        pytest.param({"work.patch": PATCH.replace(" a/", " old/").replace(" b/", " new/")}, id="directory-prefix"),
        pytest.param({"work.patch": PATCH.replace(" a/", " a/app/").replace(" b/", " b/app/")}, id="subdirectory"),
        pytest.param({"work.patch": PATCH.replace("+1,2 @@", "+1,1 @@")}, id="wrong-counts"),
        pytest.param({"work.patch": PATCH + "\n\n", "NOTES.md": "Done."}, id="notes"),
        pytest.param({"reply.md": f"Here:\n\n```diff\n{PATCH}```\nDone."}, id="reply"),
    ],
)
async def test_patch_is_applied_to_baseline(import_files, files):
    assert await import_files(files) == EDITED


@pytest.mark.sandbox
@pytest.mark.parametrize("seed", range(6))
async def test_patches_from_git_reproduce_random_edits(import_files, tmp_path, seed):
    generator, repository = random.Random(seed), commit_files(tmp_path / "repository", BASELINE)
    run_git(repository, "tag", "start")
    run_git(repository, "mv", "src/app.js", "src/moved café.js")
    for name in generator.sample(["index.html", "src/moved café.js", "a/b.txt", "b/empty"], 3):
        lines = generator.choices(["one\n", "two\n", "-- \n", "\n", "++ x\n", "end"], k=generator.randrange(6))
        commit_files(repository, {name: "".join(lines), "logo.png": b"\0" + generator.randbytes(50)})
    if seed % 2:
        run_git(repository, "format-patch", "start", "--output-directory", tmp_path / "patches")
    else:
        write_tree(tmp_path / "patches", {"all.diff": run_git(repository, "diff", "--binary", "start")})
    shutil.rmtree(repository / ".git")
    assert await import_files(tmp_path / "patches") == read_tree(repository)


async def test_empty_patch_gives_baseline(import_files):
    assert await import_files({"work.patch": ""}) == BASELINE


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (PATCH.replace("Old", "Other"), "work.patch does not apply.*index.html"),
        ("Sorry.", "No valid patches"),
        ("--- /dev/null\n+++ b/x/../../../outside\n@@ -0,0 +1 @@\n+a\n", "invalid path"),
    ],
)
async def test_invalid_patch_is_rejected_with_its_cause(import_files, patch, message):
    with pytest.raises(SubmissionError, match=message):
        await import_files({"work.patch": patch})


async def test_reply_files_are_merged_over_baseline(import_files):
    reply = "```html\n<h1>New</h1>\n<p>Text</p>\n```\n**src/new.js**\n```js\na\nb\n```\nRun:\n```sh\nls\n```"
    assert await import_files({"reply.md": reply}) == EDITED


@pytest.mark.parametrize(
    "files",
    [{"README.md": b"Run:\n```\nnpm start\n```"}, {"index.html": b"<p>", "fix.patch": PATCH.encode()}],
)
async def test_ordinary_files_are_not_converted(import_files, files):
    assert await import_files(files) == files


@pytest.mark.parametrize(
    ("artifact", "files", "expected_files"),
    [
        ("fix.patch", {"fix.patch": PATCH.encode()}, None),
        ("report.md", {"report.md": b"`a.py`\n```python\n1\n```"}, None),
        ("report.md", {"notes.md": b"`a.py`\n```python\n1\n```"}, None),
        ("orders.csv", {"reply.md": b"Here:\n```csv\na,b\n```"}, {"orders.csv": b"a,b\n"}),
    ],
)
async def test_file_task_converts_only_changes_to_expected_files(import_files, artifact, files, expected_files):
    task = FileTask(id="t", request="Write.", artifacts=[artifact])
    assert await import_files(files, task=task) == (expected_files or files)


@pytest.mark.sandbox
async def test_ref_selects_revision_of_working_tree_worktree_and_archive(import_files, repository, tmp_path):
    run_git(repository, "worktree", "add", tmp_path / "linked", "main~1")
    archive_path = write_zip(
        tmp_path / "app.zip", {f"app/{name}": data for name, data in read_tree(repository).items()}
    )
    assert await import_files(repository, "main") == EDITED
    assert await import_files(repository, "HEAD~1:src") == {"app.js": BASELINE["src/app.js"]}
    assert await import_files(tmp_path / "linked", "HEAD") == BASELINE
    assert await import_files(archive_path, "main~1") == BASELINE
    assert (await import_files(archive_path))["index.html"] == b"uncommitted"


@pytest.mark.sandbox
async def test_bundle_and_bare_repository_default_to_head(import_files, repository, tmp_path):
    run_git(repository, "bundle", "create", tmp_path / "work.bundle", "main")
    run_git(repository, "clone", "--bare", ".", tmp_path / "bare.git")
    bare_archive = write_zip(tmp_path / "bare.zip", read_tree(tmp_path / "bare.git"))
    for path in (tmp_path / "work.bundle", tmp_path / "bare.git", bare_archive):
        assert (await import_files(path), await import_files(path, "main~1")) == (EDITED, BASELINE)


@pytest.mark.sandbox
async def test_repository_configuration_cannot_hide_files_or_write_to_host(import_files, repository, tmp_path):
    commit_files(repository, {**EDITED, ".gitattributes": "*.js export-ignore filter=marker\n"})
    run_git(repository, "config", "filter.marker.smudge", f"touch {tmp_path}/marker; cat")
    assert (await import_files(repository, "main")).items() >= EDITED.items()
    assert not (tmp_path / "marker").exists()


@pytest.mark.sandbox
async def test_unusable_ref_is_rejected_with_its_cause(import_files, repository):
    with pytest.raises(SubmissionError, match=r"no ref '--all'\. Its refs are: main"):
        await import_files(repository, "--all")
    with pytest.raises(SubmissionError, match="requires a git repository"):
        await import_files({".git": f"gitdir: {repository}/.git"}, "main")
    commit_files(repository, {"clip.mp4": "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"})
    with pytest.raises(SubmissionError, match=r"'clip\.mp4' is a submodule or a Git LFS file"):
        await import_files(repository, "main")
    commit_files(repository / "library", {"a.js": ""})
    with pytest.raises(SubmissionError, match="'library' is a submodule"):
        await import_files(commit_files(repository, {}), "main")


@pytest.mark.parametrize("extra_name", ["desktop.ini", "THUMBS.DB", "a:Zone.Identifier", "venv/pyvenv.cfg", "Icon\r"])
async def test_zip_with_decomposed_names_and_metadata_equals_clean_zip(import_files, tmp_path, extra_name):
    files = {unicodedata.normalize("NFD", "app/résumé.html"): b"<p>", extra_name: b""}
    assert await import_files(write_zip(tmp_path / "app.zip", files)) == {"résumé.html": b"<p>"}


async def test_archive_inside_archive_is_unpacked_or_rejected(import_files, tmp_path):
    inner_archive = write_zip(tmp_path / "inner.zip", EDITED).read_bytes()
    assert await import_files(write_zip(tmp_path / "outer.zip", {"app.zip": inner_archive})) == EDITED
    with pytest.raises(SubmissionError, match=r"app\.7z cannot be unpacked"):
        await import_files({"app.7z": b"7z"})
