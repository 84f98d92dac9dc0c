import keras

M = keras.metrics


def build_model(schema):
    model = keras.Sequential(
        [keras.Input(schema["input_shape"]), keras.layers.Dense(8, "relu"), keras.layers.Dense(1, "sigmoid")]
    )
    model.compile(
        keras.optimizers.Adam(0.02),
        "binary_crossentropy",
        metrics=[
            "accuracy",
            M.AUC(name="auc"),
            M.Precision(name="precision"),
            M.Recall(name="recall"),
            M.F1Score(threshold=0.5, name="f1"),
            M.TruePositives(name="tp"),
            M.FalsePositives(name="fp"),
            M.RootMeanSquaredError(name="rmse"),
            M.R2Score(name="r2"),
            M.Recall(thresholds=[0.1, 0.99], name="recall_at"),
        ],
    )
    return model
