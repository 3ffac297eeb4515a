"""What does not depend on the transport: choice, safety, limits, namespaces and bad input."""

import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from seamweld import transfer
from seamweld.transfer import Batch, Engine
from transfer_support import MIB, PATIENCE, SLACK, Process, checksum, eventually, pattern, resources, unshare

SECRET = "sixteen or more bytes"


def read(engine, peer, name="data"):
    remote = peer.region(name)
    array = np.zeros(remote.nbytes, np.uint8)
    return peer.read(Batch().add(engine.register(array), remote)), array


def dial(engine):
    host, port = engine.address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), PATIENCE)


def test_importing_seamweld_leaves_transfer_unloaded():
    script = "import seamweld, sys; sys.exit(any('transfer' in name for name in sys.modules))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_best_transport_is_chosen_or_the_required_one_refused():
    with Engine() as target, Engine() as engine:
        shared = transfer.zeros((4, 5000), np.float32)
        shared[:] = np.arange(5000)
        target.register(shared[1:3], "view")
        target.register(pattern(9), "data")
        peer = engine.connect(target.ticket)
        path, array = read(engine, peer, "view")
        assert (path, array.tobytes()) == ("mapped", shared[1:3].tobytes())
        assert read(engine, peer)[0] in ("attach", "local")
        with pytest.raises(transfer.UnsupportedError, match="'mapped' cannot reach"):
            read(engine, engine.connect(target.ticket, transport="mapped"))


def test_a_wrong_secret_is_denied_and_plain_text_can_be_forbidden():
    with Engine(secret=SECRET) as target, Engine(secret=SECRET + "!") as wrong, Engine() as engine:
        assert target.address.startswith("127.0.0.1:")
        for transport in ("tcp", "tls"):
            with pytest.raises(transfer.DeniedError, match="secret"):
                wrong.connect(target.address, transport=transport)
        with pytest.raises(transfer.DeniedError, match="secret"):
            engine.connect(target.ticket[:-32] + bytes(32))
        with pytest.raises(transfer.InvalidError, match="needs a secret"):
            engine.connect(target.address)
        with Engine(encrypt=True) as strict, pytest.raises(transfer.DeniedError, match="requires encryption"):
            engine.connect(strict.ticket, transport="tcp")


def test_strangers_are_bounded_and_harm_no_link():
    with Engine() as target, Engine() as engine, contextlib.ExitStack() as silent:
        target.register(pattern(99), "data")
        peer, threads = engine.connect(target.ticket, transport="tcp"), resources()[1]
        for seed in range(200):
            start = [b"", b"SEAMWELD\x01\x01" + bytes(32), b"SEAMWELD\x01\x02" + bytes(32), b"SEAMWELD\x09"][seed % 4]
            with dial(target) as stranger, contextlib.suppress(ConnectionError):
                stranger.sendall(start + pattern(seed, seed).tobytes())
        first, *_ = [silent.enter_context(dial(target)) for _ in range(200)]
        assert first.recv(1) == b""
        eventually(lambda: resources()[1] <= threads + 128)
        for each in (peer, engine.connect(target.ticket, transport="tls")):
            assert np.array_equal(read(engine, each)[1], pattern(99))


def test_bad_ranges_are_refused_whole():
    with Engine() as engine:
        local, peer = engine.register(np.zeros(100, np.uint8), "data"), engine.connect(engine.ticket)
        remote = peer.region("data")
        batch = Batch().add(local, remote, [(0, 50, 10)])
        for bad in [(0, 91, 10), (91, 0, 10), (-1, 0, 2), (1, 1, -1), (2**63 - 1, 0, 2**63 - 1)]:
            with pytest.raises(transfer.OutOfRangeError, match=r"range 2, .* 'data'"):
                batch.add(local, remote, [(10, 60, 5), bad])
        with pytest.raises(transfer.OutOfRangeError, match="2 bytes at -1 do not fit"):
            batch.add(local, remote, [(-1, 0, 2)])
        with pytest.raises(transfer.OutOfRangeError, match="no block -1"):
            batch.add_blocks(local.blocks(10), [0, -1], remote.blocks(10), [1, 2])
        with pytest.raises(transfer.InvalidError, match="has 10 bytes, but remote block 1 has 20"):
            batch.add_blocks(local.blocks(10), [0], remote.blocks(20), [1])
        with pytest.raises(transfer.InvalidError, match="cannot pair"):
            batch.add_blocks(local.blocks(10), [0], remote.blocks(10), None)
        with pytest.raises(transfer.InvalidError, match="where ours belongs"):
            batch.add(remote, local)
        assert (len(batch), batch.nbytes) == (1, 10)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda engine: Engine(secret="short"), "at least 16"),
        (lambda engine: Engine(listen=engine.address), "cannot listen"),
        (lambda engine: Engine(listen="127.0.0.1"), "host:port"),
        (lambda engine: Engine(timeout=-1), "seconds"),
        (lambda engine: Engine(max_links=0), "cannot be 0"),
        (lambda engine: engine.connect(b"junk"), "ticket"),
        (lambda engine: engine.connect(engine.ticket[:-1]), "damaged"),
        (lambda engine: engine.connect(engine.ticket, transport="pigeon"), "not a transport"),
        (lambda engine: engine.connect(engine.ticket).notify(bytes(MIB)), "over"),
        (lambda engine: engine.register(np.zeros(9)[::2]), "gaps"),
        (lambda engine: engine.register(np.zeros(9)[::-1]), "reversed"),
        (lambda engine: engine.register(np.zeros(9, object)), "objects"),
        (lambda engine: engine.register(transfer.Span(0, 8)), "no 8 bytes at 0x0"),
        (lambda engine: engine.register(transfer.Span(id(engine), 1 << 47)), "the host has no"),
        (lambda engine: transfer.Group(engine).unlink("name"), "list of names"),
        (lambda engine: engine.register(b"fixed", writable=True), "read-only"),
        (lambda engine: [engine.register(b"", "twice") for _ in range(2)], "already"),
        (lambda engine: Engine().deregister(engine.register(b"x")), "another engine"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with Engine() as engine, pytest.raises(transfer.InvalidError, match=message):
        mistake(engine)


def test_closing_ends_a_wait_for_notifications_and_loses_none():
    with ThreadPoolExecutor() as pool, Engine() as waiter, Engine() as holder, Engine("sender") as sender:
        sender.connect(holder.ticket).notify(b"last")
        waiting = pool.submit(waiter.notifications, 2 * SLACK)
        waiter.close(), holder.close()
        assert isinstance(waiting.exception(SLACK), transfer.CancelledError)
        assert (holder.notifications(SLACK), holder.notifications()) == ([("sender", b"last")], [])


def test_a_lost_peer_is_described_in_plain_words():
    with Process() as target, Engine() as engine:
        peer = engine.connect(target.ticket)
        target.kill()
        with pytest.raises(transfer.PeerLostError, match=r"closed|nothing is listening"):
            peer.ping()
        with pytest.raises(transfer.PeerLostError, match="nothing is listening"):
            engine.connect(target.ticket)


@pytest.mark.parametrize("size", [1, 100_000, 300_000])
def test_blocks_that_adjoin_scatter_and_change_runs_all_arrive(size):
    with Engine() as engine:
        source, array = pattern(40 * size).reshape(40, size), np.zeros((40, size), np.uint8)
        engine.register(source[:20], "low"), engine.register(source[20:], "high")
        peer = engine.connect(engine.ticket)
        halves = [peer.region("low"), peer.region("high")]
        theirs = transfer.Blocks(halves, [(half.address, size, size, 20) for half in halves])
        order = [5, 9, 10, 11, 12, 13, 2, 18, 19, 20, 21, 39, 0, 30, 31, 7]
        batch = Batch().add_blocks(engine.register(array).blocks(size, count=16), None, theirs, order)
        peer.read(batch)
        assert (len(batch), batch.nbytes) == (16, 16 * size)
        assert np.array_equal(array[:16], source[order])
        assert not array[16:].any()


def test_a_registration_keeps_its_buffer():
    with Engine() as engine:
        array = pattern(MIB)
        region, alive = engine.register(array, "data"), weakref.ref(array)
        del array
        gc.collect()
        assert np.array_equal(read(engine, engine.connect(engine.ticket))[1], pattern(MIB))
        engine.deregister(region)
        assert alive() is None


def test_many_regions_are_listed_in_order():
    with Engine() as engine:
        names = [engine.register(b"x", str(number)).name for number in range(2500)]
        assert [region.name for region in engine.connect(engine.ticket).regions()] == names


def test_idle_links_close_and_reopen_and_dead_peers_are_unmapped():
    with Process() as target, Engine(idle_timeout=0) as brief, Engine() as engine:
        target.serve("data", MIB, seed=1)
        peer = brief.connect(target.ticket)
        eventually(lambda: brief.open_links == 0)
        assert np.array_equal(read(brief, peer)[1], pattern(MIB, 1))
        brief.close()
        gc.collect()
        before, peer = resources()[2], engine.connect(target.ticket)
        read(engine, peer)
        target.kill()
        eventually(lambda: engine.open_links == 0 and resources()[2] <= before)


def test_full_queues_pools_and_inboxes_push_back():
    with Process() as target, Engine(max_links=1, queue_depth=1) as engine:
        other, peer = engine.connect(engine.ticket), engine.connect(target.ticket)
        for _ in range(64):
            peer.notify(bytes(MIB - 1024))
        with pytest.raises(transfer.ExhaustedError, match="inbox"):
            peer.notify(bytes(MIB - 1024))
        target.stop()
        posted = [peer.post_write(Batch(), notify=b"") for _ in range(2)]
        with pytest.raises(transfer.ExhaustedError, match="queue"):
            peer.post_write(Batch(), timeout=0.3)
        with pytest.raises(transfer.TimeoutError, match=r"peer .* deadline"):
            peer.write(Batch(), timeout=0.1)
        with pytest.raises(transfer.ExhaustedError, match="busy"):
            other.ping(timeout=0.1)
        target.resume()
        assert all(each.wait() for each in posted)


def test_a_signal_cancels_a_blocking_call():
    def interrupt(*_):
        raise KeyboardInterrupt

    with Process() as target, Engine() as engine:
        peer, previous = engine.connect(target.ticket), signal.signal(signal.SIGALRM, interrupt)
        target.stop()
        start = time.monotonic()
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            peer.ping(timeout=PATIENCE)
        signal.signal(signal.SIGALRM, previous)
        assert time.monotonic() - start < SLACK


def test_a_forked_child_is_refused_and_leaves_its_parent_working():
    with Process() as process:
        script = """
peer = engine.connect(engine.ticket, transport="tcp")
if (child := os.fork()) == 0:
    try:
        peer.ping()
    except transfer.InvalidError:
        del peer, engine
        os._exit(0)
    os._exit(1)
"""
        assert process(script, "os.waitpid(child, 0)[1], peer.ping(), peer.counters['connections']") == (0, None, 1)


def test_ipv6_and_an_advertised_address():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this system has no IPv6 loopback")
    with Engine(listen="[::1]:0", advertise="[0:0::1]:0") as target, Engine() as engine:
        target.register(pattern(9), "data")
        assert target.address.startswith("[0:0::1]:")
        assert np.array_equal(read(engine, engine.connect(target.ticket, transport="tcp"))[1], pattern(9))


def test_containers_share_mapped_memory_and_fall_back_for_the_rest():
    prefix = unshare("--pid", "--ipc", "--fork", "--kill-child")
    with Process(prefix) as target, Process(prefix) as reader:
        target.serve("shared", MIB, seed=1)
        target.serve("private", MIB, seed=2, kind="host")
        reader("peer, array = engine.connect(ticket), np.zeros(MIB, np.uint8)", ticket=target.ticket)
        for name, transport in [("shared", "mapped"), ("private", "local")]:
            reader("batch = transfer.Batch().add(engine.register(array), peer.region(name))", name=name)
            assert reader("peer.read(batch), zlib.crc32(array)") == (transport, target.checksum(name))


def test_another_user_gets_no_direct_access():
    if os.geteuid() != 0:
        pytest.skip("changing user needs privileges")
    with Process() as target, Engine() as engine:
        target.serve("data", 99, seed=1)
        target("os.setuid(65534)")
        path, array = read(engine, engine.connect(target.ticket))
        assert (path, array.tobytes()) == ("local", pattern(99, 1).tobytes())


@pytest.fixture
def hosts():
    """Two processes in network namespaces of their own, which only a cable between them joins."""
    # UCX finds the interfaces under /sys.
    prefix, before = unshare("--net", "--mount"), "os.system('ip link set lo up; mount -t sysfs sysfs /sys')"
    with Process(prefix, before) as near, Process(prefix, before) as far:
        if near(f"os.system('ip link add near type veth peer name far netns {far.child.pid}')"):
            pytest.skip("this system cannot make a veth pair")
        near("os.system('ip address add 10.0.0.1/30 dev near && ip link set near up')")
        far("os.system('ip address add 10.0.0.2/30 dev far && ip link set far up')")
        eventually(lambda: near("'state UP' in subprocess.getoutput('ip link show near')"))
        eventually(lambda: far("'state UP' in subprocess.getoutput('ip link show far')"))
        yield near, far


def join(near, far, transport, **of_far):
    """Gives `near` a `peer`, and a `pair` of regions: its own `array`, and the far host's "data"."""
    settings = [
        {"tls": {}, "tcp": {"encrypt": False}, "rdma": {"encrypt": False, "ucx": {"TLS": "tcp", "NET_DEVICES": side}}}
        for side in ("near", "far")
    ]
    listen = "engine = transfer.Engine(listen='0.0.0.0:0', advertise='10.0.0.2:0', **settings)"
    ticket = far(listen, "engine.ticket", settings=settings[1][transport] | of_far)
    far.serve("data", 4 * MIB, seed=1)
    near("engine = transfer.Engine(peer_timeout=2, **settings)", ticket=ticket, settings=settings[0][transport])
    near("peer, array = engine.connect(ticket), np.zeros(4 * MIB, np.uint8)")
    near("pair = engine.register(array), peer.region('data')")


def test_traffic_between_hosts_is_encrypted_unless_that_is_turned_off(hosts):
    near, far = hosts
    with pytest.raises(transfer.InvalidError, match="advertise"):
        far("transfer.Engine(listen='0.0.0.0:0')")
    join(near, far, "tls")
    for transport, error, message in [
        ("tcp", transfer.DeniedError, "requires encryption"),
        ("rdma", transfer.DeniedError, "not encrypted"),
        ("mapped", transfer.UnsupportedError, "same host"),
    ]:
        with pytest.raises(error, match=message):
            near(f"engine.connect(ticket, transport='{transport}')")


# UCX's own TCP may abort a target that still has answers queued when the link returns, so there it must notice first.
@pytest.mark.parametrize(("transport", "both_notice"), [("tls", False), ("tcp", False), ("tcp", True), ("rdma", True)])
def test_a_cut_link_is_noticed_and_reopened(hosts, transport, both_notice):
    near, far = hosts
    join(near, far, transport, peer_timeout=2 if both_notice else 30)
    whole = "array.fill(0), peer.read(transfer.Batch().add(*pair)), zlib.crc32(array)"
    assert near(whole) == (None, transport, far.checksum("data"))

    near("posted = peer.post_read(transfer.Batch().add(*pair, [(0, 0, 4 * MIB)] * 8192), timeout=600)")
    far("os.system('ip link set far down')")
    with pytest.raises(transfer.PeerLostError):
        near("posted.wait()")
    if both_notice:
        eventually(lambda: far("subprocess.getoutput('ss --no-header --tcp state established')") == "")
    far("os.system('ip link set far up')")
    # The kernel brings a link back, and forgets the failed ARP lookups, some time after it is asked to.
    near("import socket, time", "None", server=("10.0.0.2", int(far("engine.address").rpartition(":")[2])))
    probe = "with socket.socket() as plain: failure = plain.connect_ex(server)"
    assert any(near("time.sleep(0.2)", probe, "failure") == 0 for _ in range(15))
    assert near(whole) == (None, transport, far.checksum("data"))


def test_a_write_that_is_cancelled_across_a_cut_link_never_lands(hosts):
    near, far = hosts
    join(near, far, "tcp")
    far.stop()
    near("posted = peer.post_write(transfer.Batch().add(*pair, [(0, 0, 4096)]), timeout=600)", "posted.poll(0.1)")
    near("os.system('ip link set near down')")
    near("posted.cancel()")
    far.resume()
    time.sleep(0.2)
    assert far.checksum("data") == checksum(pattern(4 * MIB, 1))


def test_a_view_deep_in_shared_memory_maps_its_own_bytes():
    with Engine() as engine:
        shared = transfer.zeros(5 * MIB + 3)
        shared[:] = pattern(shared.size)
        peer = engine.connect(engine.ticket)
        for name, view in [("tail", shared[3 * MIB + 1 :]), ("empty", shared[2 * MIB :][:0])]:
            engine.register(view, name)
            path, array = read(engine, peer, name)
            assert (path, array.tobytes()) == ("mapped", view.tobytes())


@pytest.mark.parametrize("names", ["all", "ib,tcp", "^cuda_ipc", "rc,\\tcp"])
def test_ucx_may_not_fall_back_to_its_own_tcp(names):
    with (
        Engine(encrypt=False, ucx={"TLS": names}) as engine,
        Engine(encrypt=False) as other,
        pytest.raises(transfer.InvalidError, match="its own TCP"),
    ):
        engine.connect(other.ticket, transport="rdma")
