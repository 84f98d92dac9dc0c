"""How a model's weights travel, and how the model is saved."""

import numpy as np

X = np.random.RandomState(0).normal(3, size=(40, 6)).astype("float32")
Y = X[:, :3].argmax(1)
MODEL = "dense(6, 5, frozen=True), dense(5, 4), norm(4), dense(4, 3)"
FILES = {"tensorflow": "model.weights.h5", "pytorch": "model.pt"}  # only a server writes a .keras file


def size(trainer, *kinds):
    return sum(int(np.prod(each["shape"])) for each in trainer.built["manifest"] if each["kind"] in kinds)


def test_the_flat_weights_are_the_trainable_ones_and_the_statistics(job):
    trainer = job(MODEL)
    weights = trainer.initialise()
    assert (size(trainer, "trainable"), size(trainer, "frozen")) == (24 + 8 + 15, 35)
    assert len(weights) == 4 * size(trainer, "trainable", "statistic") >= 4 * (47 + 8)


def test_another_trainer_computes_the_same_from_the_servers_weights(job, predict):
    server, device = job(MODEL), job(MODEL)
    weights = server.train(server.initialise(), server.store(X, Y)).blobs["weights"]
    device.definition = dict(server.definition, code=device.definition["code"])
    np.testing.assert_array_equal(predict(device, weights, X), predict(server, weights, X))
    assert device.service._learner.weights.flat() == weights


def test_training_moves_the_statistics_and_no_frozen_tensor_and_testing_moves_nothing(job):
    trainer = job(MODEL)
    start, data = trainer.initialise(), trainer.store(X, Y)
    trainer.evaluate(start, data, confusion=True)
    weights = trainer.service._learner.weights
    frozen = [each.copy() for each in weights.frozen()]
    assert weights.flat() == start
    changes = np.frombuffer(trainer.train(start, data).blobs["weights"], "<f4") != np.frombuffer(start, "<f4")
    kinds = [each["kind"] for each in trainer.built["manifest"] for _ in range(int(np.prod(each["shape"])))]
    assert changes[np.array([kind == "statistic" for kind in kinds if kind != "frozen"])].all()
    assert len(frozen) == 2
    assert all(np.array_equal(*pair) for pair in zip(frozen, weights.frozen()))


def test_a_model_that_differs_from_the_servers_is_refused(job, refused):
    server, device = job("dense(6, 4), dense(4, 3)"), job("dense(6, 5), dense(5, 3)")
    weights = server.initialise()
    device.definition = dict(server.definition, code=device.definition["code"])
    with refused("server"):
        device.evaluate(weights, device.store(X, Y))


def test_a_model_is_saved_unless_it_has_diverged(job, refused, framework, tmp_path):
    trainer, path = job("dense(6, 3)"), tmp_path / FILES[framework]
    weights = trainer.initialise()
    with refused("diverged: "):
        trainer.ask("save", definition=trainer.definition, weights=b"\xff" * len(weights), path=str(path))
    assert not path.exists()
    trainer.ask("save", definition=trainer.definition, weights=weights, path=str(path))
    assert path.stat().st_size > len(weights)
