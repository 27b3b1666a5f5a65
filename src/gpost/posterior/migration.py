"""From the manifest of format 1 to that of format 2."""

from typing import Any

Node = dict[str, Any]


def from_format_1(manifest: Node) -> Node:
    """Changes the manifest in place."""
    for item in manifest["posterior"]["fields"]["forms"]["items"]:
        item[1] = _form(item[1])
    return manifest


def _form(node: Node) -> Node:
    """Format 1 had one record for both kinds of inducing points, and one for both kinds of waves."""
    fields = node["fields"]
    if node["type"] == "Anchors":
        return {"type": "LowRank" if fields.pop("exact") else "InducingPoints", "fields": fields}
    if node["type"] == "Hilbert" and not fields["counts"]:
        return {"type": "Harmonics", "fields": {"count": fields["harmonics"]}}
    return node
