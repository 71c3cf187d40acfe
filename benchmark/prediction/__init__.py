"""Using a trained run: on new slides, and on other cohorts."""

from benchmark.prediction.slides import Prediction, predict

__all__ = ["Prediction", "predict"]
