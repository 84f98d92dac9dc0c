"""`fleet export` and `fleet predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.filesize import decimal as file_size

from fleet.cli.options import AsJson, ConfigFile, Debug
from fleet.cli.output import Output, shown
from fleet.cli.predictions import finding_lines, prediction_lines
from fleet.cli.table import table_lines
from fleet.results.lone_model import run_or_lone_model
from meadow.export.runtimes import compared_with

Device = Annotated[str | None, typer.Option(metavar="NAME", help="Use this device's own threshold or personal model.")]


def export(
    run: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="A run's id, folder or model file.", show_default="the latest"),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="keras, savedmodel, litert or onnx. A PyTorch run has only onnx.",
            show_default="keras, or onnx for PyTorch",
        ),
    ] = None,
    round: Annotated[str, typer.Option("--round", metavar="ROUND", help="final, best or a kept round.")] = "final",
    quantize: Annotated[
        str | None, typer.Option(metavar="TYPE", help="float16 or int8, for litert or PyTorch's onnx.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Examples to calibrate and compare on.", show_default="the run's"),
    ] = None,
    layers: Annotated[bool, typer.Option("--layers", help="Compare layer by layer, too.")] = False,
    tolerance: Annotated[float | None, typer.Option(metavar="X", help="The largest difference to allow.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The export's folder.", show_default="RUN/exports/FORMAT")
    ] = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    debug: Debug = False,
    device: Device = None,
) -> None:
    """Export a run's model, and check that it gives the same outputs.

    The check runs the export in its own runtime.

    Examples:
    $ fleet export --layers
    $ fleet export --format litert
    $ fleet export runs/first --format litert --quantize int8
    """
    output = Output(as_json, debug)
    with output.command():
        from fleet.results.export import exporter_of  # HDF5 and Pillow would slow every command's start
        from meadow.export.exporter import PastTolerance

        with run_or_lone_model(run, config, round) as folder, exporter_of(folder) as exporter:
            try:
                output.document = exporter.export(format, round, out, quantize, data, layers, tolerance, device)
            except PastTolerance as error:
                output.document = error.result
                _print_comparison(output.console, error.result)
                raise
        _print_comparison(output.console, result := output.document)
        for each in result["inputs"]:
            output.console.print(f"Input {each['name']!r}, {tuple(each['shape'])}: {each['preprocessing']}")
        output.console.print(f"Wrote {shown(Path(result['folder'], result['file']))}, with meadow.json beside it.")


def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="An export's folder or model file, a run, or a run's model file.")
    ],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Files, or folders of them.")],
    decimal: Annotated[
        str | None, typer.Option(metavar="MARK", help="A CSV file's decimal mark: point or comma.")
    ] = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    debug: Debug = False,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="A table's text encoding.", show_default="the training data's")
    ] = None,
    device: Device = None,
) -> None:
    """Run a model on files like those it trained on.

    The files need no labels.

    Examples:
    $ fleet predict runs/first photo.jpg
    $ fleet predict runs/first/exports/litert readings.csv
    $ fleet predict runs/pumps today.csv --device east
    """
    output = Output(as_json, debug)
    with output.command():
        from fleet.results.predict import predict_document

        output.document = predict_document(model, inputs, config, decimal, encoding, device)
        if lines := (finding_lines if as_json else prediction_lines)(output.document):
            output.console.print("\n".join(lines))


def _print_comparison(console: Console, result: dict[str, Any]) -> None:
    kind = " ".join(filter(None, [result["model_format"], result["quantize"]]))
    source = f"examples from {shown(Path(result['data']))}" if result["data"] else "made-up inputs"
    which = "The model" if result["round"] is None else f"Round {result['round']}"
    console.print(f"{which} of {result['run']} as {kind}, run on {result['runtime']}")
    figures = {
        "Compared on": f"{result['examples']} {source}",
        "Largest difference": f"{_number(result['difference'])}, of {_number(result['tolerance'])} allowed",
        "Same prediction": None if result["agreement"] is None else f"{result['agreement']:.1%}",
        "Threshold": _threshold(result),
        "Size": file_size(result["bytes"]),
        "Latency": f"{result['latency_ms']:.3g} ms for one example, on this machine",
    }
    for name, figure in figures.items():
        if figure:
            console.print(f"  {name:<20}{figure}")
    if len(checked := result.get("checked", ())) > 1:
        console.print("\n".join(table_lines(("Output", "Difference", "Allowed", "Same"), list(map(_cells, checked)))))
    if result["layers"]:
        rows = []
        for layer in result["layers"]:
            numbers = _number(layer["difference"]), _number(layer["tolerance"])
            rows.append((layer["name"], layer["type"], *numbers, "diverges" if layer["diverges"] else "ok"))
        console.print("\n".join(table_lines(("Layer", "Type", "Difference", "Allowed", "Result"), rows)))
        first = result["first_diverging"]
        console.print(f"The first layer to diverge is {first!r}." if first else "No layer diverges.")
    for note in result["notes"]:
        console.print(note)


def _threshold(result: dict[str, Any]) -> str | None:
    if result.get("threshold") is None:
        return None
    shares = result.get("flagged")
    source = compared_with(result)
    flagged = f", which flags {shares['export']:.1%} of those ({source}: {shares['keras']:.1%})" if shares else ""
    return f"{result['threshold']:.4g}{flagged}"


def _cells(output: dict[str, Any]) -> list[str]:
    same = [] if output["agreement"] is None else [f"{output['agreement']:.1%}"]
    return [output["name"], _number(output["difference"]), _number(output["tolerance"]), *same]


def _number(value: float | None) -> str:
    return "not a number" if value is None else f"{value:.2g}"
