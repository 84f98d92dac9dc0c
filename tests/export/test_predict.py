import shutil

import numpy as np
import pytest

from fleet.results.meanings import interpret
from tests.support import save_image

ROWS = [f"east,small,{180_000 + 500 * number},0.0{number}5" for number in range(10)]
CSV = "\n".join(["pump,size,pressure_pa,vibration_g", *ROWS])


def test_images_get_their_class_from_a_run_a_file_or_an_export(fleet, cnn, tmp_path):
    photos = [save_image(tmp_path / f"{colour}.png", colour, (40, 30)) for colour in ("red", "blue")]
    fleet("export", cnn.path, "--format=litert", "--out", tmp_path / "out")
    answers = []
    for model in (cnn.path, cnn.model, shutil.copy(cnn.model, tmp_path), tmp_path / "out/model.tflite"):
        predictions = fleet("predict", model, *photos, "--json")["predictions"]
        assert [each["class"] for each in predictions] == ["red", "blue"]
        answers.append([each["output"] for each in predictions])
    np.testing.assert_allclose(answers, [answers[0]] * 4, atol=1e-4)
    (tmp_path / "cut.jpg").write_bytes(b"no")
    assert "cut.jpg: it is not an image" in fleet("predict", tmp_path / "out", photos[0], tmp_path / "cut.jpg")
    refusal = fleet("predict", tmp_path / "out", tmp_path / "cut.jpg", status=2)
    assert "Mend what is listed, or name other files. This model takes images" in refusal


def test_a_table_is_read_as_in_training_and_needs_no_label(fleet, sensors, tmp_path):
    import keras

    fleet("export", sensors.path, "--format=litert", "--out", tmp_path / "out")

    def predict(text, status=0):
        (tmp_path / "new.csv").write_text(text)
        return fleet("predict", tmp_path / "out", tmp_path / "new.csv", "--json", status=status)

    plain = predict(CSV)["predictions"]
    raw = np.array([[0, 1, *map(float, row.split(",")[2:])] for row in ROWS], "float32")
    expected = keras.models.load_model(sensors.model)(np.array([raw[at : at + 8] for at in range(3)]))
    np.testing.assert_allclose([each["output"] for each in plain], expected, atol=1e-4)
    german = predict("Pumpen\n" + CSV.replace(",", ";").replace(".", ","))["predictions"]
    assert [each["output"] for each in german] == [each["output"] for each in plain]
    odd = predict(CSV.replace("small,180500", "huge,180500"))
    assert [each["input"][-3:] for each in odd["predictions"]] == [":11"]
    assert "size is 'huge'" in odd["findings"]["named"][0]
    assert "no column 'pressure_pa'" in predict(CSV.replace("pressure_pa", "bar"), 2)["error"]["message"]


@pytest.mark.parametrize("output, best, chance", [([0.2, 0.8], "b", 0.8), ([0.1], "a", 0.9), ([-1, -2], "a", 0.731)])
def test_probabilities_logits_and_a_single_output_all_give_a_class(output, best, chance):
    (meaning,) = interpret(np.array([output]), ["a", "b"])
    assert (meaning["class"], round(meaning["probability"], 3)) == (best, chance)
