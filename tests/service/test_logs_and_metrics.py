"""What an operator sees of the calls."""

import datetime
import signal

import gradwire as gw
from operated import OpenStream, Operated, eventually, fails, failure_to_start
from raw_service import UNKNOWN_ID, points, product_kernel, term


def test_a_failed_call_can_be_found_by_its_request_id(tokens):
    with Operated(tokens.flag) as server:
        caller, details = server.caller(tokens.of["bob"]), []
        for _ in range(2):
            with fails("NOT_FOUND") as detail:
                caller.sum(term(UNKNOWN_ID, UNKNOWN_ID))
            details.append(detail)
        for detail in details:
            (line,) = server.log(request_id=detail.request_id)
            assert (line["tenant"], line["method"], line["code"]) == ("bob", "Sum", "NOT_FOUND")
            assert UNKNOWN_ID in line["message"]
            assert "127.0.0.1" in line["peer"]
            datetime.datetime.strptime(line["time"], "%Y-%m-%dT%H:%M:%S.%fZ")


def test_steps_are_logged_only_at_the_debug_level():
    for level, methods in [
        ("warning", []),
        ("info", ["Compile", "Upload"]),
        ("debug", ["Compile", "Upload", "Sum", "SumStream"]),
    ]:
        with Operated(f"--log_level={level}") as server:
            caller = server.caller()
            request = caller.small_sum()
            caller.call("Sum", request)
            caller.call("SumStream", request, request)
            server.process.send_signal(signal.SIGTERM)
            server.process.wait(timeout=60)
            assert [line["method"] for line in server.log(code="OK")] == methods
            assert (server.log() == []) == (level == "warning")


def test_a_clients_text_stays_text(certificates):
    name = 'x"}\n{"level":"error"\t\x1b[2J\x7f%s{}'
    authority = certificates.authority
    with Operated(*certificates.mutual_tls_flags) as server:
        caller = server.caller(trust=authority, identity=authority.client(f"/CN={name}"))
        with fails("NOT_FOUND") as detail:
            caller.sum(term('π\u2028\u202e\U0001f600"\n\0', UNKNOWN_ID))
        (line,) = server.log(request_id=detail.request_id)
        assert line["tenant"] == name
        assert 'π\u2028\u202e\U0001f600\\"\\n\\000' in line["message"]

        with fails("INVALID_ARGUMENT", "cannot be parsed"):
            caller.call("Release", b"\x0a\x02\xff\n")  # An id that is not UTF-8.
        assert any("UTF-8" in line["message"] for line in server.log() if "library" in line)
        assert server.log_text().replace("\n", "").isprintable()
        assert server.log(level="error") == []


def test_bytes_that_are_not_utf8_are_replaced(tokens):
    # A stray byte, an overlong form, a surrogate, a number past Unicode, and a cut character.
    damaged = b"\xff|\xc0\xaf|\xed\xa0\x80|\xf4\x90\x80\x80|\xe2\x82"
    path = tokens.path.with_name(damaged.decode(errors="surrogateescape"))
    tokens.path.rename(path)
    with Operated(f"--tokens={path}") as server:
        path.unlink()
        (line,) = eventually(lambda: server.log(level="warning"))
        assert "|".join("\ufffd" * count for count in (1, 2, 3, 4, 2)) + ":" in line["message"]


def test_tokens_never_reach_the_log(tokens):
    verbose = {"GRPC_VERBOSITY": "debug", "GRPC_TRACE": "all"}
    good, bad = tokens.of["alice"], "not-a-token-of-this-server"
    with Operated(tokens.flag, "--log_level=debug", environment=verbose) as server:
        server.caller(good).small_sum()
        assert not server.caller(bad).is_served()
        assert not server.caller(metadata=[("authorization", good)]).is_served()
        assert len(server.log(code="UNAUTHENTICATED", level="warning")) == 2
        assert any("library" in line for line in server.log(level="debug"))
        assert not any(token[:12] in server.log_text() for token in (bad, *tokens.of.values()))


def test_every_refusal_is_logged_or_counted_as_left_out(tokens):
    with Operated(tokens.flag) as server:
        stranger, calls = server.caller(), 0

        def all_are_accounted_for():
            nonlocal calls
            assert not stranger.is_served()
            calls += 1
            left_out = sum(line["count"] for line in server.log(about="refused calls"))
            return left_out + len(server.log(code="UNAUTHENTICATED")) == calls

        for _ in range(300):
            assert not stranger.is_served()
            calls += 1
        eventually(all_are_accounted_for)


def test_unknown_log_level_is_an_error():
    assert "--log_level must be" in failure_to_start("--log_level=loud")


def test_metrics_count_what_was_done(tokens):
    with Operated(tokens.flag, "--dataset_memory_mib=7", metrics=True) as server:
        caller = server.caller(tokens.of["alice"])
        server.metrics()
        before = server.metrics()
        request = caller.small_sum()
        caller.compile(product_kernel())
        caller.sum(term(request.terms[0].kernel_id, caller.upload([1, 2]).id, points=points(1, 2)))
        with fails("NOT_FOUND"):
            caller.sum(term(UNKNOWN_ID, UNKNOWN_ID))
        assert not server.caller("a-strangers-own-text").is_served()
        with fails("UNIMPLEMENTED"):
            caller.channel.unary_unary("/a.strangers/OwnText")(b"")
        stream = OpenStream(caller)
        assert [stream.step(request) for _ in range(5)] == [6] * 5

        # A stream's steps count while it is open, each once the next is awaited.
        eventually(lambda: server.metrics()['gradwire_events_total{method="SumStream"}'] == 10)
        after = server.metrics()
        assert after.keys() == before.keys()
        assert "alice" not in str(after)
        expected = {
            'gradwire_calls_total{code="OK",method="Compile"}': 2,
            'gradwire_calls_total{code="OK",method="Sum"}': 1,
            'gradwire_calls_total{code="NOT_FOUND",method="Sum"}': 1,
            'gradwire_calls_total{code="UNAUTHENTICATED",method="Status"}': 1,
            'gradwire_calls_total{code="OK",method="SumStream"}': 0,
            'gradwire_stream_steps_total{method="SumStream"}': 5,
            'gradwire_events_total{method="Sum"}': 4,
            'gradwire_queue_seconds_count{method="SumStream"}': 5,
            'gradwire_compute_seconds_count{method="SumStream"}': 5,
            'gradwire_compile_seconds_count{method="Compile"}': 1,
            'gradwire_store_capacity_bytes{store="datasets"}': 7 << 20,
            "gradwire_compiles_total": caller.status().cache.compiles,
            "gradwire_open_calls": 1,
            "gradwire_datasets": 1,
        }
        assert {series: after[series] for series in expected} == expected
        for series in (
            'gradwire_compute_seconds_sum{method="SumStream"}',
            'gradwire_cache_hits_total{level="memory"}',
            'gradwire_store_bytes{store="datasets"}',
            "process_resident_memory_bytes",
        ):
            assert after[series] > 0


def test_metrics_count_the_sums_that_were_run_again_as_written():
    with Operated(metrics=True) as server, gw.connect(server.address) as client:
        kernel = client.compile(gw.sqrt(gw.parameter("a", 1.0) * gw.column("x")))
        assert kernel.sum(client.upload({"x": [-1.0, -4.0]}), [[-1.0], [-4.0]]).value[1] == 6
        assert server.metrics()['gradwire_fallbacks_total{method="Sum"}'] == 2
