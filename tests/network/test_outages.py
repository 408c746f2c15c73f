"""Both clients, when hosts vanish without a word or a link is slow."""

import signal
import time

import pytest

from lab import Lab, held
from program import LANGUAGES, eventually


@pytest.fixture(params=LANGUAGES)
def lab(request, tmp_path, certificates, tokens):
    made = Lab(request.param, tmp_path, certificates.authority, tokens)
    yield made
    made.end()


def fitting(lab, count, **waits):
    nodes = [lab.node() for _ in range(count)]
    program = lab.program(*nodes, **waits)
    program.do("upload", 120_000)
    program.do("sum", 0)
    return nodes, program


def cut_during_steps(program, node, host):
    program.tell("sum", 2)
    node.await_traffic(5_000)
    host.cut_off()


def test_slow_link_is_not_taken_for_a_freeze(lab):
    nodes = [lab.node() for _ in range(2)]
    program = lab.program(*nodes)
    lab.desk.slow_down(0.5)  # A message of an upload then takes longer than replica_timeout.
    program.do("upload", 520_000)
    assert sum(node.host.bytes_received() for node in nodes) < 1.2 * 8 * 520_000, "sent twice"
    assert held(nodes) == [2, 2]
    program.do("sum", 0)


def test_server_frees_the_upload_of_a_client_that_vanishes(lab):
    node = lab.node("--keepalive_seconds=5")
    program = lab.program(node)
    lab.desk.slow_down(20)
    program.tell("upload", 6_000_000)
    node.await_traffic(4_000_000)
    lab.desk.cut_off()
    memory = 'store_bytes{store="datasets"}'
    assert node.metric(memory) > 0
    eventually(lambda: node.metric("open_calls") == node.metric(memory) == 0)


@pytest.mark.parametrize("acknowledged", [False, True])
def test_lone_server_that_vanishes_is_reported(lab, acknowledged):
    (node,), program = fitting(lab, 1, patience=1)
    if acknowledged:  # As in a long sum, TCP then has nothing to send again.
        node.server.send_signal(signal.SIGSTOP)
        program.tell("sum", 0)
        node.await_traffic(100)
        time.sleep(1)
    node.host.cut_off()
    if not acknowledged:
        program.tell("sum", 0)
    assert f"the server at {node.address} went away" in program.answer()


def test_lone_server_is_waited_for_while_its_host_reboots(lab):
    (node,), program = fitting(lab, 1)
    cut_during_steps(program, node, node.host)
    time.sleep(30)  # Past the end of the old connection.
    node.reboot()
    program.check()


def test_client_that_is_cut_off_for_a_while_carries_on(lab):
    nodes, program = fitting(lab, 3)
    cut_during_steps(program, nodes[0], lab.desk)
    time.sleep(30)
    assert program.busy
    lab.desk.reconnect()
    program.check()
    program.sum_until(lambda: held(nodes) == [2, 2, 2])


@pytest.mark.parametrize("verb", ["upload", "evaluate"])
def test_replica_can_vanish_while_events_are_sent(lab, verb):
    nodes = [lab.node() for _ in range(3)]
    program = lab.program(*nodes)
    lab.desk.slow_down(50)
    program.tell(verb, 3_000_000)
    nodes[1].await_traffic(1_500_000)
    nodes[1].host.cut_off()
    assert nodes[1].metric("open_calls") > 0
    program.check()
    if verb == "upload":
        assert held(nodes) == [3, 0, 3]
        program.do("sum", 0)
    program.finish()


def test_clients_close_and_connect_while_a_replica_is_silent(lab):
    nodes, program = fitting(lab, 3)
    nodes[1].host.cut_off()
    program.finish()
    assert held(nodes) == [0, 2, 0]
    lab.program(*nodes).do("upload", 120_000)
    assert held(nodes) == [3, 2, 3]


def test_replica_can_vanish_mid_fit_and_return(lab):
    nodes, program = fitting(lab, 3, replica_timeout=2)
    for node, come_back in (nodes[1], nodes[1].host.reconnect), (nodes[2], nodes[2].reboot):
        cut_during_steps(program, node, node.host)
        program.check()
        program.sum_until(lambda: sorted(held(nodes)) == [2, 3, 3])
        come_back()
        program.sum_until(lambda: held(nodes) == [2, 2, 2])
    program.finish()
    assert held(nodes) == [0, 0, 0]
