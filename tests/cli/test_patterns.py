def test_ls_and_purge_take_patterns(rig):
    odd, plain, other = rig.topic("a?", held=False), rig.topic("ab"), rig.topic("b", partitions=2)
    for partition in (plain, f"{other}-partition-0", f"{other}-partition-1"):
        rig.ledger(partition, 2)
    rig.run()

    def listed(*names):
        generations = rig.cli("ls", *names, "--json").json["generations"]
        return {each["topic"]: each["messages"] for each in generations}

    assert listed(f"{rig.namespace}/a*") == {odd: 0, plain: 2}
    assert listed(f"{rig.namespace}/*-partition-1", plain) == {plain: 2, other: 2}
    for command in (["ls"], ["purge", "--yes"]):
        assert "No topic" in rig.cli(*command, plain, f"{rig.namespace}/x*", expect=2).err
    rig.cli("purge", odd, "--yes")  # a topic's very name, and so no pattern
    assert listed() == {odd: 0, plain: 2, other: 4}
    purged = rig.cli("purge", f"{rig.namespace}/b*", f"{other}-partition-0", "--yes", "--json")
    assert purged.json["totals"]["messages"] == 4
    assert listed() == {odd: 0, plain: 2, other: 0}
