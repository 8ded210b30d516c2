"""A limit on processor time, so that a few slow models cannot take a sweep's hours."""

import signal
from contextlib import contextmanager


class OutOfPatience(BaseException):
    pass


@contextmanager
def patience(seconds):
    def stop(*_):
        raise OutOfPatience

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
