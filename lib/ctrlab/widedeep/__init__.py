"""Wide&Deep on any store's columns.

model = WideDeep(Fields(store), seed=0)
fit(model, Batches(store.split("train"), 256))
score(model, store.split("test")).auc

`train` is the whole of `ctrlab train`: early stopping, checkpoints and ranks. `predict_log` is `ctrlab predict`, and a
`Scorer` scores raw rows in a service.
"""

from ctrlab.training import checkpoints as checkpoints  # these three were released as parts of this package
from ctrlab.training import metrics as metrics
from ctrlab.training import optimizers as optimizers
from ctrlab.training.metrics import Scores
from ctrlab.widedeep.learning import Learner, fit, predict, score, score_labels
from ctrlab.widedeep.model import Fields, WideDeep
from ctrlab.widedeep.predicting import predict_log
from ctrlab.widedeep.saved import load
from ctrlab.widedeep.scorer import Scorer
from ctrlab.widedeep.training import Settings, train

__all__ = [
    "Fields",
    "Learner",
    "Scorer",
    "Scores",
    "Settings",
    "WideDeep",
    "fit",
    "load",
    "predict",
    "predict_log",
    "score",
    "score_labels",
    "train",
]
