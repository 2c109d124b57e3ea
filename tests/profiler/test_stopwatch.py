from edgewise.profiler.recording import stopwatch

MS = 10**6


class Machine:
    """A host, and a GPU whose clock has another zero."""

    def __init__(self):
        self.now = self.busy_until = 0

    def launch(self, ns):
        self.now += MS // 100
        self.busy_until = max(self.now, self.busy_until) + ns
        return Event(self, self.busy_until)


class Event:
    def __init__(self, machine, at):
        self.machine, self.at = machine, at

    def query(self):
        return self.machine.now >= self.at

    def synchronize(self):
        self.machine.now = max(self.machine.now, self.at)

    def elapsed_time(self, later):
        return (later.at - self.at) / MS


def test_steps_take_as_long_as_the_gpu_does_and_the_host_runs_ahead(monkeypatch):
    machine, watch, clock, times = Machine(), stopwatch.Stopwatch(), stopwatch.DeviceClock(), []
    monkeypatch.setattr(stopwatch, "perf_counter_ns", lambda: machine.now)
    work = [5 * MS, 5 * MS, 40 * MS, 2 * MS, 5 * MS]
    for ns in work:
        watch.begin()
        watch.end("", clock.moment(machine.launch(ns)))
        times += [time for _, time in watch.finished(wait=False)]
    assert (len(times), machine.now // MS) == (1, 5)
    times += [time for _, time in watch.finished(wait=True)]
    assert [round(time / MS) * MS for time in times] == work
