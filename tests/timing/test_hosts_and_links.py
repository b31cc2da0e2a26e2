from pytest import approx

from traincast.hardware.catalogue import find_card
from traincast.hardware.cluster import Cluster, find_cards
from traincast.hardware.hosts import HOSTS
from traincast.timing.links import BEST, TYPICAL, WORST, Interconnect, bridges_help, bus_share
from traincast.timing.step import step_time
from traincast.trace.records import Collective
from traincast.units import GIB


def bus_gb_s(name, grade=TYPICAL, **options):
    cluster = Cluster(*find_cards(name), **options)
    large = Collective("all_reduce", 8 * GIB, cluster.count, 1, "nccl", "", 0, None)
    seconds = Interconnect(cluster, cluster.count, grade).seconds(large)
    return bus_share(large.kind, large.ranks) * large.size_bytes / seconds / 1e9


def test_the_host_s_class_sets_only_a_step_that_waits_for_the_host(looped):
    card, small, large = find_card("t4"), looped(lambda s: s.add(64, times=1000)), looped(lambda s: s.matmul(8192))
    on_server = step_time(small, card, "server")
    for name, host in HOSTS.items():
        assert step_time(small, card, name).seconds == approx(on_server.seconds * host.slowdown)
        assert step_time(large, card, name).seconds == step_time(large, card).seconds
    assert step_time(small, card).seconds == step_time(small, card, "old-server").seconds > on_server.seconds
    assert [caveat.id for caveat in step_time(small, card).caveats] == ["time-host-bound"]
    assert not on_server.caveats


def test_the_topologies_are_in_the_order_of_their_measurements():
    bridged, pairs = bus_gb_s("2xa6000", bridged=True), bus_gb_s("4xa6000", bridged=True)
    assert bridged > pairs > bus_gb_s("2xa6000") > bus_gb_s("4xa6000") > bus_gb_s("2x4090") == approx(4.4, rel=0.1)
    assert bus_gb_s("4xa6000", WORST) < bus_gb_s("4xa6000") < bus_gb_s("4xa6000", BEST) < 31.5


def test_on_a_poor_host_more_cards_divide_one_root():
    assert bus_gb_s("8x4090", WORST) == approx(bus_gb_s("2x4090", WORST) / 4, rel=0.01)
    assert bus_gb_s("8x4090") == approx(bus_gb_s("2x4090"), rel=0.01)
    assert bus_gb_s("8xh100-sxm", WORST) == approx(bus_gb_s("2xh100-sxm", WORST), rel=0.03)


def test_a_desktop_s_cards_share_its_lanes_and_an_old_server_s_are_slower():
    for count, host, share in ((2, "desktop", 1 / 2), (3, "desktop", 1 / 4), (2, "old-server", 1 / 2)):
        assert bus_gb_s(f"{count}x4090", host=host) == approx(share * bus_gb_s(f"{count}x4090"), rel=0.01)
    assert bus_gb_s("2x4060", host="desktop") == bus_gb_s("2x4060")  # which has only eight lanes
    assert bus_gb_s("2x3090", host="desktop", bridged=True) == bus_gb_s("2x3090", bridged=True)


def test_bridges_count_only_where_they_join_all_or_the_pairs_reach_each_other():
    names = ("2x3090", "4xa6000", "4xh200-nvl", "3090", "4x3090", "2x4090", "8xh100-sxm")
    assert [name for name in names if bridges_help(Cluster(*find_cards(name)))] == list(names[:3])
