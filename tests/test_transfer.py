"""The promises that every transport keeps, between separate processes."""

import threading
import time
import zlib

import numpy as np
import pytest
from seamweld import transfer
from seamweld.transfer import Batch, Engine
from transfer_support import MIB, PATIENCE, SLACK, TRANSPORTS, Process, eventually, pattern, resources

pytestmark = pytest.mark.parametrize("transport", TRANSPORTS)


@pytest.fixture(scope="module")
def lasting():
    with Process(name="target") as process:
        yield process


@pytest.fixture
def target(lasting):
    yield lasting
    lasting.resume()
    lasting("for region in regions.values(): engine.deregister(region)", "regions.clear(), arrays.clear()")
    lasting("engine.notifications()")


class Link:
    """An engine with an array, connected by one transport to a region "data" of the same size."""

    def __init__(self, target, transport, size, seed=None, **settings):
        target.serve("data", size, seed, shared=transport == "mapped")
        self.engine, self.array = Engine("initiator", **settings), np.zeros(size, np.uint8)
        self.peer = self.engine.connect(target.ticket, transport=transport)
        self.local, self.remote = self.engine.register(self.array), self.peer.region("data")
        try:
            self.peer.read(self.batch([(0, 0, 0)]))
        except transfer.UnsupportedError:
            assert transport == "attach"
            pytest.skip("this system forbids cross-memory attach")

    def batch(self, ranges=None):
        return Batch().add(self.local, self.remote, ranges)

    def endless(self):
        """A batch that takes seconds at least."""
        return self.batch([(0, 0, self.array.size)] * ((256 << 30) // self.array.size))


def test_scattered_ranges_arrive_exactly(target, transport):
    size, random = 12 * MIB + 5, np.random.default_rng(1)
    link, source = Link(target, transport, size, seed=1), pattern(size, 1)
    lengths = [0, 1, 7, 4095, 4097, 3 * MIB + 1, 5 * MIB, *random.integers(1, 2500, 2000)]
    ours = np.cumsum([0, *np.add(lengths[:-1], 3)])
    order = random.permutation(len(lengths))
    theirs = np.empty_like(ours)
    theirs[order] = np.cumsum([0, *np.take(lengths, order)[:-1]])
    ranges = np.stack([ours, theirs, lengths], 1)

    assert link.peer.read(link.batch(ranges)) == transport
    expected = np.zeros(size, np.uint8)
    for here, there, length in ranges:
        expected[here : here + length] = source[there : there + length]
    assert np.array_equal(link.array, expected)

    link.array[:] = pattern(size, 2)
    assert link.peer.post_write(link.batch(ranges.tolist())).wait() == transport
    for here, there, length in ranges:
        source[there : there + length] = link.array[here : here + length]
    assert target.checksum("data") == zlib.crc32(source)
    assert link.peer.counters["bytes_read"] == link.peer.counters["bytes_written"] == sum(lengths)


def test_prepared_lists_span_regions_and_strides(target, transport):
    link = Link(target, transport, 4096, seed=3)
    target.serve("more", 4096, seed=4, shared=transport == "mapped")
    regions = [link.remote, link.peer.region("more")]
    theirs = transfer.Blocks(regions, [(regions[0].address + 8, 64, 100, 3), (regions[1].address, 64, 64, 64)])
    link.peer.read(Batch().add_blocks(link.local.blocks(64), [5, 0, 1], theirs, np.array([2, 66, 3])))
    expected = np.zeros((64, 64), np.uint8)
    expected[[5, 0, 1]] = pattern(4096, 3)[208:272], pattern(4096, 4)[-64:], pattern(4096, 4)[:64]
    assert np.array_equal(link.array, expected.ravel())


def test_posted_transfers_run_in_order_whatever_their_size(target, transport):
    link = Link(target, transport, 8 * MIB)
    link.array[:] = pattern(8 * MIB)
    batches = [link.batch(), link.batch([(0, 8 * MIB - 8, 8)]), link.batch([(8, 8 * MIB - 4, 4)])]
    for posted in [link.peer.post_write(batch) for batch in batches]:
        posted.wait()
    link.peer.post_write(link.batch([(16, 8 * MIB - 2, 2)])).wait()
    assert target("arrays['data'][-8:].tolist()") == link.array[[0, 1, 2, 3, 8, 9, 16, 17]].tolist()


def test_a_notification_follows_its_data_and_never_a_failure(target, transport):
    link = Link(target, transport, 16 * MIB)
    link.array[:] = pattern(16 * MIB)
    posted = link.peer.post_write(link.batch(), notify=b"written")
    seen = target(f"engine.notifications({PATIENCE}), zlib.crc32(arrays['data'])")
    assert seen == ([("initiator", b"written")], zlib.crc32(link.array))
    posted.wait()

    target("engine.deregister(regions['data'])")
    with pytest.raises(transfer.StaleError, match="peer 'target'") as failure:
        link.peer.write(link.batch(), notify=b"failed")
    assert failure.value.link_survives
    link.peer.notify(b"")
    assert target("engine.notifications()") == [("initiator", b"")]


def test_a_region_registered_again_is_a_new_generation(target, transport):
    link = Link(target, transport, 64, seed=1)
    target("engine.deregister(regions['data'])", "regions['data'] = engine.register(arrays['data'], 'data')")
    with pytest.raises(transfer.StaleError):
        link.peer.read(link.batch())
    assert not link.array.any()
    link.peer.read(Batch().add(link.local, link.peer.region("data")))
    assert np.array_equal(link.array, pattern(64, 1))


def test_read_only_memory_is_never_written(target, transport):
    link, constant = Link(target, transport, 64), bytes(64)
    target.serve("fixed", 64, seed=1, shared=transport == "mapped", writable=False)
    fixed = link.peer.region("fixed")
    with pytest.raises(transfer.DeniedError, match="'fixed' is read-only"):
        link.peer.write(Batch().add(link.local, fixed))
    with pytest.raises(transfer.DeniedError, match="local"):
        link.peer.read(Batch().add(link.engine.register(constant), fixed))
    link.peer.read(Batch().add(link.local, fixed))
    assert np.array_equal(link.array, pattern(64, 1))


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_nothing_lands_after_a_transfer_is_ended(target, transport, ending):
    link = Link(target, transport, 4 * MIB, seed=1)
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


def test_a_stopped_target_holds_nobody_and_lands_nothing_later(target, transport):
    link = Link(target, transport, 4096)
    link.array.fill(1)
    target.stop()
    start = time.monotonic()
    if transport in ("mapped", "attach"):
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


def test_cancelling_fences_a_write_that_a_stopped_target_has_queued(target, transport):
    if transport in ("mapped", "attach"):
        pytest.skip("a direct write is never queued at its target")
    link = Link(target, transport, 4096)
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


def test_a_killed_target_is_reported_and_its_successor_is_another_peer(transport):
    secret = "sixteen or more bytes"
    with Process(name="first", secret=secret) as first:
        link = Link(first, transport, 4 * MIB, seed=1, secret=secret)
        posted = link.peer.post_read(link.endless())
        eventually(link.array.any)
        first.kill()
        with pytest.raises(transfer.PeerLostError, match="'first'") as failure:
            posted.wait()
    assert not failure.value.link_survives
    with Process(name="first", secret=secret, listen=link.peer.address) as second:
        second.serve("data", 4 * MIB, seed=2)
        with pytest.raises(transfer.PeerLostError, match="restarted"):
            link.peer.read(link.batch())
        peer = link.engine.connect(link.peer.address, transport=transport)
        with pytest.raises(transfer.StaleError, match="incarnation"):
            peer.read(link.batch())
        peer.read(Batch().add(link.local, peer.region("data")))
        assert np.array_equal(link.array, pattern(4 * MIB, 2))


def test_memory_that_a_stopped_writer_may_touch_is_held_until_it_dies(target, transport):
    size = 4 * MIB
    link = Link(target, transport, size)
    with Process() as writer:
        writer(
            "peer, local = engine.connect(ticket, transport=transport), engine.register(pattern(size))",
            "batch = transfer.Batch().add(local, peer.region('data'), [(0, 0, size)] * 32768)",
            "posted = peer.post_write(batch, timeout=600)",
            ticket=target.ticket,
            transport=transport,
            size=size,
        )
        eventually(lambda: target("arrays['data'].any()"))
        writer.stop()
        target("import weakref", "alive = weakref.ref(arrays.pop('data'))")
        if transport in ("mapped", "attach"):
            with pytest.raises(transfer.TimeoutError, match="held back"):
                target("engine.deregister(regions['data'], timeout=0.1)")
            assert target("alive() is not None")
        else:
            target("engine.deregister(regions['data'], timeout=600)")
        with pytest.raises(transfer.StaleError):
            link.peer.read(link.batch())
    eventually(lambda: target("engine.notifications(), alive() is None")[1])


def test_deregistering_under_load_waits_for_accesses(target, transport):
    link, outcomes, done = Link(target, transport, 2 * MIB), [], threading.Event()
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
            target.serve("data", 2 * MIB, shared=transport == "mapped")
        eventually(lambda: outcomes)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert set(outcomes) == {transport}


def test_sixty_four_peers_share_a_pool_of_eight(transport):
    with Process() as host, Engine(max_links=8) as engine:
        Link(host, transport, 1)
        tickets = host(
            "engines = [transfer.Engine() for _ in range(64)]",
            "for seed, each in enumerate(engines):",
            "    array = transfer.zeros(4096); array[:] = pattern(4096, seed); each.register(array, 'data')",
            "[each.ticket for each in engines]",
        )
        peers, arrays = [engine.connect(it, transport=transport) for it in tickets], np.zeros((64, 4096), np.uint8)
        batches = [
            Batch().add(engine.register(it), peer.region("data")) for peer, it in zip(peers, arrays, strict=True)
        ]
        for posted in [peer.post_read(batch) for peer, batch in zip(peers, batches, strict=True)]:
            posted.wait()
            assert engine.open_links <= 8
        assert np.array_equal(arrays, [pattern(4096, seed) for seed in range(64)])
        assert peers[0].counters["connections"] > 1


def test_ten_thousand_cycles_leak_nothing(target, transport):
    Link(target, transport, 1)
    churn = """
def churn(cycles):
    with transfer.Engine() as other:
        peer, there = engine.connect(other.ticket, transport=transport), transfer.zeros(64)
        for cycle in range(cycles):
            if cycle % 100 == 0:
                peer.disconnect()
                there = transfer.zeros(64)
            local, served = engine.register(bytearray(64)), other.register(there, "cycle")
            peer.read(transfer.Batch().add(local, peer.region("cycle")))
            other.deregister(served), engine.deregister(local)
"""
    with Process() as process:
        eventually(lambda: process("resources()")[1] == 2)
        idle = process("resources()")
        process(churn, "churn(500)", transport=transport)
        eventually(lambda: process("resources()")[:3] == idle[:3])
        warm = process("resources()")[3]
        process("churn(10_000)")
        eventually(lambda: process("resources()")[:3] == idle[:3])
        assert process("resources()")[3] - warm < 4


def test_closing_drains_and_frees_both_sides(target, transport):
    before = resources()[2]
    link = Link(target, transport, 8 * MIB)
    link.array[:] = pattern(8 * MIB)
    posted = [link.peer.post_write(link.batch()) for _ in range(4)]
    link.engine.close()
    assert all(each.poll() for each in posted)
    assert target.checksum("data") == zlib.crc32(link.array)
    assert resources()[2] <= before
    with pytest.raises(transfer.CancelledError, match="closed"):
        link.peer.ping()
