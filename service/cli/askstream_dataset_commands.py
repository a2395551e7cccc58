"""The `refuto askstream` commands that build, validate and compare annotations."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from refuto.service.cli import options as flags

app = typer.Typer()

ModeName = Literal["multi-choice", "open-ended"]
AnnotationsArgument = Annotated[
    list[Path], typer.Argument(metavar="ANNOTATIONS...", help="<CODE>.json files, or their directory.")
]


@app.command("annotate")
def annotate_videos(
    directory: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="The dataset to create or extend.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, a free port.")] = 0,
    model: Annotated[str | None, typer.Option(metavar="PROVIDER:NAME", help="The model that drafts options.")] = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    store: flags.StoreOption = None,
) -> None:
    """Serve a local page for annotating your own videos frame by frame."""
    import uvloop

    from refuto.service.annotation.annotation_server import serve_annotation_page

    model_spec = flags.parse_model(model, base_url, effort=effort) if model else None
    uvloop.run(serve_annotation_page(directory, port, model_spec, flags.load_settings(store)))


@app.command("validate")
def validate_dataset(
    annotations: AnnotationsArgument,
    mode: Annotated[ModeName | None, typer.Option(case_sensitive=False, help="By default, both modes.")] = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Check that the media files are usable, and that a correct model can complete every turn."""
    from concurrent.futures import ThreadPoolExecutor

    from refuto.harness.stream.dataset_validation import list_video_errors
    from refuto.rubrics.benchmarks.askstream.annotations import read_annotations
    from refuto.service.reports.askstream_terminal import print_validation

    dataset, modes = read_annotations(annotations, None), [mode] if mode else get_args(ModeName)
    with ThreadPoolExecutor() as executor:
        error_lists = executor.map(lambda video: list_video_errors(video, dataset.root, modes), dataset.videos)
        errors = [error for video_errors in error_lists for error in video_errors]
    print_validation(dataset, errors, as_json)
    raise typer.Exit(2 if errors else 0)


@app.command("agreement")
def report_annotation_agreement(
    first: Annotated[Path, typer.Argument(help="An annotation file, or a dataset's directory.")],
    second: Annotated[Path, typer.Argument(help="Another annotation of the same videos.")],
    as_json: flags.JsonOption = False,
) -> None:
    """Print the temporal intersection over union (tIoU) of the windows in two annotations."""
    from refuto.rubrics.benchmarks.askstream.annotation_agreement import compare_annotations
    from refuto.rubrics.benchmarks.askstream.annotations import read_annotations
    from refuto.service.reports.askstream_terminal import print_agreement

    print_agreement(compare_annotations(*(read_annotations([path], None).videos for path in (first, second))), as_json)
