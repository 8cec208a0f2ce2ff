def test_the_demo_fails_over_inside_its_container(cdcctl):
    assert "under Docker Compose" in cdcctl.run("up").stderr
    (drill,) = cdcctl.json("chaos", "failover")["drills"]
    print(drill)
    assert (drill["lost"], drill["doubled"], drill["new_copies"]) == (0, 0, 0)
