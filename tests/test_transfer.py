"""The promises that every transport keeps, between separate processes."""

import threading
import time
from typing import NamedTuple

import numpy as np
import pytest
from seamweld import transfer
from seamweld.transfer import Batch, Engine
from transfer_support import (
    MIB,
    PATIENCE,
    SLACK,
    SOFTWARE_RDMA,
    SOFTWARE_RDMA_BY_TCP,
    Process,
    allocate,
    checksum,
    engine_seconds,
    eventually,
    has_gpu,
    pattern,
    resources,
    unshare,
)


class Route(NamedTuple):
    """A transport, and the kinds of memory on each side."""

    transport: str
    ours: str = "host"
    theirs: str = "host"

    @property
    def is_direct(self):
        return self.transport in ("mapped", "ipc", "attach")

    @property
    def settings(self):
        return SOFTWARE_RDMA if self.transport == "rdma" else {}


ON_THE_HOST = [Route("mapped", theirs="shared"), *map(Route, ["attach", "local", "rdma", "tcp", "tls"])]
# Within one GPU, a batch that lasts long enough to be interrupted would not fit in memory.
WITH_A_GPU = [
    Route("mapped", "shared", "shared gpu"),
    Route("ipc", "host", "gpu"),
    Route("attach", "gpu", "host"),
    *(Route(transport, "gpu", "gpu") for transport in ["local", "rdma", "tcp", "tls"]),
]
GPU_MARKS = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="there is no GPU")]


@pytest.fixture(
    scope="module",
    params=[*ON_THE_HOST, *(pytest.param(it, marks=GPU_MARKS) for it in WITH_A_GPU)],
    ids=lambda route: route.transport + "-gpu" * (route in WITH_A_GPU),
)
def route(request):
    return request.param


@pytest.fixture(scope="module")
def lasting(route):
    with Process(name="target", **route.settings) as process:
        yield process


@pytest.fixture
def target(lasting):
    yield lasting
    lasting.resume()
    lasting("for region in regions.values(): engine.deregister(region)", "regions.clear(), arrays.clear()")
    lasting("engine.notifications()")


class Link:
    """An engine with an array, connected by one transport to a region "data" of the same size."""

    def __init__(self, target, route, size, seed=None, **settings):
        target.serve("data", size, seed, kind=route.theirs)
        self.engine, self.array = Engine("initiator", **route.settings, **settings), allocate(route.ours, size)
        self.peer = self.engine.connect(target.ticket, transport=route.transport)
        self.local, self.remote = self.engine.register(self.array), self.peer.region("data")
        try:
            self.peer.read(self.batch([(0, 0, 0)]))
        except transfer.UnsupportedError as error:
            # A system may forbid cross-memory attach, and UCX may be built without CUDA.
            if route.transport != "attach" and "no CUDA support" not in str(error):
                raise
            pytest.skip(str(error))

    def batch(self, ranges=None):
        return Batch().add(self.local, self.remote, ranges)

    def endless(self):
        """A batch that takes seconds at least."""
        return self.batch([(0, 0, self.array.size)] * ((256 << 30) // self.array.size))


def test_scattered_ranges_arrive_exactly(target, route):
    size, random = 12 * MIB + 5, np.random.default_rng(1)
    link, source = Link(target, route, size, seed=1), pattern(size, 1)
    lengths = [0, 1, 7, 4095, 4097, 3 * MIB + 1, 5 * MIB, *random.integers(1, 2500, 2000)]
    ours = np.cumsum([0, *np.add(lengths[:-1], 3)])
    order = random.permutation(len(lengths))
    theirs = np.empty_like(ours)
    theirs[order] = np.cumsum([0, *np.take(lengths, order)[:-1]])
    ranges = np.stack([ours, theirs, lengths], 1)

    assert link.peer.read(link.batch(ranges)) == route.transport
    expected = np.zeros(size, np.uint8)
    for here, there, length in ranges:
        expected[here : here + length] = source[there : there + length]
    assert np.array_equal(link.array, expected)

    link.array[:] = pattern(size, 2)
    assert link.peer.post_write(link.batch(ranges.tolist())).wait() == route.transport
    sent = np.asarray(link.array)
    for here, there, length in ranges:
        source[there : there + length] = sent[here : here + length]
    assert target.checksum("data") == checksum(source)
    assert link.peer.counters["bytes_read"] == link.peer.counters["bytes_written"] == sum(lengths)


def test_prepared_lists_span_regions_and_strides(target, route):
    link = Link(target, route, 4096, seed=3)
    target.serve("more", 4096, seed=4, kind=route.theirs)
    regions = [link.remote, link.peer.region("more")]
    theirs = transfer.Blocks(regions, [(regions[0].address + 8, 64, 100, 3), (regions[1].address, 64, 64, 64)])
    link.peer.read(Batch().add_blocks(link.local.blocks(64), [5, 0, 1], theirs, np.array([2, 66, 3])))
    expected = np.zeros((64, 64), np.uint8)
    expected[[5, 0, 1]] = pattern(4096, 3)[208:272], pattern(4096, 4)[-64:], pattern(4096, 4)[:64]
    assert np.array_equal(link.array, expected.ravel())


def test_posted_transfers_run_in_order_whatever_their_size(target, route):
    link = Link(target, route, 8 * MIB)
    link.array[:] = pattern(8 * MIB)
    batches = [link.batch(), link.batch([(0, 8 * MIB - 8, 8)]), link.batch([(8, 8 * MIB - 4, 4)])]
    for posted in [link.peer.post_write(batch) for batch in batches]:
        posted.wait()
    link.peer.post_write(link.batch([(16, 8 * MIB - 2, 2)])).wait()
    assert target("arrays['data'][-8:].tolist()") == link.array[[0, 1, 2, 3, 8, 9, 16, 17]].tolist()


def test_blocking_calls_do_not_overtake_posted_transfers(target, route):
    link = Link(target, route, 8 * MIB)
    link.array[:] = pattern(8 * MIB)
    for call in (lambda: link.peer.write(link.batch([(0, 0, 8)])), lambda: link.peer.notify(b"done")):
        posted = [link.peer.post_write(link.batch()) for _ in range(4)]
        call()
        assert all(each.poll() for each in posted)


def test_a_notification_follows_its_data_and_never_a_failure(target, route):
    link = Link(target, route, 16 * MIB)
    link.array[:] = pattern(16 * MIB)
    posted = link.peer.post_write(link.batch(), notify=b"written")
    seen = target(f"engine.notifications({PATIENCE}), checksum(arrays['data'])")
    assert seen == ([("initiator", b"written")], checksum(link.array))
    posted.wait()

    target("engine.deregister(regions['data'])")
    with pytest.raises(transfer.StaleError, match="peer 'target'") as failure:
        link.peer.write(link.batch(), notify=b"failed")
    assert failure.value.link_survives
    link.peer.notify(b"")
    assert target("engine.notifications()") == [("initiator", b"")]


def test_a_region_registered_again_is_a_new_generation(target, route):
    link = Link(target, route, 64, seed=1)
    target("engine.deregister(regions['data'])", "regions['data'] = engine.register(arrays['data'], 'data')")
    with pytest.raises(transfer.StaleError):
        link.peer.read(link.batch())
    assert not link.array.any()
    link.peer.read(Batch().add(link.local, link.peer.region("data")))
    assert np.array_equal(link.array, pattern(64, 1))


def test_read_only_memory_is_never_written(target, route):
    link, constant = Link(target, route, 64), bytes(64)
    target.serve("fixed", 64, seed=1, kind=route.theirs, writable=False)
    fixed = link.peer.region("fixed")
    with pytest.raises(transfer.DeniedError, match="'fixed' is read-only"):
        link.peer.write(Batch().add(link.local, fixed))
    with pytest.raises(transfer.DeniedError, match="local"):
        link.peer.read(Batch().add(link.engine.register(constant), fixed))
    link.peer.read(Batch().add(link.local, fixed))
    assert np.array_equal(link.array, pattern(64, 1))


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_nothing_lands_after_a_transfer_is_ended(target, route, ending):
    link = Link(target, route, 4 * MIB, seed=1)
    error, timeout = (transfer.CancelledError, PATIENCE) if ending == "cancel" else (transfer.TimeoutError, 0.8)
    for post, landed, clear in [
        (link.peer.post_read, link.array.any, lambda: link.array.fill(0)),
        (link.peer.post_write, lambda: target("arrays['data'].any()"), lambda: target("arrays['data'].fill(0)")),
    ]:
        clear()
        batch, start = link.endless(), time.monotonic()
        posted = post(batch, timeout=timeout, notify=b"never")
        if ending == "cancel":
            eventually(landed)
            assert posted.cancel()
        with pytest.raises(error):
            posted.wait()
        clear()
        assert time.monotonic() - start < SLACK
        time.sleep(0.05)
        assert not landed()
        link.array.fill(1)
    assert target("engine.notifications()") == []


def test_a_stopped_target_holds_nobody_and_lands_nothing_later(target, route):
    link = Link(target, route, 4096)
    link.array.fill(1)
    target.stop()
    start = time.monotonic()
    if route.is_direct:
        link.peer.read(link.batch())
    else:
        with pytest.raises(transfer.TimeoutError):
            link.peer.write(link.batch(), timeout=0.1)
    with pytest.raises(transfer.TimeoutError):
        link.peer.notify(b"late", timeout=0.1)
    assert time.monotonic() - start < SLACK
    target.resume()
    link.peer.ping()
    time.sleep(0.05)
    assert target("arrays['data'].any(), engine.notifications()") == (False, [])


@pytest.mark.parametrize("direction", ["read", "write"])
def test_a_transfer_outlasts_a_target_that_is_stopped_in_its_middle(target, route, direction):
    size = 16 * MIB
    link = Link(target, route, size, seed=1)
    link.array[:] = pattern(size, 2)
    post = getattr(link.peer, f"post_{direction}")
    # The second half is moved once, and last.
    posted = post(link.batch([(0, 0, size // 2)] * 32 + [(size // 2, size // 2, size // 2)]), timeout=PATIENCE)
    target.stop()
    posted.poll(1)
    target.resume()
    assert posted.wait() == route.transport
    assert target.checksum("data") == checksum(link.array) == checksum(pattern(size, 1 + (direction == "write")))


def test_cancelling_fences_a_write_that_a_stopped_target_has_queued(target, route):
    if route.is_direct:
        pytest.skip("a direct write is never queued at its target")
    link = Link(target, route, 4096)
    link.array.fill(1)
    target.stop()
    posted = link.peer.post_write(link.batch(), timeout=PATIENCE)
    behind = link.peer.post_write(link.batch(), timeout=0.1)
    with pytest.raises(transfer.TimeoutError):
        behind.wait()
    assert posted.cancel()
    target.resume()
    link.peer.ping()
    time.sleep(0.05)
    assert not target("arrays['data'].any()")


def test_a_killed_target_is_reported_and_its_successor_is_another_peer(route):
    secret = "sixteen or more bytes"
    with Process(name="first", secret=secret, **route.settings) as first:
        link = Link(first, route, 4 * MIB, seed=1, secret=secret)
        posted = link.peer.post_read(link.endless())
        eventually(link.array.any)
        first.kill()
        with pytest.raises(transfer.PeerLostError, match="'first'") as failure:
            posted.wait()
    assert not failure.value.link_survives
    with Process(name="first", secret=secret, listen=link.peer.address, **route.settings) as second:
        second.serve("data", 4 * MIB, seed=2, kind=route.theirs)
        with pytest.raises(transfer.PeerLostError, match="restarted"):
            link.peer.read(link.batch())
        peer = link.engine.connect(link.peer.address, transport=route.transport)
        with pytest.raises(transfer.StaleError, match="incarnation"):
            peer.read(link.batch())
        peer.read(Batch().add(link.local, peer.region("data")))
        assert np.array_equal(link.array, pattern(4 * MIB, 2))


def test_memory_that_a_stopped_writer_may_touch_is_held_until_it_dies(target, route):
    size = 4 * MIB
    link = Link(target, route, size)
    with Process(**route.settings) as writer:
        writer(
            "peer, local = engine.connect(ticket, transport=transport), engine.register(pattern(size))",
            "batch = transfer.Batch().add(local, peer.region('data'), [(0, 0, size)] * 32768)",
            "posted = peer.post_write(batch, timeout=600)",
            ticket=target.ticket,
            transport=route.transport,
            size=size,
        )
        eventually(lambda: target("arrays['data'].any()"))
        writer.stop()
        target("alive = weakref.ref(arrays.pop('data'))")
        if route.is_direct:
            with pytest.raises(transfer.TimeoutError, match="held back"):
                target("engine.deregister(regions['data'], timeout=0.1)")
            assert target("alive() is not None")
        else:
            target("engine.deregister(regions['data'], timeout=600)")
        with pytest.raises(transfer.StaleError):
            link.peer.read(link.batch())
    eventually(lambda: target("engine.notifications(), alive() is None")[1])


def test_a_killed_writer_leaves_the_target_to_its_successor(target, route):
    size = 4 * MIB
    Link(target, route, size)
    for seed, repeats in [(1, 32768), (2, 1)]:
        with Process(name="writer", **route.settings) as writer:
            writer(
                "array = allocate(kind, size); array[:] = pattern(size, seed)",
                "peer, local = engine.connect(ticket, transport=transport), engine.register(array)",
                "batch = transfer.Batch().add(local, peer.region('data'), [(0, 0, size)] * repeats)",
                "posted = peer.post_write(batch, timeout=600, notify=bytes([seed]))",
                **{"ticket": target.ticket, "transport": route.transport, "kind": route.ours},
                **{"size": size, "seed": seed, "repeats": repeats},
            )
            eventually(lambda: target("arrays['data'].any()"))
            if repeats == 1:
                assert target(f"engine.notifications({PATIENCE})") == [("writer", bytes([seed]))]
    target("engine.deregister(regions['data'])")
    assert target.checksum("data") == checksum(pattern(size, 2))


@pytest.mark.parametrize("operation", ["read", "write"])
def test_a_target_outlives_a_peer_that_is_killed_amid_small_blocks(target, route, operation):
    link = Link(target, route, MIB)
    with Process(**route.settings) as victim:
        victim(
            "peer, local = engine.connect(ticket, transport=transport), engine.register(allocate(kind, MIB))",
            "batch = transfer.Batch().add(local, peer.region('data'), [(0, 0, 1024)] * 32768)",
            f"peer.{operation}(batch)",
            f"posted = [peer.post_{operation}(batch, timeout=600) for _ in range(50)]",
            "time.sleep(0.02)",
            **{"ticket": target.ticket, "transport": route.transport, "kind": route.ours},
        )
    assert link.peer.read(link.batch()) == route.transport
    target("engine.deregister(regions['data'])")


def test_containers_reach_each_other(route):
    if route.transport in ("attach", "ipc"):
        pytest.skip("it needs the peer's process, and its fallback is tested elsewhere")
    if route.transport == "rdma" and route.ours == "gpu":
        pytest.skip("between containers UCX plays a card by its TCP alone, which takes no GPU memory")
    prefix = unshare("--pid", "--ipc", "--fork", "--kill-child", "--mount-proc")
    settings = SOFTWARE_RDMA_BY_TCP if route.transport == "rdma" else {}
    with Process(prefix, **settings) as target, Process(prefix, **settings) as reader:
        target.serve("data", MIB, seed=1, kind=route.theirs)
        outcome = reader(
            "peer, array = engine.connect(ticket, transport=transport), allocate(kind, MIB)",
            "peer.read(transfer.Batch().add(engine.register(array), peer.region('data'))), checksum(array)",
            ticket=target.ticket,
            transport=route.transport,
            kind=route.ours,
        )
        assert outcome == (route.transport, checksum(pattern(MIB, 1)))


def test_an_idle_engine_uses_no_processor(target, route):
    link = Link(target, route, 4 * MIB)
    link.peer.post_read(link.batch()).wait()
    time.sleep(0.3)
    before = engine_seconds() + target("engine_seconds()")
    time.sleep(0.3)
    assert engine_seconds() + target("engine_seconds()") - before < 0.003


def test_deregistering_under_load_waits_for_accesses(target, route):
    link, outcomes, done = Link(target, route, 2 * MIB), [], threading.Event()
    link.array.fill(1)

    def hammer():
        while not done.is_set():
            try:
                outcomes.append(link.peer.write(Batch().add(link.local, link.peer.region("data"))))
            except (transfer.StaleError, transfer.NotFoundError):
                time.sleep(0.001)
            except transfer.TransferError as error:
                outcomes.append(error)

    threads = [threading.Thread(target=hammer) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            eventually(lambda: target("arrays['data'].any()"))
            steps = "engine.deregister(regions['data'])", "arrays['data'].fill(0)", "time.sleep(0.01)"
            assert not target(*steps, "arrays['data'].any()")
            target.serve("data", 2 * MIB, kind=route.theirs)
        eventually(lambda: outcomes)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert set(outcomes) == {route.transport}


def test_sixty_four_peers_share_a_pool_of_eight(target, route):
    Link(target, route, 1)
    with Process() as host, Engine(max_links=8, **route.settings) as engine:
        tickets = host(
            "engines = [transfer.Engine(**common) for _ in range(64)]",
            "for seed, each in enumerate(engines):",
            "    array = allocate(kind, 4096); array[:] = pattern(4096, seed); each.register(array, 'data')",
            "[each.ticket for each in engines]",
            common=route.settings,
            kind=route.theirs,
        )
        peers, arrays = (
            [engine.connect(it, transport=route.transport) for it in tickets],
            np.zeros((64, 4096), np.uint8),
        )
        batches = [
            Batch().add(engine.register(it), peer.region("data")) for peer, it in zip(peers, arrays, strict=True)
        ]
        for posted in [peer.post_read(batch) for peer, batch in zip(peers, batches, strict=True)]:
            posted.wait()
            assert engine.open_links <= 8
        assert np.array_equal(arrays, [pattern(4096, seed) for seed in range(64)])
        assert peers[0].counters["connections"] > 1


def test_ten_thousand_cycles_leak_nothing(target, route):
    Link(target, route, 1)
    churn = """
def churn(cycles):
    with transfer.Engine(**settings) as other:
        peer, there = engine.connect(other.ticket, transport=transport), allocate(kinds[1], 64)
        here = allocate(kinds[0], 64)
        for cycle in range(cycles):
            if cycle % 100 == 0:
                peer.disconnect()
                there = allocate(kinds[1], 64)
            local, served = engine.register(here), other.register(there, "cycle")
            peer.read(transfer.Batch().add(local, peer.region("cycle")))
            other.deregister(served), engine.deregister(local)
"""
    with Process(**route.settings) as process:
        # The GPU's driver and UCX keep some descriptors from their first use on.
        process(churn, "churn(500)", transport=route.transport, kinds=route[1:])
        eventually(lambda: process("resources()")[1:3] == (2, 0))
        warm = process("resources()")
        process("churn(10_000)")
        eventually(lambda: process("resources()")[1:3] == (2, 0) and process("resources()")[0] <= warm[0])
        assert process("resources()")[3] - warm[3] < 4


def test_closing_drains_and_frees_both_sides(target, route):
    before = resources()[2]
    link = Link(target, route, 8 * MIB)
    link.array[:] = pattern(8 * MIB)
    posted = [link.peer.post_write(link.batch()) for _ in range(4)]
    link.engine.close()
    assert all(each.poll() for each in posted)
    assert target.checksum("data") == checksum(link.array)
    assert resources()[2] <= before + (route.ours == "shared")
    with pytest.raises(transfer.CancelledError, match="closed"):
        link.peer.ping()
