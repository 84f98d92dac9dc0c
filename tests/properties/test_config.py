import json
import re
from contextlib import chdir
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from fleet.config.document import parse_values
from fleet.config.edit import Editor, written
from fleet.config.load import load_config
from fleet.config.sections import Build, Deploy, Device, Fleet, Server
from meadow.errors import InputError
from meadow.settings import PER_DEVICE, Training

FILE = Path("fleet.yaml")
AWKWARD = [
    *("true", "off", "null", "~", "007", "1e3", "1_0", "<<", "-", "a: b", "a #b", "'", '"', "\\", "*a", "&a", "!a"),
    *("{a}", "[key]", "a,b", " a ", "é😀", "a:\xa0b", "a\x85b", "a \u2028 b", "\x7f", "\ufeff", "\t", "~nobody-here/a"),
]
texts = st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8", exclude_characters="\0\n"), min_size=1)
names = st.sampled_from(["a", "007", "1e3", "true", "null", "1_0", "a.b", "a-", "data", "model", "strategy"])
counts, shares = st.integers(1, 10**6), st.floats(0, 1, exclude_min=True, exclude_max=True)
positive = st.floats(0, exclude_min=True, allow_infinity=False)
durations = st.floats(0.001, 10**6) | st.builds("{}h{}m".format, st.integers(0, 99), st.integers(1, 99))
paths = texts.map(lambda text: f"/data/{text.replace('/', '-')}.npz")


def scheduled(values):
    return values | st.builds(
        lambda first, later: later | {1: first}, values, st.dictionaries(counts, values, max_size=2)
    )


def some_of(keys):
    chosen = st.lists(st.sampled_from(list(keys)), unique=True, max_size=6)
    return chosen.flatmap(lambda chosen: st.fixed_dictionaries({key: keys[key] for key in chosen}))


def section(**keys):
    return st.fixed_dictionaries(keys)


TRAINING = {
    "model": st.sampled_from(["cnn", "mlp", "logistic", "auto", "audio", "/job/task.py", "/job/m.keras"]),
    "loss": st.none() | texts,
    "metrics": texts | st.lists(texts, max_size=2),
    "data": st.just("sample") | paths,
    "partition": st.sampled_from(["iid", "power_law", "natural", "shards"])
    | section(scheme=st.just("dirichlet"), alpha=positive, sizes=st.just("power_law"), exponent=shares)
    | section(scheme=st.just("natural"), column=texts)
    | section(scheme=st.just("natural"), by=st.sampled_from(["file", "folder"])),
    "scale": st.sampled_from(["auto", "none"]),
    "target": st.sampled_from(["auto", "classes", "values", "labels", "anomalies"]),
    "label": texts | counts | st.lists(texts, min_size=2, max_size=3, unique_by=str.casefold),
    "threshold": st.sampled_from(["fleet", "device"]),
    "class_weight": st.just("balanced") | st.dictionaries(names, positive, min_size=1, max_size=2),
    "sample_rate": st.sampled_from([8000, 44100]),
    "clip_length": st.sampled_from([0.5, 2, "10s"]),
    "decimal": st.sampled_from(["point", "comma", None]),
    "image_size": counts | st.lists(counts, min_size=2, max_size=2),
    "epochs": scheduled(counts),
    "batch_size": scheduled(counts | st.just("full")),
    "optimizer": st.just("adam") | section(name=texts, momentum=shares, nesterov=st.booleans()),
    "learning_rate": st.none() | scheduled(positive),
    "evaluate_steps": scheduled(st.none() | counts),
    "strategy": st.sampled_from(["fedavg", "median"])
    | section(name=st.just("fedadam"), tau=positive, beta_1=shares)
    | section(name=st.just("/job/own.py:Mine"), label=counts, note=texts),
    "seed": st.integers(0),
    "keep_checkpoints": st.integers(2, 99),
    "gpu": st.sampled_from(["auto", "required", "off", False, None]),
    "gpus": st.just("all") | st.lists(st.integers(0, 3), min_size=1, max_size=3),
    "compression": st.sampled_from(["none", "float16", "int8", "sparse", "on", "off", True, False]),
    "privacy": st.none() | section(epsilon=st.floats(0.1, 100), delta=st.floats(1e-9, 1e-3), clip=st.floats(1e-6, 1e6)),
    "secure_aggregation": st.booleans() | section(min_devices=st.integers(3, 99)),
    "time_budget": st.none(),  # any other depends on the deadline
    **dict.fromkeys(["xla", "compare_local", "personalize"], st.booleans()),
    **dict.fromkeys(["inputs", "ignore", "categorical"], texts | st.lists(texts | counts, max_size=2)),
    **dict.fromkeys(["holdout", "false_alarms", "fraction", "evaluate_fraction"], shares),
    **dict.fromkeys(["prepare_limit", "deadline", "grace", "wait_limit"], durations),
    "encoding": st.sampled_from(["utf-8", "cp1252", "utf-16"]),
    "subfolders": st.booleans(),
    "missing": st.sampled_from(["fill", "drop"]),
    "time": st.sampled_from(["auto", "none", "logged at"]),
    "max_gap": st.sampled_from([None, 0.5, "10m"]),
    **dict.fromkeys(["window", "stride", "rounds", "gpu_memory_mb", "min_devices", "min_start_devices"], counts),
    **dict.fromkeys(["min_evaluate_devices", "max_evaluate_devices", "evaluate_every", "horizon", "patience"], counts),
}
devices = section(
    ssh=st.sampled_from(["pi@pi-1.local", "pi@[fd00::5]:22", "007"]),
    data=texts,
    tags=st.lists(texts, max_size=2),
    training=some_of({key: TRAINING[key] for key in PER_DEVICE}),
)
fleets = st.fixed_dictionaries(
    {"training": some_of(TRAINING)},
    optional={
        "name": texts,
        "framework": st.sampled_from(["tensorflow", "pytorch"]),
        "server": section(address=st.sampled_from(["box.local", "10.0.0.2:9443", "fd00::5"]), data=paths),
        "devices": st.dictionaries(names, devices, max_size=2),
        "build": section(packages=st.just("scipy==1.10.1"), bases=section(r32=st.just("a/b:1"))),
        "deploy": section(batch=counts, bandwidth=st.integers(1000, 10**12) | st.just("2MB/s"), gate=durations),
    },
)


class Quoting(yaml.SafeDumper):
    """A writer that shares nothing with ours. It quotes all text, since its YAML has other rules for plain words."""


Quoting.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


def dumped(values, flow=False):
    return yaml.dump(values, Dumper=Quoting, default_flow_style=flow, sort_keys=False, width=10**6)


@pytest.fixture(scope="module", autouse=True)
def in_an_empty_folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("config")):
        yield


def load(content, *assignments):
    FILE.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(FILE, assignments).fleet


def assert_loads_or_is_explained(content, *assignments):
    try:
        training = load(content, *assignments).training
    except InputError as error:
        assert error.hint
        assert re.match(r"fleet\.yaml:\d+: |--set ", error.message)
    else:  # a run stores it as JSON, which would quietly turn infinity into null
        json.dumps(training.model_dump(), allow_nan=False)
        stored = json.loads(training.model_dump_json())
        assert Training.model_validate(stored).model_dump(mode="json") == training.model_dump(mode="json")


def test_every_setting_is_generated():
    assert TRAINING.keys() == Training.model_fields.keys() - {"framework"}  # a key of the fleet


@given(fleets, st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
@example({"name": "a:\xa0b \u2028 \x85\x7f"}, False, "utf-8", "\n")
def test_valid_settings_survive_being_written_and_loaded(values, flow, encoding, newline):
    meant = Fleet.model_validate(values)
    assert load(dumped(values, flow).replace("\n", newline).encode(encoding)) == meant
    assert load(written(values)) == meant


@given(fleets)
def test_valid_settings_survive_being_dumped_and_validated(values):
    fleet = Fleet.model_validate(values)
    assert Fleet.model_validate_json(fleet.model_dump_json(exclude_unset=True)) == fleet
    for training in (fleet.training, *map(fleet.training_of, fleet.devices)):
        assert Training.model_validate(training.model_dump()) == training
        assert Training.model_validate_json(training.model_dump_json()) == training


SECTIONS = {
    "": Fleet,
    "server.": Server,
    "devices.a.": Device,
    "training.": Training,
    "build.": Build,
    "deploy.": Deploy,
}
KEYS = [prefix + key for prefix, kind in SECTIONS.items() for key in kind.model_fields]
KEYS += ["training.optimizer.x", "training.strategy.name", "training.partition.alpha", "training.epochs.1", "[key]"]
TAGS = ["bool", "int", "float", "timestamp", "binary", "set", "omap", "pairs", "seq", "map", "str", "null", "merge"]
ODD = ["", "1e999", "9" * 400 + "kb", '"~\\0"', '"~\\0.py"', '"\\ud800"', '"\\UFFFFFFFF"', "&a [*a]", "2024-01-01"]
scalars = st.sampled_from([*ODD, *AWKWARD]) | st.integers().map(str) | texts.map(json.dumps)
sources = st.recursive(
    scalars,
    lambda inner: (
        st.builds("!!{} {}".format, st.sampled_from(TAGS), inner)
        | st.builds("[{}, {}]".format, inner, inner)
        | st.builds("{{{}: {}}}".format, inner | st.sampled_from(["name", "scheme", "1", "<<"]), inner)
    ),
    max_leaves=4,
)


def nested(key, source):
    *above, last = key.split(".")
    lines = [f"{'  ' * depth}{json.dumps(name)}:" for depth, name in enumerate([*above, last])]
    return "\n".join(lines) + f" {source}\n" + ("    name: sgd\n" if above[-1:] == ["optimizer"] else "")


@given(st.lists(st.sampled_from(KEYS), min_size=4, max_size=4), sources)
@example(["name"], "!!bool a")
@example(["name"], "!!timestamp a")
@example(["name"], "!!int [1]")
@example(["name"], "!!float ''")
@example(["name"], '"\\UFFFFFFFF"')
@example(["[key]"], "1")
@example(["training"], "{<<: {[a]: 1}}")
@example(["ssh_config"], "~nobody-here/a")
@example(["ssh_config", "training.data", "training.model", "server.data"], '"~\\0.py"')
@example(["training.optimizer.x", "training.data", "server.data"], '"\\ud800"')
@example(["training.optimizer.x"], "1e999")
@example(["training.optimizer.x"], "!!binary /w==")
@example(["deploy.bandwidth"], "9" * 400 + "kb")
def test_any_yaml_under_any_key_loads_or_is_explained(keys, source):
    for key in keys:
        assert_loads_or_is_explained(nested(key, source))
        assert_loads_or_is_explained("", f"{key}={source}")


@given(texts)
@example("😀")
def test_text_that_json_escaped_is_read_back(text):
    assert load(json.dumps({"name": text})).name == text


@given(st.binary() | st.text().map(str.encode) | sources)
@example('"\\ud800": 1')
def test_any_file_loads_or_is_explained(content):
    assert_loads_or_is_explained(content)


VALID = b"""\
name: orchard
server: {address: 'box.local:9443', data: "~/v.npz"}
devices:
  nano-1: &board {ssh: jetson@nano-1.local, data: /data/cam, tags: [north]}
  pi-1: {<<: *board, training: {batch_size: 16}}
training:
  epochs: {1: 1, 2: 2}  # caf\xc3\xa9
  strategy:
    name: fedadam
    tau: 1e-3
  deadline: 1h30m
"""
splices = st.tuples(
    st.sampled_from(range(len(VALID))), st.integers(0, 9), st.binary(max_size=2) | scalars.map(str.encode)
)


@given(st.lists(splices, min_size=1, max_size=3), st.sampled_from(range(len(VALID))))
def test_a_damaged_or_cut_off_file_loads_or_is_explained(splices, length):
    assert_loads_or_is_explained(VALID[:length])
    content = VALID
    for at, dropped, added in splices:
        assert_loads_or_is_explained(content := content[:at] + added + content[at + dropped :])


def assignments(values, deep, above=()):
    for key, value in values.items():
        keys = (*above, str(key))
        if isinstance(value, dict) and value and (deep or not above) and not any("." in str(each) for each in value):
            yield from assignments(value, deep, keys)
        else:
            # Paths, addresses and the label are taken as typed, so that they need no second layer of quotes.
            as_typed = re.fullmatch(r"(server|training|devices\.[^.]+)\.(data|model|address|label)", ".".join(keys))
            as_typed = as_typed and not isinstance(value, list)
            yield f"{'.'.join(keys)}={value if as_typed else dumped([value], flow=True).strip()[1:-1]}"


@given(fleets, st.booleans())
@example({"devices": {"data": {"ssh": "a"}}}, False)
@example({"training": {"strategy": {"name": "/job/own.py:Mine", "label": 3}}}, True)
def test_set_alone_gives_what_the_file_would(values, deep):
    changes = list(assignments(values, deep))
    if not any(change.endswith("=null") and re.search(r"\.(data|label)=", change) for change in changes):  # that unsets
        assert load("", *changes) == load(dumped(values))


@given(some_of(TRAINING), some_of(TRAINING))
def test_set_over_a_file_equals_editing_the_file(before, changes):
    if changes and changes.get("label") != "null":
        edited = load(dumped({"training": before | changes}))
        assert load(dumped({"training": before}), *assignments({"training": changes}, deep=False)) == edited


entries = st.dictionaries(st.sampled_from(["ssh", "data", "tags"]), texts | st.lists(texts, max_size=2), max_size=2)


def laid_out(listed, layout, indent):
    """Comments that start with `keep` belong to no device."""
    pad = " " * indent
    pairs = [dumped({name: entry}, flow=True).strip()[1:-1] for name, entry in listed.items()]
    if layout == "flow":
        body = " {" + ", ".join(pairs) + "}  # keep 1\n"
    elif layout == "flow on lines":
        body = (
            f"  # keep 1\n{pad}{{  # keep 2\n"
            + "".join(f"{pad}{pair},\n{pad}# keep 3\n" for pair in pairs)
            + f"{pad}}}\n"
        )
    else:
        blocks = pairs if layout == "lines" else [dumped({name: entry}) for name, entry in listed.items()]
        lines = [line for block in blocks for line in ("# keep 2", *block.splitlines())]
        body = "  # keep 1\n" + "".join(f"{pad}{line}\n" for line in lines)
    return f"# keep 0\nname: x\ndevices:{body}\n# keep 4\ntraining: {{rounds: 3}}  # keep 5\n"


layouts = st.sampled_from(["blocks", "lines", "flow", "flow on lines"])


def assert_the_edit_gives(change, text, newline, devices):
    FILE.write_bytes(text.replace("\n", newline).encode())
    change(editor := Editor(FILE))
    editor.save()
    after = FILE.read_bytes().decode()
    values = parse_values(after)
    assert list((values.pop("devices") or {}).items()) == list(devices.items())
    assert values == {"name": "x", "training": {"rounds": 3}}
    assert re.findall(r"# keep \d", after) == re.findall(r"# keep \d", text)
    assert set(re.findall(r"\r?\n", after)) == {newline}


newlines = st.sampled_from(["\n", "\r\n"])


@given(st.dictionaries(names, entries, max_size=3), layouts, st.integers(1, 4), newlines, names, entries, texts)
@example({}, "flow on lines", 2, "\n", "a", {}, "Pi")
@example({}, "lines", 2, "\n", "a", {"data": "a:\xa0b \u2028 \x85\x7f"}, "Pi")
@example({}, "lines", 2, "\n", "a", {}, "Pi\0\x1b")
def test_put_adds_one_key_and_keeps_the_rest(listed, layout, indent, newline, name, entry, comment):
    others = {other: each for other, each in listed.items() if other != name}
    text = laid_out(others, layout, indent)
    assert_the_edit_gives(lambda e: e.put("devices", name, entry, comment), text, newline, others | {name: entry})


@given(st.dictionaries(names, entries, min_size=1, max_size=3), layouts, st.integers(1, 4), newlines)
def test_delete_takes_one_key_and_keeps_the_rest(listed, layout, indent, newline):
    for name in listed:
        others = {other: each for other, each in listed.items() if other != name}
        text = laid_out(listed, layout, indent)
        assert_the_edit_gives(lambda editor, name=name: editor.delete("devices", name), text, newline, others)
