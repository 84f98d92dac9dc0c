"""The bench puts two lines above each source."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    "source, pattern",
    [
        ("def build_model():\n    return L.Dens(3)", "task.py:4: AttributeError: .*Dens"),
        ("import not_installed", "task.py:3: ModuleNotFoundError: .*Install that package"),
        ("raise SystemExit(3)", "task.py:3: SystemExit"),
        ("def build_model():\n    L.Dense(3)", "task.py:3: build_model returned NoneType.*return model"),
        (
            "def build_model():\n    return tf.keras.Sequential([tf.keras.Input((7,)), L.Dense(3)])",
            r"task.py:3: the model does not fit the data.*\(12, 12, 1\)",
        ),
        (
            "class Net(tf.keras.Model):\n    def call(self, x):\n        return x.nope\nbuild_model = lambda: Net()",
            "task.py:5: AttributeError",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_line(bench, refused, source, pattern):
    with refused("^input: " + pattern):
        bench(source=source).initialise()


def test_a_mistake_in_a_module_beside_it_names_that_module(bench, refused):
    bench = bench(source="import my_blocks\ndef build_model():\n    return my_blocks.block()")
    (bench.folder / "my_blocks.py").write_text("def block():\n    return 1 / 0\n")
    with refused("my_blocks.py:2: ZeroDivisionError"):
        bench.initialise()


def test_a_subclassed_model_with_its_own_step_trains(bench, bars):
    bench = bench(
        source="""
        class Net(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.flat, self.out = L.Flatten(), L.Dense(3)
            def call(self, x):
                return self.out(self.flat(x))
            def train_step(self, data):
                return dict(super().train_step(data), mine=tf.constant(4.0))
        def build_model():
            return Net()
        """
    )
    weights = bench.initialise()
    trained = bench.train(weights, bench.store(*bars))
    assert trained.header["metrics"]["mine"] == 4
    assert trained.blobs["weights"] != weights


@pytest.mark.parametrize(
    "returned, names",
    [
        ("x, y", {"x", "y"}),
        ("(x, y), (x, y)", {"x_train", "y_train", "x_test", "y_test"}),
        ("dict(x_train=x, y_train=y)", {"x_train", "y_train"}),
    ],
)
def test_load_data_may_return_any_usual_form(bench, tmp_path, returned, names):
    source = (
        "import numpy as np\ndef load_data(path):\n    x, y = np.eye(2), np.array([path, 'b'], object)\n    return "
    )
    bench = bench(source=source + returned)
    bench.ask("load_data", code=str(bench.folder), model="task.py", path="a", out=str(tmp_path), seed=0)
    assert {file.stem for file in tmp_path.iterdir()} == names
    assert np.load(str(max(tmp_path.iterdir()))).tolist() == ["a", "b"]


@pytest.mark.parametrize("returned", ["None", "1, 2, 3, 4", "[[1], [1, 2], [3]], [0, 1, 0]"])
def test_load_data_that_returns_no_data_set_is_refused(bench, refused, tmp_path, returned):
    bench = bench(source="def load_data(path):\n    return " + returned)
    with refused("^input: task.py:3: .*load_data returned"):
        bench.ask("load_data", code=str(bench.folder), model="task.py", path="a", out=str(tmp_path), seed=0)
