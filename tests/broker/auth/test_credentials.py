"""What happens to credentials on our side, seen from stand-ins for the admin port."""

import itertools
import logging
from types import SimpleNamespace

import pytest

from localstack.certificates import Authority
from offloader.errors import AccessDeniedError, BrokerUnavailableError, UsageError
from offloader.topics import Topic
from tests.support.http_stub import HttpStub
from tests.support.oauth import CLIENT_SECRET, Issuer
from tests.support.topics import wait_until


@pytest.fixture
def admin_of(open_broker):
    def connect(stub, **settings):
        server = SimpleNamespace(service_url="pulsar://127.0.0.1:1", admin_url=stub.url)
        return open_broker(server, **settings).admin

    return connect


@pytest.fixture
def echo():
    """Lists the Authorization header as its only tenant."""
    with HttpStub(lambda request: (200, [request.headers["Authorization"]])) as stub:
        yield stub


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def counting_tokens():
    return map("token-{}".format, itertools.count()).__next__


def test_a_redirect_keeps_the_method_and_the_token(admin_of, echo):
    with HttpStub(lambda request: (307, {}, {"Location": echo.url + request.path})) as first:
        admin_of(first, token="sesame").delete_subscription(Topic.parse("a%2Fb+c"), "s")
    [request] = echo.requests
    assert request[:2] == (
        "DELETE",
        "/admin/v2/persistent/public/default/a%252Fb%2Bc/subscription/s",
    )
    assert request.headers["Authorization"] == "Bearer sesame"


def test_a_redirect_never_leaves_tls(admin_of, echo, authority):
    identity = authority.issue("broker")
    with HttpStub(lambda _: (307, {}, {"Location": echo.url}), identity=identity) as first:
        admin = admin_of(first, token="sesame", tls={"ca_file": authority.ca_file})
        with pytest.raises(UsageError, match="without TLS"):
            admin.tenants()
    assert echo.requests == []


def test_a_redirect_that_is_no_url_is_a_clear_error(admin_of):
    with HttpStub(lambda _: (307, {}, {"Location": "http://["})) as stub:
        admin = admin_of(stub, timeout="1s")
        with pytest.raises(BrokerUnavailableError, match="not an HTTP URL"):
            admin.tenants()


@pytest.mark.parametrize("lifetime", ["3600", "soon", [], -1], ids=str)
def test_a_token_is_used_however_the_issuer_gives_its_lifetime(admin_of, echo, lifetime):
    with Issuer(counting_tokens(), lifetime=lifetime) as issuer:
        admin = admin_of(echo, oauth2=issuer.settings())
        assert admin.tenants() == admin.tenants() == ["Bearer token-0"]


def test_a_token_file_is_followed_through_its_rewriting(admin_of, echo, tmp_path):
    file = tmp_path / "token"
    file.write_text("\ufefffirst\r\n")
    admin = admin_of(echo, token_file=file)
    assert admin.tenants() == ["Bearer first"]
    file.write_text("")
    assert admin.tenants() == ["Bearer first"]
    file.write_text("second\n")
    assert admin.tenants() == ["Bearer second"]


def test_secrets_stay_out_of_errors_and_logs(admin_of, echo, caplog):
    caplog.set_level(logging.DEBUG)

    def quote_the_token(request):
        return 401, {"reason": f"Bad {request.headers['Authorization']}"}

    with HttpStub(quote_the_token) as indiscreet, Issuer(counting_tokens()) as issuer:
        for admin, error in [
            (admin_of(indiscreet, token="sesame"), AccessDeniedError),
            (admin_of(echo, token="sesame\nsesame"), UsageError),
            (admin_of(echo, oauth2=issuer.settings(client_secret="sesame")), AccessDeniedError),
        ]:
            with pytest.raises(error) as raised:
                admin.tenants()
            assert "sesame" not in str(raised.value)
    assert "sesame" not in caplog.text


def test_an_oauth2_token_is_fetched_once_and_reused(admin_of, echo, authority, tmp_path):
    file = tmp_path / "secret"
    file.write_text(f"{CLIENT_SECRET}\n")
    with Issuer(counting_tokens(), identity=authority.issue("issuer")) as issuer:
        oauth2 = issuer.settings(
            client_secret=None, client_secret_file=file, audience="urn:pulsar", scope="a b"
        )
        admin = admin_of(echo, oauth2=oauth2, tls={"ca_file": authority.ca_file})
        assert admin.tenants() == admin.tenants() == ["Bearer token-0"]
    [grant] = issuer.grants
    assert (grant["audience"], grant["scope"]) == ("urn:pulsar", "a b")


def test_an_oauth2_token_is_renewed_early_and_kept_while_the_issuer_is_down(
    admin_of, echo, monkeypatch
):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("offloader.broker.auth.oauth.time", clock)

    def token_at(seconds):
        clock.monotonic = lambda: seconds
        return admin.tenants()[0].removeprefix("Bearer ")

    with Issuer(counting_tokens(), lifetime=100) as issuer:
        admin = admin_of(echo, oauth2=issuer.settings(), timeout="1s")
        assert [token_at(0), token_at(70), token_at(80)] == ["token-0", "token-0", "token-1"]
        issuer.is_down = True
        assert token_at(170) == "token-1"
        with pytest.raises(BrokerUnavailableError, match="OAuth2 issuer"):
            token_at(181)


def test_the_client_secret_never_leaves_tls(admin_of, echo, authority):
    with Issuer(counting_tokens(), identity=authority.issue("issuer")) as issuer:
        issuer.token_endpoint = echo.url
        admin = admin_of(echo, oauth2=issuer.settings(), tls={"ca_file": authority.ca_file})
        with pytest.raises(UsageError, match="without TLS"):
            admin.tenants()
    assert echo.requests == []


def test_a_rejected_oauth2_token_is_replaced(admin_of):
    def refuse_the_first_token(request):
        return (401, {}) if request.headers["Authorization"].endswith("-0") else (200, ["acme"])

    def tenants():
        try:
            return admin.tenants()
        except AccessDeniedError:
            return None

    with HttpStub(refuse_the_first_token) as stub, Issuer(counting_tokens()) as issuer:
        admin = admin_of(stub, oauth2=issuer.settings())
        assert wait_until(tenants) == ["acme"]
    assert len(issuer.grants) == 2
