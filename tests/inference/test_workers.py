"""Workers end with their parent and leave nothing behind, take any model, and hold the deadline against a user's Op."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py

import answerkey as ak
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.killable import killably
from answerkey.inference.common.pickling import pickled, unpickled
from answerkey.inference.common.tasks import TaskPool
from answerkey.inference.common.workers import local_pool
from answerkey.inference.errors import BadInput, OutOfTime, Unsuited, WorkersDied
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.program import Program

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a worker's life to its parent's")
PARENT = """
import os, sys, time
from answerkey.inference.common.workers import local_pool

def work():
    os.write(1, f"{os.getpid()}{os.linesep}".encode())  # in one piece
    eval(sys.argv[1])

with local_pool(2) as pool:
    pool.submit(work), pool.submit(work)
    time.sleep(600)
"""


def command_line(pid):
    """Empty once the process has ended."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return " ".join(psutil.Process(pid).cmdline())
    return ""


def workers():
    return {child.pid for child in psutil.Process().children() if "popen_loky" in command_line(child.pid)}


def eventually(condition):
    return any(condition() or time.sleep(0.1) for _ in range(200))


@on_linux
@pytest.mark.parametrize("work", ["time.sleep(600)", "sum(range(10**13))"])  # the second holds the interpreter's lock
def test_workers_end_when_their_parent_is_killed(work):
    parent = subprocess.Popen([sys.executable, "-c", PARENT, work], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    with parent:
        try:
            pids = [int(parent.stdout.readline()) for _ in range(2)]
        finally:
            parent.kill()
    try:
        assert eventually(lambda: not any(map(command_line, pids)))
    finally:
        for pid in filter(command_line, pids):
            os.kill(pid, 9)


def test_a_job_that_was_never_read_leaves_no_thread():
    before = set(threading.enumerate())
    with local_pool(1) as pool:
        pool.submit(time.sleep, 600)
        unread = pool.submit(len, bytes(10**6))  # more than a pipe holds
        assert eventually(unread.running)
    assert eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.slow
def test_a_worker_gets_a_custom_density_and_a_local_operation():
    twice = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda x: np.asarray(2 * x))
    with pm.Model() as model:
        pm.CustomDist("y", twice(pm.Flat("x")), logp=lambda y, mu: -((y - mu) ** 2), observed=5.0)
    with local_pool(1) as pool:
        job = pool.submit(lambda x: unpickled(x).compile_logp(mode="FAST_COMPILE")({"x": 1.0}), pickled(model))
        assert job.result() == -9


def through(function):
    with pm.Model() as model:
        op = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda x: np.asarray(function(x)))
        pm.Normal("y", op(pm.Normal("x")), observed=[1.0, 1.0])
    return model


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("ask", [ak.reference, ak.loo])
def test_an_operation_that_never_returns_is_stopped(ask):
    before = set(threading.enumerate()), workers()
    with pytest.raises(ak.NoExactAnswer, match="time ran out"):
        ask(through(lambda x: x if abs(x) < 50 else sum(range(10**13))), seconds=6)
    assert eventually(lambda: set(threading.enumerate()) <= before[0] and workers() <= before[1])


@pytest.mark.slow
def test_an_operation_gives_the_same_answer_wherever_it_runs():
    lock = threading.Lock()  # which cannot be sent
    for function in (lambda x: x, lambda x: x + lock.locked()):
        assert float(ak.reference(through(function)).mean()["x"]) == pytest.approx(2 / 3)


def test_code_that_crashes_its_process_is_a_refusal():
    with Budget(0, 0).within(600).enforced("testing"):
        assert next(killably(lambda _: os.getpid(), "subject", [()])) != os.getpid()
        with pytest.raises(Unsuited, match="crashed"):
            next(killably(os._exit, 1, [()]))


def ample():
    return Budget(0, 0).within(600)


@pytest.mark.parametrize("where", [{}, {"threads": 2}, {"processes": 2}])
def test_a_map_keeps_its_order_and_raises_the_first_error(where):
    def slowly(seconds, text):
        time.sleep(seconds)
        return int(text), os.getpid()

    with TaskPool(**where) as pool:
        job = pool.given(slowly)
        numbers, pids = zip(*job.map([(0.3, "1"), (0, "2"), (0, "3")], ample(), "testing"))
        assert numbers == (1, 2, 3) and (os.getpid() in pids) == ("processes" not in where)
        with pytest.raises(ValueError, match="first"):
            job.map([(0.3, "first"), (0, "second")], ample(), "testing")


def test_what_cannot_be_sent_runs_here_unless_there_is_a_scheduler():
    lock = threading.Lock()
    with TaskPool(processes=1) as pool:
        assert pool.given(lambda: (lock.locked(), os.getpid())).map([()], ample(), "testing") == [(False, os.getpid())]
    with TaskPool("never reached") as pool, pytest.raises(BadInput):
        pool.given(lambda: lock.locked())


def test_a_lost_task_is_run_again_but_not_for_ever(tmp_path):
    def mortal(lives):
        with (tmp_path / "deaths").open("a") as file:
            died = file.tell()
            file.write("x")
        return died if died >= lives else os._exit(1)

    with TaskPool(processes=1) as pool:
        assert pool.given(mortal).map([(1,)], ample(), "testing") == [1]
        with pytest.raises(WorkersDied):
            pool.given(mortal).map([(99,)], ample(), "testing")


@on_linux
def test_the_deadline_ends_a_map_and_a_budget_travels():
    before = workers()
    with TaskPool(processes=1) as pool:
        assert 0 < pool.given(lambda budget: budget.left).map([(ample(),)], ample(), "testing")[0] <= 600
        with pytest.raises(OutOfTime):
            pool.given(time.sleep).map([(600,)], ample().within(0.1), "testing")
    assert eventually(lambda: workers() <= before)


def test_graphs_of_any_depth_are_pickled():
    ours, theirs = ex.leaf("x", ()), pt.dscalar("x")
    for _ in range(3000):
        ours, theirs = apply("add", ours, 1.0), pt.neg(theirs)
    ours, theirs, same = unpickled(pickled((ours, theirs, theirs.owner.inputs[0])))
    assert Program([ours]).over({"x": np.array([0.5])}, 1)[0] == 3000.5
    assert theirs.owner.inputs[0] is same and theirs.owner.outputs[0] is theirs
