"""ResNet-18 in Keras, for the weights of torchvision's or timm's. Its layers have their names, so no map is needed."""

import tensorflow as tf

layers = tf.keras.layers
SHAPE = (224, 224, 3)  # images are decoded at this size
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, for pixels from 0 to 1


def convolve(x, filters, size, strides, name, norm_name):
    # With strides, `same` would pad unevenly. PyTorch pads half a kernel on each side.
    x = layers.ZeroPadding2D(size // 2)(x)
    x = layers.Conv2D(filters, size, strides, use_bias=False, name=name)(x)
    return layers.BatchNormalization(epsilon=1e-5, momentum=0.9, name=norm_name)(x)  # PyTorch's defaults


def block(x, filters, strides, name):
    y = layers.ReLU()(convolve(x, filters, 3, strides, f"{name}_conv1", f"{name}_bn1"))
    y = convolve(y, filters, 3, 1, f"{name}_conv2", f"{name}_bn2")
    if strides > 1:
        x = convolve(x, filters, 1, strides, f"{name}_downsample_0", f"{name}_downsample_1")
    return layers.ReLU()(layers.Add()([x, y]))


def build_model(schema):
    pixels = tf.keras.Input(SHAPE)
    x = layers.Rescaling(1 / 255)(pixels)  # so Meadow leaves them at 0 to 255
    x = layers.Normalization(mean=MEAN, variance=[each**2 for each in DEVIATION])(x)
    x = layers.ReLU()(convolve(x, 64, 7, 2, "conv1", "bn1"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))  # after a ReLU, padding with zeros changes no maximum
    for stage, filters in enumerate((64, 128, 256, 512), 1):
        x = block(x, filters, 1 if stage == 1 else 2, f"layer{stage}_0")
        x = block(x, filters, 1, f"layer{stage}_1")
    x = layers.GlobalAveragePooling2D()(x)
    return tf.keras.Model(pixels, layers.Dense(len(schema["classes"]), activation="softmax", name="fc")(x))
