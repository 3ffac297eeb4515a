"""Instances that link and unlink together, and change their roles."""

import time

import numpy as np
import pytest
from seamweld import transfer
from seamweld.transfer import Batch, Cache, Engine, Group
from transfer_support import MIB, SLACK, Process, checksum, pattern


def test_one_dead_or_stopped_instance_holds_up_no_other():
    with Process(name="dead") as dead, Process(name="stopped") as stopped, Engine("well") as well, Engine() as engine:
        group = Group(engine)
        dead.kill()
        stopped.stop()
        start = time.monotonic()
        outcomes = group.link([dead.ticket, stopped.ticket, well.ticket, b"junk"], timeout=0.5)
        kinds = [transfer.PeerLostError, transfer.TimeoutError, transfer.Peer, transfer.InvalidError]
        assert list(map(type, outcomes)) == kinds
        stopped.resume()
        group.link([stopped.ticket, well.ticket])
        stopped.stop()
        roles = group.roles(timeout=0.5)
        assert (type(roles["stopped"]), roles["well"], len(group)) == (transfer.TimeoutError, "both", 2)
        assert time.monotonic() - start < SLACK


def test_a_restarted_instance_takes_its_place_and_a_namesake_does_not():
    with Engine("twin") as first, Engine("twin") as second, Engine() as engine:
        group = Group(engine)
        (peer,) = group.link([first.ticket])
        assert "two living engines" in str(group.link([second.ticket])[0])
        assert group["twin"].incarnation == peer.incarnation
        first.close()
        (successor,) = group.link([second.ticket])
        assert group["twin"].incarnation == successor.incarnation != peer.incarnation


def test_unlinking_waits_for_posted_transfers_and_closes_the_links():
    with Process(name="a") as a, Engine("b") as b, Engine() as engine:
        a.serve("data", 8 * MIB)
        group = Group(engine, transport="tcp")
        group.link([a.ticket, b.ticket])
        with pytest.raises(transfer.NotFoundError, match="no member 'c'"):
            group.unlink(["a", "c"])
        batch = Batch().add(engine.register(pattern(8 * MIB)), group["a"].region("data"))
        posted = [group["a"].post_write(batch) for _ in range(8)]
        group.unlink(["a"])
        assert all(each.poll() for each in posted)
        assert a.checksum("data") == checksum(pattern(8 * MIB))
        assert ([peer.name for peer in group.members()], engine.open_links) == (["b"], 1)
        assert (list(group), "a" in group, "b" in group) == (["b"], False, True)
        group.unlink()
        assert (len(group), engine.open_links) == (0, 0)


def test_two_instances_swap_roles_over_the_links_that_they_have():
    with Engine("a") as a, Engine("b") as b:
        arrays = {engine: np.zeros((1, 1, 2, 4, 1, 8), np.uint8) for engine in (a, b)}
        caches = {engine: Cache(engine, "kv", arrays[engine]) for engine in (a, b)}
        groups = {a: Group(a), b: Group(b)}
        groups[a].link([b.ticket]), groups[b].link([a.ticket])
        for seed, (producer, consumer) in enumerate([(a, b), (b, a)]):
            producer.set_role("prefill"), consumer.set_role("decode")
            assert groups[producer].members("prefill") == []
            arrays[producer][0, 0, 0] = block = pattern(32, seed).reshape(4, 1, 8)
            caches[producer].offer("request", [0], lease=600)
            with pytest.raises(transfer.DeniedError, match="no offers"):
                caches[consumer].offer("request", [0], lease=600)

            (peer,) = groups[consumer].members("prefill")
            with pytest.raises(transfer.TimeoutError, match="still held"):
                producer.set_role("decode", timeout=0.05)
            caches[consumer].pull([1], peer.offer("request"))
            producer.set_role("decode")
            assert np.array_equal(arrays[consumer][0, 0, 1], block)
            assert (caches[producer].reclaim(), peer.counters["connections"]) == ([("request", [0])], 1)
        with pytest.raises(transfer.InvalidError, match="not a role"):
            a.set_role("judge")
