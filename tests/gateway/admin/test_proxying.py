"""The admin port as a proxy: paths, limits, redirects, credentials, and a store that is down."""

import asyncio
import http.client
import json
import socket
import ssl
from types import SimpleNamespace

import httpx
import pytest

from offloader.config import PulsarSettings
from offloader.errors import BrokerUnavailableError
from offloader.gateway.admin import endpoints, server
from offloader.gateway.admin.call import AdminContext
from offloader.gateway.admin.upstream import HttpRequest, Upstream
from tests.gateway.admin.administering import BY_ID, EARLIEST, LATEST, admin_port
from tests.gateway.comparing import cool
from tests.support.fault_proxy import INTERNAL_ERROR, FaultProxy
from tests.support.http_stub import HttpStub
from tests.support.java import JavaError
from tests.support.topics import topic_path


def send_raw(url, method, path, body=None):
    """HTTP libraries would tidy the path."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request(method, path, body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    found = reply.status, reply.read()
    connection.close()
    return found


def test_odd_paths_are_judged_as_the_broker_judges_them(admins, history, pulsar_urls, name):
    admins.clients[1][0].topics("createSubscription", history.trimmed, name, EARLIEST)
    place, _, topic = topic_path(history.trimmed).rpartition("/")
    same_topic = [f"{topic}/stats/", f"{topic};a=b/stats;c", f"{topic.replace('-', '%2D')}/stats"]
    others = [f"x/../{topic}/stats", f"/{topic}/stats", f"{topic}/st%61ts", f"{topic}%2Fstats"]
    others += ["../stats", "a%2Fb/stats", "a+b%2Bc/stats", "a%zz/stats", f"{topic}/messageid/x"]
    others += [f"{topic}/subscription/%25/properties", f"{topic}/ledger/{2**63}/entry/0"]

    for path in same_topic:
        stats = json.loads(send_raw(admins.url, "GET", f"{place}/{path}")[1])
        assert stats["subscriptions"][name]["msgBacklog"] == 31, path
    for path in others:
        direct, through = (
            send_raw(url, "GET", f"{place}/{path}") for url in (pulsar_urls.admin_url, admins.url)
        )
        assert through[0] == direct[0] >= 400, path
        assert through[1] == direct[1] or direct[0] == 500, path


def test_bad_and_huge_bodies_are_refused_with_the_reason(admins, history, name):
    http, path = admins.clients[1][1], f"{topic_path(history.trimmed)}/subscription/{name}"

    garbled = http.put(path, content=b'{"ledgerId": ')
    huge = http.put(path, content=bytes((8 << 20) + 1))

    assert (garbled.status_code, huge.status_code) == (400, 413)
    assert "message id" in garbled.json()["reason"]
    assert "at most" in huge.json()["reason"]
    assert http.get(f"{path}/properties").status_code == 404


def test_serve_prints_the_admin_url_after_the_service_url(admins):
    assert admins.gateway.second_line == f"Admin API at {admins.url}\n"


def test_there_is_no_admin_api_without_a_broker(site):
    result = site.rig.cli("serve", "--cold-only", "--admin-listen", "0", expect=2)
    assert "--cold-only has no broker" in result.text


def test_credentials_follow_a_redirect_only_within_the_cluster():
    def redirect(request):
        if request.path == "/admin/v2/brokers":
            return 200, []
        query = "?authoritative=false" if "owned" in request.path else ""
        return 307, None, {"Location": f"{other.url}{request.path}{query}"}

    async def ask(*requests):
        upstream = upstream_of(first)
        replies = [await upstream.send(each) for each in requests]
        await upstream.close()
        return [reply.status_code for reply in replies]

    token = [(b"authorization", b"Bearer caller")]
    with HttpStub(lambda _: (200, {})) as other, HttpStub(redirect) as first:
        owned = HttpRequest("POST", "/owned/..", "", token, b"body")
        elsewhere = HttpRequest("GET", "/another-cluster", "authoritative=true", token)
        assert asyncio.run(ask(owned, elsewhere)) == [200, 307]
    [seen] = other.requests
    assert (seen.path, seen.body) == ("/owned/..?authoritative=false", b"body")
    assert seen.headers["Authorization"] == "Bearer caller"


def upstream_of(broker):
    return Upstream(PulsarSettings(service_url="pulsar://127.0.0.1", admin_url=broker.url))


def test_a_redirect_that_only_repeats_the_owners_parameter_is_not_followed():
    def to(server, query=""):
        def answer(request):
            is_listing = request.path == "/admin/v2/brokers"
            location = {"Location": server.url + request.path + query}
            return (401, None) if is_listing else (307, None, location)

        return answer

    async def ask():
        upstream = upstream_of(first)
        with pytest.raises(BrokerUnavailableError):
            await upstream.send(HttpRequest("GET", "/topic"))
        await upstream.close()

    with (
        HttpStub(lambda _: (200, {})) as other_cluster,
        HttpStub(to(other_cluster)) as owner,
        HttpStub(to(owner, "?authoritative=false")) as first,
    ):
        asyncio.run(ask())
    assert other_cluster.requests == []


def test_a_caller_is_sent_to_another_cluster_with_its_own_call():
    def redirect(request):
        is_listing = request.path == "/admin/v2/brokers"
        return (200, []) if is_listing else (307, None, {"Location": other.url + request.path})

    async def ask():
        upstream = upstream_of(first)
        reply = await endpoints.answer(
            AdminContext(upstream, None, None), HttpRequest("POST", path)
        )
        await upstream.close()
        return reply

    path = "/admin/v2/persistent/acme/shop/orders/subscription/app/resetcursor/1"
    with HttpStub(lambda _: (200, {})) as other, HttpStub(redirect) as first:
        assert asyncio.run(ask()).headers["Location"] == other.url + path
    assert other.requests == []


def test_slow_and_large_requests_end_at_their_limits(monkeypatch):
    for limit in ("_IDLE_SECONDS", "_BODY_SECONDS", "_CALL_SECONDS"):
        monkeypatch.setattr(server, limit, 0.3)
    monkeypatch.setattr(server, "_MAX_BYTES_OF_ALL_BODIES", 10)
    monkeypatch.setattr(endpoints, "answer", lambda *_: asyncio.Event().wait())
    settings = PulsarSettings(service_url="pulsar://127.0.0.1", admin_url="http://127.0.0.1")
    config = SimpleNamespace(
        require_pulsar=lambda: settings, gateway=SimpleNamespace(advertised_address=None)
    )

    async def status_of(sent):
        services = SimpleNamespace(spawn=asyncio.create_task)
        admin = server.AdminServer(config, 0, SimpleNamespace(services=services))
        near, far = socket.socketpair()
        await admin.take(far, "peer", None)
        reader, writer = await asyncio.open_connection(sock=near)
        writer.write(sent)
        answer = await asyncio.wait_for(reader.read(), 30)  # until the gateway closes it
        writer.close()
        await admin.drain()
        return answer[9:12]

    async def statuses():
        put = b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 20\r\n\r\n"
        get = b"GET / HTTP/1.1\r\nHost: a\r\n"
        requests = b"", get, get + b"A: " + b"a" * 70_000, put, put + bytes(20), get + b"\r\n"
        return await asyncio.gather(*map(status_of, requests))

    assert asyncio.run(statuses()) == [b"", b"", b"400", b"408", b"503", b"504"]


def test_the_admin_port_has_its_own_connection_limit(rig, start_gateway):
    rig.run()
    rig.configure(gateway={"max_connections": 1})
    arguments, url = admin_port()
    gateway = start_gateway(rig, *arguments)

    with httpx.Client(base_url=url, trust_env=False) as first:
        assert first.get("/admin/v2/clusters").is_success
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{url}/admin/v2/clusters", trust_env=False)
    gateway.wait_for_log("max_connections is reached")


def test_with_the_store_down_nothing_is_short_in_silence(rig, s3, start_gateway, jvm):
    topic = rig.topic()
    cool(rig, topic, 5)
    rig.publish(topic, 2)
    arguments, url = admin_port()
    with FaultProxy(s3.endpoint_url) as proxy, jvm.admin(url) as admin:
        rig.configure(store={"endpoint_url": proxy.url, "timeout": "1s"})
        start_gateway(rig, *arguments)
        admin.topics("createSubscription", topic, "cold", EARLIEST)
        proxy.inject(INTERNAL_ERROR, times=10**6)

        admin.topics("createSubscription", topic, "live", LATEST)
        admin.topics("updateSubscriptionProperties", topic, "live", {})
        last = admin.topics("examineMessage", topic, "latest", 1)
        admin.topics("resetCursor", topic, "live", last["id"])
        found = admin.topics("getStats", topic, True)["subscriptions"]
        assert (found["live"]["msgBacklog"], found["live"]["subscriptionProperties"]) == (1, {})
        assert "larger" in found["cold"]["subscriptionProperties"]["offloader.warning"]
        for method, path in [("GET", "position/1"), ("POST", "skip/1"), ("POST", "resetcursor/1")]:
            status, body = send_raw(url, method, f"{topic_path(topic)}/subscription/cold/{path}")
            assert (status, b"StoreUnavailableError" in body) == (503, True)

        proxy.heal()
        assert len(admin.topics("peekMessages", topic, "cold", 10)) == 7


def test_a_caller_has_only_its_own_rights(secured, secured_pulsar, start_gateway, jvm):
    """The gateway itself may consume, by its client certificate."""
    identity = secured_pulsar.authority.issue("gateway")
    files = {f"OFFLOADER_GATEWAY__{k.upper()}": str(v) for k, v in identity._asdict().items()}
    arguments, url = admin_port("https")
    gateway = start_gateway(secured, "-vv", *arguments, environment=files)
    topic, ca_file = f"{secured.namespace}/orders", str(secured_pulsar.ca_file)
    secured_pulsar.grant(secured.namespace, "writer", "produce")
    app, writer = (
        jvm.admin(url, token=secured_pulsar.token(role), ca_file=ca_file)
        for role in ("app", "writer")
    )
    app.topics("createSubscription", topic, "audit", EARLIEST)
    [first] = app.topics("peekMessages", topic, "audit", 1)
    objects = secured.objects("gateway/")

    for method, *rest in [
        ("createSubscription", "other", EARLIEST),
        ("createSubscription", "other", first["id"]),
        ("resetCursor", "audit", 1),
        ("resetCursor", "audit", LATEST),
        ("skipMessages", "audit", 1),
        ("skipAllMessages", "audit"),
        ("expireMessages", "audit", 0),
        ("expireMessages", "audit", first["id"], False),
        ("expireMessagesForAllSubscriptions", 0),
        ("updateSubscriptionProperties", "audit", {}),
        ("deleteSubscription", "audit"),
        ("peekMessages", "audit", 1),
        ("examineMessage", "earliest", 1),
        (BY_ID, *first["id"][:2]),
        ("getMessageIdByTimestamp", 0),
        ("getLastMessageId",),
    ]:
        with pytest.raises(JavaError, match="NotAuthorizedException"):
            writer.topics(method, topic, *rest)
    for method, *rest in [
        ("clearNamespaceBacklog",),
        ("clearNamespaceBacklogForSubscription", "audit"),
    ]:
        with pytest.raises(JavaError, match="NotAuthorizedException"):
            writer.namespaces(method, secured.namespace, *rest)
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(ca_file)
    anonymous = httpx.get(f"{url}{topic_path(topic)}/stats", verify=trust, trust_env=False)

    with jvm.connect(url, token=secured_pulsar.token("app"), ca_file=ca_file) as java:
        assert len(java.read(topic)) == 10
    assert anonymous.status_code == 401
    assert secured.objects("gateway/") == objects
    assert app.topics("getStats", topic, True)["subscriptions"]["audit"]["msgBacklog"] == 10
    assert first["index"] == 0
    assert "eyJ" not in gateway.log.read_text()  # how every token starts
    app.topics("deleteSubscription", topic, "audit")
    app.close()
    writer.close()
