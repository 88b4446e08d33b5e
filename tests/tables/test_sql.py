"""SQL over both tiers: what is pushed down, and how results and errors come out."""

import csv
import io
import random
import signal
from datetime import date
from itertools import cycle, islice, takewhile

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import offloader
from offloader.tables.snapshot import Snapshot
from offloader.wire.entries import Entry, build_entry
from offloader.wire.metadata_pb2 import MessageMetadata
from tests.support.fault_proxy import INTERNAL_ERROR
from tests.support.raw_producer import send_raw
from tests.support.tables import ids

HOUR = 3_600_000
NEW_YEAR = 1_767_225_600_000  # 2026


def rows(client, query, *parameters):
    result = client.sql(query, parameters or None).read_all()
    return list(zip(*(column.to_pylist() for column in result.columns), strict=True))


def test_joins_self_joins_and_definitions_over_both_tiers(rig, two_tiers):
    topic, before = two_tiers
    other = rig.topic("keys.json")
    rig.publish(other, 3)
    keys, others = [m["key"] for m in before], [m["key"] for m in rig.read_stock(other)]

    with rig.connect() as client:
        assert rows(client, f'select __messageId from "{topic}"') == list(zip(ids(before)))
        joined = f'select count(*) from "{topic}" a join "%s" b using (__key)'
        assert rows(client, joined % topic) == [(sum(map(keys.count, keys)),)]
        assert rows(client, joined % f"persistent://{other}") == [(sum(map(keys.count, others)),)]
        assert rows(client, joined % other) == [(sum(map(keys.count, others)),)]
        defined = f"""
            with recursive n(i) as (select 1 union all select i + 1 from n where i < 3),
                 orders as (from "{rig.namespace}/*" where __key = ?)
            select count(*) from Orders, n"""
        assert rows(client, defined, "key-1") == [(3 * (keys + others).count("key-1"),)]
        by_property = f"""select decode(value) from "{topic}" where __properties['n'] = '14'"""
        assert rows(client, by_property) == [("message 14",)]
        assert rows(client, f'describe "{topic}"')[0][:2] == ("value", "BLOB")

    del rig.settings["pulsar"]
    rig.configure()
    assert "--cold-only" in rig.cli("sql", f'from "{topic}"', expect=2).err
    shown = rig.cli("sql", "-", "--cold-only", input=f'select count(*) as n from "{topic}";\n')
    assert shown.out.split() == ["n", "13"]


def test_time_topic_and_columns_are_pushed_down(make_rig, minio, proxy):
    rig = make_rig(store=minio)
    topic, other = rig.topic(), rig.topic("other")
    chance = random.Random(0)

    def publish(topic, hours):
        metadata = {"producer_name": b"p", "sequence_id": 0, "uncompressed_size": 400_000}
        stamped = [MessageMetadata(publish_time=NEW_YEAR + h * HOUR, **metadata) for h in hours]
        send_raw(
            rig,
            topic,
            [Entry(0, 0, build_entry(each, chance.randbytes(400_000))) for each in stamped],
        )
        rig.seal(topic)

    publish(topic, range(48))
    publish(topic, range(48, 52))
    publish(other, range(4))
    rig.run()
    rig.configure(store={"endpoint_url": proxy.url, "timeout": "2s"})

    def fetched(select, where="true"):
        proxy.requests.clear()
        [(count,)] = rows(client, f'select {select} from "{rig.namespace}/*" where {where}')
        return count, sum(request.bytes_down for request in proxy.requests)

    with rig.connect(cold_only=True) as client:
        count, everything = fetched("count(md5(value))")
        assert (count, everything > 56 * 400_000) == (56, True)
        for select, where, count, share in [
            (
                "count(md5(value))",
                "__publishTime between '2026-01-02' and '2026-01-02 01:00'",
                2,
                0.5,
            ),
            ("count(md5(value))", "__publishTime >= '2026-01-03'", 4, 0.1),
            ("count(md5(value))", "__publishTime > '2026-01-03'", 3, 0.1),
            ("count(md5(value))", "__publishTime < '2026-01-01'", 0, 0.01),
            ("count(md5(value))", f"__topic = 'persistent://{other}'", 4, 0.1),
            ("count(md5(value))", f"__topic in ('persistent://{other}', 'x')", 4, 0.1),
            ("count(*)", "true", 56, 0.05),
            ("count(distinct __messageId)", "true", 56, 0.05),
            ("count(*)", "__publishTime < '2026-01-01 02:00' or __key is null", 56, 0.05),
        ]:
            found, size = fetched(select, where)
            assert (found, size < share * everything) == (count, True), (where, size)
        for where, count in [
            ("__publishTime is null or __publishTime > '2026-01-03'", 3),
            ("__publishTime not between '2026-01-01 01:00' and '2026-01-03'", 5),
            ("__publishTime < '2026-01-01 00:00:00.0005'", 2),
            ("__publishTime >= '2026-01-03 02:00+02'", 4),
            (f"__topic = 'persistent://{other}' or __publishTime >= '2026-01-03'", 8),
        ]:
            assert fetched("count(*)", where)[0] == count, where

    proxy.inject(INTERNAL_ERROR, key=r"\.parquet", skip=2)
    failed = rig.cli("sql", f'select count(md5(value)) from "{topic}"', "--cold-only", expect=1)
    assert (failed.out, "store" in failed.err.lower() or "s3://" in failed.err) == ("", True)
    with rig.connect(cold_only=True) as client, pytest.raises(offloader.UnavailableError):
        client.sql(f'from "{topic}"').read_all()


def test_mistakes_are_named_and_nothing_is_downloaded(rig):
    topic = rig.topic()
    for query, cause in [
        ("selec 1", "selec"),
        (f'select nothing from "{topic}"', "nothing"),
        (f'from "{rig.namespace}/missing"', "no topic"),
        (f'from "{topic}", "{rig.namespace}/ORDERS"', "Spell them alike"),
        ("select 1; select 2", "one query"),
        ("create table t as select 1", "one query"),
        ("", "one query"),
        ("select 'x'::int", "convert"),
    ]:
        assert cause in rig.cli("sql", query, expect=2).text
    settings = "select bool_or(value::bool) a from duckdb_settings() where name like 'auto%known%'"
    assert rig.cli("sql", settings, "--json").lines == [{"a": False}]


def test_json_with_no_schema_is_read_by_json_operators(rig):
    topic = rig.topic()
    producer = rig.client.create_producer(topic)
    producer.send('{"status": "payé", "to": {"zip": 8001}}'.encode())
    query = f"""
        select 'é', value ->> 'status', t.value -> 'to' ->> ?, value::json ->> 'status',
            json_extract_string(value, '$.to.zip'), json_keys(value), decode(value) ->> 'status',
            coalesce(value) ->> 'status', octet_length(value)
        from "{topic}" t where value ->> 'status' = 'payé'"""

    with rig.connect() as client:
        assert rows(client, query, "zip") == [
            ("é", "payé", "8001", "payé", "8001", ["status", "to"], "payé", "payé", 40)
        ]
        for keys in (
            "value.json_keys()",
            "t.value.json().json_keys()",
            "json_keys(coalesce(value, null))",
            "json_keys(first(value))",
            "json_keys([value][1]::json)",
            "json_keys(([value])[1] -> ('$' || ''))",
            "json_keys(json_merge_patch('{}', value))",
            "[json_keys(x) for x in [value]][1]",
        ):
            assert rows(client, f'select {keys} from "{topic}" t') == [(["status", "to"],)], keys
        with pytest.raises(offloader.UsageError, match="new lambda syntax"):
            rows(client, f'select list_transform([1], x -> x + 1) from "{topic}"')
        producer.send(b"not JSON")
        with pytest.raises(offloader.OffloaderError, match="Malformed JSON"):
            rows(client, f"""select value ->> 'status' from "{topic}" """)


def test_tables_are_listed_and_a_local_one_joins_by_name(rig):
    topic, other = rig.topic(), rig.topic("Orders")
    rig.publish(topic, 3)
    rig.seal(topic)
    rig.run()
    regions = pa.table({"__key": ["key-1"], "region": ["north"]})
    stream = regions.to_reader()  # noqa: F841 (the query names it)
    no_table = 3  # noqa: F841 (likewise)

    with rig.connect() as client:
        joined = client.sql(f'select region from "{topic}" join regions using (__key)')
        assert joined.read_all().to_pylist() == [{"region": "north"}]
        twice = client.sql("select count(*) n from stream a, stream b")
        assert twice.read_all().to_pylist() == [{"n": 1}]
        with pytest.raises(offloader.UsageError, match="no topic"):
            client.sql("from no_table")
    with rig.connect(cold_only=True) as client:
        assert {name.removeprefix("persistent://") for (name,) in rows(client, "show tables")} == {
            topic,
            other,
        }
        assert {each[3][0] for each in rows(client, "show all tables")} == {"value"}


def test_a_scan_starts_and_ends_at_dates(rig):
    topic = rig.topic()
    stamp = {"producer_name": b"p", "sequence_id": 0}
    times = [NEW_YEAR - 1, NEW_YEAR, NEW_YEAR + 24 * HOUR - 1, NEW_YEAR + 24 * HOUR]
    entries = [build_entry(MessageMetadata(publish_time=t, **stamp), b"%d" % t) for t in times]
    send_raw(rig, topic, [Entry(0, 0, each) for each in entries])

    with rig.connect() as client:
        found = client.scan(topic, start=date(2026, 1, 1), end=date(2026, 1, 2)).read_all()

    assert list(map(int, found["value"].to_pylist())) == times[1:3]


def test_names_and_cells_stay_text(rig):
    topic = rig.topic("it's\"; select 1 --", held=False)
    rig.run()
    producer = rig.client.create_producer(f"persistent://{topic}")
    cells = ["=1+1", " @x", "-2", "\x1b[31m", 'a,"b"\nc']
    for cell in cells:
        producer.send(cell.encode(), partition_key=cell)
    table = '"' + topic.replace('"', '""') + '"'
    safe = ["'=1+1", "' @x", "-2", r"\x1b[31m", cells[4]]

    def parsed(result):
        return list(csv.reader(io.StringIO(result.out)))

    queried = rig.cli("sql", f'select __key "=k", -1 n from {table}', "--format", "csv")
    assert parsed(queried) == [["'=k", "n"], *([cell, "-1"] for cell in safe)]
    read = rig.cli("read", topic, "--format", "csv", "--columns", "value, __key")
    assert parsed(read) == [["value", "__key"], *([cell, cell] for cell in safe)]
    assert "\x1b" not in rig.cli("sql", f"select __key from {table}").out
    file = rig.folder / "out.PARQUET"
    rig.cli("read", topic, "-o", file)
    assert pq.read_table(file)["__key"].to_pylist() == cells


def test_every_kind_of_result_can_be_printed(rig):
    rig.topic()
    query = """select 1 a, 2 a, 1.50 d, 'nan'::double f, timestamptz '2026-01-01 01:00+01' t,
        interval 90 seconds i, {'x': [date '2026-01-02']} s, map {1: 'b'::blob} m, null z,
        'a'::enum('a') e, '00000000-0000-0000-0000-000000000001'::uuid u"""

    assert rig.cli("sql", query, "--json").lines == [
        {
            "a": 1,
            "a_": 2,
            "d": "1.50",
            "f": "NaN",
            "t": "2026-01-01T00:00:00.000000Z",
            "i": "P0M0DT90.000000S",
            "s": {"x": ["2026-01-02"]},
            "m": {"1": "Yg=="},
            "z": None,
            "e": "a",
            "u": "00000000-0000-0000-0000-000000000001",
        }
    ]
    header, row = csv.reader(io.StringIO(rig.cli("sql", query, "--format", "csv").out))
    assert (len(header), row[6]) == (11, '{"x": ["2026-01-02"]}')


def test_a_long_interval_is_right_or_an_error(rig):
    rig.topic()
    query = "select to_hours(3000000 * i) v from range(3) t(i)"
    with rig.connect() as client:
        assert rows(client, f"{query} where v < interval 1 day") == [(pa.MonthDayNano([0, 0, 0]),)]
        with pytest.raises(offloader.OffloaderError, match="more than 292 years"):
            rows(client, query)
    assert rig.cli("sql", query, "--json").lines[1] == {"v": "P0M0DT10800000000.000000S"}
    assert "36,533 years" in rig.cli("sql", "select to_hours(400000000)", expect=2).err


def test_awkward_results_are_written_whole_or_refused_by_name(rig):
    rig.topic()
    file = rig.folder / "out.parquet"

    numbers = "select sum(i) s, 0.00000001::decimal(9, 8) d from range(4) t(i)"
    assert rig.cli("sql", numbers, "--json", "-o", "-").lines == [{"s": 6, "d": "0.00000001"}]
    rig.cli("sql", "select null z from range(3)", "-o", file)
    assert pq.read_table(file).num_rows == 3
    rig.cli("sql", "select 1 a, 2 a", "-o", file)
    assert "Parquet" in rig.cli("sql", "select interval 1 day", "-o", file, expect=2).err
    assert pq.read_table(file).to_pylist() == [{"a": 1, "a_": 2}]
    assert "9999" in rig.cli("sql", "select [date '20000-01-01']", expect=2).err


def test_an_error_after_rows_have_come_is_not_taken_for_the_end(rig, monkeypatch):
    topic = rig.topic()
    rig.publish(topic, 1000, batch=1000)
    read, delivered = Snapshot.parts, []

    def failing_once_rows_have_come(*arguments):
        yield from takewhile(lambda _: not delivered, islice(cycle(read(*arguments)), 20_000))
        raise offloader.GapError("injected")

    monkeypatch.setattr(Snapshot, "parts", failing_once_rows_have_come)
    with rig.connect() as client, pytest.raises(offloader.GapError):
        delivered += map(len, client.sql(f'select __key, __topic from "{topic}"'))

    assert delivered


def test_a_result_streams_and_a_signal_or_a_closed_pipe_ends_it_cleanly(rig):
    topic = rig.topic()
    rig.publish(topic, 2)
    endless = f'select __key from "{topic}", range(1e15::bigint)'

    with rig.spawn("sql", endless, "--format", "csv") as process:
        assert process.stdout.readline() == '"__key"\n'
        process.send_signal(signal.SIGTERM)
        assert (process.communicate(timeout=60)[1].strip()[-8:], process.returncode) == (
            "SIGTERM.",
            143,
        )
    with rig.spawn("sql", endless) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_duckdb_alone_reads_the_segments(rig, two_tiers, tmp_path):
    topic, before = two_tiers
    for key in rig.objects("data/"):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(rig.get(key))

    found = duckdb.connect().execute(
        "select value from read_parquet(?) where __opaque is null and not __hidden",
        [f"{tmp_path}/data/{topic}/g0001/*/*.parquet"],
    )

    assert found.fetchall() == [(message["data"],) for message in before[:13]]
