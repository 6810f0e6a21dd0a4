"""Each S3 mount may have its own region, endpoint and keys."""

from collections.abc import Callable, Iterator
from urllib.parse import quote

import pytest

from harness import Server, assert_same, wire
from harness.mounts import refused
from harness.proxy import OTHER_REGION, Proxy
from harness.s3 import KEYS, PRIVATE, PUBLIC, REGION, S3
from harness.stores import sample

X = sample((3, 4))
Start = Callable[..., Server]


@pytest.fixture
def other(s3: S3) -> Iterator[Proxy]:
    """A second endpoint. Both buckets have the array `in/a.npy`."""
    for bucket in (PRIVATE, PUBLIC):
        s3.put(f"{bucket}/in/a.npy", wire.encode(X))
    with Proxy(s3.address) as started:
        yield started


def scopes(proxy: Proxy) -> set[tuple[str, str]]:
    """The key and the region of each signature that it has seen, which are empty for an unsigned request."""
    found = (request.authorization.partition("Credential=")[2].split("/") for request in proxy.requests)
    return {(parts[0], "".join(parts[2:3])) for parts in found}


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_settings_override_the_environment_for_their_mount_alone(
    start_server: Start, proxy: Proxy, other: Proxy, variable: str
) -> None:
    own = f"own=s3://{PRIVATE}/in/?region={OTHER_REGION}&endpoint={other.url}"
    env = {variable: proxy.url, "AWS_REGION": REGION, **KEYS}
    server = start_server("--mount", own, "--mount", f"usual=s3://{PRIVATE}/in", env=env)
    assert_same(server.get("own/a.npy"), X)
    assert proxy.requests == []
    other_requests = len(other.requests)
    assert_same(server.get("usual/a.npy"), X)
    assert len(other.requests) == other_requests
    assert scopes(other) == {(KEYS["AWS_ACCESS_KEY_ID"], OTHER_REGION)}
    assert scopes(proxy) == {(KEYS["AWS_ACCESS_KEY_ID"], REGION)}


def test_a_writable_mount_takes_settings(start_server: Start, s3: S3, proxy: Proxy, other: Proxy) -> None:
    mount = f"out=s3://{PRIVATE}/out?endpoint={quote(other.url + '/', safe='')}"
    server = start_server("--mount-rw", mount, env={"AWS_ENDPOINT_URL": proxy.url, **KEYS})
    server.run("save('out/a.zarr', x)", x=X)
    assert_same(server.get("out/a.zarr"), X)
    assert "a.zarr/zarr.json" in s3.keys_under(f"{PRIVATE}/out")
    assert proxy.requests == []


def test_an_anonymous_mount_gets_none_of_the_keys(start_server: Start, proxy: Proxy, other: Proxy) -> None:
    settings = f"anonymous=true&endpoint={other.url}"
    mounts = f"open=s3://{PUBLIC}/in?{settings},shut=s3://{PRIVATE}/in?{settings}"
    server = start_server("--mount", mounts, env={"AWS_ENDPOINT_URL": proxy.url, **KEYS})
    assert_same(server.get("open/a.npy"), X)
    with refused("permission_denied"):
        server.get("shut/a.npy")
    assert scopes(other) == {("", "")}


def test_a_mount_may_have_its_own_variables(start_server: Start, proxy: Proxy, other: Proxy) -> None:
    usual = dict.fromkeys((*KEYS, "AWS_SESSION_TOKEN"), "usual") | {"AWS_ENDPOINT_URL": proxy.url}
    own = {f"LAB_{name}": value for name, value in {"AWS_ENDPOINT_URL": other.url, **KEYS}.items()}
    server = start_server("--mount", f"lab=s3://{PRIVATE}/in?env_prefix=LAB", env=usual | own)
    assert_same(server.get("lab/a.npy"), X)
    assert scopes(other) == {(KEYS["AWS_ACCESS_KEY_ID"], REGION)}
    assert not any("x-amz-security-token" in request.authorization for request in other.requests)
    assert proxy.requests == []


def test_the_requester_pays_only_where_a_mount_says_so(
    start_server: Start, proxy: Proxy, other: Proxy
) -> None:
    mounts = f"paid=s3://{PRIVATE}/in?requester_pays=true&endpoint={other.url},free=s3://{PRIVATE}/in"
    server = start_server("--mount", mounts, env={"AWS_ENDPOINT_URL": proxy.url, **KEYS})
    for name, endpoint in [("paid", other), ("free", proxy)]:
        assert_same(server.get(f"{name}/a.npy"), X)
        assert {"x-amz-request-payer" in each.authorization for each in endpoint.requests} == {name == "paid"}


@pytest.mark.parametrize(
    ("query", "says"),
    [
        ("regoin=Hush", '"regoin" is unknown'),
        ("secret_access_key=Hush", '"secret_access_key" is refused'),
        ("region=a&Hush", "not NAME=VALUE"),
        ("region=Hush.example/", "region is not a name"),
        ("region=a&region=b", "region twice"),
        ("anonymous=Hush", "anonymous is neither"),
        ("endpoint=Hush", "endpoint is not an http"),
        ("endpoint=http://user:Hush@127.0.0.1:1", "no user, password"),
        ("endpoint=http://127.0.0.1:1/?token=Hush", "query"),
        ("env_prefix=Hush", "no variable starts with"),
        ("anonymous=true&requester_pays=true", "needs keys"),
    ],
)
def test_a_bad_setting_stops_the_start_and_its_value_is_not_logged(
    proxy: Proxy, query: str, says: str
) -> None:
    with pytest.raises(RuntimeError, match="did not start") as raised:
        Server("--mount", f"m=s3://bucket/in?{query}", env={"AWS_ENDPOINT_URL": proxy.url})
    assert says in str(raised.value)
    assert 'mount "m"' in str(raised.value)
    assert "Hush" not in str(raised.value)
