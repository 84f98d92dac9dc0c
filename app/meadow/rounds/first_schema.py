"""Merges the devices' descriptions into a new run's schema. With `--from`, it extends the earlier run's schema."""

from collections.abc import Mapping

from meadow.data.carry_over import carry_over, changes
from meadow.data.class_weights import class_weights, training_counts
from meadow.data.description import Description
from meadow.data.options import FOR_PREDICTING
from meadow.data.private_pixels import with_centred_pixels
from meadow.data.schema import Schema, merge, target_doubts
from meadow.rounds.private_schema import counted_by_held_out, privacy_notices, require_enough_said
from meadow.runs.definition import model_file
from meadow.runs.folder import RunFolder
from meadow.runs.origin import earlier_of, reading_of
from meadow.trainer.importance import mean_class_weight
from meadow.user_code import read_user_code

SERVER = "the server"  # the name of its own data among the descriptions
NO_SCHEMA = (
    "Warning: the starting weights come without a schema, so classes and columns are matched by their order, "
    "and this run's test data may have been their training data"
)


def first_schema(run: RunFolder, descriptions: Mapping[str, Description]) -> tuple[Schema, list[str]]:
    """Return the schema, and notices for the user on what was guessed or has changed."""
    settings, earlier, reading = run.settings(), earlier_of(run), reading_of(run)
    if settings.privacy:
        require_enough_said(descriptions, settings, is_new=earlier is None)
    schema = merge(descriptions, settings, earlier.data if earlier else None)
    identifying = (column for each in descriptions.values() for column in each.identifying)
    schema.reading = reading.model_dump(include=FOR_PREDICTING)
    schema.split = reading.split.with_columns(identifying) if reading.split else None
    schema.from_load_data = bool((file := model_file(run, settings)) and read_user_code(file).loads_data)
    if earlier:
        schema, notices = carry_over(earlier.data, schema), list(changes(earlier.data, schema))
    else:
        notices = target_doubts(descriptions.values(), settings) + [NO_SCHEMA] * bool(run.read()["started_from"])
        schema = schema if run.read()["started_from"] else with_centred_pixels(schema, settings)
    training = [data for name, data in descriptions.items() if name != SERVER and not data.evaluate_only]
    if settings.privacy:
        notices += privacy_notices(schema, descriptions, settings, earlier.data if earlier else None)
        training = counted_by_held_out(training)
    schema.class_weights = class_weights(settings.class_weight, schema.classes, training)
    counts = training_counts(schema.classes, training) if schema.class_weights and not settings.privacy else []
    schema.mean_class_weight = mean_class_weight(counts, schema.class_weights) if any(counts) else None
    return schema, notices
