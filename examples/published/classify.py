"""Classifies photos with a device's current model: `python3 classify.py ~/meadow-models/FLEET PHOTO...`.

It needs `pip install pillow` and runtime.py, which names the runtime to install, and nothing else of Meadow's.
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from runtime import open_model

# Follow the link once, so that every file is of one version even while another is being published.
version = Path(sys.argv[1], "current").resolve()
facts = json.loads((version / "meadow.json").read_bytes())
if facts["schema"].get("from_dataset"):
    sys.exit("The model was trained on a Dataset's examples. Prepare the photos with that Dataset's own transforms.")
predict = open_model(version, facts)
(form,) = facts["inputs"]
height, width, channels = form["shape"]

for photo in sys.argv[2:]:
    image = ImageOps.exif_transpose(Image.open(photo)).convert("L" if channels == 1 else "RGB")
    pixels = np.asarray(image.resize((width, height), Image.BILINEAR), "float32") / form["divide_by"]
    (output,) = predict(pixels)
    if len(output) == 1:  # one unit stands for the second of two classes
        output = np.array([0 if facts["schema"]["outputs"] == "logits" else 0.5, output[0]])
    print(photo, facts["classes"][output.argmax()])
