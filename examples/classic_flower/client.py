"""python client.py HOST:PORT DATA.npz"""

import sys

import flwr
import numpy as np
from task import build_model

data, model = np.load(sys.argv[2]), build_model()


class Client(flwr.client.NumPyClient):
    def get_parameters(self, config):
        return model.get_weights()

    def fit(self, parameters, config):
        model.set_weights(parameters)
        model.fit(data["x_train"][..., None] / 255, data["y_train"], batch_size=64, epochs=config["epochs"], verbose=0)
        return model.get_weights(), len(data["y_train"]), {}

    def evaluate(self, parameters, config):
        model.set_weights(parameters)
        loss, accuracy = model.evaluate(data["x_test"][..., None] / 255, data["y_test"], verbose=0)
        return loss, len(data["y_test"]), {"accuracy": accuracy}


flwr.client.start_client(server_address=sys.argv[1], client=Client().to_client())
