"""Interrupts a loop of calls again and again, and then checks that the client still works.

Usage: interrupted_loop.py MOMENTS ADDRESS... With the moments "random", 200 real signals arrive.
With "locks", KeyboardInterrupt is raised at each place in turn where this thread has just taken a
lock, or is about to let go of one. It prints how many interrupts there were.
"""

import gc
import itertools
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import gradwire as gw

x = gw.column("x")
DENSITY = gw.exp(-0.5 * (x - gw.parameter("mean", 0)) ** 2)
EVENTS = np.random.default_rng(1).normal(0.3, 1, 1000)
STREAMED = np.ones(200_000)  # Too many for one message.


def tasks_of(client):
    """One for each shape of call. Each returns the mean of EVENTS."""
    kernel, nll = client.compile(x), client.likelihood(DENSITY, client.upload({"x": EVENTS}))

    def upload():
        with client.upload({"x": STREAMED}) as data:
            return kernel.sum(data).value / len(STREAMED) * EVENTS.mean()

    return [
        lambda: gw.fit(nll).values["mean"],
        lambda: gw.fit_many(nll, starts=[[0], [1]]).results[1].values["mean"],
        lambda: kernel.evaluate({"x": EVENTS}).values.mean(),
        upload,
    ]


def check(tasks):
    for task in tasks:
        assert abs(task() - EVENTS.mean()) < 1e-4


def at_random(tasks):
    signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    for count in range(200):
        try:
            # It repeats, since Python drops an interrupt that comes during a finaliser.
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-3), 0.5)
            while True:
                check([tasks[count % len(tasks)]])
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return count + 1


def interrupt_at_lock(task, place):
    """Returns whether the task got so far."""
    places = itertools.count()

    def watch(frame, event, function):
        taken = event == "c_return" and function.__name__ in ("acquire", "__enter__")
        leaving = event == "call" and frame.f_code is threading.Condition.__exit__.__code__
        if (taken or leaving) and next(places) == place:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        task()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(places) > place


def at_locks(tasks):
    count = 0
    for task in tasks:
        for place in itertools.count():
            if not interrupt_at_lock(task, place):
                break
            count += 1
    return count


def main(moments, *addresses):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with gw.connect(addresses if addresses[1:] else addresses[0]) as client:
        tasks = tasks_of(client)
        check(tasks)
        count = {"random": at_random, "locks": at_locks}[moments](tasks)
        check(tasks)
        with ThreadPoolExecutor() as pool:  # A lock that this thread kept would stop only others.
            pool.submit(check, tasks).result()
    gc.collect()
    while threading.active_count() > 2:  # This one, and the one that opens calls.
        time.sleep(0.01)
    print(count)


if __name__ == "__main__":
    main(*sys.argv[1:])
