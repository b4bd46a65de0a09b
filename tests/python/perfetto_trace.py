"""Reads a trace with Perfetto's own definitions, and prints what is on each track."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size

tracks, ends, found = {}, defaultdict(int), defaultdict(list)
for packet in trace.packet:
    assert packet.trusted_packet_sequence_id
    if packet.HasField("track_descriptor"):
        tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        continue
    event, track = packet.track_event, tracks[packet.track_event.track_uuid]
    assert (event.type == TrackEvent.TYPE_COUNTER) == track.HasField("counter")
    # Slices on one track must not overlap.
    assert packet.timestamp >= ends[track.uuid]
    ends[track.uuid] = packet.timestamp
    if event.type != TrackEvent.TYPE_SLICE_END:
        value = event.name or event.double_counter_value
        found[tracks[track.parent_uuid].name, track.name].append(
            [packet.timestamp, value]
        )
rows = [
    {"group": group, "name": name, "events": events}
    for (group, name), events in found.items()
]
print(json.dumps({"tracks": rows}))
