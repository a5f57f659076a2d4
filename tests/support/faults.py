"""Kills and freezes workers under load, and compares every ranking with an undisturbed one."""

import itertools
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from flyrank_protocol.client import connect
from support.pipeline import wait_for

WORKERS = "fetcher-1", "fetcher-2", "featurizer", "trainer", "ranker", "indexer"


def make_jobs(pictures, urls, texts):
    """Each gives a ranking, by a route through other workers."""

    def clicks(client, number):
        with client.open(texts[number], keep=False) as live:
            for item in range(number + 1, number + 4):
                live.tick(item)
                live.settled()
            live.cross(pictures[number])
            return live.settled()

    kinds = [
        lambda client, n: client.search(texts[n]),
        lambda client, n: client.search(like=[n + 1, n + 2], unlike=n + 9),
        lambda client, n: client.search(texts[n], like=pictures[n : n + 3]),
        lambda client, n: client.search(like=urls[n : n + 2], unlike=pictures[n]),
        clicks,
    ]
    return [(kind, number) for kind in kinds for number in range(len(texts))]


def disturb(server, jobs, faults, seed=0, clients=4):
    """Returns how many rankings were compared, and those that differed or failed."""
    chance, done, wrong, stop = random.Random(seed), [], [], threading.Event()
    client = connect(server.collection)

    def outcome(job):
        ranking = job[0](client, job[1])
        return ranking.settled, ranking.examples, list(ranking.results)

    def keep_asking(own):
        while not stop.is_set():
            try:
                if (found := outcome(job := own.choice(jobs))) != expected[job]:
                    wrong.append(found[:2])
            except Exception as error:
                wrong.append(error)
            done.append(job)

    expected = {job: outcome(job) for job in jobs}
    plan = list(itertools.product(WORKERS, [signal.SIGKILL, signal.SIGSTOP]))
    rounds = (chance.sample(plan, len(plan)) for _ in itertools.count())
    with client, ThreadPoolExecutor(clients) as threads:
        try:
            for number in range(clients):
                threads.submit(keep_asking, random.Random(number))
            for name, number in itertools.islice(itertools.chain.from_iterable(rounds), faults):
                goal = len(done) + chance.randint(clients + 1, 4 * clients)
                wait_for(lambda goal=goal: len(done) >= goal, "the load")
                (victim := server.worker(name)).send_signal(number)
                wait_for(
                    lambda n=name, v=victim: server.status()["workers"][n]["pid"] != v.pid, name
                )
        finally:
            stop.set()
    return len(done), wrong
