"""`fleet import`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug
from fleet.cli.output import Output
from fleet.cli.table import table_lines
from meadow.text import list_names

LISTS = {"new": "New, with initial weights", "kept": "Kept as the model made them", "skipped": "Left out of the source"}


def import_command(
    weights: Annotated[
        Path, typer.Argument(metavar="WEIGHTS", help="Chainer's NPZ, a PyTorch state dictionary or a safetensors file.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The file to write.", show_default="imported.weights.h5 or imported.pt"),
    ] = None,
    map_file: Annotated[
        Path | None, typer.Option("--map", metavar="FILE", help="Says which layer goes where, in YAML.")
    ] = None,
    new: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="Leave this layer of the model new. Can be repeated.")
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="Leave out this layer of the source. Can be repeated.")
    ] = None,
    sample: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The source's outputs for a few inputs, to compare with.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="X", help="The largest difference to allow.", show_default="0.0001")
    ] = None,
    like: Annotated[str | None, typer.Option(metavar="RUN", help="Without data: take this run's schema.")] = None,
    input_shape: Annotated[
        str | None, typer.Option(metavar="H,W,C", help="Without data: the shape of an example.")
    ] = None,
    classes: Annotated[int | None, typer.Option(min=2, metavar="N", help="Without data: how many classes.")] = None,
    outputs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Without data: how many quantities.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Carry Chainer's or PyTorch's weights into the job's model.

    It writes a file for --from. With --sample, it first checks every layer.

    Examples:
    $ fleet import model.npz
    $ fleet import resnet18.safetensors --new fc --sample sample.npz
    $ fleet import net.pt --input-shape 96,96,3 --classes 4
    """
    with (output := Output(as_json, debug)).command():
        from fleet.results.import_job import SchemaOptions  # HDF5 and Pillow would slow every command's start
        from fleet.results.import_map import read_map
        from fleet.results.import_weights import ImportRequest, import_weights

        chosen, schema = read_map(map_file, new or (), skip or ()), SchemaOptions(like, input_shape, classes, outputs)
        request = ImportRequest(weights, out, chosen, sample, tolerance, schema, config, assignments or [])
        try:
            import_weights(request, output.document)
        finally:
            for line in report_lines(output.document):
                output.console.print(line)


def report_lines(report: dict[str, Any]) -> Iterator[str]:
    if "schema_from" not in report:
        return
    classes = report["classes"]
    gives = f"{len(classes)} classes" if classes else f"outputs of shape {_shape(report['output_shape'])}"
    built_for = f"examples of shape {_shape(report['input_shape'])} and {gives}, from {report['schema_from']}"
    yield f"Importing {report['source']} into {report.get('model', 'the model')}, for {built_for}"
    yield from _table(report)
    for key, title in LISTS.items():
        if report.get(key):
            yield f"{title}: {', '.join(report[key])}"
    if "scaling" in report:
        yield report["scaling"]
    if report["file"] and any(isinstance(label, str) for label in classes) and not report["new"]:
        yield f"The source's outputs must be in the job's order of classes: {list_names(list(map(str, classes)))}."
    yield from (f"Warning: {warning}" for warning in report["warnings"])
    if "problems" in report:
        yield from ["", *report["problems"]]
    if "map" in report:
        yield f"\n# A map to check and edit\n{report['map']}"
    if report["file"]:
        file = shlex.quote(report["file"])
        yield f"Wrote {file}. Train from it with fleet local --from {file}, or with fleet train --from {file}."


def _table(report: dict[str, Any]) -> list[str]:
    compares, rows = "tolerance" in report, []
    output = [report["output"] | {"layer": "(the output)"}] if "output" in report else []
    for row in [*report.get("layers", ()), *output]:
        cells = [row.get(key, "") for key in ("layer", "type", "source")]
        cells += [_shape(row.get("shape", [])), row.get("matched_by", "")]
        rows.append([*cells, *[_difference(row)] * compares, *["; ".join(row["remarks"])] * bool(row["remarks"])])
    return table_lines(["Layer", "Type", "Source", "Shape", "Matched by", *["Difference"] * compares, "Notes"], rows)


def _difference(row: dict[str, Any]) -> str:
    if "agrees" not in row:
        return "not compared"
    figure = "" if row["difference"] is None else f"{row['difference']:.1e}"
    return figure if row["agrees"] else f"{figure} differs".strip()


def _shape(sizes: list[int]) -> str:
    return "x".join(map(str, sizes))
