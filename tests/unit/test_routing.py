from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from legation.api.route import AgentRoute, Location
from legation.api.run import Ansible
from legation.errors import Blocked
from legation.protocol.work import Listing
from legation.runs.routing import route, route_listing

AWS, VPC_A, VPC_B = ({"cloud": "aws", "region": "eu", **more} for more in ({}, {"network": "a"}, {"network": "b"}))


def routes(*specs):
    return [
        AgentRoute.model_validate(
            {"metadata": {"name": host}, "spec": {"range": range, "location": place, "agentHostRef": {"name": host}}}
        )
        for range, place, host in specs
    ]


TABLE = routes(
    ("10.0.0.0/8", AWS, "wide"),
    ("10.1.0.0/16", AWS, "narrow"),
    ("10.1.0.0/16", VPC_A, "vpc-a"),
    ("10.2.0.0/16", VPC_A, "two-a"),
    ("10.2.0.0/24", VPC_B, "two-b"),
    ("10.3.0.0/16", {"cloud": "gcp"}, "google"),
    ("10.4.0.0/14", None, "rack"),
    ("fd00::/8", None, "six"),
)


@pytest.mark.parametrize(
    ("host", "place", "agent"),
    [
        ("10.9.0.1", AWS, "wide"),
        ("10.9.0.1", None, "wide"),
        ("10.1.0.1", VPC_A, "vpc-a"),
        ("10.1.0.1", VPC_B, "narrow"),
        ("10.1.0.1", AWS, "vpc-a"),
        ("10.1.0.1", {"cloud": "aws", "region": "us"}, None),
        ("10.2.0.1", VPC_A, "two-a"),
        ("10.3.0.1", {"cloud": "gcp", "region": "any"}, "google"),
        ("10.4.0.1", None, "rack"),
        ("10.4.0.1", AWS, "wide"),
        ("fd00::1", None, "six"),
        ("192.168.0.1", None, None),
        ("db.internal", None, None),
    ],
)
def test_the_most_specific_route_for_the_place_wins(host, place, agent):
    assert route([host], place and Location(**place), TABLE) == agent


@pytest.mark.parametrize(
    ("hosts", "place", "words"),
    [
        (["10.2.0.1"], AWS, "two-a, two-b alike"),
        (["10.3.0.1"], None, "google, wide alike"),
        (
            ["10.9.0.1", "10.1.0.1", "8.8.8.8"],
            AWS,
            "10.9.0.1 to AgentHost wide; 10.1.0.1 to AgentHost vpc-a; 8.8.8.8 to no",
        ),
    ],
)
def test_hosts_that_could_be_in_two_places_or_are_routed_apart_are_refused(hosts, place, words):
    with pytest.raises(Blocked, match=words):
        route(hosts, place and Location(**place), TABLE)


@given(st.permutations(TABLE), st.ip_addresses(network="10.0.0.0/13"), st.sampled_from([VPC_A, VPC_B]))
def test_the_order_of_routes_never_matters_and_the_winner_covers_the_host(shuffled, address, place):
    winner = route([str(address)], Location(**place), shuffled)
    assert winner == route([str(address)], Location(**place), TABLE)
    (spec,) = (found.spec for found in TABLE if found.metadata.name == winner)
    assert address in ip_network(spec.range)
    assert spec.location.cloud == "aws" and spec.location.network in (None, place["network"])


ADDRESSES = st.integers(0, 15).map(lambda last: f"10.0.0.{last}")
RANGES = st.builds(lambda address, bits: str(ip_network((address, bits), strict=False)), ADDRESSES, st.integers(27, 31))
PLACES = [None, {"cloud": "aws"}, AWS, VPC_A, VPC_B, {"cloud": "aws", "region": "us"}, {"cloud": "gcp"}]
TABLES = st.lists(st.tuples(RANGES, st.sampled_from(PLACES), st.sampled_from("xyz")), max_size=8)


def outcome(hosts, place, table):
    try:
        return route(hosts, place and Location(**place), routes(*table))
    except Blocked as error:
        return error.reason


@given(TABLES, ADDRESSES, st.sampled_from([VPC_A, VPC_B]))
def test_for_a_whole_location_any_table_gives_what_sorting_it_would(table, host, place):
    ranked = sorted(
        (ip_network(range).prefixlen, len(where), agent)
        for range, where, agent in table
        if where and where.items() <= place.items() and ip_address(host) in ip_network(range)
    )
    best = {agent for *rank, agent in ranked if tuple(rank) == ranked[-1][:2]}
    assert outcome([host], place, table) == ("RouteAmbiguous" if len(best) > 1 else next(iter(best), None))


@given(TABLES, st.lists(ADDRESSES, min_size=1, max_size=4), st.sampled_from(PLACES), st.randoms(use_true_random=False))
def test_hosts_go_together_only_where_each_would_go_alone_in_any_order_of_routes(table, hosts, place, random):
    alone = {outcome([host], place, table) for host in hosts}
    expected = "RouteAmbiguous" if "RouteAmbiguous" in alone else "RoutesSplit" if len(alone) > 1 else alone.pop()
    assert outcome(hosts, place, random.sample(table, len(table))) == expected


FLEET = Listing(
    hosts=[
        {"name": "a1", "address": "10.1.0.1"},
        {"name": "a2", "address": "a2.example", "resolved": "10.1.0.2"},
        {"name": "b1", "address": "10.2.0.1"},
        {"name": "b2", "address": "10.2.0.2", "isSecret": True},
    ],
    groups={"eu": [0, 1], "web": [0, 2], "canary": [2]},
)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (None, ["eu", "canary,b2"]),
        ("prod:!old", ["prod:!old:&eu", "b1,b2"]),
        ("prod,lab", ["prod,lab,&eu", "b1,b2"]),
        ("prod[0:3]", ["a1,a2", "b1,b2"]),
    ],
)
def test_hosts_behind_two_agents_are_refused_with_a_limit_for_each(limit, expected):
    table = routes(("10.1.0.0/16", None, "east"), ("10.2.0.0/16", None, "west"))
    with pytest.raises(Blocked, match=r"west reaches b1 \(10.2.0.1\), b2, with") as refusal:
        route_listing(FLEET, Ansible(limit=limit), table)
    assert [one.limit for one in refusal.value.limits] == expected
