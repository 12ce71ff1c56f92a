"""Leave the strings of a scan dictionary-encoded for vectorized functions and for map-side aggregation."""

import copy

from raymr.planning.logical.columns import SelectNode
from raymr.planning.logical.dag import Roots, find_shared_nodes, replace_inputs, transform_plan
from raymr.planning.logical.functions import MapNode
from raymr.planning.logical.groups import AggregateNode, DistinctNode
from raymr.planning.logical.node import Node, list_columns
from raymr.planning.logical.scan import ScanNode
from raymr.protocol import JobOptions


def keep_dictionary_keys(roots: Roots, options: JobOptions) -> Roots:
    shared = find_shared_nodes(roots)

    def rewrite(node: Node, original: Node) -> Node:
        if len(node.inputs) != 1 or original.inputs[0] in shared:
            return node
        if isinstance(node, MapNode) and options.vectorize and node.is_vectorized:
            return _encode_function_input(node)
        names = _list_combined_keys(node) if options.precombine else ()
        return _encode_keys(node, original, names, shared) if names else node

    return transform_plan(roots, rewrite)


def _encode_function_input(node: MapNode) -> Node:
    (scan,) = node.inputs
    if not (isinstance(scan, ScanNode) and scan.source.is_columnar and scan.schema):
        return node
    scan = copy.replace(scan, dictionary_columns=tuple(scan.schema.columns))
    return copy.replace(node, inputs=(scan,), dictionary_outputs=())


def _list_combined_keys(node: Node) -> tuple[str, ...]:
    """Return the key columns of `node` if its map tasks group them in a `GroupTable`."""
    if isinstance(node, DistinctNode):
        return node.row_columns or list_columns(node.by)
    if isinstance(node, AggregateNode) and not node.unsplittable_reason and node.value_columns is not None:
        return list_columns(node.by)
    return ()


def _encode_keys(node: Node, original: Node, names: tuple[str, ...], shared: set[Node]) -> Node:
    """Return `node` with an input whose columns `names` may be dictionary-encoded."""
    (parent,), (original_parent,) = node.inputs, original.inputs
    if original_parent in shared:
        return node
    if isinstance(parent, ScanNode):
        parent = copy.replace(parent, dictionary_columns=names)
    elif isinstance(parent, SelectNode):
        parent = _encode_keys(parent, original_parent, names, shared)
    elif isinstance(parent, MapNode) and parent.dictionary_outputs is not None:
        preserved = [each for each in names if all(f.preserves_key(each) for f in parent.functions)]
        parent = copy.replace(parent, dictionary_outputs=tuple(preserved))
    return replace_inputs(node, [parent])
