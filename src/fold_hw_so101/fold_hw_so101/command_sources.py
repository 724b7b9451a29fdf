"""Detects a second sender of joint commands. ROS is not known here."""

from collections.abc import Mapping

_REMEDY = "Shut one of them down, then call /fold/start or /fold/arm"


class CommandSources:
    """Each `find_*` method describes the conflict, or returns None.

    `publishers` maps the ID of every publisher of the command topic to its node's name.
    """

    def __init__(self) -> None:
        self._expected_ids: set[bytes] = set()
        self._frame_id: str | None = None

    def expect(self, publishers: Mapping[bytes, str]) -> None:
        """The operator has armed with these publishers present. Any one of them may send."""
        self._expected_ids = set(publishers)
        self.forget_sender()

    def forget_sender(self) -> None:
        self._frame_id = None

    def find_new_publisher(self, publishers: Mapping[bytes, str]) -> str | None:
        if len(publishers) <= 1:
            self._expected_ids |= set(publishers)
        if new_names := [name for key, name in publishers.items() if key not in self._expected_ids]:
            return f"a second publisher of joint commands appeared: {new_names[0]}. {_REMEDY}"
        return None

    def find_new_sender(self, frame_id: str) -> str | None:
        """rclpy does not tell which publisher sent a message, so our nodes put their names in
        `header.frame_id`.
        """
        if self._frame_id in (None, frame_id):
            self._frame_id = frame_id
            return None
        return (
            f"a second publisher sent joint commands: header.frame_id changed from "
            f"'{self._frame_id}' to '{frame_id}'. {_REMEDY}"
        )
