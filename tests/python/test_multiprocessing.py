"""rankrun.multiprocessing: what arrives through queues, pipes, pools and arguments, and what stays as it was."""

import gc
import multiprocessing
import operator
import os
import pickle
import queue
import signal
import socket
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import connection

import numpy as np
import pytest
import torch
from torch import nn

import rankrun
from programs import workers
from programs.workers import LARGE, mapping_of, sample
from rankrun._multiprocessing import buffers
from support import HANG_TIMEOUT_S, START_METHODS

FORK = rankrun.multiprocessing.get_context("fork")


@pytest.fixture(autouse=True)
def one_thread():
    """After a fork, OpenMP would wait for ever for threads that the parent had."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


@pytest.fixture(params=START_METHODS)
def context(request):
    multiprocessing.set_forkserver_preload(["torch"])
    return rankrun.multiprocessing.get_context(request.param)


@pytest.fixture
def call_in_child():
    ours, theirs = FORK.Pipe()
    child = FORK.Process(target=workers.serve, args=(theirs, theirs))
    child.start()
    theirs.close()
    yield lambda *request: ours.send(request) or ours.recv()
    ours.send(None)
    child.join()


def through_pipe(item):
    reader, writer = FORK.Pipe(duplex=False)
    with reader, ThreadPoolExecutor(1) as sender:
        sending = sender.submit(writer.send, item)
        sending.add_done_callback(lambda _: writer.close())
        try:
            return reader.recv()
        finally:
            sending.result()


def values_of(items):
    """The one value that each is full of."""
    return [np.unique(np.asarray(item)).item() for item in items]


def finish(process, status=0):
    process.join(HANG_TIMEOUT_S)
    assert process.exitcode == status


def wait_until(condition):
    deadline = time.monotonic() + HANG_TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def settle():
    """Earlier tests' idle buffers and dropped queues would otherwise be freed while descriptors are being counted."""
    gc.collect()
    wait_until(lambda: not buffers._pool._buffers)
    for thread in threading.enumerate():
        if thread.name in ("QueueFeederThread", "rankrun-buffers"):
            thread.join(1)  # that of a queue which is still in use stays, and closes nothing


@pytest.mark.parametrize("kind", ["Queue", "SimpleQueue", "JoinableQueue"])
def test_the_receiver_gets_the_values_as_of_the_put_and_the_senders_are_untouched(context, kind):
    there, back, sent = getattr(context, kind)(), getattr(context, kind)(), sample(1.0)
    address = sent[2].data_ptr()
    child = context.Process(target=workers.relay, args=(there, back))
    child.start()
    there.put(sent)
    for each in sent:
        each[:] = 7
    assert values_of(back.get()) == [2] * 4
    assert values_of(sent) == [7] * 4 and sent[2].data_ptr() == address and not sent[2].is_shared()
    getattr(there, "join", int)()
    finish(child)


@pytest.mark.parametrize("is_killed", [False, True], ids=["exited", "killed"])
def test_items_arrive_after_their_sender_has_gone(context, is_killed):
    items = context.Queue()
    child = context.Process(target=workers.put_samples, args=(items, 40, is_killed))
    child.start()
    finish(child, -signal.SIGKILL if is_killed else 0)
    kept = [items.get() for _ in range(40)]
    assert [values_of(item) for item in kept] == [[number] * 4 for number in range(40)]


def test_arguments_are_private_unless_they_were_shared_and_readonly_ones_are_not_copied(context):
    private, by_torch = sample(1.0), torch.ones(2).share_memory_()
    shared, readonly = (rankrun.Bundle({"x": torch.ones(2)}, policy).torch()["x"] for policy in ("shared", "readonly"))
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=workers.report_arguments, args=(writer, private, shared, by_torch, readonly))
    child.start()
    assert connection.wait([reader, child.sentinel], HANG_TIMEOUT_S)
    changed, inode = reader.recv()
    finish(child)
    assert (values_of(changed), values_of(private)) == ([2] * 4, [1] * 4)
    assert values_of([shared, by_torch]) == [2, 2]
    assert inode == mapping_of(readonly)[1]


def test_pools_and_executors_leave_the_callers_tensors_alone(context):
    sent = sample(1.0)
    with context.Pool(1) as pool:
        assert [values_of(each) for each in pool.starmap(workers.increment, [sent, sent], 1)] == [[2] * 4] * 2
        with pytest.raises(ZeroDivisionError):
            pool.apply(divmod, (1, 0))
    with ProcessPoolExecutor(1, mp_context=context) as executor:
        assert values_of(executor.submit(workers.increment, *sent).result()) == [2] * 4
        with pytest.raises((pickle.PicklingError, AttributeError), match="local object"):
            executor.submit(print, sent, lambda: None).result()
        assert executor.submit(abs, -1).result() == 1
    assert values_of(sent) == [1] * 4 and not sent[0].is_shared()


def test_an_executor_with_a_standard_context_is_as_it_was():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as executor:
        assert type(executor._call_queue).__module__ == "concurrent.futures.process"


def test_shared_memory_stays_shared_there_and_back_and_is_attached_once(call_in_child):
    bundle = rankrun.Bundle({"tensor": torch.ones(4, 4), "array": np.ones(3)}, "shared")
    shared = [bundle["tensor"].torch()[:, 1], bundle["array"].numpy(), torch.ones(2).share_memory_()]
    returned = [call_in_child(workers.increment, *shared)]
    settle()
    fd_count = workers.count_fds()
    returned += [call_in_child(workers.increment, *returned[0]) for _ in range(9)]
    assert values_of(shared) == values_of(returned[0]) == [11] * 3
    assert bundle["tensor"].torch()[0].tolist() == [1, 11, 1, 1]
    assert workers.count_fds() == fd_count and returned[0][0].is_shared() and returned[0][2].is_shared()


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_a_shared_module_with_more_tensors_than_a_message_has_descriptors(strategy):
    torch.multiprocessing.set_sharing_strategy(strategy)
    try:
        model = nn.ParameterList(torch.ones(1) for _ in range(300)).share_memory()
        for parameter in through_pipe(model):
            parameter.data += 1
    finally:
        torch.multiprocessing.set_sharing_strategy("file_descriptor")
    assert sum(model).item() == 600


def test_a_large_readonly_view_is_lent_and_a_small_one_copied_and_both_are_the_receivers_own():
    readonly = rankrun.Bundle({"x": torch.ones(2, LARGE)}, "readonly").torch()["x"]
    large, small = through_pipe(readonly[1]), through_pipe(readonly[1, :9])
    assert (mapping_of(large), mapping_of(small)[1]) == (("rw-p", mapping_of(readonly)[1]), 0)
    assert values_of([*workers.increment(large, small), readonly, through_pipe(readonly)]) == [2, 2, 1, 1]


class Marked(torch.Tensor):
    pass


def with_attribute():
    tensor = torch.ones(2)
    tensor.unit = "m"
    return tensor


TENSORS = {
    "scalar": lambda: torch.tensor(3),
    "empty": lambda: torch.ones(0, 3),
    "empty slice": lambda: torch.ones(4)[2:2],
    "transposed": lambda: torch.arange(6).view(2, 3).T,
    "expanded": lambda: torch.arange(3).expand(5, 3),
    "channels last": lambda: torch.rand(2, 3, 4, 4).to(memory_format=torch.channels_last),
    "bfloat16": lambda: torch.rand(3).bfloat16(),
    "float8": lambda: torch.rand(3).to(torch.float8_e4m3fn),
    "conjugate": lambda: torch.tensor([1j]).conj(),
    "unaligned": lambda: torch.frombuffer(bytearray(range(9)), dtype=torch.int32, offset=1),
    "mapped file": lambda: torch.from_file(__file__, size=4, dtype=torch.uint8),
    "requires grad": lambda: torch.ones(2, requires_grad=True),
    "parameter": lambda: nn.Parameter(torch.ones(2)),
    "subclass": lambda: torch.ones(2).as_subclass(Marked),
    "attribute": with_attribute,
    "sparse": lambda: torch.eye(3).to_sparse(),
    "meta": lambda: torch.ones(2, device="meta"),
}


@pytest.mark.parametrize("kind", TENSORS)
def test_a_tensor_keeps_all_that_there_is_to_it(kind):
    def description(tensor):
        strides = None if tensor.is_sparse else tensor.stride()
        return type(tensor), repr(tensor), tensor.dtype, tensor.shape, strides, tensor.requires_grad, vars(tensor)

    sent = TENSORS[kind]()
    assert description(through_pipe(sent)) == description(sent)


ARRAYS = {
    "reversed": np.arange(12).reshape(3, 4)[::-1, ::2],
    "fortran": np.ones((2, 3), order="F"),
    "records": np.array([(1, 2.0)], dtype=[("a", ">i2"), ("b", "f8")]),
    "text": np.array(["a", "bc"]),
    "objects": np.array([None, {}]),
    "masked": np.ma.array([1, 2], mask=[0, 1]),
    "empty": np.ones((0, 2)),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_an_array_keeps_its_values_and_is_writable(kind):
    received = through_pipe(ARRAYS[kind])
    assert (repr(received), received.dtype, received.flags.writeable) == (repr(ARRAYS[kind]), ARRAYS[kind].dtype, True)


@pytest.mark.parametrize("length", [8, LARGE])
def test_views_of_one_memory_arrive_so(length):
    tensor = torch.zeros(length)
    whole, again, tail = through_pipe((tensor, tensor, tensor[3:]))
    whole[3] = 5
    assert again is whole and tail[0] == 5 and tensor[3] == 0


@pytest.mark.parametrize("length", [8, LARGE])
def test_private_arrays_arrive_apart_and_dense_as_pickle_has_them(length):
    row = np.zeros(3 * length)
    sent = [row[length : 2 * length], row[:length], row[length + 1 :], row, np.broadcast_to(row, (2, 3 * length))]
    received = through_pipe(sent)
    for array in received[:-1]:
        array += 1
    received[-1][0] += 1
    assert values_of([*received[:-1], *received[-1]]) == [1, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("length", [8, LARGE])
def test_a_readonly_array_stays_so(length):
    assert not through_pipe(rankrun.Bundle({"x": np.ones(length)}, "readonly").numpy()["x"]).flags.writeable


def test_a_tensor_that_has_lost_its_memory_does_not_crash_the_sender():
    freed, shrunk = torch.ones(LARGE), torch.ones(LARGE)
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(4)
    assert through_pipe(freed).shape == freed.shape
    with pytest.raises(RuntimeError, match="not resizable"):
        through_pipe(shrunk)


def test_a_queue_takes_as_many_plain_items_as_the_standard_one_before_it_is_read():
    items = FORK.SimpleQueue()
    child = FORK.Process(target=lambda: [items.put(number) for number in range(2000)])
    child.start()
    finish(child)
    assert [items.get() for _ in range(2000)] == list(range(2000))


def test_several_producers_and_consumers_lose_and_mix_nothing():
    items, answers = FORK.Queue(8), FORK.Queue()
    children = [FORK.Process(target=workers.put_samples, args=(items, 30, False)) for _ in range(3)]
    consume = lambda: answers.put([values_of(item) for item in [items.get() for _ in range(45)]])  # noqa: E731
    children += [FORK.Process(target=consume) for _ in range(2)]
    for child in children:
        child.start()
    assert sorted(answers.get() + answers.get()) == sorted([[number] * 4 for number in range(30)] * 3)
    for child in children:
        finish(child)


def test_a_subclass_of_process_has_its_attributes_in_the_child():
    ours, theirs = FORK.Pipe()
    child = workers.Incrementer(theirs)
    child.start()
    assert values_of(ours.recv()) == [2] * 4 and values_of(child.values) == [1] * 4
    finish(child)


def test_a_queue_works_where_no_further_thread_can_start(monkeypatch):
    settle()
    items = FORK.Queue()
    items.put(0)
    monkeypatch.setattr(threading.Thread, "start", lambda _: workers.throw(RuntimeError("can't start new thread")))
    items.put(sample())
    assert items.get() == 0 and values_of(items.get(timeout=5)) == [1] * 4


def test_only_what_a_view_covers_is_sent():
    matrix = torch.arange(1 << 22).view(1 << 11, -1)
    for view in (matrix[5], matrix[:, 5]):
        received = through_pipe(view)
        assert received.equal(view) and received.untyped_storage().nbytes() < view.nbytes + 64


def test_received_tensors_hold_no_descriptor_and_small_ones_no_mapping():
    settle()
    before = workers.count_fds(), workers.count_buffer_mappings()
    kept = [through_pipe(sample()) for _ in range(10)]
    assert (workers.count_fds(), workers.count_buffer_mappings()) == (before[0], before[1] + 10)
    kept = [item[:2] for item in kept]
    assert (workers.count_fds(), workers.count_buffer_mappings()) == before
    assert not any(item[0].is_shared() for item in kept)


def test_a_buffer_is_reused_only_once_no_process_maps_it(monkeypatch):
    settle()
    monkeypatch.setattr(buffers, "_IDLE_S", 10)
    items = FORK.Queue()

    def pass_on(value):
        items.put(torch.full((7 * LARGE,), value))
        tensor = items.get()
        wait_until(lambda: not buffers.unsent)
        return tensor, mapping_of(tensor)[1]

    first, inode = pass_on(1.0)
    ours, theirs = FORK.Pipe()
    child = FORK.Process(target=lambda: theirs.recv() and theirs.send(values_of([first])))
    child.start()
    first = None
    assert inode not in [pass_on(2.0)[1] for _ in range(3)]
    ours.send(True)
    assert ours.recv() == [1]
    finish(child)
    kept = [pass_on(value) for value in (3.0, 4.0)]
    assert values_of(tensor for tensor, _ in kept) == [3, 4] and inode in [each for _, each in kept]


def test_a_fork_does_not_share_a_received_tensor():
    received = through_pipe(torch.ones(LARGE))
    child = FORK.Process(target=operator.iadd, args=(received.numpy(), 1))
    child.start()
    finish(child)
    assert values_of([received]) == [1]


def test_an_idle_sender_gives_its_buffers_back():
    settle()
    items, before = FORK.Queue(), workers.count_buffer_mappings()
    items.put(sample())
    assert values_of(items.get()) == [1] * 4
    wait_until(lambda: workers.count_buffer_mappings() == before)


def test_a_queue_has_the_standard_bounds_timeouts_and_errors(capfd):
    items = FORK.Queue(1)
    assert isinstance(items, multiprocessing.queues.Queue) and items.empty()
    with pytest.raises(queue.Empty):
        items.get(timeout=0.01)
    items.put([torch.ones(1), lambda: None])  # which the feeder thread reports, and drops
    items.put(sample(), timeout=HANG_TIMEOUT_S)
    assert items.full() and items.qsize() == 1
    with pytest.raises(queue.Full):
        items.put_nowait(sample())
    assert values_of(items.get(timeout=HANG_TIMEOUT_S)) == [1] * 4
    assert "local object" in capfd.readouterr().err
    with pytest.raises(RuntimeError, match="through inheritance"):
        through_pipe(items)
    items.close()
    items.join_thread()
    with pytest.raises(ValueError, match="is closed"):
        items.put(1)


def test_a_pipe_mixes_bytes_and_items_and_has_the_standard_ends():
    socket.setdefaulttimeout(1)
    try:
        reader, writer = FORK.Pipe(duplex=False)
        writer.send_bytes(b"")
        writer.send("plain")
        writer.send(sample())
        writer.send(np.ones(LARGE))
        writer.send_bytes(pickle.dumps(7))
        assert reader.recv_bytes() == b"" and reader.recv() == "plain" and values_of(reader.recv()) == [1] * 4
        assert values_of([pickle.loads(reader.recv_bytes())]) == [1]
        assert reader.poll() and reader.recv() == 7 and not reader.poll(0.01)
        assert os.get_blocking(reader.fileno()) and os.get_blocking(writer.fileno())
    finally:
        socket.setdefaulttimeout(None)
    with pytest.raises(OSError, match="read-only"):
        reader.send(1)
    writer.close()
    with pytest.raises(EOFError):
        reader.recv()
    reader, writer = FORK.Pipe(duplex=False)
    writer.send(sample())
    reader.close()
    with pytest.raises(BrokenPipeError):
        writer.send(sample())


def test_the_default_context_follows_multiprocessings_and_a_wrong_name_is_refused():
    assert rankrun.multiprocessing.get_context().get_start_method() == multiprocessing.get_start_method()
    assert FORK.get_context("spawn") is rankrun.multiprocessing.get_context("spawn")
    with pytest.raises(ValueError, match='use "fork", "spawn" or "forkserver"'):
        rankrun.multiprocessing.get_context("frok")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_torchs_own_workers_change_nothing_that_is_shared(method):
    theirs = torch.multiprocessing.get_context(method)
    shared, readonly = (rankrun.Bundle({"x": torch.ones(2)}, policy)["x"] for policy in ("shared", "readonly"))
    views, answers = (shared.torch(), torch.from_dlpack(readonly)), theirs.SimpleQueue()
    child = theirs.Process(target=workers.increment_and_report, args=(answers, *views))
    child.start()
    finish(child)
    assert answers.get() == (mapping_of(readonly.numpy())[1], True)
    assert values_of([shared.numpy()]) == [2]
    assert [view.data_ptr() for view in views] == [each.numpy().ctypes.data for each in (shared, readonly)]


def test_torchs_own_queue_keeps_a_tensor_shared():
    shared, items = rankrun.Bundle({"x": torch.ones(2)}, "shared")["x"], multiprocessing.SimpleQueue()
    items.put(view := shared.torch())
    workers.increment(items.get(), view.share_memory_())
    assert values_of([shared.numpy()]) == [3]
