"""Choosing a run's best checkpoint."""

import math

from gambol.errors import log
from gambol.runs.checkpoint import Checkpoint, read_checkpoint
from gambol.runs.folder import RunFolder
from gambol.runs.job import Evaluation, Job
from gambol.storage import DamagedFileError


class BestCheckpoint:
    """Keeps the model with the highest score in an evaluation: in memory, and in the run's folder if there is one."""

    def __init__(self, job: Job, folder: RunFolder | None) -> None:
        self.checkpoint: Checkpoint | None = None
        self._score = -math.inf
        self._job = job
        self._folder = folder
        if folder is not None and folder.best.exists():
            self._read(folder)

    def consider(self, evaluation: Evaluation) -> None:
        """Keep the job's evaluated model if none has scored higher."""
        job = self._job
        wins_tie = job.ties_replace_best and evaluation.score == self._score
        if not (evaluation.score > self._score or wins_tie):
            return
        self._score = evaluation.score
        step, model = evaluation.earlier_model or (job.step, job.model_state())
        self.checkpoint = Checkpoint(job.header, step, model | evaluation.components)
        if self._folder is not None:
            self._folder.write_best(self.checkpoint)

    def _read(self, folder: RunFolder) -> None:
        """Take the score from the file itself, which may be newer than the checkpoint that the run resumes."""
        try:
            stored = read_checkpoint(folder.best)
        except DamagedFileError as error:
            log.warning(f"{error}. The next evaluation will replace it.")
            return
        score = self._job.stored_score(stored)
        if score is not None:
            self._score = score
            self.checkpoint = stored
