"""What a run keeps: the record of its data, weights that fit its model, and the files in its work folder."""

from __future__ import annotations

from ._record import Record, read_checkpoint, read_record
from ._start import FOLDER_RUNNER, prepare_test, prepare_training, without_saving_config
from ._weights import Misfit, load_weights, weights_in
from ._work_folder import checkpoint_folder, step_of

__all__: list[str] = []
