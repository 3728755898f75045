from envdoctor.graph import leading_to, reachable

EDGES = {"a": ["b"], "b": ["c", "a"], "d": ["c"]}


def test_a_walk_ends_on_a_cycle_and_follows_edges_one_way():
    assert reachable(["a"], EDGES) == {"a", "b", "c"}
    assert reachable(["c"], EDGES) == {"c"}
    assert leading_to(["b"], EDGES) == {"a", "b"}
    assert leading_to(["c"], EDGES) == {"a", "b", "c", "d"}
