"""`train.py SAMPLE_NPZ FOLDER` trains a small network with Chainer 7.8.1, which needs numpy<2 and setuptools<80.

It writes model.npz and sample.npz, as they are beside this file, and the trainer's snapshot.
"""

import sys
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer import training


class Net(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(1, 4, 3, stride=2, pad=1)
            self.bn1 = L.BatchNormalization(4)
            self.depthwise = L.DepthwiseConvolution2D(4, 2, 2)
            self.grouped = L.Convolution2D(8, 6, 3, groups=2, nobias=True)
            self.bn2 = L.BatchNormalization(6 * 5 * 5)
            self.fc1 = L.Linear(None, 16)
            self.fc2 = L.Linear(16, 10)

    def forward(self, x):
        x = F.relu(self.bn1(self.conv1(x)))
        x = F.max_pooling_2d(F.relu(self.depthwise(x)), 2)  # from 13 to 7, since Chainer rounds up
        x = F.relu(self.grouped(x))
        x = self.bn2(F.dropout(F.flatten(x).reshape(len(x), -1), 0.1))
        return self.fc2(F.relu(self.fc1(x)))


def write_sample(model, raw, x, path):
    """The snippet in docs/import.md."""
    arrays, names = {"raw": raw, "input": x}, {id(link): name for name, link in model.namedlinks(skipself=True)}

    class Record(chainer.LinkHook):
        def forward_postprocess(self, args):
            if id(args.link) in names:
                arrays.setdefault("layers" + names[id(args.link)], args.out.array.copy())

    with Record(), chainer.using_config("train", False):
        arrays["output"] = model(x).array
    np.savez(path, **arrays)


def main(data, folder):
    np.random.seed(0)
    raw, labels = data["x_train"][:3000], data["y_train"][:3000].astype("int32")
    x = raw.reshape(-1, 1, 28, 28).astype("float32") / 255
    classifier = L.Classifier(Net())
    batches = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(x, labels), 32)
    updater = training.StandardUpdater(batches, chainer.optimizers.Adam(0.005).setup(classifier))
    trainer = training.Trainer(updater, (3, "epoch"), out=str(folder))
    trainer.extend(training.extensions.LogReport(filename=None))
    trainer.run()
    chainer.serializers.save_npz(str(folder / "model.npz"), classifier)
    chainer.serializers.save_npz(str(folder / "snapshot_iter_282"), trainer)
    write_sample(classifier.predictor, raw[:2], x[:2], folder / "sample.npz")
    with chainer.using_config("train", False):
        guesses = classifier.predictor(data["x_test"].reshape(-1, 1, 28, 28).astype("float32") / 255).array.argmax(1)
    print((guesses == data["y_test"]).mean())


if __name__ == "__main__":
    main(np.load(sys.argv[1]), Path(sys.argv[2]))
