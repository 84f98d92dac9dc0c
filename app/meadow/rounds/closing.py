"""What follows the last round: thresholds, saving, personal models, and the comparison with training alone."""

import shutil

from meadow.rounds.admission import Admission
from meadow.rounds.anomalies import set_thresholds
from meadow.rounds.compare_local import compare_local
from meadow.rounds.loop import Line
from meadow.rounds.personalize import personalize
from meadow.rounds.run_config import RunConfig
from meadow.rounds.server_model import ServerModel
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.record import UpdateFields


def close_run(config: RunConfig, final: Checkpoint, results: Line, admission: Admission, model: ServerModel) -> None:
    """Make `final` the run's model, and mark the run as completed. `results` has that round's metrics."""
    run, settings = config.run, config.settings
    fields: UpdateFields = {"metrics": results["metrics"], "server_metrics": results["server_metrics"]}
    if (means := results.get("mean_of_devices", [])) or "mean_of_devices" in run.read():
        fields["mean_of_devices"] = means
    if settings.patience:
        fields["stopped_early"] = run.read()["rounds_completed"] < settings.rounds
    if settings.target == "anomalies" and not config.is_check:
        fields |= set_thresholds(config, final, admission, model)

    admission.progress.show("Saving the model", {})
    is_new = final.round != run.read()["model_round"]
    run.discard("stopped_early", *(("threshold", "anomalies") if is_new else ()))
    if is_new or not settings.personalize:
        run.discard("personal")
        shutil.rmtree(run.personal, ignore_errors=True)
    model.save(final, fields.get("anomalies", {}).get("threshold"))

    if settings.personalize:
        fields["personal"] = personalize(config, final, admission)
    if settings.compare_local:
        ready, absent = admission.devices.ready(admission), admission.devices.absent()
        for name, entry in compare_local(config, final, ready, absent, admission.exchange).items():
            if "alone" in entry and "chosen" in fields.get("personal", {}).get(name, {}):
                fields["personal"][name]["alone"] = entry["alone"]
    else:
        run.alone.unlink(missing_ok=True)  # left from before a resume, so out of date
    run.update(**fields | {"status": "completed", "model_round": final.round})
