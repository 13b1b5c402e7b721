"""Every function as a job. A front end calls `prepare`, then `start`, and only delivers rows."""

from collections.abc import Mapping

from duckreg.columns.names import Names
from duckreg.columns.types import Column, Kind
from duckreg.jobs.absorbing import AbsorbingJob
from duckreg.jobs.apply import PredictJob, WaldTestJob
from duckreg.jobs.base import Job, Task
from duckreg.jobs.fit import TABLES, FitJob, MomentsJob, TextTargetJob
from duckreg.jobs.judge import ImportanceJob, ScoreJob
from duckreg.jobs.reweighted import ReweightedJob
from duckreg.jobs.rolling import RollingJob
from duckreg.jobs.targets import TargetsJob
from duckreg.models.stored import StoredModel
from duckreg.request.parse import Request
from duckreg.runtime import Runtime

__all__ = ["JOBS", "Job", "Task", "prepare", "start"]

JOBS: dict[str, type[Job]] = {
    **dict.fromkeys(TABLES, FitJob),
    "moments": MomentsJob,
    "rolling": RollingJob,
    "predict": PredictJob,
    "score": ScoreJob,
    "importance": ImportanceJob,
    "test": WaldTestJob,
}


def prepare(request: Request, names: Names, model: StoredModel | None = None) -> Task:
    return JOBS[request.function.job].prepare(request, names, model)


def start(task: Task, columns: Mapping[str, Column], runtime: Runtime) -> Job:
    """`columns` has the types of those that the task reads."""
    if task.request.targets and task.model is None:
        return TargetsJob(task, columns, runtime, _start_one)
    return _start_one(task, columns, runtime)


def _start_one(task: Task, columns: Mapping[str, Column], runtime: Runtime) -> Job:
    options = task.request.options
    target = columns.get(str(options.target)) if task.model is None else None
    if target is not None and target.kind == Kind.TEXT and options.family != "binomial":
        return TextTargetJob(task, columns, runtime)
    if task.model is None and options.absorb:
        return AbsorbingJob(task, columns, runtime)
    if task.model is None and task.request.reweights:
        return ReweightedJob(task, columns, runtime)
    return JOBS[task.request.function.job](task, columns, runtime)
