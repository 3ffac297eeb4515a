"""KV caches, judged by NumPy's indexing, and NIXL's calls."""

import itertools
import time

import ml_dtypes
import numpy as np
import pytest
from seamweld import nixl, transfer
from seamweld.transfer import Cache, Engine, Slice
from transfer_support import Process, eventually, pattern

# Each takes blocks, tokens and heads to an array of layer, key or value, block, token, head and channel.
LAYOUTS = {
    "tokens first": lambda b, t, h: np.zeros((3, 2, b, t, h, 8), np.uint8),
    "heads first": lambda b, t, h: np.zeros((3, 2, b, h, t, 8), np.uint8).swapaxes(3, 4),
    "interleaved": lambda b, t, h: transfer.zeros((3, b, 2, t, h, 8)).swapaxes(1, 2),
}


def filled(layout, shape, seed):
    array = LAYOUTS[layout](*shape)
    array[...] = pattern(array.shape, seed)
    return array


def index(array, part):
    tokens = np.array(part.tokens)
    blocks, within = np.take(part.blocks, tokens // array.shape[3]), tokens % array.shape[3]
    layers, heads = (slice(None) if it is None else slice(it.start, it.stop) for it in (part.layers, part.heads))
    return layers, slice(None), blocks, within, heads


@pytest.fixture
def peer():
    with Engine() as engine:
        yield engine.connect(engine.ticket)


@pytest.mark.parametrize(("here", "there"), list(itertools.product(LAYOUTS, repeat=2)))
@pytest.mark.parametrize(
    ("shape", "ours", "theirs"),
    [
        ((9, 4, 4), Slice([8, 1, 2], range(12)), Slice([0, 5, 6], range(12))),
        ((2, 30, 4), Slice([1], range(7, 17)), Slice([3, 0, 7], range(1, 11))),
        ((9, 3, 2), Slice([4, 2, 0], range(8), range(1)), Slice([6, 2], range(8), range(2, 3), range(1, 3))),
    ],
    ids=["paged", "contiguous", "one layer and some heads"],
)
def test_pull_push_and_copy_between_layouts(peer, here, there, shape, ours, theirs):
    near, far = filled(here, shape, 1), filled(there, (8, 4, 4), 2)
    cache, source = Cache(peer.engine, "near", near), Cache(peer.engine, "far", far)
    batch = cache.batch(ours, peer.cache("far"), theirs)
    for seed, (move, into, part, origin, other) in enumerate(
        [
            (lambda: peer.read(batch), near, ours, far, theirs),
            (lambda: peer.write(batch), far, theirs, near, ours),
            (lambda: cache.copy_from(ours, source, theirs), near, ours, far, theirs),
        ]
    ):
        origin[...] = pattern(origin.shape, 10 + seed)
        expected = into.copy()
        expected[index(into, part)] = origin[index(origin, other)]
        move()
        assert np.array_equal(into, expected)


def test_layers_are_pushed_one_by_one_to_another_process():
    with Process() as decoder, Engine("prefill") as engine:
        decoder(
            "import ml_dtypes",
            "array = transfer.zeros((3, 2, 8, 4, 2, 8), ml_dtypes.float8_e4m3fn)",
            "cache = transfer.Cache(engine, 'kv', array)",
        )
        array = np.zeros((3, 2, 1, 16, 2, 8), ml_dtypes.float8_e4m3fn)
        cache, peer = Cache(engine, "kv", array), engine.connect(decoder.ticket)
        remote = peer.cache("kv")
        assert (remote.shape, remote.dtype) == ((8, 4, 2), "float8_e4m3fn")
        for layer in range(3):
            array[layer].view(np.uint8)[...] = pattern(array[layer].shape, layer)
            layers = range(layer, layer + 1)
            batch = cache.batch(Slice([0], range(8), layers), remote, Slice([5, 2], layers=layers))
            peer.post_write(batch, notify=b"done" if layer == 2 else None)
        arrived = decoder("eventually(engine.notifications), array[:, :, [5, 2]].tobytes()")
        assert arrived == ([("prefill", b"done")], array[:, :, :, :8].tobytes())


def test_leases_free_blocks_on_release_or_when_the_reader_is_lost(peer):
    near, far = filled("heads first", (4, 4, 2), 1), filled("tokens first", (8, 4, 2), 2)
    consumer, producer = Cache(peer.engine, "near", near), Cache(peer.engine, "far", far)
    producer.offer("read", [7, 3], tokens=5, lease=600)
    offer = peer.offer("read")
    offer.renew()
    assert (offer.blocks, offer.tokens, producer.reclaim()) == ([7, 3], 5, [])
    with pytest.raises(transfer.InvalidError, match="block 1 is a destination twice"):
        consumer.pull([1, 1], offer)
    consumer.pull([0, 1, 0, 0], offer)
    assert np.array_equal(near[index(near, Slice([0, 1], range(5)))], far[index(far, Slice([7, 3], range(5)))])
    assert (consumer.reclaim(), producer.reclaim(), producer.reclaim()) == ([], [("read", [7, 3])], [])

    producer.offer("lost", [1], lease=1)
    late = peer.offer("lost")
    time.sleep(1)
    assert producer.reclaim() == [("lost", [1])]
    producer.offer("lost", [2], lease=600)
    with pytest.raises(transfer.StaleError, match="lease"):
        consumer.pull([0], late)
    producer.deregister()
    for find, key in [(peer.offer, "lost"), (peer.cache, "far")]:
        with pytest.raises(transfer.NotFoundError, match=key):
            find(key)


def test_mismatched_caches_and_slices_are_refused(peer):
    array = filled("tokens first", (4, 4, 2), 1)
    cache, remote = Cache(peer.engine, "kv", array), peer.cache("kv")
    for mistake, message in [
        (lambda: cache.batch([0], remote, [1, 2]), "4 tokens, and the other 8"),
        (lambda: cache.batch([4], remote, [1]), "no block 4"),
        (lambda: cache.batch(Slice([0], heads=range(3)), remote, [1]), "heads 0..3"),
        (lambda: cache.batch(Slice([0], range(0, 4, 2)), remote, [1]), "step"),
        (lambda: cache.copy_from([1, 2], cache, [0, 1]), "both"),
        (lambda: Cache(peer.engine, "other", array.view(np.int8)).batch([0], remote, [1]), "int8"),
        (lambda: cache.copy_from([2, 2], cache, [0, 1]), "block 2 is a destination twice"),
        (lambda: Cache(peer.engine, "gaps", array[..., ::2]), "must be dense"),
        (lambda: Cache(peer.engine, "kv", array), "in use"),
        (lambda: Cache(peer.engine, "flat", array[0]), "axes"),
    ]:
        with pytest.raises(transfer.TransferError, match=message):
            mistake()


def test_torch_tensors_of_any_type(peer):
    torch = pytest.importorskip("torch")
    near, far = torch.zeros(2, 2, 4, 4, 2, 8, dtype=torch.bfloat16), torch.randn(2, 2, 4, 2, 4, 8).bfloat16()
    Cache(peer.engine, "far", far.transpose(3, 4))
    peer.read(Cache(peer.engine, "near", near).batch(range(4), peer.cache("far"), range(4)))
    assert torch.equal(near, far.transpose(3, 4))


@pytest.fixture
def producer():
    with Process() as process:
        process(
            "from seamweld.nixl import nixl_agent",
            "agent, array = nixl_agent('producer'), pattern((16, 64), 1)",
            "descs = agent.get_reg_descs([(array.ctypes.data, array.nbytes, 0, '')], 'DRAM')",
            "_ = agent.register_memory(descs, backends=['UCX'])",
        )
        yield process


def consumer_of(producer):
    config = nixl.nixl_agent_config(num_threads=4, sync_mode=nixl.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW)
    agent, array = nixl.nixl_agent("consumer", config), np.zeros((16, 64), np.uint8)
    agent.register_memory([(array.ctypes.data, array.nbytes, 0, "")], "DRAM")
    metadata, address = producer("agent.get_agent_metadata(), array.ctypes.data")
    assert not agent.check_remote_metadata("producer")
    assert agent.add_remote_agent(metadata) == "producer"
    return agent, array, address


def finish(agent, handle):
    agent.transfer(handle)
    eventually(lambda: agent.check_xfer_state(handle) == "DONE")


def test_nixl_pulls_prepared_blocks_as_vllm_does(producer):
    agent, array, address = consumer_of(producer)
    ours = agent.prep_xfer_dlist("NIXL_INIT_AGENT", np.array([[array.ctypes.data, 64, 0, 64, 16]]), mem_type="DRAM")
    theirs = agent.prep_xfer_dlist("producer", np.array([[address, 64, 0, 128, 8]], np.uint64), mem_type="DRAM")
    handle = agent.make_prepped_xfer("READ", ours, np.array([3, 0], np.int32), theirs, [7, 1], notif_msg=b"request")
    finish(agent, handle)
    assert np.array_equal(array[[3, 0]], pattern((16, 64), 1)[[14, 2]])
    telemetry = agent.get_xfer_telemetry(handle)
    assert (telemetry.totalBytes, telemetry.descCount) == (128, 2)
    assert producer("agent.get_new_notifs()") == {"consumer": [b"request"]}
    agent.send_notif("producer", notif_msg="heartbeat")
    assert producer("eventually(agent.get_new_notifs)") == {"consumer": [b"heartbeat"]}

    producer("agent.deregister_memory(descs)")
    with pytest.raises(transfer.StaleError):
        finish(agent, handle)
    producer.kill()
    with pytest.raises(nixl.nixlRemoteDisconnectError):
        finish(agent, handle)
    agent.release_xfer_handle(handle)
    agent.remove_remote_agent("producer")
    assert not agent.check_remote_metadata("producer")


def test_nixl_keeps_the_stride_and_count_of_tuples(producer):
    agent, array, address = consumer_of(producer)
    ours = agent.get_xfer_descs([(array.ctypes.data, 64, 0, 64, 8)], "DRAM")
    theirs = agent.get_xfer_descs([(address, 64, 0, 128, 8)], "DRAM")
    finish(agent, agent.initialize_xfer("READ", ours, theirs, "producer"))
    assert np.array_equal(array[:8], pattern((16, 64), 1)[::2])


def test_nixl_writes_ranges_as_sglang_does(producer):
    agent, array, address = consumer_of(producer)
    array[:] = pattern((16, 64), 2)
    ours = agent.get_xfer_descs([(array[5].ctypes.data, 128, 0)], "DRAM")
    finish(agent, agent.initialize_xfer("WRITE", ours, agent.get_xfer_descs([(address, 128, 0)], "DRAM"), "producer"))
    assert np.array_equal(producer("array[:3]"), [*array[5:7], pattern((16, 64), 1)[2]])
    with pytest.raises(transfer.OutOfRangeError, match="no region holds"):
        agent.prep_xfer_dlist("producer", [(address + 1000, 128, 0)], "DRAM")
    with pytest.raises(transfer.UnsupportedError, match="FILE"):
        agent.get_reg_descs([(address, 128, 0, "")], "FILE")
