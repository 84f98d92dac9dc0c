"""Classifies photos with a device's current model: `python3 classify.py ~/meadow-models/FLEET PHOTO...`.

It needs `pip install ai-edge-litert pillow`, and nothing of Meadow's.
"""

import json
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

# Follow the link once, so that every file is of one version even while another is being published.
version = Path(sys.argv[1], "current").resolve()
facts = json.loads((version / "meadow.json").read_bytes())
model = Interpreter(str(version / facts["file"]))
model.allocate_tensors()
(taken,), (given,) = model.get_input_details(), model.get_output_details()
(form,) = facts["inputs"]
height, width, channels = form["shape"]

for photo in sys.argv[2:]:
    image = ImageOps.exif_transpose(Image.open(photo)).convert("L" if channels == 1 else "RGB")
    pixels = np.asarray(image.resize((width, height), Image.BILINEAR), "float32") / form["divide_by"]
    model.set_tensor(taken["index"], pixels.reshape(taken["shape"]))
    model.invoke()
    print(photo, facts["classes"][model.get_tensor(given["index"]).argmax()])
