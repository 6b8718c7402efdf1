"""One reader for rosbag2 (MCAP and sqlite3) and ROS 1 bags."""

import heapq
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection, MessageDefinitionFormat
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from thermal4d_ros.errors import InputError
from thermal4d_ros.sensing.discovery import absolute

TF_TYPE = "tf2_msgs/msg/TFMessage"
_SUFFIXES = (".mcap", ".db3", ".bag")


@dataclass(frozen=True)
class Topic:
    """A topic's ROS 2 type and its number of messages."""

    msgtype: str
    count: int


@dataclass(frozen=True)
class BagMessage:
    """One message, not yet deserialised."""

    topic: str
    msgtype: str
    log_ns: int
    """When it was recorded, which is not the stamp in its header."""
    data: bytes
    """As stored. `Bag.cdr` and `Bag.deserialize` read it."""
    is_ros1: bool


class Bag:
    """An open bag. Topic names are absolute and types are ROS 2's, whatever the format."""

    def __init__(self, path: Path, readers: list[Any]) -> None:
        self.path = path
        self._readers = [(reader, _connections(reader)) for reader in readers]
        self.topics: dict[str, Topic] = {}
        for connection in sorted(self._connections(), key=lambda c: absolute(c.topic)):
            topic = absolute(connection.topic)
            before = self.topics[topic].count if topic in self.topics else 0
            self.topics[topic] = Topic(_msgtype(connection), before + connection.msgcount)
        filled = [reader for reader in readers if reader.message_count]
        self.start_ns: int = min((reader.start_time for reader in filled), default=0)
        self.end_ns: int = max((reader.end_time - 1 for reader in filled), default=0)

    def messages(self, topics: Collection[str] | None = None) -> Iterator[BagMessage]:
        """The messages of some topics, or of all, in the order of their recording."""
        streams = []
        for reader, connections in self._readers:
            if wanted := [c for c in connections if topics is None or absolute(c.topic) in topics]:
                streams.append(self._read(reader, wanted))
        return heapq.merge(*streams, key=lambda message: message.log_ns)

    def cdr(self, message: BagMessage) -> bytes:
        """A message as ROS 2 serialises it."""
        if not message.is_ros1:
            return message.data
        with _reading(self.path):
            return bytes(self._types(message.msgtype).ros1_to_cdr(message.data, message.msgtype))

    def deserialize(self, message: BagMessage) -> Any:
        """A message as an object with ROS 2's field names."""
        data = self.cdr(message)
        with _reading(self.path):
            return self._types(message.msgtype).deserialize_cdr(data, message.msgtype)

    def first(self, topic: str) -> Any | None:
        """A topic's first message, deserialised."""
        message = next(self.messages([topic]), None)
        return None if message is None else self.deserialize(message)

    def _connections(self) -> Iterator[Connection]:
        for _, connections in self._readers:
            yield from connections

    def _read(self, reader: Any, connections: list[Connection]) -> Iterator[BagMessage]:
        is_ros1 = isinstance(reader, rosbag1.Reader)
        with _reading(self.path):
            for connection, log_ns, data in reader.messages(connections):
                topic = absolute(connection.topic)
                yield BagMessage(topic, _msgtype(connection), log_ns, data, is_ros1)

    @cached_property
    def _store(self) -> Typestore:
        # The sensor messages are the same in every distribution, so no definitions are needed.
        return get_typestore(Stores.ROS2_JAZZY)

    def _types(self, msgtype: str) -> Typestore:
        store = self._store
        if msgtype not in store.fielddefs:
            for connection in self._connections():
                definition = connection.msgdef
                if (
                    connection.msgtype == msgtype
                    and definition.format == MessageDefinitionFormat.MSG
                ):
                    types = get_types_from_msg(definition.data, msgtype)
                    store.register({n: t for n, t in types.items() if n not in store.fielddefs})
                    return store
            raise InputError(f"{self.path} has no definition of the type {msgtype}")
        return store


def bag_parts(path: Path) -> list[Path]:
    """The rosbag2 folder or the bag files that a path stands for. Empty if it is not a bag."""
    if path.name == "metadata.yaml":
        return [path.parent]
    if not path.is_dir():
        return [path] if path.suffix in _SUFFIXES else []
    if (path / "metadata.yaml").is_file():
        return [path]
    files = [file for file in path.iterdir() if file.suffix in _SUFFIXES and file.is_file()]
    return sorted(files, key=lambda file: natural_order(file.name))


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key by which `frame2` comes before `frame10`."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", name)]


@contextmanager
def open_bag(path: Path | str) -> Iterator[Bag]:
    """Open a rosbag2 folder, a .mcap, .db3 or ROS 1 .bag file, or a folder of such files."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    with ExitStack() as stack:
        with _reading(path):
            readers = [
                stack.enter_context(
                    rosbag1.Reader(part)
                    if part.suffix == ".bag" and part.is_file()
                    else rosbag2.Reader(part)
                )
                for part in bag_parts(path)
            ]
        if not readers:
            raise InputError(f"{path} is not a bag: give a rosbag2 folder, .mcap, .db3 or .bag")
        yield Bag(path, readers)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Damage surfaces as any error of rosbags, SQLite, zstd, lz4 or struct."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"{path} is damaged or is not a bag: {reason}") from error


def _connections(reader: Any) -> list[Connection]:
    """The storage files' own list: rosbags skips topics whose QoS differs in metadata.yaml."""
    storages = getattr(getattr(reader, "storage", None), "storages", [reader])
    return [connection for storage in storages for connection in storage.connections]


def _msgtype(connection: Connection) -> str:
    return TF_TYPE if connection.msgtype == "tf/msg/tfMessage" else connection.msgtype
