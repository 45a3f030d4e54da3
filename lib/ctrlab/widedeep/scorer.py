"""A run's model and its encoder together, which score raw rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.loading.dense import signed_log
from ctrlab.store import Store
from ctrlab.util.files import PathLike
from ctrlab.widedeep.learning import probabilities_of, require_finite
from ctrlab.widedeep.saved import load_with_encoder


class Scorer:
    """The best model of the run in a folder. Many threads may call it at once.

    A run that was saved without its encoder needs the `store` that it was trained on.
    """

    def __init__(self, run: PathLike, store: Store | PathLike | None = None) -> None:
        self.model, self.encoder = load_with_encoder(run, store)
        self.label_names = list(self.model.fields.schema.labels or self.encoder.label_names[:1])
        self._encode_features = self.encoder.of_features()

    def __call__(self, rows: Any) -> NDArray[np.float32]:
        """Each row's probability of a click, or [rows, labels] for several.

        It takes whatever an `Encoder` does, and passes over the labels, the weight and the time.
        """
        batch = self._encode_features(rows)
        batch = batch._replace(dense=np.require(batch.dense, np.float32, ["C", "W"]))
        signed_log(batch.dense.reshape(-1))
        probabilities = probabilities_of(self.model, batch)
        require_finite(probabilities)
        return probabilities.squeeze(1).numpy()
