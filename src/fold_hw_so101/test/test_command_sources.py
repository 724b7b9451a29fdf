"""Which publishers of joint commands count as a second commander."""

from fold_hw_so101.command_sources import CommandSources

EXECUTOR = {b"1": "/executor"}
SCRIPT = {b"2": "/script"}


def test_a_publisher_that_appears_beside_another_is_named():
    sources = CommandSources()
    sources.expect(EXECUTOR)

    assert "/script" in sources.find_new_publisher(EXECUTOR | SCRIPT)


def test_publishers_that_were_present_at_arming_are_expected():
    sources = CommandSources()
    sources.expect(EXECUTOR | SCRIPT)

    assert sources.find_new_publisher(EXECUTOR | SCRIPT) is None


def test_a_sole_publisher_may_appear_after_arming_but_not_a_second():
    sources = CommandSources()
    sources.expect({})

    assert sources.find_new_publisher(SCRIPT) is None
    assert "/executor" in sources.find_new_publisher(SCRIPT | EXECUTOR)


def test_the_sender_changes_only_by_arming_again():
    sources = CommandSources()
    assert sources.find_new_sender("/executor") is None

    assert "second publisher" in sources.find_new_sender("")
    sources.expect(EXECUTOR | SCRIPT)
    assert sources.find_new_sender("") is None
