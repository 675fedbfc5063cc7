"""A session's acknowledgements and a scheduler, joined by queues that are read at random."""

import errno
import random
from collections import Counter, defaultdict, deque

import pytest

from ray_trackers.common import limits
from ray_trackers.journal.destination import Destination
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.client.acknowledgements import Acknowledgements
from ray_trackers.pipeline.supervisor.scheduler import Pool, Scheduler

DESTINATION = Destination("kind", "description", {})


class Process:
    """Keeps a logging process's side of the protocol, one small step at a time."""

    def __init__(self, world, ready):
        self.world, self.ready, self.inbox = world, ready, deque()
        self.written, self.making_way = 0, False

    def send(self, message):
        self.inbox.append(message)

    def wants_cpu(self, *, or_disk):
        if self.world.waits_for == "cpu, mostly":
            return round(self.world.now / 0.05) % 7 > 0
        return self.world.waits_for == "cpu" or (or_disk and self.world.waits_for == "disk")

    def kill(self):
        del self.world.processes[self.ready.directory]

    def step(self):
        world, directory = self.world, self.ready.directory
        if self.inbox and world.dice.random() < 0.6:
            message = self.inbox.popleft()
            self.making_way |= isinstance(message, messages.MakeWay)
            self.ready = message if isinstance(message, messages.Ready) else self.ready
        elif world.delivered[directory] < world.journalled[directory]:
            world.delivered[directory] += 1
            self.report(messages.MadeProgress())
            if self.making_way:
                self.report(messages.Yielded(failing=False))
        elif self.written < self.ready.ticket:
            self.written = self.ready.ticket
            if self.ready.live or not self.ready.fresh:
                self.report(messages.Written(directory, self.written, whole=True))
        elif self.making_way or not self.ready.live:
            self.report(messages.Done(directory, self.written, whole=True))

    def report(self, message):
        if isinstance(message, messages.Done | messages.Yielded):
            self.kill()
        self.world.scheduler.on_report(self.ready.directory, message)


class World:
    def __init__(self, seed=0, cap=2):
        self.dice, self.cap, self.now = random.Random(seed), cap, 0.0
        self.journalled, self.delivered = defaultdict(int), defaultdict(int)
        self.launches, self.warnings, self.waits_for = [], [], "tracker"
        self.acks = Acknowledgements(lambda message: self.down.append(message))
        self.new_supervisor()

    def new_supervisor(self):
        self.down, self.up, self.processes = deque(), deque(), {}
        setup = messages.Configure([(DESTINATION, b"")], self.cap, {}, "/", 0.0)
        self.pool = Pool(lambda: self.now)
        self.scheduler = Scheduler(setup, self.launch, self.up.append, self.pool)
        self.acks.repeat_all()

    def launch(self, begin):
        ready = begin.ready
        assert ready.directory not in self.processes
        assert len(self.processes) < self.cap
        assert not ready.fresh or ready.directory not in self.launches
        self.launches.append(ready.directory)
        self.processes[ready.directory] = Process(self, ready)
        return self.processes[ready.directory]

    def announce(self, directory, *, live, ended=False):
        is_new = not self.journalled[directory]
        self.journalled[directory] += 1
        self.acks.announce(messages.Ready(directory, 0, live, is_new), ended=ended)

    def crash(self, directory):
        self.processes[directory].kill()
        self.scheduler.on_crash(directory, "exit code -9")

    def step(self):
        action = self.dice.randrange(4)
        if action == 0 and self.down:
            self.scheduler.on_message(self.down.popleft())
        elif action == 1:
            while self.up and self.dice.random() < 0.8:
                match message := self.up.popleft():
                    case messages.Written() | messages.Done():
                        self.acks.on_ack(message)
                    case messages.Warn():
                        self.warnings.append(message.text)
        elif action == 2 and self.processes:
            self.dice.choice(list(self.processes.values())).step()
        elif action == 3:
            self.now += 0.1
            self.pool.tick()

    def run_until(self, condition):
        for _ in range(20_000):
            if condition():
                return
            self.step()
        raise AssertionError("it never came to that")


@pytest.mark.parametrize("seed", range(40))
def test_in_any_order_of_messages_and_deaths_all_is_delivered_and_no_flush_lies(seed):
    world = World(seed, cap=1 + seed % 3)
    dice, live, flushes = world.dice, set(), []
    for _ in range(150):
        directory, roll = dice.choice("abcde"), dice.random()
        if directory not in live:
            world.announce(directory, live=True)
            live.add(directory)
        elif roll < 0.2:
            world.announce(directory, live=False, ended=roll < 0.1)
            live.remove(directory)
        elif roll < 0.9:
            world.journalled[directory] += 1
            ticket = world.acks.repeat(directory)
            flushes.append((directory, ticket, world.journalled[directory]))
        elif roll < 0.92:
            world.new_supervisor()
        elif directory in world.processes:
            world.crash(directory)
        for _ in range(dice.randrange(30)):
            world.step()
            for name, ticket, count in flushes[-10:]:
                assert not world.acks.ack_for(name, ticket) or world.delivered[name] >= count
            assert not world.acks.is_done or world.delivered == world.journalled

    for directory in "abcde":
        world.announce(directory, live=False, ended=True)
    world.run_until(lambda: world.acks.is_done and not world.down)
    assert world.delivered == world.journalled
    assert (world.scheduler.directories, world.processes) == ([], {})
    assert all(world.acks.ack_for(name, ticket) for name, ticket, _ in flushes)


def test_live_runs_take_turns_in_order():
    world = World(cap=1)
    for directory in "abc":
        world.announce(directory, live=True)
    world.run_until(lambda: len(world.launches) == 3)
    assert (world.launches, world.now > 2 * limits.TURN_SECONDS) == (["a", "b", "c"], True)


@pytest.mark.parametrize("makes_progress", [True, False])
def test_one_that_makes_way_is_killed_only_if_nothing_is_accepted(makes_progress):
    world = World(cap=1)
    for directory in "ab":
        world.scheduler.on_message(messages.Ready(directory, 1, live=True))
    for _ in range(int(limits.STALL_SECONDS) + 5):
        world.now += 1
        world.pool.tick()
        if makes_progress:
            world.processes["a"].report(messages.MadeProgress())
    assert list(world.processes) == ["a" if makes_progress else "b"]


def test_a_crash_loop_ends_the_run_and_fails_its_flush():
    world = World()
    world.announce("a", live=False, ended=True)
    for _ in range(limits.MAX_CRASHES):
        world.run_until(lambda: world.processes)
        world.crash("a")
    world.run_until(lambda: world.acks.is_done)
    assert (len(world.launches), world.acks.ack_for("a", 1)) == (limits.MAX_CRASHES, False)
    assert ["not started again" in text for text in world.warnings] == [False, True]


def test_a_sink_that_stopped_fails_the_flushes_of_later_processes_too():
    world = World()
    world.announce("a", live=True)
    world.run_until(lambda: world.processes)
    world.processes["a"].report(messages.Stopped("another sink"))
    world.crash("a")
    ticket = world.acks.repeat("a")
    world.run_until(lambda: world.acks.ack_for("a", ticket) is not None)
    assert world.acks.ack_for("a", ticket) is False


def test_runs_whose_writer_died_are_ended_without_word_from_it():
    world = World(cap=1)
    for directory in "ab":
        world.announce(directory, live=True)
    world.run_until(lambda: not world.down)
    world.journalled["a"] += 5
    for directory in world.scheduler.directories:
        world.scheduler.recheck(directory, ended=True)
    world.run_until(lambda: not world.scheduler.has_work)
    assert world.delivered == world.journalled


def test_every_running_trial_gets_a_process_but_a_backlog_only_a_few():
    world = World(cap=80)
    for number in range(200):
        world.scheduler.on_message(messages.Ready(f"ended {number}", 1, live=False))
    for number in range(64):
        world.scheduler.on_message(messages.Ready(f"running {number}", 1, live=True))
    for _ in range(200):  # The tracker is down, so a process leaves only when it is told to.
        world.now += 0.25
        world.pool.tick()
        kinds = Counter(directory.split()[0] for directory in world.processes)
        assert (kinds["running"], kinds["ended"] <= 16) == (64, True)
        for process in list(world.processes.values()):
            if messages.MakeWay() in process.inbox:
                process.report(messages.Yielded(failing=True))
    assert len(set(world.launches)) > 64 + 100


def most_processes_for_a_backlog(seconds_each, waits_for):
    world, most, began = World(cap=80), 0, {}
    world.waits_for = waits_for
    for number in range(100):
        world.scheduler.on_message(messages.Ready(str(number), 1, live=False))
    while world.scheduler.has_work:
        world.now += 0.05
        world.pool.tick()
        most = max(most, len(world.processes))
        for directory, process in list(world.processes.items()):
            if world.now >= began.setdefault(directory, world.now) + seconds_each:
                process.report(messages.Done(directory, 1))
    return most


def test_a_backlog_gets_more_processes_only_while_they_wait_for_the_destination():
    assert most_processes_for_a_backlog(0.1, "tracker") == 1
    assert most_processes_for_a_backlog(1.5, "cpu") == 1
    assert most_processes_for_a_backlog(1.5, "cpu, mostly") == 1
    assert most_processes_for_a_backlog(1.5, "disk") == 1
    assert most_processes_for_a_backlog(1.5, "tracker") >= 5
    assert most_processes_for_a_backlog(10, "tracker") == 16
    assert most_processes_for_a_backlog(60, "disk") >= 10  # A mount that hangs.


def test_behind_a_backlog_a_new_trial_outwaits_a_pause_of_tunes_and_then_gets_its_process():
    world = World(cap=80)
    world.waits_for = "cpu"
    for directory in ("ended", "ended too"):
        world.scheduler.on_message(messages.Ready(directory, 1, live=False, fresh=True))
    world.scheduler.on_message(messages.Ready("new", 1, live=True, fresh=True))
    for now, launches in [(1.5, ["ended"]), (2.1, ["ended", "new"])]:
        world.now = now
        world.pool.tick()
        assert world.launches == launches


def test_a_trial_that_ends_at_once_has_no_process_before_that():
    world = World(cap=80)
    for directory in ("first", "short", "long"):
        world.scheduler.on_message(messages.Ready(directory, 1, live=True, fresh=True))
    world.run_until(lambda: world.now > 0.5)
    assert world.launches == ["first"]
    world.scheduler.on_message(messages.Ready("short", 2, live=False))
    world.run_until(lambda: world.now > 0.8)
    assert world.launches == ["first", "short"]
    world.run_until(lambda: world.now > 1.2)
    assert world.launches == ["first", "short", "long"]


SHORTAGES = [
    *(OSError(code, "") for code in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)),
    RuntimeError("can't start new thread"),
]


class CrowdedWorld(World):
    """Its machine has `room` for so many processes, which the sessions of `neighbours` share."""

    def __init__(self, seed, neighbours):
        super().__init__(seed, cap=80)
        self.room, self.neighbours = 0, neighbours
        neighbours.append(self)

    def launch(self, begin):
        running = sum(len(world.processes) for world in self.neighbours)
        if running >= self.room:
            raise self.dice.choice(SHORTAGES + [EOFError()] * bool(running))
        return super().launch(begin)


@pytest.mark.parametrize("seed", range(8))
def test_the_sessions_of_a_crowded_machine_take_turns_and_nothing_counts_as_a_crash(seed):
    worlds, dice = [], random.Random(seed)
    first = CrowdedWorld(seed, worlds)
    for number in range(5):
        world = CrowdedWorld(100 * seed + number, worlds)
        world.pool, setup = first.pool, messages.Configure([(DESTINATION, b"")], 80, {}, "/", 0.0)
        world.scheduler = Scheduler(setup, world.launch, world.up.append, world.pool)
    for world in worlds:
        for directory in "ab":
            world.announce(directory, live=True)  # So no process leaves unless it is told to.

    def step():
        (world := dice.choice(worlds)).step()
        if world.processes and dice.random() < 0.01:
            (process := dice.choice(list(world.processes.values()))).kill()
            world.scheduler.on_report(process.ready.directory, messages.OutOfResources("threads"))

    while first.now < 30:
        step()
    for world in worlds:
        world.room = 1 + seed % 4
    while not all(world.acks.is_delivered(name) for world in worlds for name in "ab"):
        assert first.now < 120
        step()
    for world in worlds:
        assert world.delivered == world.journalled
        assert ["no logging process can run" in text for text in world.warnings] == [True]


def test_every_run_gets_a_process_again_once_a_shortage_has_passed():
    world = CrowdedWorld(0, [])
    world.room = 1
    for directory in "abc":
        world.announce(directory, live=True)
    world.run_until(lambda: len(world.launches) == 3)
    world.room = 3
    world.run_until(lambda: world.now > 15)
    for directory in "abc":
        world.acks.repeat(directory)
    world.run_until(lambda: world.now > 17)
    assert (len(world.processes), world.warnings) == (3, [])


def test_a_fork_server_that_never_forks_is_a_crash():
    class Broken(World):
        def launch(self, begin):
            raise EOFError

    (world := Broken()).announce("a", live=False, ended=True)
    world.run_until(lambda: world.acks.is_done)
    assert "not started again" in world.warnings[-1]


def test_each_run_has_its_own_beat_and_one_that_was_quiet_waits_for_none():
    now = 100.0
    acks = Acknowledgements(lambda message: None, lambda: now)

    def due():
        return [directory for directory in "ab" if acks.is_due(directory)]

    for directory in "ab":
        acks.announce(messages.Ready(directory, 0, True, True), ended=False)
        assert not acks.is_due(directory)
        now += limits.BATCH_SECONDS / 2
    assert due() == ["a"]
    acks.repeat("a")
    now += limits.BATCH_SECONDS / 2
    assert due() == ["b"]
    now += 60
    assert due() == ["a", "b"]
