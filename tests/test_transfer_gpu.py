"""What is particular to GPU memory. Without a card, the tests that need no PyTorch run on a driver that plays one."""

import itertools
import os
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from seamweld import nixl, transfer
from seamweld.transfer import Batch, Cache, Engine, Slice
from support import build_driver
from transfer_support import MIB, SLACK, Process, allocate, eventually, has_gpu, on_gpu, pattern, unshare

KINDS = ["host", "shared", "gpu", "shared gpu"]


@pytest.mark.skipif(has_gpu(), reason="there is a card")
def test_on_a_played_card(tmp_path):
    build_driver(Path(__file__).with_name("played_gpu.c").read_text(), tmp_path)
    files = [__file__, Path(__file__).with_name("test_transfer.py")]
    # The slow tests of faults add nothing to their runs on the host's memory, with a card that is never slow.
    left_out = "torch rdma tls local deadline stopped killed sixty_four thousand idle reach_each"
    chosen = " and ".join(f"not {word}" for word in left_out.split())
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-k", chosen, *files]
    run = subprocess.run(command, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, text=True, stdout=-1)
    assert run.returncode == 0, run.stdout
    assert " passed" in run.stdout


@pytest.mark.skipif(has_gpu(), reason="there is a card")
def test_a_missing_driver_is_named():
    with Engine() as engine:
        for mistake in [
            lambda: transfer.zeros(8, device="cuda"),
            lambda: engine.register(transfer.Span(8, 8, on_gpu=True)),
        ]:
            with pytest.raises(transfer.DeviceError, match="NVIDIA driver"):
                mistake()


@pytest.fixture(scope="module")
def target():
    with Process(name="target") as process:
        yield process


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@on_gpu
@pytest.mark.parametrize(("ours", "theirs"), list(itertools.product(KINDS, repeat=2)))
def test_every_pair_of_memories_takes_the_best_path(target, ours, theirs):
    size, name = 3 * MIB + 5, f"{ours} and {theirs}"
    target.serve(name, size, seed=1, kind=theirs)
    with Engine() as engine:
        array, source, peer = allocate(ours, size), pattern(size, 1), engine.connect(target.ticket)
        ranges = [
            (0, 16, 16384),
            (16387, 20003, 40001),
            (60000, 70001, 999),
            (MIB, MIB - 16, 2 * MIB + 5),
            (65536, 0, 1),
        ]
        batch, expected = Batch().add(engine.register(array), peer.region(name), ranges), np.zeros(size, np.uint8)
        assert peer.read(batch) in {"host": ("attach", "local"), "gpu": ("ipc",)}.get(theirs, ("mapped",))
        for here, there, length in ranges:
            expected[here : here + length] = source[there : there + length]
        assert np.array_equal(array, expected)
        array[:] = expected = pattern(size, 2)
        peer.write(batch)
        for here, there, length in ranges:
            source[there : there + length] = expected[here : here + length]
        assert target.checksum(name) == zlib.crc32(source)


@on_gpu
@pytest.mark.parametrize("transport", [None, "tcp"])
def test_one_batch_mixes_the_host_and_the_gpu(target, transport):
    with Engine() as engine:
        peer, batch, arrays = engine.connect(target.ticket, transport=transport), Batch(), []
        for seed, (ours, theirs) in enumerate(itertools.product(KINDS, KINDS[1:])):
            target.serve(name := f"mixed {transport} {seed}", 5000, seed, kind=theirs, writable=False)
            arrays.append(allocate(ours, 5000))
            batch.add(engine.register(arrays[-1]), peer.region(name))
        assert peer.read(batch) == (transport or "ipc")
        assert np.array_equal(arrays, [pattern(5000, seed) for seed in range(len(arrays))])


@on_gpu
def test_more_ranges_than_one_launch_takes(target):
    target.serve("many", 16 * 150_001, seed=1, kind="gpu")
    with Engine() as engine:
        array, peer, order = allocate("gpu", 16 * 150_001), engine.connect(target.ticket), np.arange(150_001)[::-1]
        peer.read(Batch().add_blocks(engine.register(array).blocks(16), None, peer.region("many").blocks(16), order))
        assert np.array_equal(array, pattern(array.size, 1).reshape(-1, 16)[order].ravel())


@on_gpu
def test_memory_that_is_freed_and_allocated_again_is_opened_again(target):
    with Engine() as engine:
        array, peer = allocate("gpu", 4 * MIB), engine.connect(target.ticket)
        local = engine.register(array)
        for seed, (kind, path) in enumerate([("gpu", "ipc")] * 3 + [("shared gpu", "mapped")] * 3):
            target.serve("again", 4 * MIB, seed, kind=kind)
            assert peer.read(Batch().add(local, peer.region("again"))) == path
            assert np.array_equal(array, pattern(4 * MIB, seed))
            target("engine.deregister(regions.pop('again'))", "del arrays['again']")


@on_gpu
def test_containers_share_mapped_gpu_memory_and_reach_the_rest():
    prefix = unshare("--pid", "--ipc", "--fork", "--kill-child", "--mount-proc")
    with Process(prefix) as target, Process(prefix) as reader:
        reader("peer, array = engine.connect(ticket), allocate('gpu', MIB)", ticket=target.ticket)
        for seed, (kind, paths) in enumerate([("shared gpu", ["mapped"]), ("gpu", ["ipc", "local"])]):
            target.serve(kind, MIB, seed, kind=kind)
            reader("batch = transfer.Batch().add(engine.register(array), peer.region(name))", name=kind)
            assert reader("peer.read(batch)") in paths
            assert reader("checksum(array)") == target.checksum(kind)


@on_gpu
@pytest.mark.parametrize(("here", "there"), list(itertools.product(KINDS, KINDS[2:])))
def test_caches_copy_swap_and_pull(here, there):
    shape, ours, theirs = (2, 2, 6, 4, 3, 32), [5, 0], [1, 3]
    with Engine() as engine:
        near, far = allocate(here, np.prod(shape)), allocate(there, np.prod(shape))
        cache, source = (
            Cache(engine, key, [[array.reshape(shape)[layer][part] for part in range(2)] for layer in range(2)])
            for key, array in [("near", near), ("far", far)]
        )
        source.offer("request", theirs, lease=600)
        for seed, (move, into, blocks, origin, others, heads) in enumerate(
            [
                (lambda: cache.copy_from(ours, source, theirs), near, ours, far, theirs, slice(None)),
                (lambda: source.copy_from(theirs, cache, ours), far, theirs, near, ours, slice(None)),
                (lambda: source.copy_from(ours, source, theirs), far, ours, far, theirs, slice(None)),
                (
                    lambda: cache.pull(
                        Slice(ours, heads=range(1)), engine.connect(engine.ticket).offer("request"), heads=range(1)
                    ),
                    *(near, ours, far, theirs, slice(1)),
                ),
            ]
        ):
            origin[:] = pattern(origin.size, seed)
            expected = np.array(into).reshape(shape)
            expected[:, :, blocks, :, heads] = np.reshape(np.array(origin), shape)[:, :, others, :, heads]
            move()
            assert np.array_equal(into, expected.ravel())


@on_gpu
def test_mistakes_with_a_gpu_are_named():
    with Engine() as engine:
        host, array = np.zeros((1, 1, 1, 8), np.uint8), allocate("gpu", 8)
        for mistake, message in [
            (lambda: engine.register(transfer.Span(host.ctypes.data, 8, on_gpu=True)), "no GPU has 8 bytes"),
            (lambda: engine.register(transfer.Span(array.address, 1 << 40, on_gpu=True)), "no GPU has"),
            (lambda: Cache(engine, "kv", [[host, array.reshape(host.shape)]]), "one device"),
            (lambda: transfer.zeros(1 << 50, device="cuda"), "no room"),
            (lambda: transfer.zeros(1, device="cuda:99"), "no device cuda:99"),
            (lambda: transfer.zeros(1, device="gpu"), "not cpu, cuda"),
        ]:
            with pytest.raises(transfer.TransferError, match=message):
                mistake()


@on_gpu
def test_nixl_moves_vram(target):
    metadata, address = target(
        "from seamweld.nixl import nixl_agent",
        "agent, array = nixl_agent('producer'), allocate('gpu', 4096); array[:] = pattern(4096)",
        "agent.register_memory([(array.address, 4096, 0, '')], 'VRAM')",
        "agent.get_agent_metadata(), array.address",
    )
    agent, array = nixl.nixl_agent("consumer"), allocate("gpu", 4096)
    agent.register_memory(agent.get_reg_descs([(array.address, 4096, 0, "")], "VRAM"))
    ours, theirs = (agent.get_xfer_descs([(start, 4096, 0)], "VRAM") for start in (array.address, address))
    agent.transfer(handle := agent.initialize_xfer("READ", ours, theirs, agent.add_remote_agent(metadata)))
    eventually(lambda: agent.check_xfer_state(handle) == "DONE")
    assert np.array_equal(array, pattern(4096))


@on_gpu
@pytest.mark.parametrize("allocator", ["", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_torch_caches_cross_processes(torch, allocator):
    make = "torch.arange(2 * 2 * 8 * 16 * 4 * 64, device='cuda').remainder(101).view(2, 2, 8, 4, 16, 64)"
    with Process(["env", f"PYTORCH_CUDA_ALLOC_CONF={allocator}"], "import torch") as target, Engine() as engine:
        target(f"layers = [it.to(torch.float8_e4m3fn).transpose(2, 3) for it in {make}]", "None")
        target("cache = transfer.Cache(engine, 'kv', layers)", "cache.offer('request', [7, 2], lease=600)")
        ours = transfer.zeros((2, 2, 3, 16, 4, 64), torch.float8_e4m3fn, "cuda")
        path = Cache(engine, "kv", ours).pull([2, 0], engine.connect(target.ticket).offer("request"))
        assert path == ("local" if allocator else "ipc")
        expected = eval(make).to(torch.float8_e4m3fn).float().transpose(3, 4)
        assert torch.equal(ours.float()[:, :, [2, 0]], expected[:, :, [7, 2]])
        assert not ours.float()[:, :, 1].any()


@on_gpu
@pytest.mark.parametrize("given", ["nothing", "stream", "event"])
def test_a_torch_tensor_is_sent_after_the_kernel_that_fills_it(torch, target, given):
    target.serve(given, MIB)
    with Engine() as engine:
        tensor, stream = torch.zeros(MIB, dtype=torch.uint8, device="cuda"), torch.cuda.Stream()
        peer = engine.connect(target.ticket)
        batch = Batch().add(engine.register(tensor), peer.region(given))
        peer.write(batch)
        with torch.cuda.stream(stream):
            tensor.fill_(1)
            torch.cuda._sleep(1_000_000_000)
            tensor.fill_(7)
            after = {"nothing": None, "stream": stream, "event": stream.record_event()}[given]
            start = time.monotonic()
            with pytest.raises(transfer.TimeoutError, match="stream"):
                peer.write(batch, after=after, timeout=0.05)
            posted = peer.post_write(batch) if given == "nothing" else None
        posted = posted or peer.post_write(batch, after=after)
        assert not stream.query()
        posted.wait()
        assert time.monotonic() - start < SLACK
        assert target("np.unique(arrays[name]).tolist()", name=given) == [7]


@on_gpu
def test_pinned_torch_tensors_swap(torch):
    with Engine() as engine:
        on_card = torch.randn(2, 2, 8, 16, 4, 64, device="cuda").bfloat16()
        on_host = torch.zeros(on_card.shape, dtype=torch.bfloat16).pin_memory()
        Cache(engine, "host", on_host).copy_from(range(8), Cache(engine, "card", on_card), range(7, -1, -1))
        assert torch.equal(on_host, on_card.flip(2).cpu())
