from vpr_audit_ros.demo.building import Building


def test_two_corridors_are_identical_pixel_for_pixel():
    building = Building()
    assert all((building.photograph(x, 0, 0)[0] == building.photograph(x + 12, 8, 0)[0]).all() for x in (2, 6, 10))
