from pathlib import Path

import numpy as np

NESTED = Path(__file__).with_name("nested_task.py").read_text()


def test_the_manifest_goes_leaf_by_leaf_and_marks_each_tensor(bench):
    bench = bench(source=NESTED)
    bench.initialise()
    kinds = "".join(entry["kind"][0] for entry in bench.definition["manifest"])
    assert kinds.startswith("tt" + "ttss" + "tt" + "ff" + "ffff")
    assert "tt" + "ttss" + "tt" in kinds[14:]
    assert len(kinds) == 34


def test_frozen_weights_do_not_travel_with_the_rest_and_come_from_the_server(bench, bars):
    bench = bench(source=NESTED)
    weights = bench.initialise()
    moving = [entry for entry in bench.definition["manifest"] if entry["kind"] != "frozen"]
    assert len(weights) == 4 * sum(np.prod(entry["shape"]) for entry in moving)
    bench.train(weights, bench.store(*bars))
    with np.load(bench.definition["frozen"]) as frozen:
        np.testing.assert_array_equal(bench.service._learner.weights.frozen()[0], frozen["arr_0"])


def test_an_adapted_normalization_has_the_servers_statistics(bench, bars):
    bench = bench(
        source="""
        import numpy as np
        def build_model():
            scale = L.Normalization()
            scale.adapt(np.random.rand(4, 12, 12, 1).astype("float32") * 9)
            return tf.keras.Sequential([tf.keras.Input((12, 12, 1)), scale, L.Flatten(), L.Dense(3)])
        """
    )
    bench.evaluate(bench.initialise(), bench.store(*bars))
    with np.load(bench.definition["frozen"]) as frozen:
        expected = -frozen["arr_0"] / np.sqrt(frozen["arr_1"])
    np.testing.assert_allclose(bench.model.layers[0](np.zeros((1, 12, 12, 1)))[0, 0, 0], expected, rtol=1e-5)


def test_a_model_that_differs_from_the_servers_is_refused_by_tensor(bench, bars, refused):
    bench = bench("logistic")
    weights = bench.initialise()
    bench.definition["manifest"][0]["shape"] = [3, 144]
    with refused(r"the shape of dense.*/kernel is \[144, 3\], but \[3, 144\] in the server's model"):
        bench.train(weights, bench.store(*bars))


def test_starting_weights_are_taken_whole_or_refused(bench, refused, tmp_path):
    start = str(tmp_path / "start.npz")
    np.savez(start, np.full((144, 3), 0.5), np.full(3, 0.5))
    assert set(np.frombuffer(bench("logistic").initialise(start=start), "<f4")) == {0.5}
    with refused(r"but \[144, 3\] in the starting weights"):
        bench("mlp").initialise(start=start)
