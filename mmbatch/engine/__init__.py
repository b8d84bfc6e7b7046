"""What mmbatch adds to a Runner: a quick start, resuming, the record of its data, results, and the work folder."""

from __future__ import annotations

from ._record import Record, read_checkpoint, read_record
from ._results import ResultsHook
from ._resuming import FastResumeHook, MissedSwitchHook, ReseedHook
from ._start import FOLDER_RUNNER, prepare_cpu_ranks, prepare_test, prepare_training, without_saving_config
from ._start_up import quick_start
from ._weights import Misfit, load_weights, weights_in
from ._work_folder import find_run, newest_checkpoint

__all__ = ['FastResumeHook']
