"""A host with a pretend GPU, whose workers run in the test's own process and need no torch.

A submission for it is plain Python. Its `custom_kernel` gets the case's spec, and returns either
the microseconds that the call takes or one of "wrong", "reused", "crash", "killed" and "hang".
Every problem looks like histogram_v2: a case reads `size` bytes, legal if that is a multiple of 16.
A timed call may also return (kernel µs, Python µs, the host's slowdown), to show the host's part.
A submission may call `stall()`, which returns only by the kit's cancelling the run. It may
define `launched(case)`, which names the kernel that a trace shows.
"""

import signal
import time
import traceback
from collections import deque
from concurrent.futures import CancelledError
from types import SimpleNamespace

from popcorn_kit.base.cuda.machine import GpuState, Machine
from popcorn_kit.cli import main
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import with_seed_step
from popcorn_kit.model.host import WorkerLostError
from popcorn_kit.model.host_time import HeldSample, HostLog, HostSample
from popcorn_kit.model.result import Environment, Launch, Span
from popcorn_kit.model.stats import SEED_STEP
from popcorn_kit.targets import resolve

GPU = "NVIDIA H100 80GB HBM3"
BASELINES_US = {"eager": 200.0, "compile": 100.0, "empty": 1.0, "read": 2.0, "copy": 3.0}
_FILE = "/fake/stage/submission.py"
_TIMED_SAMPLES = 3
_FILL_US, _PACE_US = 60, 14
_LOSSES = {
    "crash": ("ended", -signal.SIGSEGV),
    "killed": ("ended", -signal.SIGKILL),
    "hang": ("timeout",),
}


def returning(expression=10):
    """The text of a submission for the fake host. The expression may use `case`."""
    return f"def custom_kernel(case):\n    return {expression}\n"


class FakeHost:
    name = "a fake machine"

    def __init__(self):
        self.gpus = [GPU]  # a test may change these
        self.memory_bytes, self.used_bytes = 80 << 30, 0
        self.edge_cases, self.control_fault = {}, None
        self.torch, self.triton = "2.11", None
        self.libraries, self.peak_bytes_per_s = "", None
        self.workers, self.turns = [], []
        self.events_of = lambda turn: ()  # what a worker reports before it serves the request

    def connect(self, progress):
        pass

    def reset(self):
        pass

    def machine(self):
        tools = dict.fromkeys(("sanitizer", "ncu", "compiler", "ninja", "python_header"))
        tools["triton"] = self.triton
        gpus = tuple(self.gpus)
        return Machine(4, 64 << 30, "580", gpus, len(gpus), "13.0", cache="cache", **tools)

    def gpu_state(self, uuid):
        return GpuState(processes=0, throttles=0, clock_mhz=1980, used_bytes=self.used_bytes)

    def join_queue(self, uuid, label):
        return SimpleNamespace(wait=lambda seconds: (), close=lambda: None)

    def start(self, device, wrapper=(), cold=False, imports=()):
        self.workers.append(FakeWorker(self, device, cold))
        return self.workers[-1]


class FakeWorker:
    printed = ""

    def __init__(self, host, device, is_cold):
        self._host, self._device, self.is_cold = host, device, is_cold
        self.requests = []
        self.is_closed = False
        self._unanswered, self._loss = deque(), None
        self._events = deque()
        self._scope = {"__file__": _FILE}

    def put(self, files):
        self.source = files["submission.py"].decode()

    def send(self, request):
        if isinstance(request, p.InTurn):
            self._host.turns.append(request)
            self._events += self._host.events_of(request)
            request = request.request
        self.requests.append(request)
        if not isinstance(request, p.Prepare):
            self._unanswered.append(p.decode(p.encode(request)))

    def receive(self, timeout, checkpoint=lambda: None):
        def stall():
            while True:
                checkpoint()
                time.sleep(0.01)

        self._scope["stall"] = stall
        checkpoint()
        if self._events:
            return self._events.popleft()
        if self._loss:
            raise self._loss
        try:
            reply = self._answer(request := self._unanswered.popleft())
        except WorkerLostError as loss:
            self._loss, reply = loss, p.CallState(request.spec, is_running=True)
        except CancelledError:
            raise
        except Exception as error:
            reply = _fault(error)
        return p.decode(p.encode(reply))

    def is_alive(self):
        return not self.is_closed

    def close(self):
        self.is_closed = True

    def _answer(self, request):
        match request:
            case p.Open():
                edges = self._host.edge_cases
                contract = p.Contract(0, 0, "a multiple of 16", {"size": 16}, (), edges)
                return p.Opened(self._environment(), contract, 1, self._host.libraries)
            case p.Limited(inner) | p.Reusing(inner):
                return self._answer(inner)
            case p.Measure(spec):
                return p.Inspected((_case(spec),))
            case p.Inspect(specs):
                return p.Inspected(tuple(map(_case, specs)))
            case p.Describe(spec):
                features = {"data['size']": str(spec["size"])}
                return p.Described(("uint8[]", "int64[256]"), ("int64[256]",), (0, 0), features)
            case p.Load() if "known to be right" in self.source:
                return self._host.control_fault or p.Observation()
            case p.Load():
                exec(compile(self.source, _FILE, "exec"), self._scope)
                return p.Observation()
            case p.Release():
                return p.Observation()
            case p.CountKeptOutputs():
                return p.Observation(kept_outputs=3)
            case p.KeepOutputs(spec) if self._call(spec) == "reused":
                return p.Observation((p.Symptom("reused-output", "A later call overwrites it."),))
            case p.Time(spec, "submission", count):
                return self._timed(spec, count or _TIMED_SAMPLES)
            case p.Time(_, baseline):
                return p.Observation(samples_us=(BASELINES_US[baseline],) * _TIMED_SAMPLES)
            case p.Trace(spec):
                name = self._scope.get("launched", lambda case: "kernel")(spec)
                return p.Observation(launches=(Launch(name, 1, _kernel_us(self._call(spec))),))
            case p.Timeline(spec):
                spans = (Span("kernel", 1, self._call(spec)),)
                return p.Observation(timelines=(spans,), trace="{}")
        return _wrong() if self._call(request.spec) == "wrong" else p.Observation()

    def _environment(self):
        if self._device == "cpu" or not self._host.gpus:
            return Environment("cpu", "x86_64 CPU", "3.12", self._host.torch)
        index = int((self._device or "").partition(":")[2] or 0)
        name, memory = self._host.gpus[index], self._host.memory_bytes
        card = {"sm": 90, "peak_bytes_per_s": self._host.peak_bytes_per_s}
        return Environment("cuda", name, "3.12", self._host.torch, memory, f"gpu-{index}", **card)

    def _timed(self, spec, count):
        samples = [self._call(with_seed_step(spec, SEED_STEP * n)) for n in range(1, count + 1)]
        if "reused" in samples:
            return p.Observation((p.Symptom("evaluator-failed", "eval.py fails this case."),))
        if "wrong" in samples:
            return _wrong()
        if isinstance(samples[0], tuple):
            return _on_a_host(samples)
        return p.Observation(samples_us=tuple(map(float, samples)))

    def _call(self, spec):
        answer = self._scope["custom_kernel"](spec)
        if answer in _LOSSES:
            raise WorkerLostError(*_LOSSES[answer])
        return answer


def _kernel_us(answer):
    return answer[0] if isinstance(answer, tuple) else answer


def _on_a_host(calls):
    """The GPU waits for whatever part of a call's Python outlasts the L2 clear."""
    times = tuple(float(us + max(python * slow - _FILL_US, 0)) for us, python, slow in calls)
    host = tuple(
        HostSample(float(python * slow), float(_PACE_US * slow), python * slow > _FILL_US)
        for _, python, slow in calls
    )
    held = (HeldSample(float(calls[0][0]), is_late=False),)
    return p.Observation(samples_us=times, host=HostLog(host, held))


def _case(spec):
    size = spec["size"]
    return p.CaseInfo(spec, size > 0 and size % 16 == 0, size, written_bytes=2048, flops=size)


def _wrong():
    return p.Observation((p.Symptom("wrong-values", "The result differs from the reference."),))


def _fault(error):
    frames = traceback.extract_tb(error.__traceback__)
    return p.Fault(
        tuple(kind.__name__ for kind in type(error).__mro__),
        str(error),
        by_submission=True,
        frames=tuple(p.Frame(each.filename, each.lineno, each.name, "") for each in frames),
    )


if __name__ == "__main__":  # the kit on a fake host, for tests that send it signals
    resolve.LOCAL = FakeHost()
    main()
